"""An MCP client on one HTTP connection, which does as little as it can, so that the server is what is measured."""

import asyncio
import itertools
import json
import time
from typing import Any, Self

import httptools

REVISION = "2025-11-25"
READ = {"path": "public/a.txt"}
_ANSWER_SECONDS = 60


class CallFailed(Exception):
    pass


class HttpClient:
    def __init__(self, port: int, token: str = "") -> None:
        self._port = port
        self._ids = itertools.count()
        self._head = f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Type: application/json\r\n"
        self._head += "Accept: application/json, text/event-stream\r\n"
        self._head += f"Authorization: Bearer {token}\r\n" if token else ""
        self._session = ""

    async def connect(self) -> Self:
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._parser = httptools.HttpResponseParser(self)
        return self

    async def open(self) -> Self:
        """Connects, and does the handshake."""
        self._head, self._session = self._head.partition("MCP-Protocol-Version")[0], ""
        await self.connect()
        hello = {"protocolVersion": REVISION, "capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}
        await self.exchange(self._request(id=next(self._ids), method="initialize", params=hello))
        if not self._session:
            raise CallFailed("The handshake opened no session.")
        self._head += f"MCP-Protocol-Version: {REVISION}\r\nMcp-Session-Id: {self._session}\r\n"
        await self.exchange(self._request(method="notifications/initialized"))
        return self

    async def end_session(self) -> None:
        """The server then cancels the session's calls."""
        await self.exchange(f"{self._head.replace('POST', 'DELETE', 1)}\r\n".encode())

    def close(self) -> None:
        self._writer.transport.abort()

    def call_request(self, name: str, arguments: dict[str, Any]) -> bytes:
        return self._request(id=next(self._ids), method="tools/call", params={"name": name, "arguments": arguments})

    async def call(self, name: str = "read", arguments: dict[str, Any] = READ) -> float:
        """The seconds that it took. Raises CallFailed unless the upstream's own answer comes back."""
        request = self.call_request(name, arguments)
        started = time.perf_counter()
        answer = await self.exchange(request)
        seconds = time.perf_counter() - started
        if b'"text":"done"' not in answer:
            raise CallFailed(answer[:500])
        return seconds

    def send(self, request: bytes) -> None:
        self._writer.write(request)

    async def exchange(self, request: bytes) -> bytes:
        self._body, self._is_complete = bytearray(), False
        self.send(request)
        async with asyncio.timeout(_ANSWER_SECONDS):
            while not self._is_complete:
                if not (data := await self._reader.read(2**16)):
                    raise CallFailed("The server closed the connection.")
                self._parser.feed_data(data)
        return bytes(self._body)

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"mcp-session-id":
            self._session = value.decode()

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._is_complete = True

    def _request(self, **message: Any) -> bytes:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        return f"{self._head}Content-Length: {len(body)}\r\n\r\n".encode() + body
