"""An upstream as a tool source: started when needed, and again after it has crashed or hung."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import mcp_types as types

from authz.client import Decision
from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted, visible
from authz.formats.times import format_duration
from authz.formats.values import object_at
from authz.vocabulary.errors import CapgateError, ConfigError, Unavailable
from authz.vocabulary.reasons import Outcome
from tool_server.files.resolver import roots_of
from tool_server.hooks import ProcessHook
from tool_server.results import error_result
from tool_server.settings import ServerSettings
from tool_server.source import Actor, Definitions, LiveDefinition, OnProgress, Prepared, Ran, Source
from tool_server.tasks import Tasks
from tool_server.upstream.capabilities import check_request, list_resources, perform
from tool_server.upstream.errors import (
    ErrorAnswer,
    LoginNeeded,
    NotRun,
    ProgramNotFound,
    Rejected,
    RequestFailed,
    SessionGone,
    Unreachable,
)
from tool_server.upstream.link import Link
from tool_server.upstream.results import tool_result
from tool_server.upstream.stdio import StdioTransport
from tool_server.upstream.transport import Transport

log = logging.getLogger(__name__)

_PROBE_SECONDS = 2
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30


class Upstream(Source):
    def __init__(
        self, config: Config, name: str, settings: ServerSettings, hook: ProcessHook, actor: Actor | None = None
    ) -> None:
        """With no actor it can only be asked for its definitions, as `capgate pin` does."""
        self._config = config
        self._name = name
        self._settings = settings
        self._actor = actor
        self._transport = _transport(config, name, settings, hook, actor)
        self._link: Link | None = None
        self._known: Definitions | None = None
        self._starting: asyncio.Task[None] | None = None
        self._failure: CapgateError | None = None
        self._pause = _FIRST_PAUSE_SECONDS
        self._not_before = 0.0
        self._tasks = Tasks()

    @property
    def capabilities(self) -> JsonObject:
        return object_at(self._link.hello, "capabilities") if self._link else {}

    async def definitions(self, fresh: bool = False) -> Definitions:
        was_running = self._is_running()
        link = await self._running_link()
        try:
            return await link.definitions(fresh and was_running)
        except RequestFailed as error:
            if isinstance(error, NotRun) and not isinstance(error, Unreachable):
                # The server is there, and other calls may be running on it.
                failure = self._explain(error, "did not list its tools")
                log.warning("%s", failure)
                raise failure from None
            cause = self._describe(error)
            log.warning('Server "%s" did not list its tools, and is started again: %s', self._name, cause)
            await link.stop()
        await self._running_link()
        return self._known or {}

    async def prepare(self, definition: LiveDefinition, arguments: JsonObject) -> Prepared:
        link = self._link
        await self._check_ready()
        check_request(definition, arguments)
        facts, preview = ({}, {}) if definition.reserved else await self._transport.describe(definition, arguments)
        # A cancelled call gets no answer, so we could not tell when its writing ends and the lock on paths may go.
        writes_files = self._settings.paths is not None and not definition.read_only

        async def run(decision: Decision, on_progress: OnProgress | None) -> Ran:
            if link is None or link.ended:
                return Ran.not_at_all(f'The server "{self._name}" had stopped. Call again, and it is started anew.')

            async def send() -> JsonObject:
                progress = on_progress and partial(self._pass_on_progress, on_progress)
                if definition.reserved:
                    return await perform(link, definition, arguments, decision.id, progress)
                return await link.call(definition.tool, arguments, decision.id, progress)

            try:
                async with asyncio.timeout(self._settings.timeout):
                    return self._ran(await _in_a_live_session(link, definition, send))
            except TimeoutError:
                if writes_files or not await _responds(link):
                    log.warning('Server "%s" hangs, and is stopped. The next call starts it again.', self._name)
                    await link.stop()
                limit = format_duration(self._settings.timeout)
                return Ran.perhaps(f'The server "{self._name}" gave no answer within {limit}.')
            except RequestFailed as error:
                return await self._failed(link, definition, error)

        return Prepared(run, facts, preview, interruptible=not writes_files)

    async def resources(self) -> JsonObject:
        return await list_resources(await self._running_link())

    async def close(self) -> None:
        self._failure, self._not_before = Unavailable("The session has ended."), float("inf")
        await self._tasks.close()
        if self._link:
            await self._link.stop()

    async def _check_ready(self) -> None:
        if self._settings.tell_caller and not self._actor:
            raise Unavailable(f'Server "{self._name}" has `tell_caller`, and authz did not say who acts. Upgrade it.')
        try:
            await self._transport.check_ready()
        except CapgateError as error:
            log.warning('Server "%s" cannot be called. %s', self._name, error)
            raise

    async def _pass_on_progress(self, to: OnProgress, done: float, total: float | None, text: str | None) -> None:
        await to(done, total, self._transport.secrets.hidden_in_result(text))

    def _ran(self, answer: JsonObject) -> Ran:
        kind = answer.pop("resultType", None) or "complete"
        if kind == "input_required":
            cause = "The tool asked for input from the client, and Capgate passes no such request on."
            return Ran(error_result(cause), Outcome.FAILED, cause)
        if kind != "complete" and "content" not in answer:
            return Ran.perhaps(f'The server "{self._name}" gave a kind of result that Capgate does not know.')
        object_at(answer, "_meta").pop(types.SERVER_INFO_META_KEY, None)  # To the client, the server is Capgate.
        return Ran.to_the_end(tool_result(self._transport.secrets.hidden_in_result(answer)))

    async def _failed(self, link: Link, definition: LiveDefinition, error: RequestFailed) -> Ran:
        text = f'The server "{self._name}" {self._transport.secrets.hidden_in(str(error))}'
        if isinstance(error, ErrorAnswer):
            code = {"errorCode": error.code} if definition.reserved else {}
            return Ran(error_result(text) | code, Outcome.FAILED, f"JSON-RPC error {error.code}")
        text = f"{text.rstrip('.')}."
        if link.ended:
            await link.stop()
            log.warning("%s %s", visible(text), self._transport.diagnosis(error))
            text += " The next call starts it again."
        else:
            log.warning("%s %s", visible(text), error.__cause__ if isinstance(error.__cause__, CapgateError) else "")
        if isinstance(error, Unreachable):
            link.doubt()
        if login := self._transport.login_needed(error):
            text = str(login)
        return Ran.not_at_all(text) if isinstance(error, NotRun) else Ran.perhaps(text)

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
            if self._settings.paths:
                roots_of(self._config, self._settings.paths)  # An unset variable here disables the server too.
            self._link = Link(self._transport, self._settings, self._actor, self._listed)
            await self._link.settled.wait()
            error = self._link.error
        except ConfigError as unset:
            error = unset
        if error is None:
            self._failure, self._pause = None, _FIRST_PAUSE_SECONDS
            return
        failure = self._explain(error, "did not start")
        if self.warns and str(failure) != str(self._failure):
            log.warning("%s", failure)
        self._failure = failure
        if not isinstance(failure, LoginNeeded):  # The first call after a new login must work.
            self._not_before = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)

    def _explain(self, error: Exception, what_happened: str) -> CapgateError:
        if isinstance(error, NotRun) and isinstance(error.__cause__, CapgateError):
            error = error.__cause__
        if login := error if isinstance(error, LoginNeeded) else self._transport.login_needed(error):
            return login
        if isinstance(error, Unavailable):
            return Unavailable(f'Server "{self._name}" {what_happened}. {error}')
        if isinstance(error, CapgateError):
            kind = ProgramNotFound if isinstance(error, ProgramNotFound) else ConfigError
            return kind(f'Server "{self._name}" is disabled. {error}')
        late = isinstance(error, TimeoutError)
        cause = f"no answer within {format_duration(self._settings.start_timeout)}" if late else self._describe(error)
        return Unavailable(f'Server "{self._name}" {what_happened}: {cause}. {self._transport.diagnosis(error)}')

    def _describe(self, error: Exception) -> str:
        words = " ".join(self._transport.secrets.hidden_in(str(error)).split())
        if isinstance(error, RequestFailed):
            return f"it {visible(words[:300])}".rstrip(".")
        return quoted(words or type(error).__name__, 200)

    def _listed(self, definitions: Definitions) -> None:
        changed = self._failure is not None if self._known is None else definitions != self._known
        self._known = definitions
        if changed:
            for listener in list(self.change_listeners):
                listener()


def _transport(
    config: Config, name: str, settings: ServerSettings, hook: ProcessHook, actor: Actor | None
) -> Transport:
    if settings.python:
        from tool_server.upstream.hosted import HostedTransport

        return HostedTransport(config, settings)
    if settings.url:
        from tool_server.upstream.http import HttpTransport

        return HttpTransport(config, name, settings, actor)
    return StdioTransport(config, name, settings, hook)


async def _in_a_live_session(
    link: Link, definition: LiveDefinition, send: Callable[[], Awaitable[JsonObject]]
) -> JsonObject:
    """A server that has lost the session has not run the call. It gets it again, if the tool is still the same."""
    with suppress(SessionGone):
        return await send()
    try:
        now = (await link.definitions()).get(definition.tool["name"])
    except RequestFailed:
        raise Unreachable("has lost its session, and did not open another") from None
    if now is None or now.digest != definition.digest:
        raise NotRun("has restarted, and now defines this tool differently")
    return await send()


async def _responds(link: Link) -> bool:
    """Tells one slow call from a server that hangs."""
    try:
        await asyncio.wait_for(link.definitions(fresh=True), _PROBE_SECONDS)
    except (TimeoutError, RequestFailed) as error:
        return isinstance(error, Rejected)
    return True
