"""The `http:` section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from authz.config.model import Duration, Model
from authz.vocabulary import limits


class HttpSettings(Model):
    listen: str | None = None
    """HOST:PORT, unless --listen gives it."""
    cert: str | None = None
    key: str | None = None
    behind_proxy: bool = False
    """A proxy in front ends TLS, so plain HTTP may be served off loopback."""
    hosts: list[str] = []
    """The names by which clients reach this server, beside the address that it listens on."""
    origins: list[str] = []
    """The web origins that may send requests. One with no Origin header comes from no browser, and is let in."""
    max_sessions: Annotated[int, Field(ge=1)] = 1000
    idle_timeout: Duration = 30 * limits.MINUTE
    drain: Duration = 20
    """How long calls in flight get to finish after SIGTERM."""

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> Self:
        if bool(self.cert) != bool(self.key):
            raise ValueError("TLS needs both `cert` and `key`. Add the other.")
        return self
