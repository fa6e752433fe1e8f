"""What the ways of reaching an upstream have in common."""

import asyncio
import logging
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple

from authz.common.ijson import JsonObject
from authz.common.text import quoted
from tool_server.source import Definition, Definitions


class Streams(NamedTuple):
    incoming: Any
    outgoing: Any
    ended: asyncio.Event
    """Set when the other side is known to be gone."""


class Transport(ABC):
    @abstractmethod
    def open(self) -> AbstractAsyncContextManager[Streams]:
        """Raises a ConfigError if the settings can never work."""

    @abstractmethod
    def diagnosis(self, error: BaseException) -> str:
        """For operators: why the last attempt failed, and what to check. It holds no secret of the config's."""

    def log(self, message: object) -> None:
        """Keeps what the server has sent as an MCP log message."""
        logging.getLogger(__name__).info("%s", quoted(message, 1000))

    def check(self, definitions: Definitions) -> None:  # noqa: B027
        """Raises a ConfigError if the tools that it started with do not fit its settings."""

    async def describe(self, definition: Definition, arguments: JsonObject) -> tuple[JsonObject, JsonObject]:
        """A call's facts and its preview. MCP itself has no way to ask for them."""
        return {}, {}
