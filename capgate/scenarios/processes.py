"""The real `capgate` command, driven as a user's programs would drive it."""

import asyncio
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcp import Client, MCPError, StdioServerParameters, stdio_client

from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.vocabulary.errors import Unavailable

_PATIENCE_SECONDS = 120


class McpTools:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def list_tools(self) -> list[JsonObject]:
        return [tool.model_dump(by_alias=True, exclude_none=True) for tool in (await self._client.list_tools()).tools]

    async def call_tool(self, name: str, arguments: JsonObject) -> JsonObject:
        return (await self._client.call_tool(name, arguments)).model_dump(by_alias=True, exclude_none=True)


@asynccontextmanager
async def mcp_session(config: Config, *scope_options: str) -> AsyncIterator[McpTools]:
    """The official MCP client, connected to `capgate mcp`."""
    program, *arguments = _command(config, "mcp", *scope_options)
    server = StdioServerParameters(command=program, args=arguments, env=_environment())
    log = config.state_folder() / "mcp.log"
    try:
        with log.open("w", encoding="utf-8") as errors:
            async with Client(stdio_client(server, errors), read_timeout_seconds=_PATIENCE_SECONDS) as client:
                yield McpTools(client)
    except (MCPError, BaseExceptionGroup) as error:
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):  # The client's task groups wrap whatever passes through them.
            cause = cause.exceptions[0]
        if isinstance(cause, MCPError):
            said = log.read_text(encoding="utf-8", errors="replace").strip()
            raise Unavailable(f"`capgate mcp` failed: {cause}.\n{said}".strip()) from None
        raise cause from None


async def run_capgate(config: Config, *arguments: str) -> subprocess.CompletedProcess[str]:
    return await asyncio.to_thread(
        subprocess.run,
        _command(config, *arguments),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=_environment(),
    )


def _command(config: Config, *arguments: str) -> list[str]:
    # -P: a folder named like one of our packages, in the working folder, must not be imported.
    return [sys.executable, "-P", "-m", "capgate", "--config", str(config.path), *arguments]


def _environment() -> dict[str, str]:
    return {**os.environ, "PYTHONIOENCODING": "utf-8"}
