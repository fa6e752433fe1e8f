"""The `launcher:` section."""

from typing import Annotated

from pydantic import Field

from authz.config.listener import ListenSettings
from authz.config.model import ONE_OR_MANY, Duration, Model, Text
from authz.vocabulary import limits


class ClientSettings(Model):
    secret: Annotated[list[Text], ONE_OR_MANY, Field(min_length=1)]
    """List two while one replaces the other."""
    profiles: Annotated[list[Text], ONE_OR_MANY]
    """The profiles that it may ask for."""
    audience: Annotated[list[Text], ONE_OR_MANY] = []
    """Those of `identity.audience` whose tokens it may exchange. The default is the client's own name."""


class LauncherSettings(ListenSettings):
    clients: dict[str, ClientSettings] = {}
    """The back ends that may ask for tokens, by name."""
    url: Text | None = None
    """Where clients reach the service, for its metadata. The default is the `Host` that they ask for."""
    reauthenticate_after: Duration = 8 * limits.HOUR
    """How long after the provider issued a person's token their session's tokens can still be valid."""
    revocation_pause: Duration = limits.HOUR
    """How long a stock MCP client gets no new session after its own was revoked, unless the person signs in again."""
    drain: Duration = 10
    """How long requests in flight get to finish after SIGTERM."""
