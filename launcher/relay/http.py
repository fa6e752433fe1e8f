"""One HTTP/1.1 exchange on a connection, which is then closed."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import h11

from launcher.relay.requests import REQUEST_BYTES, Rejected

_CHUNK_BYTES = 65536
_LINGER_SECONDS = 2


class Exchange:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._http = h11.Connection(h11.SERVER)

    @property
    def answered(self) -> bool:
        return self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE)

    async def head(self) -> h11.Request:
        if not isinstance(event := await self._next_event(), h11.Request):
            raise ConnectionResetError
        return event

    async def body(self) -> bytes:
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(event := await self._next_event(), h11.Data):
            body += event.data
            if len(body) > REQUEST_BYTES:
                raise Rejected(413, "too_large", f"A request may take {REQUEST_BYTES:,} bytes. Send less.")
        return bytes(body)

    async def hung_up(self) -> None:
        with suppress(OSError):
            while await self._reader.read(_CHUNK_BYTES):
                pass

    async def begin(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        await self._send(h11.Response(status_code=status, headers=[*headers, (b"connection", b"close")]))

    async def write(self, data: bytes) -> None:
        await self._send(h11.Data(data=data))

    async def end(self) -> None:
        await self._send(h11.EndOfMessage())

    async def linger(self) -> None:
        """Closing on a client that is still sending would reset the connection, and lose the answer."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.hung_up(), _LINGER_SECONDS)

    async def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(_CHUNK_BYTES))
        except h11.RemoteProtocolError:
            raise Rejected(400, "invalid_request", "This is not a valid HTTP/1.1 request.") from None
        return event

    async def _send(self, event: h11.Event) -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(self._http.send(event) or b"")
        await self._writer.drain()
