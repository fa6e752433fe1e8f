"""`sandbox:`, as a profile or a server writes it."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from authz.config.model import Model


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("This text holds a NUL character. Remove it.")
    return text


_Text = Annotated[str, AfterValidator(_no_nul)]
_Name = Annotated[str, Field(min_length=1), AfterValidator(_no_nul)]


class Sandbox(Model):
    read: list[_Name] = []
    """Files and folders to mount read-only."""
    write: list[_Name] = []
    """Files and folders to mount writable."""
    env: dict[Annotated[str, Field(pattern="^[A-Za-z_][A-Za-z0-9_]*$")], _Text] = {}
    """Variables to add to the clean environment."""
    user: _Name = "nobody"
    """Whom to run as, when Capgate is started by root."""
    network: bool = False
    """For a server only: share the host's network."""


def _true_means_defaults(value: Any) -> Any:
    if isinstance(value, bool):
        return {} if value else None
    return value


SandboxSetting = Annotated[Sandbox | None, BeforeValidator(_true_means_defaults, json_schema_input_type=Sandbox | bool)]
