"""The MCP server that the agent talks to. It has tools, and nothing else: no other method is passed on."""

import asyncio
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import mcp_types as types
from mcp.server.context import CallNext, HandlerResult, ServerMiddleware, ServerRequestContext
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError
from mcp_types.version import LATEST_MODERN_VERSION, MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from authz.common import limits
from authz.common.errors import CapgateError
from authz.common.ijson import JsonObject
from authz.common.reasons import Denial, Reason
from tool_server.call import Caller
from tool_server.hooks import TokenSource
from tool_server.lines import MESSAGE_BYTES, MessageReader, MessageWriter, Unreadable
from tool_server.tasks import Tasks
from tool_server.toolbox import Toolbox
from tool_server.tracing import is_tracing

Context = ServerRequestContext[Any, Any]

CALLER = "capgate.caller"
"""The key of an HTTP request's Caller, in its ASGI scope."""
_LISTENERS = 16


class Front(Server[Any]):
    """On the SDK's low-level server, which hands over the arguments as they came."""

    def __init__(self, toolbox: Toolbox, tokens: TokenSource | None = None) -> None:
        """With no `tokens`, each request brings its own."""
        super().__init__("capgate", version=_release())
        self._toolbox = toolbox
        self._caller = tokens and Caller(tokens)
        self._stateless = False
        self._told: set[int] = set()
        self._announcing = Tasks()
        self._changes = InMemorySubscriptionBus()
        self.listeners = ListenHandler(self._changes, max_subscriptions=_LISTENERS)
        self.middleware = [*map(_without_idle_spans, self.middleware), self._audit_malformed_calls]
        self.add_request_handler("tools/list", types.PaginatedRequestParams, self._list_tools)
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        self.add_request_handler("subscriptions/listen", types.SubscriptionsListenRequestParams, self.listeners)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._tell_of_changes)
        toolbox.change_listeners.add(self._announce_change)

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def serve_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        outgoing = MessageWriter(writer)
        incoming = MessageReader(reader, lambda unreadable: self._mend(unreadable, outgoing))
        try:
            await self.run(incoming, outgoing, self.create_initialization_options())
        finally:
            self._toolbox.change_listeners.discard(self._announce_change)
            writer.close()

    async def _list_tools(self, ctx: Context, _: types.PaginatedRequestParams) -> JsonObject:
        try:
            tools = await self._toolbox.list_tools(self._caller_of(ctx).tokens)
        except CapgateError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        if ctx.protocol_version not in MODERN_PROTOCOL_VERSIONS:
            for tool in tools:
                if tool.get("outputSchema") and tool["outputSchema"].get("type") != "object":
                    del tool["outputSchema"]  # The handshake revisions know only objects.
        return {"tools": tools, "resultType": "complete", "cacheScope": "private", "ttlMs": 0}

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> JsonObject:
        return await self._answer(ctx, params.name, params.arguments)

    async def _answer(self, ctx: Context, name: str, arguments: Any) -> JsonObject:
        on_progress = ctx.session.report_progress if "progress_token" in (ctx.meta or ()) else None
        result = await self._toolbox.call_tool(self._caller_of(ctx), name, arguments, on_progress)
        if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
            result["resultType"] = "complete"
        elif not isinstance(result.get("structuredContent", {}), dict):
            del result["structuredContent"]
        return result

    async def _audit_malformed_calls(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        self._stateless = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        try:
            return await call_next(ctx)
        except ValidationError:
            if ctx.method != "tools/call":
                raise
        name, refusal = ((ctx.params or {}).get(key) for key in ("name", "arguments"))
        if not isinstance(refusal, Denial):
            refusal = Denial(Reason.INVALID_ARGUMENTS, "A call needs a name, and a JSON object as its arguments.")
        return await self._answer(ctx, name if isinstance(name, str) else "", refusal)

    def _mend(self, unreadable: Unreadable, outgoing: MessageWriter) -> types.JSONRPCRequest | None:
        """A call goes on to the guard, with its refusal in place of its arguments. The rest gets an error."""
        id = unreadable.field("id")
        if id is not None and unreadable.field("method") == "tools/call" and unreadable.head.lstrip()[:1] == b"{":
            params: JsonObject = {"name": unreadable.field("name"), "arguments": refusal_of(unreadable)}
            if self._stateless:
                params["_meta"] = {
                    types.PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
                    types.CLIENT_CAPABILITIES_META_KEY: {},
                }
            return types.JSONRPCRequest(jsonrpc="2.0", id=id, method="tools/call", params=params)
        error = types.ErrorData(code=types.INVALID_REQUEST, message="Send one JSON-RPC message a line, and no batch.")
        outgoing.write(types.JSONRPCError(jsonrpc="2.0", id=id, error=error))
        return None

    def _caller_of(self, ctx: Context) -> Caller:
        request: Any = ctx.request
        return self._caller or request.scope[CALLER]

    def _announce_change(self) -> None:
        self._announcing.start(self._changes.publish(ToolsListChanged()))

    async def _tell_of_changes(self, ctx: Context, _: types.NotificationParams) -> None:
        """For the handshake revisions. It runs until the connection ends, once however often it is asked to."""
        connection = id(ctx.session.client_params)
        if connection in self._told or ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return
        changed = asyncio.Event()
        unsubscribe = self._changes.subscribe(lambda _: changed.set())
        self._told.add(connection)
        try:
            while await changed.wait():
                changed.clear()
                await ctx.session.send_tool_list_changed()
        finally:
            self._told.discard(connection)
            unsubscribe()


def refusal_of(call: Unreadable) -> Denial:
    if call.too_large:
        return Denial(Reason.TOO_LARGE, f"The call takes more than {MESSAGE_BYTES:,} bytes.")
    if call.head.count(b"[") + call.head.count(b"{") - call.head.count(b"]") - call.head.count(b"}") > (
        limits.NESTING_LEVELS
    ):
        return Denial(Reason.TOO_LARGE, f"The arguments nest deeper than {limits.NESTING_LEVELS} levels.")
    return Denial(Reason.INVALID_ARGUMENTS, "The call is not a valid MCP request in I-JSON.")


def _without_idle_spans(middleware: ServerMiddleware[Any]) -> ServerMiddleware[Any]:
    """The SDK's tracing, whose class is private, runs only where it has an effect. Any other is left as it is."""

    async def traced(ctx: Context, call_next: CallNext) -> HandlerResult:
        if "traceparent" in (ctx.meta or ()) or is_tracing():
            return await middleware(ctx, call_next)
        return await call_next(ctx)

    return traced if type(middleware).__name__ == "OpenTelemetryMiddleware" else middleware


@cache
def _release() -> str:
    with suppress(PackageNotFoundError):
        return version("capgate")
    return ""
