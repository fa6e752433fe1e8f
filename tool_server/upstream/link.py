"""One MCP connection to an upstream, from its start to its end. It offers no roots, sampling or elicitation."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import mcp_types as types
from mcp.client.session import ClientSession
from mcp.client.subscriptions import SubscriptionLost, listen
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from pydantic import TypeAdapter

from authz.formats.ijson import JsonObject
from tool_server.settings import ServerSettings
from tool_server.source import Definitions, OnProgress, definitions_of
from tool_server.tasks import Tasks
from tool_server.upstream.transport import Transport

_AS_IT_CAME: Any = TypeAdapter(JsonObject)
_MAX_PAGES = 1000
_RELIST_SECONDS = 60
"""Not every server announces a change."""
_STOP_SECONDS = 8


class Link:
    """The SDK's contexts must be entered and left in one task, so the connection has a task of its own."""

    _session: ClientSession

    def __init__(
        self, transport: Transport, settings: ServerSettings, on_listed: Callable[[Definitions], None]
    ) -> None:
        self.error: Exception | None = None
        self.settled = asyncio.Event()
        """Set once it serves, or has failed to and is gone."""
        self._transport = transport
        self._settings = settings
        self._on_listed = on_listed
        self._definitions: Definitions = {}
        self._announced = 0
        self._listed = 0
        self._listing = asyncio.Lock()
        self._ended = asyncio.Event()
        self._background = Tasks()
        self._life = Tasks()
        self._life.start(self._live())

    @property
    def ended(self) -> bool:
        return self._ended.is_set()

    async def stop(self) -> None:
        self._ended.set()
        await self._life.close(_STOP_SECONDS if self.settled.is_set() else 0)
        self.settled.set()

    async def definitions(self, fresh: bool = False) -> Definitions:
        """Never older than the last change that the server announced."""
        self._announced += fresh
        if self._listed < (wanted := self._announced):
            async with self._listing:
                if self._listed < wanted:
                    wanted = self._announced
                    self._definitions = await self._list()
                    self._listed = wanted
                    self._on_listed(self._definitions)
        return self._definitions

    async def call(self, tool: str, arguments: JsonObject, on_progress: OnProgress | None) -> JsonObject:
        """Not the SDK's `call_tool`, which raises after the tool has run if the result misses its schema."""
        request = types.CallToolRequest(params=types.CallToolRequestParams(name=tool, arguments=arguments))
        async with asyncio.timeout(self._settings.timeout):
            result: Any = await self._session.send_request(request, _AS_IT_CAME, None, None, cast("Any", on_progress))
        self._transport.check_result(result)
        return cast("JsonObject", result)

    async def _live(self) -> None:
        try:
            async with (
                asyncio.timeout(self._settings.start_timeout) as opening,
                self._transport.open(self._hear) as (session, ended),
            ):
                deadline = opening.when()
                opening.reschedule(None)
                if not self.ended:
                    self._session, self._ended = session, ended
                    await self._serve(deadline)
        except Exception as error:
            self.error = self.error or _first(error)
        finally:
            self._ended.set()
            self.settled.set()

    async def _serve(self, deadline: float | None) -> None:
        try:
            async with asyncio.timeout_at(deadline):
                await self._negotiate()
                self._transport.check(await self.definitions(fresh=True))
            self.settled.set()
            self._background.start(self._relist_now_and_then())
            await self._ended.wait()
        except Exception as error:
            self.error = error
        finally:
            await self._background.close()

    async def _negotiate(self) -> None:
        """The handshake first: some older servers exit on a method that they do not know."""
        try:
            await self._session.initialize()
        except ConnectionClosedError:
            raise
        except MCPError:
            await self._session.discover()
            await self._session.list_tools()  # From this the SDK learns which arguments also go into headers.
            self._background.start(self._listen())

    async def _list(self) -> Definitions:
        tools: list[JsonObject] = []
        cursor = None
        # A server that does one thing at a time answers only after the call that it is busy with.
        patience = max(self._settings.start_timeout, self._settings.timeout)
        for _ in range(_MAX_PAGES):
            request = types.ListToolsRequest(params=types.PaginatedRequestParams(cursor=cursor))
            page: Any = await self._session.send_request(request, _AS_IT_CAME, patience)
            tools += page["tools"]
            if not (cursor := page.get("nextCursor")):
                return definitions_of(tools)
        raise ValueError("its list of tools has no end")

    async def _hear(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            await self._relist()
        elif isinstance(message, types.LoggingMessageNotification):
            self._transport.log(message.params.data)  # It belongs to no call, so no decision covers it.

    async def _listen(self) -> None:
        with suppress(MCPError, SubscriptionLost):
            async with listen(self._session, tools_list_changed=True) as changes:
                async for _ in changes:
                    await self._relist()

    async def _relist_now_and_then(self) -> None:
        while True:
            await asyncio.sleep(_RELIST_SECONDS)
            await self._relist()

    async def _relist(self) -> None:
        with suppress(MCPError, ValueError):  # The list stays stale, so the next call asks again.
            await self.definitions(fresh=True)


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
