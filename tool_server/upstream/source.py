"""An upstream as a tool source: started when needed, and again after it has crashed or hung."""

import asyncio
import logging
import time

import mcp_types as types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from authz.client import Decision
from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.formats.times import format_duration
from authz.vocabulary.errors import CapgateError, ConfigError, Unavailable
from authz.vocabulary.reasons import Outcome
from tool_server.files.resolver import roots_of
from tool_server.hooks import ProcessHook
from tool_server.results import error_result
from tool_server.settings import ServerSettings
from tool_server.source import Definitions, LiveDefinition, OnProgress, Prepared, Ran, Source
from tool_server.tasks import Tasks
from tool_server.upstream.http import HttpTransport, is_stand_in, never_arrived
from tool_server.upstream.link import Link
from tool_server.upstream.stdio import StdioTransport
from tool_server.upstream.transport import Transport

log = logging.getLogger(__name__)

_PROBE_SECONDS = 2
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30


class Upstream(Source):
    def __init__(self, config: Config, name: str, settings: ServerSettings, hook: ProcessHook) -> None:
        self._config = config
        self._name = name
        self._settings = settings
        self._transport = _transport(config, name, settings, hook)
        self._link: Link | None = None
        self._known: Definitions | None = None
        self._starting: asyncio.Task[None] | None = None
        self._failure: CapgateError | None = None
        self._pause = _FIRST_PAUSE_SECONDS
        self._not_before = 0.0
        self._tasks = Tasks()

    async def definitions(self, fresh: bool = False) -> Definitions:
        was_running = self._is_running()
        link = await self._running_link()
        try:
            return await link.definitions(fresh and was_running)
        except (MCPError, ValueError) as error:
            cause = self._describe(error)
            log.warning('Server "%s" did not list its tools, and is started again: %s', self._name, cause)
            await link.stop()
        await self._running_link()
        return self._known or {}

    async def prepare(self, definition: LiveDefinition, arguments: JsonObject) -> Prepared:
        link, tool = self._link, definition.tool["name"]
        facts, preview = await self._transport.describe(definition, arguments)
        # A cancelled call gets no answer, so we could not tell when its writing ends and the lock on paths may go.
        writes_files = self._settings.paths is not None and not definition.read_only

        async def run(_: Decision, on_progress: OnProgress | None) -> Ran:
            if link is None or link.ended:
                return Ran.not_at_all(f'The server "{self._name}" had stopped. Call again, and it is started anew.')
            try:
                return _ran(await link.call(tool, arguments, on_progress))
            except TimeoutError:
                if writes_files or not await _responds(link):
                    log.warning('Server "%s" hangs, and is stopped. The next call starts it again.', self._name)
                    await link.stop()
                limit = format_duration(self._settings.timeout)
                return Ran.perhaps(f'The server "{self._name}" gave no answer within {limit}.')
            except (MCPError, ValueError) as error:
                return await self._failed(link, error)

        return Prepared(run, facts, preview, interruptible=not writes_files)

    async def close(self) -> None:
        self._failure, self._not_before = Unavailable("The session has ended."), float("inf")
        await self._tasks.close()
        if self._link:
            await self._link.stop()

    async def _failed(self, link: Link, error: MCPError | ValueError) -> Ran:
        server = f'The server "{self._name}"'
        if isinstance(error, ConnectionClosedError | SessionNotFoundError):
            await link.stop()
            log.warning("%s stopped during a call. %s", server, self._transport.diagnosis(error))
            if never_arrived(error):
                return Ran.not_at_all(f"{server} had gone away. Call again, and it is connected anew.")
            return Ran.perhaps(f"{server} stopped before it answered; the next call starts it again.")
        if not isinstance(error, MCPError) or error.code in (types.PARSE_ERROR, types.CONNECTION_CLOSED):
            log.warning("%s gave an unreadable answer: %s", server, self._describe(error))
            return Ran.perhaps(f"{server} gave an answer that is too large or malformed.")
        if is_stand_in(error):
            log.warning("%s failed a call. %s", server, self._transport.diagnosis(error))
            return Ran.perhaps(f"{server} gave an HTTP response that is not MCP.")
        text = f"{server} answered with error {error.code}: {self._transport.secrets.hidden_in(error.message)}"
        return Ran(error_result(text), Outcome.FAILED, f"JSON-RPC error {error.code}")

    def _is_running(self) -> bool:
        return bool(self._link and not self._link.ended and self._starting and self._starting.done())

    async def _running_link(self) -> Link:
        if not self._is_running():
            if (self._starting is None or self._starting.done()) and time.monotonic() >= self._not_before:
                self._starting = self._tasks.start(self._start())
            if self._starting:
                await asyncio.wait([self._starting])  # A caller that gives up does not stop it.
        if self._failure or not self._link:
            raise type(self._failure)(*self._failure.args) if self._failure else Unavailable("It did not start.")
        return self._link

    async def _start(self) -> None:
        if self._link:
            await self._link.stop()
        try:
            for key in {"oauth", "transport", "credentials", "tell_caller"} & self._settings.model_fields_set:
                raise ConfigError(f"This release cannot use `{key}` yet. Remove it.")
            if self._settings.paths:
                roots_of(self._config, self._settings.paths)  # An unset variable here disables the server too.
            self._link = Link(self._transport, self._settings, self._listed)
            await self._link.settled.wait()
            error = self._link.error
        except ConfigError as unset:
            error = unset
        if error is None:
            self._failure, self._pause = None, _FIRST_PAUSE_SECONDS
            return
        failure = self._explain(error)
        if self.warns and str(failure) != str(self._failure):
            log.warning("%s", failure)
        self._failure, self._not_before = failure, time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)

    def _explain(self, error: Exception) -> CapgateError:
        if isinstance(error, CapgateError):
            return ConfigError(f'Server "{self._name}" is disabled. {error}')
        late = isinstance(error, TimeoutError)
        cause = f"no answer within {format_duration(self._settings.start_timeout)}" if late else self._describe(error)
        return Unavailable(f'Server "{self._name}" did not start: {cause}. {self._transport.diagnosis(error)}')

    def _describe(self, error: Exception) -> str:
        if isinstance(error, ConnectionClosedError):
            return "the connection closed"
        if is_stand_in(error):
            return "its response was not MCP"
        return quoted(" ".join(self._transport.secrets.hidden_in(str(error)).split()) or type(error).__name__, 200)

    def _listed(self, definitions: Definitions) -> None:
        changed = self._failure is not None if self._known is None else definitions != self._known
        self._known = definitions
        if changed and self.on_change:
            self.on_change()


def _transport(config: Config, name: str, settings: ServerSettings, hook: ProcessHook) -> Transport:
    if settings.python:
        from tool_server.upstream.hosted import HostedTransport

        return HostedTransport(config, settings)
    return HttpTransport(config, settings) if settings.url else StdioTransport(config, name, settings, hook)


def _ran(result: JsonObject) -> Ran:
    if result.pop("resultType", "complete") != "complete":
        cause = "The tool asked for input from the client, and Capgate passes no such request on."
        return Ran(error_result(cause), Outcome.FAILED, cause)
    (result.get("_meta") or {}).pop(types.SERVER_INFO_META_KEY, None)  # To the client, the server is Capgate.
    return Ran.to_the_end(result)


async def _responds(link: Link) -> bool:
    """Tells one slow call from a server that hangs."""
    try:
        await asyncio.wait_for(link.definitions(fresh=True), _PROBE_SECONDS)
    except (TimeoutError, MCPError, ValueError):
        return False
    return True
