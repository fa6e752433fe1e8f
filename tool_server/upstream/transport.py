"""What the ways of reaching an upstream have in common."""

import logging
from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager

from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from tool_server.settings import ServerSettings
from tool_server.source import Definitions, LiveDefinition
from tool_server.upstream.connection import RpcConnection
from tool_server.upstream.errors import LoginNeeded
from tool_server.upstream.secrets import Secrets


class Transport(ABC):
    def __init__(self, config: Config, settings: ServerSettings) -> None:
        self.secrets = Secrets(config, settings)
        self._config = config
        self._settings = settings

    @abstractmethod
    def open(self) -> AbstractAsyncContextManager[RpcConnection]:
        """Raises a ConfigError if the settings can never work."""

    @abstractmethod
    def diagnosis(self, error: BaseException) -> str:
        """For operators: why the last attempt failed, and what to check. It holds no secret of the config's."""

    def login_needed(self, error: BaseException) -> LoginNeeded | None:
        """What to tell people, if a login would mend this failure."""
        return None

    def log(self, message: object) -> None:
        """Keeps what the server has sent as an MCP log message."""
        logging.getLogger(__name__).info("%s", quoted(self.secrets.hidden_in(str(message)), 1000))

    def check(self, definitions: Definitions) -> None:  # noqa: B027
        """Raises a ConfigError if the tools that it started with do not fit its settings."""

    async def check_ready(self) -> None:  # noqa: B027
        """Raises a Denial or a CapgateError if no call could be sent now. This comes before anything is spent."""

    async def describe(self, definition: LiveDefinition, arguments: JsonObject) -> tuple[JsonObject, JsonObject]:
        """A call's facts and its preview. MCP itself has no way to ask for them."""
        return {}, {}
