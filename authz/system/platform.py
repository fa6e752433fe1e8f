"""Everything that differs between Unix and Windows."""

import asyncio
import errno
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
Accept = Callable[[asyncio.StreamReader, asyncio.StreamWriter], None]

WINDOWS = sys.platform == "win32"
_SOCKET_PARENT_BYTES = 60
"""Leaves room for a folder and a socket within the 104 bytes of a socket's address."""
_BATCH_FILE = re.compile(r"\.(bat|cmd)[. ]*(::\$DATA)?$", re.IGNORECASE)
_SPECIAL_TO_CMD = re.compile(r'[\x00-\x1f"%!^&|<>]')


def check_command(argv: Sequence[str], windows: bool = WINDOWS) -> None:
    """Raises OSError if the program would not get these arguments as they are.

    Windows runs a `.cmd` or `.bat` file through cmd.exe, which reads the arguments as part of a script. No quoting is
    safe for every such file, so an argument that means something to cmd.exe is refused.
    """
    if not (windows and _BATCH_FILE.search(os.fspath(argv[0]))):
        return
    for position, argument in enumerate(map(os.fspath, argv)):
        # Python puts an argument in quotes only if it has a space, and brackets are harmless only within quotes.
        if found := _SPECIAL_TO_CMD.search(argument) or (" " not in argument and re.search(r"[()]", argument)):
            where = f"argument {position}" if position else "its path"
            cause = (
                f"it is a batch file, and cmd.exe would act on the {found[0]!r} in {where}. "
                "Start the program that the batch file starts, such as node.exe with its script"
            )
            raise OSError(errno.EINVAL, cause, argv[0])


if sys.platform == "win32":
    import getpass
    import msvcrt

    DETACHED: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

    def os_user() -> str:
        return getpass.getuser()

    def try_lock(descriptor: int, shared: bool = False) -> bool:
        try:
            if not shared:  # msvcrt has no shared locks.
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except OSError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

    def run(main: Coroutine[Any, Any, T]) -> T:
        return asyncio.run(main)

    def others_can_access(path: Path) -> bool:
        return False  # Access lists are inherited from the user's profile folder; the mode says nothing.

    def discard_typed_input() -> None:
        while msvcrt.kbhit():
            msvcrt.getwch()

    def on_stop_signal(handler: Callable[[int], None]) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK):
            signal.signal(number, lambda received, _: loop.call_soon_threadsafe(handler, received))

    async def start_unix_server(accept: Accept, path: Path) -> asyncio.Server:
        raise NotImplementedError("asyncio has no Unix sockets on Windows.")

    def signal_group(group: int, force: bool = False) -> None:
        subprocess.run(["taskkill", "/T", *["/F"] * force, "/PID", str(group)], capture_output=True, check=False)

    def stop_trees(groups: Iterable[int], grace_seconds: float) -> None:
        for group in groups:
            signal_group(group, force=True)

    class ForegroundProcess:
        def __init__(self, argv: list[str], **options: Any) -> None:
            check_command(argv)
            self.process = subprocess.Popen(argv, **options)

        def wait(self) -> int:
            return self.process.wait()

else:
    import fcntl
    import pwd
    import termios

    DETACHED: dict[str, Any] = {"start_new_session": True}
    """Popen arguments for a child that the terminal's Ctrl-C and Ctrl-Z do not reach."""

    def os_user() -> str:
        """From the user id, since anyone can set $USER."""
        try:
            return pwd.getpwuid(os.geteuid()).pw_name
        except KeyError:
            return f"uid-{os.geteuid()}"

    def try_lock(descriptor: int, shared: bool = False) -> bool:
        """Takes the file's lock if it is free. The lock is released when the process ends."""
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def run(main: Coroutine[Any, Any, T]) -> T:
        """`asyncio.run`, on the fastest loop that there is."""
        import uvloop

        # If a standard stream was closed at the start, a socket would get its number, and children would inherit it.
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            os.set_inheritable(descriptor, True)
        os.close(descriptor)
        return uvloop.run(main)

    def others_can_access(path: Path) -> bool:
        return bool(path.stat().st_mode & 0o077)

    def discard_typed_input() -> None:
        """Drops what was typed ahead, so that it cannot answer a question that has not been shown."""
        if sys.stdin.isatty():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)

    def on_stop_signal(handler: Callable[[int], None]) -> None:
        """Has the running loop call `handler` at Ctrl-C, SIGTERM or a closed terminal (but not under nohup)."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, handler, number)

    async def start_unix_server(accept: Accept, path: Path) -> asyncio.Server:
        return await asyncio.start_unix_server(accept, path)

    def signal_group(group: int, force: bool = False) -> None:
        """Asks a process group to stop, or with `force` kills it. Quiet if it is gone."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL if force else signal.SIGTERM)
            os.killpg(group, signal.SIGCONT)  # A suspended process would not see the request.

    def stop_trees(groups: Iterable[int], grace_seconds: float) -> None:
        """Stops these process groups, and those that their members began. Kills what outlasts the grace."""
        left = _groups_under(set(groups))
        for force in (False, True):
            for group in left:
                signal_group(group, force)
            give_up = time.monotonic() + grace_seconds
            while left and (left := _groups_under(left)) and time.monotonic() < give_up:
                time.sleep(0.02)

    class _Process(NamedTuple):
        id: int
        parent: int
        group: int

    def _groups_under(groups: set[int]) -> set[int]:
        """Those of `groups` that still have members, and every group that one of their descendants leads."""
        processes = _living_processes()
        while True:
            members = {process.id for process in processes if process.group in groups}
            begun = {process.id for process in processes if process.parent in members and process.group == process.id}
            if begun <= groups:
                return groups & {process.group for process in processes}
            groups = groups | begun

    def _living_processes() -> list[_Process]:
        rows = []
        if sys.platform == "linux":
            for folder in Path("/proc").glob("[0-9]*"):
                with suppress(OSError):
                    rows.append([folder.name.encode(), *(folder / "stat").read_bytes().rpartition(b")")[2].split()[:3]])
        else:
            listing = subprocess.check_output(
                ["/bin/ps", "-A", "-o", "pid=", "-o", "stat=", "-o", "ppid=", "-o", "pgid="]
            )
            rows = [line.split() for line in listing.splitlines()]
        return [_Process(int(row[0]), int(row[2]), int(row[3])) for row in rows if row[1:] and row[1][:1] != b"Z"]

    class ForegroundProcess:
        """A child in a process group of its own, which is lent the terminal as a shell would lend it."""

        def __init__(self, argv: list[str], **options: Any) -> None:
            self._terminal: int | None = None
            self._modes: list[Any] | None = None
            self._interactive = os.isatty(options["stdin"]) and os.isatty(options["stdout"])
            self.process = subprocess.Popen(argv, process_group=0, **options)

        def wait(self) -> int:
            """Blocks, so call it in a thread. It gives the exit status as a shell would: 128 + N for signal N."""
            # Taking the terminal back from the background would otherwise suspend us.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTOU})
            with suppress(OSError):
                self._terminal = os.open("/dev/tty", os.O_RDWR)
            try:
                if self._interactive and self._lend_terminal():
                    self._resume()
                while os.WIFSTOPPED(status := os.waitpid(self.process.pid, os.WUNTRACED)[1]):
                    self._follow_stop(os.WSTOPSIG(status))
                code = self.process.returncode = os.waitstatus_to_exitcode(status)
                return code if code >= 0 else 128 - code
            finally:
                self._take_terminal_back()
                if self._terminal is not None:
                    os.close(self._terminal)
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        def _follow_stop(self, cause: int) -> None:
            wants_terminal = cause in (signal.SIGTTIN, signal.SIGTTOU)
            if wants_terminal and self._lend_terminal():
                self._resume()
            elif wants_terminal or self._modes is not None:
                # Suspend our own job too, so that the user's shell gets the terminal. This returns at `fg` or `bg`.
                self._take_terminal_back()
                os.killpg(0, signal.SIGTSTP)
                time.sleep(0.1)  # The signal may reach another of our threads first.
                self._lend_terminal()
                self._resume()

        def _lend_terminal(self) -> bool:
            with suppress(OSError, termios.error):
                if self._terminal is not None and os.tcgetpgrp(self._terminal) in (os.getpgrp(), self.process.pid):
                    self._modes = self._modes or termios.tcgetattr(self._terminal)
                    os.tcsetpgrp(self._terminal, self.process.pid)
                    return True
            return False

        def _take_terminal_back(self) -> None:
            if self._terminal is not None and self._modes is not None:
                with suppress(OSError, termios.error):
                    os.tcsetpgrp(self._terminal, os.getpgrp())
                    termios.tcsetattr(self._terminal, termios.TCSANOW, self._modes)  # A killed child leaves it raw.
            self._modes = None

        def _resume(self) -> None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGCONT)


def stop_event() -> asyncio.Event:
    """An event that is set when the process is asked to stop."""
    stop = asyncio.Event()
    on_stop_signal(lambda _: stop.set())
    return stop


def private_folder() -> Path:
    """A new temporary folder that only its owner can enter, with a path short enough for a Unix socket."""
    fits = WINDOWS or len(os.fsencode(tempfile.gettempdir())) <= _SOCKET_PARENT_BYTES
    return Path(tempfile.mkdtemp(prefix="capgate-", dir=None if fits else "/tmp"))


def sync_to_disk(descriptor: int) -> None:
    """On macOS, fsync leaves the data in the drive's cache, where a power cut loses it."""
    if sys.platform == "darwin":
        with suppress(OSError):  # Some file systems have only fsync.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def write_private(path: Path, data: bytes) -> None:
    """Creates a file that only its owner can read. Raises FileExistsError rather than overwrite."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    with os.fdopen(os.open(path, flags, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        sync_to_disk(file.fileno())
