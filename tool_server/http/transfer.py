"""The bytes of one request and of its answer, which count against the session's budgets while they are in memory."""

import asyncio
import time
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from authz.vocabulary import limits
from tool_server.http.budgets import ByteBudget
from tool_server.lines import Unreadable
from tool_server.pace import Pace

BODY_BYTES = limits.ARGUMENTS_BYTES + limits.MIB
_LEAST_BYTES = 16 * limits.KIB
"""What a request counts for even with no body, so that a session's open connections are bounded too."""
_PIECE_BYTES = 256 * limits.KIB
_DISCARDED_BYTES_PER_SECOND = 32 * limits.MIB
_BODY_SECONDS = 2 * limits.MINUTE
_STALL_SECONDS = 30
"""How long a client may take over one piece of a long answer."""


class BodyTooLarge(Exception):
    pass


class Transfer(ExitStack):
    """Leaving it gives the request's bytes back to the budget."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__()
        self.scope = scope
        self.headers = Headers(scope=scope)
        self.connected = True
        self.has_answered = False
        self.body = b""
        """If the body was refused, this is its beginning."""
        self._receive = receive
        self._send = send
        self._answers: ByteBudget | None = None
        self._has_more = True
        self._body_deadline = time.monotonic() + _BODY_SECONDS
        self._is_replayed = False

    async def read_body(self, requests: ByteBudget, answers: ByteBudget) -> None:
        """Raises BodyTooLarge, OverBudget or ClientDisconnect. A body that is refused is not read to its end."""
        self._answers = answers
        requests.check(_LEAST_BYTES)
        self.enter_context(requests.holding(_LEAST_BYTES))
        body, reserved = bytearray(), _LEAST_BYTES
        announced = int(self.headers.get("content-length", 0))
        while self._has_more:
            piece = await self._next_piece()
            self.body = self.body or piece
            body += piece
            if (needed := max(len(body), announced)) > BODY_BYTES:
                raise BodyTooLarge
            if needed > reserved:
                if needed == announced > limits.LARGE_BYTES:
                    await requests.wait_for_room(needed)
                else:
                    requests.check(needed)
                self.enter_context(requests.holding(needed - reserved))
                reserved = needed
        self.body = bytes(body)

    async def answer_unread(self, response: Response, discarding: Pace) -> None:
        """Sends the whole answer at once, and then takes what is left of the body slowly, to throw it away.

        Left to itself the server would take that as fast as it comes, and have no time for anything else. Closing the
        connection would keep the answer from clients that read only once they have sent everything.
        """
        status, headers = response.status_code, response.raw_headers
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": response.body, "more_body": True})
        while self._has_more:
            piece = await self._next_piece()
            if self._has_more:
                await discarding.take_turn(len(piece) / _DISCARDED_BYTES_PER_SECOND)
        await self._send({"type": "http.response.body"})

    def edges(self, too_large: bool) -> Unreadable:
        return Unreadable.of(self.body, too_large)

    async def receive(self) -> Message:
        """For the SDK: the body once more, and then the end of the connection."""
        if self._is_replayed:
            await self.disconnection()
            return {"type": "http.disconnect"}
        self._is_replayed = True
        return {"type": "http.request", "body": self.body}

    async def disconnection(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.connected = False

    async def send(self, message: Message) -> None:
        """A long body goes in pieces, since the server would buffer it whole and we could not tell if it is read."""
        body = message.get("body", b"")
        if len(body) <= _PIECE_BYTES or self._answers is None:
            await self._send(message)
            self.has_answered = True
            return
        with self._answers.holding(len(body)):
            try:
                for start in range(0, len(body), _PIECE_BYTES):
                    async with asyncio.timeout(_STALL_SECONDS):
                        await self._send({**message, "body": body[start : start + _PIECE_BYTES], "more_body": True})
                    await asyncio.sleep(0)  # A client that reads as fast as we write must not have the loop to itself.
            except TimeoutError:
                self._hang_up()
            await self._send({**message, "body": b""})

    async def _next_piece(self) -> bytes:
        timer = asyncio.get_running_loop().call_later(self._body_deadline - time.monotonic(), self._hang_up)
        try:
            message = await self._receive()
        finally:
            timer.cancel()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        self._has_more = message.get("more_body", False)
        piece: bytes = message.get("body", b"")
        return piece

    def _hang_up(self) -> None:
        self.scope["state"]["transport"].abort()
