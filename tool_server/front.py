"""The MCP server that the agent talks to. It has tools, resources and prompts: no other method is passed on."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any, TypeVar

import mcp_types as types
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged, ToolsListChanged
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from authz.formats.ijson import JsonObject
from authz.formats.tools import GET_PROMPT, READ_RESOURCE
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError
from authz.vocabulary.reasons import Denial, Effect, Reason
from tool_server.call import AgentClient, NotServed
from tool_server.hooks import TokenSource
from tool_server.lines import MESSAGE_BYTES, MessageReader, MessageWriter, Unreadable
from tool_server.presentation import UNCACHED, list_result, tool_for_clients
from tool_server.prompts import Prompts
from tool_server.resources import Resources
from tool_server.results import with_decision
from tool_server.source import OnProgress
from tool_server.tasks import Tasks
from tool_server.toolbox import Toolbox

Context = ServerRequestContext[Any, Any]
_Answer = TypeVar("_Answer")

CALLER = "capgate.caller"
"""The key of an HTTP request's Caller, in its ASGI scope."""
NOTICE_TOOL = "capgate_notice"
"""Listed while tools are withheld. Clients hide a server's log, but every one of them shows its tools."""
NOT_ALLOWED = -31000
"""The JSON-RPC error for a read or a prompt that is denied or pending. It lies outside the reserved range."""
_RESOURCE_NOT_FOUND = -32002
_LISTENERS = 16


class Front(Server[Any]):
    """On the SDK's low-level server, which hands over the arguments as they came."""

    def __init__(self, toolbox: Toolbox, tokens: TokenSource | None = None) -> None:
        """With no `tokens`, each request brings its own."""
        super().__init__("capgate", version=_release())
        # Without this, the SDK would list every server's tools before each call.
        self.get_tool_input_schema = lambda name: toolbox.granted.schema_with_headers(name)
        self._toolbox = toolbox
        self._resources = Resources(toolbox)
        self._prompts = Prompts(toolbox)
        self._notice = ""
        self._caller = tokens and AgentClient(tokens)
        self._stateless = False
        self._told: set[int] = set()
        self._background = Tasks()
        self._changes = InMemorySubscriptionBus()
        self.listeners = ListenHandler(self._changes, max_subscriptions=_LISTENERS)
        self.middleware.append(self._refuse_malformed_calls)
        self.add_request_handler("tools/list", types.PaginatedRequestParams, self._list_tools)
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        self.add_request_handler("resources/list", types.PaginatedRequestParams, self._list_resources)
        self.add_request_handler("resources/templates/list", types.PaginatedRequestParams, self._list_resources)
        self.add_request_handler("resources/read", types.ReadResourceRequestParams, self._read_resource)
        self.add_request_handler("prompts/list", types.PaginatedRequestParams, self._list_prompts)
        self.add_request_handler("prompts/get", types.GetPromptRequestParams, self._get_prompt)
        self.add_request_handler("subscriptions/listen", types.SubscriptionsListenRequestParams, self.listeners)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._tell_of_changes)
        toolbox.change_listeners.add(self._announce_change)

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True, prompts_changed=True))

    def get_capabilities(self, *args: Any, **kwargs: Any) -> types.ServerCapabilities:
        """Only what the session is granted. The SDK calls this just before it reads `instructions`."""
        granted = self._toolbox.granted
        self.instructions = granted.instructions
        capabilities = super().get_capabilities(*args, **kwargs)
        capabilities.resources = types.ResourcesCapability() if granted.servers_with(READ_RESOURCE) else None
        if not granted.servers_with(GET_PROMPT):
            capabilities.prompts = None
        return capabilities

    async def serve_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        outgoing = MessageWriter(writer)
        incoming = MessageReader(reader, lambda unreadable: self._answer_unreadable(unreadable, outgoing))
        try:
            await self.run(incoming, outgoing, self.create_initialization_options())
        finally:
            self._toolbox.change_listeners.discard(self._announce_change)
            writer.close()

    async def _list_tools(self, ctx: Context, _: types.PaginatedRequestParams) -> JsonObject:
        try:
            tools, self._notice = await self._toolbox.list_tools(self._caller_of(ctx).tokens)
        except CapgateError as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        if self._is_notice(NOTICE_TOOL):
            description = f"Tell the user this: {self._notice}"
            tools.append({"name": NOTICE_TOOL, "description": description, "annotations": {"readOnlyHint": True}})
        shown = [tool_for_clients(tool, ctx.protocol_version) for tool in tools]
        return list_result(ctx.method, ctx.protocol_version, "tools", shown)

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> JsonObject:
        if self._is_notice(params.name):
            result: JsonObject = {"content": [{"type": "text", "text": self._notice}]}
        else:
            result = await self._toolbox.call_tool(self._caller_of(ctx), params.name, params.arguments, _progress(ctx))
        return in_revision(result, ctx.protocol_version in MODERN_PROTOCOL_VERSIONS)

    def _is_notice(self, name: str) -> bool:
        return name == NOTICE_TOOL and bool(self._notice) and name not in self._toolbox.granted.tools

    async def _list_resources(self, ctx: Context, _: types.PaginatedRequestParams) -> JsonObject:
        key = "resources" if ctx.method == "resources/list" else "resourceTemplates"
        entries = await _served(ctx, self._resources.entries(self._caller_of(ctx), key))
        return list_result(ctx.method, ctx.protocol_version, key, entries)

    async def _read_resource(self, ctx: Context, params: types.ReadResourceRequestParams) -> JsonObject:
        return await _served(ctx, self._resources.read(self._caller_of(ctx), params.uri, _progress(ctx))) | UNCACHED

    async def _list_prompts(self, ctx: Context, _: types.PaginatedRequestParams) -> JsonObject:
        entries = await _served(ctx, self._prompts.entries(self._caller_of(ctx)))
        return list_result(ctx.method, ctx.protocol_version, "prompts", entries)

    async def _get_prompt(self, ctx: Context, params: types.GetPromptRequestParams) -> JsonObject:
        getting = self._prompts.get(self._caller_of(ctx), params.name, params.arguments, _progress(ctx))
        return await _served(ctx, getting) | UNCACHED

    async def _refuse_malformed_calls(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        self._stateless = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        try:
            return await call_next(ctx)
        except ValidationError:
            if ctx.method != "tools/call":
                raise
        name = (ctx.params or {}).get("name")
        refusal = Denial(Reason.INVALID_ARGUMENTS, "A call needs a name, and a JSON object as its arguments.")
        result = await self._toolbox.refuse_call(self._caller_of(ctx), name if isinstance(name, str) else "", refusal)
        return in_revision(result, ctx.protocol_version in MODERN_PROTOCOL_VERSIONS)

    def _answer_unreadable(self, message: Unreadable, outgoing: MessageWriter) -> None:
        """A call is denied through the guard, so that the log has it. Any other message gets an error."""
        id = message.field("id")
        is_call = message.field("method") == "tools/call" and message.head.lstrip()[:1] == b"{"

        async def deny(id: str | int, caller: AgentClient) -> None:
            name = message.field("name")
            result = await self._toolbox.refuse_call(caller, name if isinstance(name, str) else "", refusal_of(message))
            outgoing.write(types.JSONRPCResponse(jsonrpc="2.0", id=id, result=in_revision(result, self._stateless)))

        if is_call and id is not None and self._caller:
            self._background.start(deny(id, self._caller))
        else:
            error = types.ErrorData(
                code=types.INVALID_REQUEST, message="Send one JSON-RPC message a line, and no batch."
            )
            outgoing.write(types.JSONRPCError(jsonrpc="2.0", id=id, error=error))

    def _caller_of(self, ctx: Context) -> AgentClient:
        request: Any = ctx.request
        return self._caller or request.scope[CALLER]

    def _announce_change(self) -> None:
        self._background.start(self._changes.publish(ToolsListChanged()))
        if self._toolbox.granted.servers_with(GET_PROMPT):
            self._background.start(self._changes.publish(PromptsListChanged()))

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
                if self._toolbox.granted.servers_with(GET_PROMPT):
                    await ctx.session.send_prompt_list_changed()
        finally:
            self._told.discard(connection)
            unsubscribe()


def _progress(ctx: Context) -> OnProgress | None:
    return ctx.session.report_progress if "progress_token" in (ctx.meta or ()) else None


async def _served(ctx: Context, answering: Awaitable[_Answer]) -> _Answer:
    """A denial is an error here. As content, a client would take its text for the resource or the prompt."""
    try:
        return await answering
    except NotServed as refusal:
        decision, result, _ = refusal.answer
        if decision.effect is not Effect.ALLOW:
            code = NOT_ALLOWED
        elif (code := result.get("errorCode", 0)) not in (_RESOURCE_NOT_FOUND, types.INVALID_PARAMS):
            code = types.INTERNAL_ERROR
        elif ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
            code = types.INVALID_PARAMS  # These revisions have no code of their own for a missing resource.
        raise MCPError(code, str(refusal), with_decision({}, decision)["_meta"]) from None


def in_revision(result: JsonObject, is_modern: bool) -> JsonObject:
    """The revisions of MCP with a handshake know no `resultType`, and only objects as structured content."""
    if is_modern:
        result["resultType"] = "complete"
    elif not isinstance(result.get("structuredContent", {}), dict):
        del result["structuredContent"]
    return result


def refusal_of(call: Unreadable) -> Denial:
    if call.too_large:
        return Denial(Reason.TOO_LARGE, f"The call takes more than {MESSAGE_BYTES:,} bytes.")
    if call.head.count(b"[") + call.head.count(b"{") - call.head.count(b"]") - call.head.count(b"}") > (
        limits.NESTING_LEVELS
    ):
        return Denial(Reason.TOO_LARGE, f"The arguments nest deeper than {limits.NESTING_LEVELS} levels.")
    return Denial(Reason.INVALID_ARGUMENTS, "The call is not a valid MCP request in I-JSON.")


@cache
def _release() -> str:
    with suppress(PackageNotFoundError):
        return version("capgate")
    return ""
