"""Streamable HTTP: each message is a POST, whose response holds the answer as JSON or as a stream of events."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx2
import msgspec
from mcp.shared.inbound import NAME_BEARING_METHODS, encode_header_value
from mcp_types import METHOD_NOT_FOUND

from authz.formats.ijson import JsonObject
from tool_server.tasks import Tasks
from tool_server.upstream.connection import MALFORMED, Envelope, RpcConnection
from tool_server.upstream.endpoint import EVENT_STREAM, HttpEndpoint, events_of, is_event_stream, read_body
from tool_server.upstream.errors import AnswerLost, ErrorAnswer, Rejected, RequestFailed, SessionGone
from tool_server.upstream.messages import parse

_POST_HEADERS = {"accept": f"application/json, {EVENT_STREAM}", "content-type": "application/json"}
_SESSION = "mcp-session-id"
_RECONNECTIONS = 2
_SHORTEST_PAUSE_SECONDS = 0.25
_GOODBYE_SECONDS = 2


@dataclass
class _Position:
    """Where a stream of events can be taken up again."""

    last_event: str = ""
    pause_seconds: float = 1


class StreamableConnection(RpcConnection):
    has_headers = True

    def __init__(self, endpoint: HttpEndpoint) -> None:
        super().__init__()
        self._endpoint = endpoint
        self._session = ""
        self._listening = Tasks()

    async def begin(self) -> None:
        await super().begin()
        await self._listening.close()
        if self._session:
            self._listening.start(self._follow(_Position(), None))

    async def aclose(self) -> None:
        await super().aclose()
        await self._listening.close()
        if self._session:
            with suppress(RequestFailed, TimeoutError):
                async with asyncio.timeout(_GOODBYE_SECONDS), self._endpoint.exchange("DELETE", self._headers()):
                    pass

    async def _send(self, message: JsonObject, envelope: Envelope) -> None:
        method = message.get("method")
        id = message.get("id") if method else None
        headers = _POST_HEADERS | ({} if method == "initialize" else self._headers()) | dict(envelope.headers)
        if self.stateless and method:
            headers["mcp-method"] = method
            if key := NAME_BEARING_METHODS.get(method):
                headers["mcp-name"] = encode_header_value(message["params"][key])
        position, body = _Position(), msgspec.json.encode(message)
        try:
            async with self._endpoint.exchange("POST", headers, body, envelope.decision) as response:
                if method == "initialize" and response.is_success:
                    self._session = response.headers.get(_SESSION, "")
                if id is not None:
                    await self._read_answer(response, id, headers, position)
        except AnswerLost:
            if not position.last_event:
                raise
        if position.last_event:
            await self._follow(position, id)
        self._settle(id, AnswerLost("ended its response without an answer"))

    async def _read_answer(
        self, response: httpx2.Response, id: int, headers: dict[str, str], position: _Position
    ) -> None:
        if is_event_stream(response):
            await self._read_events(response, id, position)
        elif response.is_success:
            try:
                await self._receive(self._as_answer_to(id, parse(await read_body(response))))
            except ValueError:
                raise AnswerLost(f"answered HTTP {response.status_code} with something other than MCP") from None
        else:
            failure = await self._endpoint.failure(response, id)
            if await self._session_is_gone(response.status_code, failure, headers):
                raise SessionGone("no longer knows this session")
            self._settle(id, failure)

    async def _session_is_gone(self, status: int, failure: object, headers: dict[str, str]) -> bool:
        """The spec has 404 for this, and many servers send 400. Some also send these with a tool's own error.

        The request will be sent again, so there must be no doubt: a harmless one must be refused in the same way.
        """
        if _SESSION not in headers or status not in (400, 404) or not isinstance(failure, Rejected | ErrorAnswer):
            return False
        if isinstance(failure, ErrorAnswer) and failure.code == METHOD_NOT_FOUND:
            return False
        probe = {"jsonrpc": "2.0", "id": next(self._ids), "method": "tools/list"}
        with suppress(RequestFailed):
            async with self._endpoint.exchange("POST", headers, msgspec.json.encode(probe)) as response:
                if response.status_code == status:
                    again = await self._endpoint.failure(response, probe["id"])
                    return isinstance(failure, Rejected) or str(again) == str(failure)
        return False

    async def _read_events(self, response: httpx2.Response, id: int | None, position: _Position) -> None:
        """Until the stream ends, or the request with this id has its answer."""
        try:
            async for event in events_of(response):
                position.last_event = event.id or position.last_event
                if event.retry is not None:
                    position.pause_seconds = event.retry / 1000
                if event.event == "message":
                    with suppress(ValueError):  # Such as a keep-alive.
                        await self._receive(self._as_answer_to(id, parse(event.data)))
                if id is not None and not self._is_awaited(id):
                    return
        except httpx2.SSEError:
            self._settle(id, AnswerLost(MALFORMED))  # To resume would only fetch the same event again.
            raise

    async def _follow(self, position: _Position, id: int | None) -> None:
        """Resumes the stream of one request, which does not run it again. With no id, listens for notifications."""
        failures, pause = 0, position.pause_seconds if id else 0
        while failures < _RECONNECTIONS and not self.ended.is_set() and (id is None or self._is_awaited(id)):
            await asyncio.sleep(pause)
            failures += 1
            headers = self._headers() | {"accept": EVENT_STREAM}
            if position.last_event and position.last_event.isascii():
                headers["last-event-id"] = position.last_event
            with suppress(RequestFailed):
                async with self._endpoint.exchange("GET", headers) as response:
                    if response.status_code == 405:
                        return
                    if is_event_stream(response):
                        failures = 0
                        await self._read_events(response, id, position)
            pause = max(position.pause_seconds, _SHORTEST_PAUSE_SECONDS)

    def _as_answer_to(self, id: int | None, message: Any) -> Any:
        """An error in a request's own response is about that request, though the server may not have read its id."""
        is_error = isinstance(message, dict) and "jsonrpc" in message and "error" in message
        return message | {"id": id} if is_error and not str(message.get("id")).isdecimal() else message

    def _headers(self) -> dict[str, str]:
        headers = {_SESSION: "" if self.stateless else self._session, "mcp-protocol-version": self.revision}
        return {name: value for name, value in headers.items() if value}
