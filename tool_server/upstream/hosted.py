"""`python:`: an author's own MCP server, run in this process, with facts about its resources."""

import asyncio
import copy
import importlib
import importlib.util
import inspect
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager, redirect_stdout
from types import ModuleType
from typing import Any

import anyio
from mcp.client._memory import InMemoryTransport
from mcp.server import MCPServer, Server
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic_core import to_jsonable_python

from authz.config.file import Config
from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.schemas import validator_of
from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError, did_you_mean
from authz.vocabulary.reasons import Denial, Reason
from tool_server.source import Definitions, LiveDefinition
from tool_server.upstream.connection import Envelope, RpcConnection
from tool_server.upstream.errors import Unreachable
from tool_server.upstream.messages import mended
from tool_server.upstream.transport import Transport

Describer = Callable[[dict[str, Any]], Mapping[str, Any] | Awaitable[Mapping[str, Any] | None] | None]


class Hosted:
    """What `python:` names. `capgate.Guard` is its public face."""

    def __init__(self, server: MCPServer[Any] | Server[Any]) -> None:
        self._server = server
        self._facts: dict[str, Describer] = {}
        self._previews: dict[str, Describer] = {}


class _InMemory(RpcConnection):
    def __init__(self, incoming: Any, outgoing: Any) -> None:
        super().__init__()
        self._outgoing = outgoing
        self._background.start(self._read(incoming))

    async def _send(self, message: JsonObject, envelope: Envelope) -> None:
        try:
            await self._outgoing.send(SessionMessage(jsonrpc_message_adapter.validate_python(message, by_name=False)))
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            self._end()
            raise Unreachable("had stopped") from None

    async def _read(self, incoming: AsyncIterator[SessionMessage]) -> None:
        try:
            async for item in incoming:
                # It comes as Python objects, and a `str` may hold a lone surrogate, as some file names do.
                await self._receive(mended(item.message.model_dump(by_alias=True, exclude_unset=True)))
        finally:
            self._end()


class HostedTransport(Transport):
    _hosted: Hosted

    @asynccontextmanager
    async def open(self) -> AsyncIterator[RpcConnection]:
        self._hosted = _load(self._config, self._config.expand(self._settings.python or ""))
        async with InMemoryTransport(self._hosted._server) as streams, aclosing(_InMemory(*streams)) as connection:
            yield connection

    def diagnosis(self, error: BaseException) -> str:
        return "Check the server's lifespan, and its list of tools."

    def check(self, definitions: Definitions) -> None:
        tools = {name for name, definition in definitions.items() if not definition.reserved}
        for tool in sorted((self._hosted._facts.keys() | self._hosted._previews.keys()) - tools):
            advice = did_you_mean(tool, tools) or " Check the name."
            raise ConfigError(f"Its Guard describes {quoted(tool)}, which is not one of its tools.{advice}")

    async def describe(self, definition: LiveDefinition, arguments: JsonObject) -> tuple[JsonObject, JsonObject]:
        tool = definition.tool["name"]
        self._refuse_reparsing(tool, arguments)
        facts, preview = self._hosted._facts.get(tool), self._hosted._previews.get(tool)
        # authz checks the schema too, but later: the author's code may rely on it now.
        if (facts or preview) and not validator_of(definition.tool["inputSchema"]).is_valid(arguments):
            raise Denial(Reason.INVALID_ARGUMENTS, "The arguments miss the tool's schema.")
        async with asyncio.timeout(self._settings.timeout):
            return await _ask(facts, arguments), await _ask(preview, arguments)

    def _refuse_reparsing(self, tool: str, arguments: JsonObject) -> None:
        """MCPServer reads a string such as "[1]" as JSON where the type allows both: not the value that was checked.

        authz refuses that wherever the schema shows it. Here the Python types are at hand, so a type that the schema
        hides is caught too. The SDK has no public name for them.
        """
        server = self._hosted._server
        if isinstance(server, MCPServer) and (found := server._tool_manager.get_tool(tool)):
            for name, value in found.fn_metadata.pre_parse_json(arguments).items():
                if value is not arguments[name]:
                    cause = f"Argument {quoted(name)} is a string that holds JSON. Send the value itself."
                    raise Denial(Reason.INVALID_ARGUMENTS, cause)


async def _ask(describer: Describer | None, arguments: JsonObject) -> JsonObject:
    if describer is None:
        return {}
    answer = await asyncio.to_thread(describer, copy.deepcopy(arguments))
    found = await answer if inspect.isawaitable(answer) else answer
    plain: JsonObject = to_jsonable_python(dict(found or {}))
    return plain


def _load(config: Config, written: str) -> Hosted:
    where, _, attribute = written.rpartition(":")
    if not where or not attribute.isidentifier():
        raise ConfigError("Write `python` as FILE.py:NAME or MODULE:NAME.")
    try:
        with redirect_stdout(sys.stderr):  # stdout may be an MCP client's, or hold --json.
            module = _run_file(config, where) if where.endswith(".py") else importlib.import_module(where)
    except ConfigError:
        raise
    except (Exception, SystemExit) as error:
        raise ConfigError(f"Importing {quoted(where)} raised {error!r}. Mend that, or check `python`.") from None
    if not isinstance(found := getattr(module, attribute, None), Hosted):
        raise ConfigError(f"{quoted(attribute)} in {quoted(where)} is not a capgate.Guard. Check the name.")
    return found


def _run_file(config: Config, written: str) -> ModuleType:
    """Once for the process, however many sessions there are."""
    path = config.resolve(written)
    name = f"capgate_hosted_{ijson.digest(ascii(path))[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if not (path.is_file() and spec and spec.loader):
            raise ConfigError(f"{path}: no such file. Check `python`.")
        # Last, so that its neighbours can be imported, but none can stand in for a package of ours.
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
