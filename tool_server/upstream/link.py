"""One MCP session with an upstream, from its start to its end, in whichever revision the server speaks."""

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import mcp_types as types
from mcp.shared.inbound import find_invalid_x_mcp_header, mcp_param_headers, x_mcp_header_map
from mcp_types.version import LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION
from opentelemetry import trace

from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.formats.values import object_at, objects_at
from tool_server.settings import ServerSettings
from tool_server.source import Actor, Definitions, OnProgress, definitions_of
from tool_server.tasks import Tasks
from tool_server.tracing import client_span, trace_context
from tool_server.upstream.capabilities import with_reserved
from tool_server.upstream.connection import NO_ENVELOPE, Envelope, RpcConnection, with_meta
from tool_server.upstream.errors import AnswerLost, ErrorAnswer, NotRun, Rejected, RequestFailed, SessionGone
from tool_server.upstream.transport import Transport

log = logging.getLogger(__name__)

CALLER_KEY = "capgate/caller"
_CLIENT = {"name": "capgate", "version": "1"}
_HELLO = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": _CLIENT}
_IN_PLACE_OF_HELLO = {
    types.PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
    types.CLIENT_INFO_META_KEY: _CLIENT,
    types.CLIENT_CAPABILITIES_META_KEY: {},
}
_PAYLOADS = {"content", "structuredContent", "contents", "messages"}
_MAX_PAGES = 1000
_RELIST_SECONDS = 60
"""Not every server announces a change."""
_ASK_AGAIN_SECONDS = 0.1
_DISCOVER_SECONDS = 10
_STOP_SECONDS = 8


class Link:
    """A transport's context must be entered and left in one task, so the link has a task of its own."""

    _connection: RpcConnection

    def __init__(
        self,
        transport: Transport,
        settings: ServerSettings,
        actor: Actor | None,
        on_listed: Callable[[Definitions], None],
    ) -> None:
        self.error: Exception | None = None
        self.settled = asyncio.Event()
        """Set once it serves, or has failed to and is gone."""
        self.hello: JsonObject = {}
        """What the server said of itself: its capabilities and instructions."""
        self._transport = transport
        self._settings = settings
        self._on_listed = on_listed
        self._caller = actor if settings.tell_caller else None
        self._definitions: Definitions = {}
        self._left_out: set[str] = set()
        self._announced = 0
        self._listed = 0
        self._listing = asyncio.Lock()
        self._session_is_gone = False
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

    def doubt(self) -> None:
        """Has the next call ask for the definitions first, and so find out whether the server is there."""
        self._announced += 1

    async def definitions(self, fresh: bool = False) -> Definitions:
        """Never older than the last change that the server announced. Opens a session that was lost anew."""
        self._announced += fresh
        if self._listed < (wanted := self._announced):
            async with self._listing:
                if self._listed < wanted:
                    wanted = self._announced
                    self._definitions = await self._list_in_a_live_session()
                    self._listed = wanted
                    self._on_listed(self._definitions)
        return self._definitions

    async def call(
        self, tool: JsonObject, arguments: JsonObject, decision: str, on_progress: OnProgress | None
    ) -> JsonObject:
        params, headers = {"name": tool["name"], "arguments": arguments}, {}
        if self._mirrors_arguments:
            headers = mcp_param_headers(x_mcp_header_map(tool.get("inputSchema")), arguments)
        if not self._needs_task(tool):
            return await self.request("tools/call", params, decision, on_progress, headers)
        started = await self.request("tools/call", params | {"task": {}}, decision, on_progress)
        task = object_at(started, "task").get("taskId")
        return started if task is None else await self._result_of_task(task)

    async def request(
        self,
        method: str,
        params: JsonObject,
        decision: str = "",
        on_progress: OnProgress | None = None,
        headers: dict[str, str] | None = None,
    ) -> JsonObject:
        """Gives the final result: a server may first hand back its state, to be asked again with it."""
        envelope = Envelope(decision, headers or {})
        result = await self._ask(method, params, envelope, on_progress)
        while (state := result.get("requestState")) is not None and _only_waits(result):
            await asyncio.sleep(_ASK_AGAIN_SECONDS)
            try:
                result = await self._ask(method, params | {"requestState": state}, envelope, on_progress)
            except NotRun as error:
                raise AnswerLost(f"had begun the work, and then {error}") from None
        return result

    async def pages(self, method: str, key: str, decision: str = "") -> list[JsonObject]:
        """The objects under `key`, from every page of a list."""
        seen: list[tuple[Any, Any]] = []
        cursor = None
        while len(seen) < _MAX_PAGES:
            # An empty cursor is a cursor. Yet some servers mean "no more" by it, and then fail or begin again.
            try:
                page = await self._ask(method, {} if cursor is None else {"cursor": cursor}, Envelope(decision))
            except ErrorAnswer:
                if cursor != "":
                    raise
                page = {}
            items, cursor = page.get(key), page.get("nextCursor")
            if not (repeats := (items, cursor) in seen):
                seen.append((items, cursor))
            if repeats or cursor is None:
                return [item for items, _ in seen for item in objects_at(items)]
        raise AnswerLost("has a list with no end")

    async def _ask(
        self, method: str, params: JsonObject, envelope: Envelope = NO_ENVELOPE, on_progress: OnProgress | None = None
    ) -> JsonObject:
        meta = dict(_IN_PLACE_OF_HELLO) if self._connection.stateless else {}
        if envelope.decision and (caller := self._caller):
            who = {"principal": caller.principal, "tickets": list(caller.tickets), "session": caller.session}
            meta[CALLER_KEY] = who | {"decision": envelope.decision}
        name = f"MCP send {method} {params.get('name', '')}".rstrip()
        with client_span(name, {"mcp.method.name": method}) as span:
            meta |= trace_context()
            try:
                params = with_meta(params, meta) if meta else params
                return await self._connection.request(method, params, envelope, on_progress)
            except RequestFailed as error:
                span.set_status(trace.StatusCode.ERROR)
                if isinstance(error, SessionGone):
                    self._session_is_gone = True
                    self.doubt()
                raise

    async def _result_of_task(self, task: Any) -> JsonObject:
        try:
            result = await self._ask("tasks/result", {"taskId": task})
        except NotRun as error:
            raise AnswerLost(f"had begun the work, and then {error}") from None
        except asyncio.CancelledError:
            self._background.start(self._ask_quietly("tasks/cancel", {"taskId": task}))
            raise
        object_at(result, "_meta").pop("io.modelcontextprotocol/related-task", None)
        return result

    async def _ask_quietly(self, method: str, params: JsonObject) -> None:
        with suppress(RequestFailed):
            await self._ask(method, params)

    async def _live(self) -> None:
        try:
            async with asyncio.timeout(self._settings.start_timeout) as opening, self._transport.open() as connection:
                deadline = opening.when()
                opening.reschedule(None)
                if not self.ended:
                    self._connection, self._ended = connection, connection.ended
                    connection.on_notification = self._hear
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
            self._ended.set()
            await self._background.close()

    async def _negotiate(self) -> None:
        """The handshake first: some older servers exit on a method that they do not know."""
        connection = self._connection
        connection.revision, connection.stateless = "", False
        try:
            self.hello = await self._ask("initialize", _HELLO)
        except (ErrorAnswer, Rejected) as refusal:
            if isinstance(refusal, Rejected) and refusal.status not in (400, 404):
                raise
            await self._discover(refusal)
        else:
            revision = str(self.hello.get("protocolVersion"))
            connection.revision = revision if re.fullmatch("[0-9-]{10}", revision) else LATEST_HANDSHAKE_VERSION
            await connection.begin()

    async def _discover(self, refusal: RequestFailed) -> None:
        self._connection.revision, self._connection.stateless = LATEST_MODERN_VERSION, True
        try:
            async with asyncio.timeout(_DISCOVER_SECONDS):  # An older server may ignore what it does not know.
                self.hello = await self._ask("server/discover", {})
        except (RequestFailed, TimeoutError):
            raise refusal from None
        changes = {"toolsListChanged": True, "promptsListChanged": True}
        self._background.start(self._ask_quietly("subscriptions/listen", {"notifications": changes}))

    async def _list_in_a_live_session(self) -> Definitions:
        # A server that does one thing at a time answers only after the call that it is busy with.
        try:
            async with asyncio.timeout(max(self._settings.start_timeout, self._settings.timeout)):
                if not self._session_is_gone:
                    with suppress(SessionGone):
                        return await self._list()
                await self._negotiate()
                self._session_is_gone = False
                return await self._list()
        except TimeoutError:
            raise AnswerLost("did not list its tools in time") from None

    async def _list(self) -> Definitions:
        try:
            tools = await self.pages("tools/list", "tools")
        except ErrorAnswer as error:
            if error.code != types.METHOD_NOT_FOUND or "tools" in object_at(self.hello, "capabilities"):
                raise
            tools = []
        return await with_reserved(self, definitions_of(filter(self._can_be_called, tools)))

    def _can_be_called(self, tool: JsonObject) -> bool:
        if (fault := self._fault_of(tool)) and (name := quoted(tool.get("name"))) not in self._left_out:
            self._left_out.add(name)
            log.warning("The tool %s is left out: %s.", name, fault)
        return not fault

    def _fault_of(self, tool: JsonObject) -> str:
        if not (isinstance(tool.get("name"), str) and tool["name"]):
            return "it has no name"
        if self._needs_task(tool) and "call" not in object_at(self.hello, "capabilities", "tasks", "requests", "tools"):
            return "it runs only as a task, and its server offers none"
        if self._mirrors_arguments and find_invalid_x_mcp_header(tool.get("inputSchema")):
            return "an x-mcp-header in its schema is not valid"
        return ""

    @property
    def _mirrors_arguments(self) -> bool:
        """Whether the arguments that a schema marks with x-mcp-header also go into headers."""
        return self._connection.stateless and self._connection.has_headers

    def _needs_task(self, tool: JsonObject) -> bool:
        return not self._connection.stateless and object_at(tool, "execution").get("taskSupport") == "required"

    def _hear(self, method: str, params: JsonObject) -> None:
        if method in ("notifications/tools/list_changed", "notifications/prompts/list_changed"):
            self.doubt()
            if self.settled.is_set() and not self.ended:
                self._background.start(self._relist())
        elif method == "notifications/message":
            self._transport.log(params.get("data"))  # It belongs to no call, so no decision covers it.

    async def _relist_now_and_then(self) -> None:
        while True:
            await asyncio.sleep(_RELIST_SECONDS)
            self.doubt()
            await self._relist()

    async def _relist(self) -> None:
        with suppress(RequestFailed):  # The list stays stale, so the next call asks again.
            await self.definitions()


def _only_waits(result: JsonObject) -> bool:
    """Whether the server has not finished, though it needs nothing from the client."""
    kind = result.get("resultType", "complete" if result.keys() & _PAYLOADS else "input_required")
    return kind == "input_required" and not result.get("inputRequests")


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
