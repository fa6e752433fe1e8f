"""The `http:` section."""

from typing import Annotated

from pydantic import Field

from authz.config.listener import ListenSettings
from authz.config.model import Duration
from authz.vocabulary import limits


class HttpSettings(ListenSettings):
    origins: list[str] = []
    """The web origins that may send requests. One with no Origin header comes from no browser, and is let in."""
    max_sessions: Annotated[int, Field(ge=1)] = 1000
    idle_timeout: Duration = 30 * limits.MINUTE
    drain: Duration = 20
    """How long calls in flight get to finish after SIGTERM."""
