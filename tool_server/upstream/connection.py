"""JSON-RPC with an upstream, as plain JSON.

The SDK's client validates each answer whole, and so loses a result over one faulty field. It also reports its own
failures as if they were the server's errors, which hides whether a call has run.
"""

import asyncio
import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import mcp_types as types

from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.values import object_at
from tool_server.source import OnProgress
from tool_server.tasks import Tasks
from tool_server.upstream.errors import AnswerLost, ErrorAnswer, RequestFailed, Unreachable

log = logging.getLogger(__name__)

MALFORMED = "gave an answer that is too large or malformed"
_NEVER_CANCELLED = ("initialize", "server/discover")
_ANSWER_KEYS = {"id", "result", "error"}


class Envelope(NamedTuple):
    """What travels beside a message, where the transport has headers."""

    decision: str = ""
    headers: Mapping[str, str] = {}


NO_ENVELOPE = Envelope()


class _OpenRequest(NamedTuple):
    answer: "asyncio.Future[JsonObject | RequestFailed]"
    on_progress: OnProgress | None


class RpcConnection(ABC):
    has_headers = False

    def __init__(self) -> None:
        self.ended = asyncio.Event()
        """Set when the other side is known to be gone."""
        self.on_notification: Callable[[str, JsonObject], None] = lambda _method, _params: None
        self.revision = ""
        """Of MCP, once it is agreed."""
        self.stateless = False
        """Whether that revision has no handshake."""
        self._ids = itertools.count(1)
        self._waiting: dict[str, _OpenRequest] = {}
        """By the id as text, since some servers send a number back in quotes."""
        self._background = Tasks()

    async def request(
        self, method: str, params: JsonObject, envelope: Envelope = NO_ENVELOPE, on_progress: OnProgress | None = None
    ) -> JsonObject:
        """Gives the result. Raises RequestFailed."""
        if self.ended.is_set():
            raise Unreachable("had stopped")
        id = next(self._ids)
        if on_progress:
            params = with_meta(params, {"progressToken": id})
        waiting = self._waiting[str(id)] = _OpenRequest(asyncio.get_running_loop().create_future(), on_progress)
        try:
            await self._send({"jsonrpc": "2.0", "id": id, "method": method, "params": params}, envelope)
            answer = await waiting.answer
        except asyncio.CancelledError:
            # Without a handshake, the end of the HTTP request is itself the cancellation.
            if method not in _NEVER_CANCELLED and not (self.stateless and self.has_headers):
                self._send_later({"method": "notifications/cancelled", "params": {"requestId": id}})
            raise
        finally:
            del self._waiting[str(id)]
        if isinstance(answer, RequestFailed):
            raise answer
        return answer

    async def begin(self) -> None:
        """Ends the handshake. If the server minds that it could not be told, its next answer says so."""
        with suppress(RequestFailed):
            await self._send({"jsonrpc": "2.0", "method": "notifications/initialized"}, NO_ENVELOPE)

    async def aclose(self) -> None:
        self._end()
        await self._background.close()

    @abstractmethod
    async def _send(self, message: JsonObject, envelope: Envelope) -> None:
        """Raises RequestFailed. Whatever the server sends goes to `_receive`."""

    async def _receive(self, message: Any) -> bool:
        """False if it is not JSON-RPC: servers also write their logs as JSON."""
        if isinstance(message, list):
            return any([await self._receive(item) for item in message if isinstance(item, dict)])
        if not isinstance(message, dict):
            return False
        if "jsonrpc" not in message and not ("id" in message and {"id"} < message.keys() <= _ANSWER_KEYS):
            return False
        if "method" not in message or "result" in message or "error" in message:
            return self._settle(message.get("id"), outcome_of(message))
        if message.get("id") is not None:
            self._answer_server(message)
        elif message["method"] == "notifications/progress":
            await self._pass_on_progress(object_at(message, "params"))
        else:
            self.on_notification(message["method"], object_at(message, "params"))
        return True

    def _settle(self, id: Any, answer: JsonObject | RequestFailed) -> bool:
        if is_awaited := self._is_awaited(id):
            self._waiting[_key(id)].answer.set_result(answer)
        return is_awaited or isinstance(answer, dict)  # A late result is not for the log.

    def _is_awaited(self, id: Any) -> bool:
        waiting = self._waiting.get(_key(id))
        return waiting is not None and not waiting.answer.done()

    def _end(self) -> None:
        self.ended.set()
        for id in self._waiting:
            self._settle(id, AnswerLost("stopped before it answered"))

    def _answer_server(self, request: JsonObject) -> None:
        """Capgate offers no roots, sampling or elicitation."""
        refusal = {"error": {"code": types.METHOD_NOT_FOUND, "message": "Method not found"}}
        self._send_later({"id": request["id"]} | ({"result": {}} if request["method"] == "ping" else refusal))

    def _send_later(self, message: JsonObject) -> None:
        async def send() -> None:
            with suppress(RequestFailed):
                await self._send({"jsonrpc": "2.0"} | message, NO_ENVELOPE)

        if not self.ended.is_set():
            self._background.start(send())

    async def _pass_on_progress(self, params: JsonObject) -> None:
        waiting = self._waiting.get(_key(params.get("progressToken")))
        done, total, text = params.get("progress"), params.get("total"), params.get("message")
        if waiting and waiting.on_progress and isinstance(done, int | float):
            try:
                await waiting.on_progress(
                    done, total if isinstance(total, int | float) else None, text if isinstance(text, str) else None
                )
            except Exception:
                log.exception("Progress could not be passed on.")


def with_meta(params: JsonObject, meta: JsonObject) -> JsonObject:
    return params | {"_meta": params.get("_meta", {}) | meta}


def outcome_of(answer: JsonObject) -> JsonObject | RequestFailed:
    if (error := answer.get("error")) is not None:
        return _error_answer(error)
    if "result" not in answer:
        return AnswerLost(MALFORMED)
    result = answer["result"]
    return result if isinstance(result, dict) else {"content": result}


def _error_answer(error: Any) -> ErrorAnswer:
    fields = error if isinstance(error, dict) else {"message": error}
    code, message, data = fields.get("code"), fields.get("message"), fields.get("data")
    parts = [part for part in (message, data) if part not in (None, "")] or [error]
    text = " ".join(part if isinstance(part, str) else ijson.dump(part).decode() for part in parts)
    return ErrorAnswer(code if isinstance(code, int) else types.INTERNAL_ERROR, text)


def _key(id: Any) -> str:
    return str(id).removesuffix(".0")
