"""A small process that outlives a killed launcher, just long enough to clear up after it.

The launcher writes a line to it for each process group, session or folder that it begins or ends. When the pipe
closes, the warden ends those that are left. It imports almost nothing until then, so that it starts fast.
"""

import json
import subprocess
import sys
from contextlib import suppress
from typing import IO, Any, Literal, cast

Kind = Literal["group", "session", "folder"]

GRACE_SECONDS = 2
"""How long a process has between being asked to stop and being killed."""


class Warden:
    """The launcher's handle on it. `endpoint` is authz's, as JSON. `lifeline` keeps an embedded authz alive."""

    def __init__(self, endpoint: str, lifeline: IO[bytes] | None) -> None:
        from authz.system.children import start_module

        output = lifeline or subprocess.DEVNULL
        self._process = start_module("launcher.warden", endpoint, stdin=subprocess.PIPE, stdout=output, bufsize=0)
        self._pipe = cast("IO[bytes]", self._process.stdin)

    def hold(self, kind: Kind, name: str | int) -> None:
        self._send(True, kind, name)

    def release(self, kind: Kind, name: str | int) -> None:
        self._send(False, kind, name)

    def close(self) -> None:
        """Blocks until the warden has dealt with what is still held."""
        self._pipe.close()
        self._process.wait()

    def _send(self, *message: object) -> None:
        with suppress(OSError, ValueError):  # Without its warden, a launcher still clears up for itself.
            self._pipe.write(json.dumps(message).encode() + b"\n")


def main(endpoint: str) -> None:
    held: dict[Kind, set[Any]] = {"group": set(), "session": set(), "folder": set()}
    for line in sys.stdin.buffer:
        hold, kind, name = json.loads(line)
        (held[kind].add if hold else held[kind].discard)(name)
    if any(held.values()):
        _clear_up(endpoint, held)


def _clear_up(endpoint: str, held: dict[Kind, set[Any]]) -> None:
    import asyncio
    import shutil
    import threading

    from authz.system import platform

    stopping = threading.Thread(target=platform.stop_trees, args=(held["group"], GRACE_SECONDS))
    stopping.start()
    try:
        asyncio.run(_end_sessions(endpoint, held["session"]))
    finally:
        stopping.join()
        for folder in held["folder"]:
            shutil.rmtree(folder, ignore_errors=True)


async def _end_sessions(endpoint: str, sessions: set[str]) -> None:
    from authz.client import Connection, Endpoint
    from authz.v1.operator_pb2 import EndSessionRequest
    from authz.vocabulary.errors import CapgateError, NotFound

    async with Connection(Endpoint.from_json(endpoint)) as connection:
        for session in sessions:
            try:
                await connection.operator.EndSession(EndSessionRequest(session=session), timeout=5)
            except NotFound:
                pass  # It was never opened.
            except CapgateError as error:
                print(
                    f"capgate: session {session} could not be ended, so its token lives until it expires. {error} "
                    f"Then run: capgate revoke --session {session}",
                    file=sys.stderr,
                )


if __name__ == "__main__":
    main(sys.argv[1])
