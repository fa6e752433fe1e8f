"""Serving an ASGI app on a socket, beside whatever else the process does. Import it late: uvicorn is slow to load.

This uses uvicorn's protocol without its `Server`, which would take over the signals and the process's logging.
"""

import asyncio
import logging
import re
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from email.utils import formatdate
from functools import lru_cache

import uvicorn
from starlette.requests import Request
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

log = logging.getLogger(__name__)
_errors_only = log.getChild("quiet")
_errors_only.setLevel(logging.ERROR)

_BACKLOG = 2048
_HANG_UP_SECONDS = 0.5
_HEAD_BYTES = 16 * 1024
_UPGRADE_HEADER = re.compile(rb"\r\nupgrade:[^\r\n]*", re.IGNORECASE)


class _BoundedHttpTools(HttpToolsProtocol):
    """httptools is much faster than h11. But uvicorn lets it gather a head of any size, and it mishandles `Upgrade`."""

    _gathered = 0
    """Bytes of a head or of trailers that have not ended yet."""
    _is_in_request = False

    def data_received(self, data: bytes) -> None:
        if not self._is_in_request:
            # Java's client offers HTTP/2 with this header. The parser would take the body for the new protocol.
            head, gap, rest = data.partition(b"\r\n\r\n")
            data = _UPGRADE_HEADER.sub(b"", head) + gap + rest
        self._gathered += len(data)
        super().data_received(data)
        if self._gathered > (self.config.h11_max_incomplete_event_size or _HEAD_BYTES):
            self.send_400_response("The request's headers are too large.")

    def on_message_begin(self) -> None:
        self._is_in_request = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            raise ValueError("No other protocol is offered.")  # uvicorn answers 400, and closes the connection.
        self._gathered = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._gathered = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._gathered, self._is_in_request = 0, False
        super().on_message_complete()


@asynccontextmanager
async def serving(
    app: ASGIApp,
    listener: socket.socket,
    *,
    tls: ssl.SSLContext | None = None,
    max_connections: int | None = None,
    head_bytes: int | None = None,
    head_seconds: float | None = None,
    keep_alive_seconds: int = 5,
    grace_seconds: float = 0,
    log_bad_requests: bool = False,
    fast_parser: bool = False,
) -> AsyncIterator[None]:
    """Serves until the block ends, gives open requests `grace_seconds`, and closes `listener`.

    A connection is closed if the head of its first request takes over `head_seconds`.
    An app can break off its answer by closing `request.state.transport`.
    """
    loop, state = asyncio.get_running_loop(), ServerState()
    config = uvicorn.Config(
        app,
        interface="asgi3",
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        proxy_headers=False,
        h11_max_incomplete_event_size=head_bytes,
        timeout_keep_alive=keep_alive_seconds,
    )

    protocol = _BoundedHttpTools if fast_parser else H11Protocol

    class HttpConnection(protocol):  # type: ignore[valid-type, misc]
        def connection_made(self, transport: asyncio.Transport) -> None:
            self.logger = log if log_bad_requests else _errors_only
            self.access_log = False  # A path may hold a secret, as the console's does.
            self.app_state = {"transport": transport}
            super().connection_made(transport)
            if max_connections and max(len(state.connections) - 1, len(state.tasks)) >= max_connections:
                transport.close()
            elif head_seconds:
                loop.call_later(head_seconds, self._close_if_silent)

        def _close_if_silent(self) -> None:
            if self.cycle is None:
                self.transport.close()

        def data_received(self, data: bytes) -> None:
            state.default_headers = [(b"date", _date(int(time.time())))]
            super().data_received(data)

    if listener.family in (socket.AF_INET, socket.AF_INET6):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Accepted connections inherit it.
    server = await loop.create_server(
        lambda: HttpConnection(config, state, {}), sock=listener, ssl=tls, backlog=_BACKLOG
    )
    try:
        yield
    finally:
        server.close()
        for connection in list(state.connections):
            connection.shutdown()
        await _until_idle(state, grace_seconds)
        for connection in list(state.connections):
            connection.transport.abort()
        await _until_idle(state, _HANG_UP_SECONDS)
        for task in state.tasks:
            task.cancel()
        await asyncio.gather(*state.tasks, return_exceptions=True)


async def read_body(request: Request, max_bytes: int) -> bytes | None:
    """None if it is larger than that. The rest is then left unread."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            return None
    return bytes(body)


@lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return formatdate(second, usegmt=True).encode()


async def _until_idle(state: ServerState, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while state.connections or state.tasks:
                await asyncio.sleep(0.01)
