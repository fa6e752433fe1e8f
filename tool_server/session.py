"""The tool server of one session, as the launcher runs it in its own process."""

import asyncio
from contextlib import AsyncExitStack
from typing import Self

from authz.client import Connection
from authz.config.file import Config
from authz.formats.ijson import JsonObject
from tool_server.call import AgentClient
from tool_server.granted_tools import fetch_granted
from tool_server.hooks import NO_HOOK, ProcessHook, TokenSource
from tool_server.pipes import claim_stdio
from tool_server.service import ToolService
from tool_server.settings import name_clashes
from tool_server.source import OnProgress
from tool_server.toolbox import Toolbox


class ToolServer:
    """Leave it before closing the connection: that is when the last outcomes are sent."""

    _toolbox: Toolbox

    def __init__(
        self, config: Config, connection: Connection, tokens: TokenSource, hook: ProcessHook = NO_HOOK
    ) -> None:
        self._service = ToolService(config, connection, hook)
        self._tokens = tokens
        self._cleanup = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            service = await stack.enter_async_context(self._service)
            granted = await fetch_granted(service.connection, self._tokens, service.servers)
            if clashes := name_clashes(
                service.servers, (tool.name for tool in granted.listing.tools if tool.name not in granted.reserved)
            ):
                raise service.config.error(clashes)
            self._toolbox = Toolbox(service, granted)
            stack.push_async_callback(self._toolbox.close)
            stack.callback(service.guard.waits.release_all)
            self._toolbox.start_servers()
            self._cleanup = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    @property
    def calls_under_way(self) -> int:
        return len(self._toolbox.calls)

    async def list_tools(self) -> list[JsonObject]:
        """MCP Tool objects, under the names that the agent sees."""
        return (await self._toolbox.list_tools(self._tokens)).tools

    async def call_tool(
        self, name: str, arguments: JsonObject | None = None, on_progress: OnProgress | None = None
    ) -> JsonObject:
        """An MCP CallToolResult, whatever the decision. Raises nothing but cancellation."""
        return await self._toolbox.call_tool(AgentClient(self._tokens), name, arguments, on_progress)

    async def serve_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves one MCP client, a message a line, until it hangs up. Closes `writer`."""
        from tool_server.front import Front

        await Front(self._toolbox, self._tokens).serve_stream(reader, writer)

    async def serve_stdio(self) -> None:
        """Whatever else this process prints meanwhile goes to stderr."""
        async with claim_stdio() as (reader, writer):
            await self.serve_stream(reader, writer)
