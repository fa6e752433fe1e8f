"""Answering a plain call. The answer is JSON, unless progress or a long wait turns it into a stream of events."""

import asyncio
from contextlib import suppress

import mcp_types as types
import msgspec
from mcp.server.streamable_http import REQUEST_CANCELLED

from authz.client import Decision
from authz.formats.ijson import JsonObject
from authz.vocabulary import limits
from tool_server.call import AgentClient
from tool_server.front import in_revision
from tool_server.http.budgets import OverBudget
from tool_server.http.plain_calls import PlainCall
from tool_server.http.sessions import HttpSession, RunningCall
from tool_server.http.transfer import Transfer
from tool_server.results import error_result, with_decision
from tool_server.tracing import call_span

_QUICK_SECONDS = 0.02
"""A stateless call is cancelled by a hang-up, so its connection is watched once it has taken this long."""
_SLOW_SECONDS = 1
"""Any other call is watched only to send pings. Watching takes two tasks, which most calls are thus spared."""
_PING_SECONDS = 15
"""A proxy may close a connection that stays silent."""
_WAITING_EVENTS = 64
_EVENT_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class ShortRoute:
    def __init__(self, transfer: Transfer, session: HttpSession, call: PlainCall) -> None:
        self._transfer = transfer
        self._session = session
        self._call = call
        self._events: list[bytes] = []
        self._has_events = asyncio.Event()
        self._running: RunningCall | None = None
        self._watchers: list[asyncio.Task[None]] = []
        self._answer = b""

    async def run(self, caller: AgentClient) -> Decision | None:
        """Takes the call through the guard, and keeps the answer for `respond`. None if it was cancelled."""
        call = self._call
        try:
            async with asyncio.timeout(None) as cancellation:
                running = self._running = RunningCall(call.mcp_session, call.id, cancellation)
                self._session.running.add(running)
                patience = _SLOW_SECONDS if call.mcp_session else _QUICK_SECONDS
                timer = asyncio.get_running_loop().call_later(patience, self._start_watching)
                try:
                    return await self._ask_guard(caller._replace(connected=self._watch_and_say_if_connected))
                finally:
                    self._session.running.discard(running)
                    self._running = None
                    timer.cancel()
                    while self._watchers:
                        self._watchers.pop().cancel()
        except TimeoutError:
            self._answer = _message(id=call.id, error={"code": REQUEST_CANCELLED, "message": "Request cancelled"})
            return None

    async def respond(self) -> None:
        answer, self._answer = self._answer, b""
        if self._events or self._transfer.has_answered:
            answer = b"".join([*self._events, _event(answer)])
            await self._open_stream()
        else:
            await self._begin([(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))])
        await self._transfer.send({"type": "http.response.body", "body": answer})

    async def _ask_guard(self, caller: AgentClient) -> Decision:
        call = self._call
        on_progress = self._report_progress if "progressToken" in call.meta else None
        await self._session.pace.admit(len(self._transfer.body))
        with call_span(call.name, call.meta) as span:
            answer = await self._session.toolbox.answer(caller, call.name, call.arguments, on_progress)
            if answer.result.get("isError"):
                span.set_attribute("error.type", "tool_error")
        try:
            self._answer = self._encode_within_budget(answer.result, answer.decision)
        except OverBudget as error:
            text = f"The tool ran, but its result is dropped, because earlier results have not been read. {error}"
            self._answer = self._encode(error_result(text), answer.decision)
        return answer.decision

    def _encode_within_budget(self, result: JsonObject, decision: Decision) -> bytes:
        """Raises OverBudget. If the text alone is too much, the result is not encoded at all."""
        size = sum(len(block["text"]) for block in result["content"] if block["type"] == "text")
        try:
            if size > limits.LARGE_BYTES:
                self._session.answers.check(size)
            answer = self._encode(result, decision)
            if (size := len(answer)) > limits.LARGE_BYTES:
                self._session.answers.check(size)
            return answer
        finally:
            if size > limits.LARGE_BYTES:
                self._session.pace.count_result(size, is_checked=decision.wants_result)

    def _encode(self, result: JsonObject, decision: Decision) -> bytes:
        is_stateless = self._call.mcp_session is None
        result = in_revision(with_decision(result, decision), is_stateless)
        if is_stateless:
            result["_meta"][types.SERVER_INFO_META_KEY] = self._session.server_info
        return _message(id=self._call.id, result=result)

    async def _report_progress(self, progress: float, total: float | None, message: str | None) -> None:
        """This never waits for the client, since the upstream's other answers would wait behind it."""
        params = {"progressToken": self._call.meta["progressToken"], "progress": progress}
        params |= {key: value for key, value in (("total", total), ("message", message)) if value is not None}
        self._events.append(_event(_message(method="notifications/progress", params=params)))
        del self._events[:-_WAITING_EVENTS]
        self._has_events.set()
        self._start_watching()
        await asyncio.sleep(0)

    def _watch_and_say_if_connected(self) -> bool:
        """A call that waits for approval asks this, and must learn of a hang-up from then on."""
        self._start_watching()
        return self._transfer.connected

    def _start_watching(self) -> None:
        if self._running and not self._watchers:
            watching = (self._send_events(), self._notice_hang_up(self._running))
            self._watchers = list(map(asyncio.create_task, watching))

    async def _notice_hang_up(self, running: RunningCall) -> None:
        """Only the stateless revisions cancel a call this way."""
        await self._transfer.disconnection()
        if running.mcp_session is None:
            running.cancel()

    async def _send_events(self) -> None:
        while self._transfer.connected:
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_SECONDS):
                    await self._has_events.wait()
            self._has_events.clear()
            await self._open_stream()
            events, self._events = b"".join(self._events) or b": ping\r\n\r\n", []
            await self._transfer.send({"type": "http.response.body", "body": events, "more_body": True})

    async def _open_stream(self) -> None:
        if not self._transfer.has_answered:
            await self._begin(_EVENT_STREAM)

    async def _begin(self, headers: list[tuple[bytes, bytes]]) -> None:
        if self._call.mcp_session:
            headers = [*headers, (b"mcp-session-id", self._call.mcp_session.encode())]
        await self._transfer.send({"type": "http.response.start", "status": 200, "headers": headers})


def _message(**fields: object) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", **fields})


def _event(message: bytes) -> bytes:
    return b"event: message\r\ndata: %b\r\n\r\n" % message
