"""MCP as one JSON-RPC message a line, in the shape of streams that the SDK takes.

The SDK's own stdio transports have no size limit, and drop what they cannot parse. Here a message that is too large
or malformed still gets an answer, and a call that is either still reaches the audit log.
"""

import asyncio
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Self

import anyio
from mcp.shared.message import SessionMessage
from mcp_types import JSONRPCMessage, jsonrpc_message_adapter
from pydantic import ValidationError

from authz.vocabulary import limits
from tool_server.pipes import CHUNK_BYTES

MESSAGE_BYTES = limits.RESULT_BYTES
EDGE_BYTES = 4 * limits.KIB
_SCALAR = rb'\s*:\s*(-?[0-9]{1,18}(?![0-9.eE])|"[ !#-\[\]-~]{1,256}")'


class Unreadable(NamedTuple):
    """The two ends of a message that could not be taken whole."""

    head: bytes
    tail: bytes
    too_large: bool

    @classmethod
    def of(cls, data: bytes | bytearray, too_large: bool = False) -> Self:
        return cls(bytes(data[:EDGE_BYTES]), bytes(data[-EDGE_BYTES:]), too_large)

    def field(self, name: str) -> str | int | None:
        """A plain value that stands before the bulk of the message, or after it."""
        key = f'"{name}"'.encode()
        before = re.split(rb'"(?:arguments|result|error)"\s*:', self.head, maxsplit=1)[0]
        after = rb'(?:\s*,\s*"\w+"\s*:\s*[^{}\[\],]+|\s*\})+\s*$'
        match = re.search(key + _SCALAR, before) or re.search(key + _SCALAR + after, self.tail)
        with suppress(ValueError):
            return json.loads(match[1]) if match else None
        return None


class LineReader:
    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self._buffer = bytearray()

    async def next_line(self) -> bytearray | Unreadable | None:
        """None at the end of the stream."""
        buffer, searched, head = self._buffer, 0, b""
        while (end := buffer.find(b"\n", searched)) < 0:
            if len(buffer) > (2 * EDGE_BYTES if head else MESSAGE_BYTES):
                head = head or bytes(buffer[:EDGE_BYTES])
                del buffer[:-EDGE_BYTES]
            searched = len(buffer)
            try:
                chunk = await self._reader.read(CHUNK_BYTES)
            except OSError:
                return None
            if not (chunk or buffer):
                return None
            buffer += chunk or b"\n"
        if end > CHUNK_BYTES:  # A long line keeps the buffer, so that it is not copied.
            line, self._buffer = buffer, buffer[end + 1 :]
            del line[end:]
        else:
            line = buffer[:end]
            del buffer[: end + 1]
        return Unreadable(head, bytes(line[-EDGE_BYTES:]), too_large=True) if head else line


class _SdkStream:
    async def aclose(self) -> None:
        """The asyncio streams are their owner's to close."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class MessageReader(_SdkStream):
    def __init__(self, reader: asyncio.StreamReader, mend: Callable[[Unreadable], JSONRPCMessage | None]) -> None:
        """`mend` may give a message to stand in for one that is unreadable."""
        self._lines = LineReader(reader)
        self._mend = mend

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        while (line := await self._lines.next_line()) is not None:
            if message := self._mend(line) if isinstance(line, Unreadable) else self._parse(line):
                return SessionMessage(message)
        raise StopAsyncIteration

    async def receive(self) -> SessionMessage:
        try:
            return await anext(self)
        except StopAsyncIteration:
            raise anyio.EndOfStream from None

    def _parse(self, line: bytearray) -> JSONRPCMessage | None:
        try:
            return jsonrpc_message_adapter.validate_json(line, by_name=False)
        except ValidationError:
            return self._mend(Unreadable.of(line)) if line.strip() else None


class MessageWriter(_SdkStream):
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer

    def write(self, message: JSONRPCMessage) -> None:
        if not self._writer.is_closing():
            self._writer.write(message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")

    async def send(self, item: SessionMessage) -> None:
        if self._writer.is_closing():
            raise anyio.ClosedResourceError
        try:
            self.write(item.message)
            await self._writer.drain()
        except OSError:
            raise anyio.BrokenResourceError from None
