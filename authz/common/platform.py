"""Everything that differs between Unix and Windows."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")

WINDOWS = sys.platform == "win32"

if sys.platform == "win32":
    import getpass
    import msvcrt

    DETACHED: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

    def os_user() -> str:
        return getpass.getuser()

    def try_lock(descriptor: int) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

    def run(main: Coroutine[Any, Any, T]) -> T:
        return asyncio.run(main)

else:
    import fcntl
    import pwd

    DETACHED: dict[str, Any] = {"start_new_session": True}
    """Popen arguments for a child that the terminal's Ctrl-C and Ctrl-Z do not reach."""

    def os_user() -> str:
        """From the user id, since anyone can set $USER."""
        try:
            return pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            return f"uid-{os.geteuid()}"

    def try_lock(descriptor: int) -> bool:
        """Takes the file's exclusive lock if it is free. It dies with the process."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def run(main: Coroutine[Any, Any, T]) -> T:
        """`asyncio.run`, on the fastest loop that there is."""
        import uvloop

        return uvloop.run(main)


def write_private(path: Path, data: bytes) -> None:
    """Creates a file that only its owner can read. Raises FileExistsError rather than overwrite."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    with os.fdopen(os.open(path, flags, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
