"""asyncio streams on a child's pipes, or on our own stdin and stdout."""

import asyncio
import os
import socket
import stat
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import IO

from authz.system import platform
from authz.vocabulary import limits

CHUNK_BYTES = 256 * limits.KIB
_FLUSH_SECONDS = 2


@asynccontextmanager
async def reading(file: IO[bytes]) -> AsyncIterator[asyncio.StreamReader]:
    """Takes over the file, which must be unbuffered, and closes it."""
    transport: asyncio.BaseTransport
    if _can_be_polled(file):
        reader = asyncio.StreamReader(CHUNK_BYTES)
        loop = asyncio.get_running_loop()
        transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), file)
    else:
        ours, theirs = socket.socketpair()
        threading.Thread(target=_copy_from, args=(file, theirs), daemon=True).start()
        reader, writer = await asyncio.open_connection(sock=ours)
        transport = writer.transport
    try:
        yield reader
    finally:
        transport.close()


@asynccontextmanager
async def writing(file: IO[bytes]) -> AsyncIterator[asyncio.StreamWriter]:
    """Takes over the file, which must be unbuffered, and closes it."""
    copier = None
    if _can_be_polled(file):
        loop = asyncio.get_running_loop()
        transport, protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), file
        )
        writer = asyncio.StreamWriter(transport, protocol, None, loop)
    else:
        ours, theirs = socket.socketpair()
        copier = threading.Thread(target=_copy_to, args=(file, theirs), daemon=True)
        copier.start()
        _, writer = await asyncio.open_connection(sock=ours)
    try:
        yield writer
    finally:
        writer.close()
        with suppress(OSError):  # A time-out is one too.
            await asyncio.wait_for(writer.wait_closed(), _FLUSH_SECONDS)
        if copier:
            await asyncio.to_thread(copier.join, _FLUSH_SECONDS)


@asynccontextmanager
async def claim_stdio() -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    """Moves the client's pipes to private descriptors, where no stray print and no child can reach them."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    os.dup2(2, 1)
    sys.stdout.flush()
    async with reading(incoming) as reader, writing(outgoing) as writer:
        yield reader, writer


def _can_be_polled(file: IO[bytes]) -> bool:
    """A terminal, a plain file and any pipe on Windows need a thread."""
    mode = os.fstat(file.fileno()).st_mode
    return not platform.WINDOWS and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def _copy_from(file: IO[bytes], loop_side: socket.socket) -> None:
    with suppress(OSError), file, loop_side:
        while chunk := file.read(CHUNK_BYTES):
            loop_side.sendall(chunk)


def _copy_to(file: IO[bytes], loop_side: socket.socket) -> None:
    with suppress(OSError), file, loop_side:
        while chunk := loop_side.recv(CHUNK_BYTES):
            while chunk:
                chunk = chunk[file.write(chunk) :]
