"""The `http:` section."""

from typing import Annotated

from pydantic import Field

from authz.config.listener import ListenSettings
from authz.config.model import ONE_OR_MANY, Duration, Model, Text
from authz.vocabulary import limits


class SignInSettings(Model):
    resource: Text
    """The URL by which clients reach /mcp."""
    audience: Text | None = None
    """The `aud` of the provider's access tokens for this server, if that is not `resource`."""
    scopes: Annotated[list[Annotated[str, Field(pattern=r"^[!#-\[\]-~]+$")]], ONE_OR_MANY] = []
    """The scopes that a client should ask the provider for."""
    profile: Text
    """The profile of each person's session."""
    launcher: Text
    """The URL of `serve launcher`."""
    client_id: Text
    """This server's name under `launcher.clients`."""
    client_secret: Text
    ca: Text | None = None
    """A file of CA certificates for the launcher's TLS, if the system's do not cover it."""


class HttpSettings(ListenSettings):
    origins: list[str] = []
    """The web origins that may send requests. One with no Origin header comes from no browser, and is let in."""
    max_sessions: Annotated[int, Field(ge=1)] = 1000
    idle_timeout: Duration = 30 * limits.MINUTE
    drain: Duration = 20
    """How long calls in flight get to finish after SIGTERM."""
    oauth: SignInSettings | None = None
    """Lets stock MCP clients sign in at the provider that `identity:` names."""
