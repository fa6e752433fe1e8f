"""The agent's end of a session's endpoint: MCP on stdio, relayed. It needs only the standard library."""

import os
import socket
import sys
import threading
from contextlib import suppress

ENDPOINT_VARIABLE = "CAPGATE_ENDPOINT"
ENDPOINT_FILE = "capgate.endpoint"
"""MCP clients pass few variables on to a server, but PATH is among them. So the address is also in a file on PATH."""
_CHUNK_BYTES = 256 * 1024


def find_endpoint() -> str | None:
    if address := os.environ.get(ENDPOINT_VARIABLE):
        return address
    # If sessions are nested, the innermost one's folder is the last on PATH.
    for folder in filter(os.path.isabs, reversed(os.get_exec_path())):
        with suppress(OSError), open(os.path.join(folder, ENDPOINT_FILE), "rb") as file:  # noqa: PTH118, PTH123
            return os.fsdecode(file.read())
    return None


def dial(address: str) -> socket.socket:
    """`unix:PATH`, or `tcp:HOST:PORT:SECRET`. Raises OSError or ValueError."""
    scheme, _, rest = address.partition(":")
    if sys.platform != "win32" and scheme == "unix":
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(rest)
        return connection
    host, port, secret = rest.split(":")
    connection = socket.create_connection((host, int(port)))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(secret.encode() + b"\n")
    return connection


def main() -> int:
    if (address := find_endpoint()) is None:
        return _fail(
            2,
            f"`capgate connect` works inside `capgate run`, which sets ${ENDPOINT_VARIABLE}. "
            "For a session of its own, use `capgate mcp`.",
        )
    try:
        connection = dial(address)
    except (OSError, ValueError):
        return _fail(1, f"The session at ${ENDPOINT_VARIABLE} is over. Start a new one with `capgate run`.")
    threading.Thread(target=_send_input, args=(connection,), daemon=True).start()
    with suppress(OSError, KeyboardInterrupt):
        while data := connection.recv(_CHUNK_BYTES):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    return 0


def _send_input(connection: socket.socket) -> None:
    with suppress(OSError):
        # Unbuffered: Python cannot exit while a thread waits inside sys.stdin.
        while data := os.read(sys.stdin.fileno(), _CHUNK_BYTES):
            connection.sendall(data)
    with suppress(OSError):
        connection.shutdown(socket.SHUT_WR)


def _fail(status: int, message: str) -> int:
    print(message, file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
