"""`sandbox:`, as a profile or a server writes it."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from authz.common.model import Model


class Sandbox(Model):
    read: list[str] = []
    """Files and folders to mount read-only."""
    write: list[str] = []
    """Files and folders to mount writable."""
    env: dict[str, str] = {}
    """Variables to add to the clean environment."""


def _true_means_defaults(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    return value


SandboxSetting = Annotated[Sandbox | None, BeforeValidator(_true_means_defaults, json_schema_input_type=Sandbox | bool)]
