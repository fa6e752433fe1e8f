"""The private endpoint through which an agent reaches its session's tools. It is all that the agent is given."""

import asyncio
import hmac
import logging
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from authz.system import platform
from launcher.connect import ENDPOINT_FILE
from launcher.warden import Warden
from tool_server.tasks import Tasks

log = logging.getLogger(__name__)

Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]

_GREETING_SECONDS = 10


class AgentEndpoint(NamedTuple):
    address: str
    """The address in the form that `launcher.connect.dial` takes."""
    socket: Path


@asynccontextmanager
async def private_endpoint(serve: Serve, warden: Warden, tcp: bool = platform.WINDOWS) -> AsyncIterator[AgentEndpoint]:
    """A Unix socket in a private folder or, with `tcp`, a loopback port whose clients must first send a secret."""
    folder, secret = platform.private_folder(), secrets.token_hex(32)
    warden.hold("folder", str(folder))
    socket = folder / "mcp.sock"
    connections = Tasks()

    async def attend(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            if not tcp or await _knows(secret, reader):
                await serve(reader, writer)
        except Exception as error:  # One broken connection must not take the session down.
            log.warning("A connection from the agent failed: %r", error)
        finally:
            writer.close()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.start(attend(reader, writer))

    try:
        listener = await (
            asyncio.start_server(accept, "127.0.0.1", 0) if tcp else platform.start_unix_server(accept, socket)
        )
        try:
            address = f"tcp:127.0.0.1:{listener.sockets[0].getsockname()[1]}:{secret}" if tcp else f"unix:{socket}"
            platform.write_private(folder / ENDPOINT_FILE, os.fsencode(address))
            yield AgentEndpoint(address, socket)
        finally:
            listener.close()
            await connections.close()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        warden.release("folder", str(folder))


async def _knows(secret: str, reader: asyncio.StreamReader) -> bool:
    expected = secret.encode() + b"\n"
    try:
        return hmac.compare_digest(
            await asyncio.wait_for(reader.readexactly(len(expected)), _GREETING_SECONDS), expected
        )
    except (OSError, EOFError):
        return False
