"""A SQLite file in WAL mode that several processes share, and what SQLite does not guard it against.

SQLite goes on writing to a file that was deleted, and takes an empty file for a new database. Either would forget
what was spent or revoked, so both are refused here.

Before 3.51.3, a checkpoint that overlaps another connection's commit can lose that commit (SQLite's "WAL-reset bug").
SQLite runs a checkpoint inside COMMIT, after it has released its own write lock. So each writer holds a lock of ours
until COMMIT has returned.
"""

import os
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from authz.system import platform
from authz.system.files import sync_folder

_POLL_SECONDS = 0.0005
_OPENING_SECONDS = 30
_SMALLEST_DATABASE_BYTES = 512
_WAL_SUFFIXES = ("-wal", "-shm")
_OLD_QUEUE_SUFFIX = "-queue"
"""Capgate 0.1 left this file beside each store that it opened."""


class Emptied(sqlite3.DatabaseError):
    """The database existed, and now its file is missing or empty."""


class Replaced(sqlite3.DatabaseError):
    """The files on disk are not the ones that a running process has open."""


class Locked(sqlite3.OperationalError):
    """Another process kept the file until the deadline."""


def lock_folder(database: Path) -> Path:
    """Its name begins with a dot, so that it outlasts `rm authz.db*` and shows that the database existed."""
    real = Path(os.path.realpath(database))
    return real.with_name(f".{real.name}.locks")


def is_in_use(database: Path) -> bool:
    """Whether any process has it open. On Windows, which has no shared locks, the answer is always no."""
    try:
        with (lock_folder(database) / "users").open("rb") as users:
            return not platform.try_lock(users.fileno())
    except FileNotFoundError:
        return False


class SqliteFile:
    """Use it in this order: `opening`, then `writing` and `require_unchanged` as needed, then `close`."""

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))  # SQLite keeps its log beside the target of a link.
        self._names = [str(path.absolute()), *(f"{self._path}{suffix}" for suffix in _WAL_SUFFIXES)]
        self._locks = lock_folder(path)
        self._inodes: list[int] = []
        self._largest_size = 0
        self._fault = ""
        self._failed_to_begin = False
        self._resources = ExitStack()

    @contextmanager
    def opening(self, create: Callable[[sqlite3.Connection], None], remake: bool = False) -> Iterator[None]:
        """The block connects, and enters WAL mode. `create` fills a new database; with `remake`, also a lost one."""
        self._locks.mkdir(mode=0o700, exist_ok=True)
        with ExitStack() as on_failure:
            on_failure.push(self._resources)
            self._queue, self._writer, self._users = map(self._open_lock, ("queue", "writer", "users"))
            with self._opening_lock():
                self._require_same_files_as_other_users()
                if not self._path.exists():
                    if self._existed() and not remake:
                        raise Emptied("it existed, and is missing now")
                    self._create(create)
                elif self._path.stat().st_size < _SMALLEST_DATABASE_BYTES:
                    raise Emptied("it has been emptied")  # Checked first, since SQLite would delete its log.
                yield
                self._inodes = self._current_inodes()
                (self._locks / "inodes").write_text(str(self._inodes))
                _wait_for(lambda: platform.try_lock(self._users, shared=True), time.monotonic() + _OPENING_SECONDS)
                self.require_unchanged()
            on_failure.pop_all()

    def connect(self, busy_seconds: float) -> sqlite3.Connection:
        """Never creates the file."""
        connection = sqlite3.connect(
            f"{self._path.as_uri()}?mode=rw",
            timeout=busy_seconds,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        self._resources.callback(connection.close)
        connection.execute("PRAGMA fullfsync = ON")  # On macOS, a plain fsync leaves the data in the drive's cache.
        return connection

    @contextmanager
    def writing(self, connection: sqlite3.Connection, deadline: float) -> Iterator[None]:
        """One write transaction, which commits on a clean exit. Only one thread at a time may call this."""
        # File locks are not fair, so a busy writer could starve the others.
        # Whoever waits for the writer's lock holds the queue's, and so is the next to get it.
        _wait_for(lambda: platform.try_lock(self._queue), deadline)
        try:
            _wait_for(lambda: platform.try_lock(self._writer), deadline)
        finally:
            platform.unlock(self._queue)
        try:
            self.require_unchanged()
            self._failed_to_begin = True
            run_when_free(connection, "BEGIN IMMEDIATE", deadline)
            self._failed_to_begin = False
            yield
            connection.execute("COMMIT")
        finally:
            with suppress(sqlite3.Error):
                connection.rollback()
            platform.unlock(self._writer)

    def is_free(self) -> bool:
        """Whether `writing` should begin at once. Call it only from the thread that calls `writing`.

        Another program knows nothing of our lock, so it is noticed only once a write has waited for it in vain.
        """
        if self._failed_to_begin or not platform.try_lock(self._writer):
            return False
        platform.unlock(self._writer)
        return True

    def require_unchanged(self) -> None:
        """Raises Replaced once a file is not the one that was opened, and ever after. It costs three `stat` calls."""
        if not self._fault:
            self._fault = self._find_fault()
        if self._fault:
            raise Replaced(f"{self._fault} while it was in use")

    def sync_log(self) -> None:
        """Brings the commits so far to the disk, whatever `PRAGMA synchronous` says."""
        # Closing a file drops the process's locks on it, but SQLite holds none on this one.
        with Path(f"{self._path}-wal").open("r+b") as log:
            platform.sync_to_disk(log.fileno())

    def close(self) -> None:
        """Closes every connection too."""
        with suppress(OSError, Locked), self._opening_lock():
            self._resources.close()
        self._resources.close()

    def set_aside(self, folder: Path) -> None:
        """Moves what is left of the database into `folder`, so that the next opening makes a new one."""
        self._locks.mkdir(mode=0o700, exist_ok=True)
        with self._opening_lock():
            if is_in_use(self._path):
                raise Locked("a running process has it open")
            for suffix in ("", *_WAL_SUFFIXES, _OLD_QUEUE_SUFFIX):
                if (file := Path(f"{self._path}{suffix}")).exists():
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    shutil.move(file, folder / file.name)
            (self._locks / "inodes").unlink(missing_ok=True)

    @contextmanager
    def _opening_lock(self) -> Iterator[None]:
        """Processes open and close the database one at a time, since both make and remove files."""
        descriptor = os.open(self._locks / "opening", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            _wait_for(lambda: platform.try_lock(descriptor), time.monotonic() + _OPENING_SECONDS)
            yield
        finally:
            os.close(descriptor)

    def _open_lock(self, name: str) -> int:
        descriptor = os.open(self._locks / name, os.O_RDWR | os.O_CREAT, 0o600)
        self._resources.callback(os.close, descriptor)
        return descriptor

    def _existed(self) -> bool:
        traces = [self._locks / "inodes", Path(f"{self._path}-wal"), Path(f"{self._path}{_OLD_QUEUE_SUFFIX}")]
        return any(trace.exists() for trace in traces)

    def _create(self, fill: Callable[[sqlite3.Connection], None]) -> None:
        """The file appears whole, so neither a reader nor a crash can find it without its tables."""
        draft = self._locks / "draft"
        for stale in (draft, *map(Path, self._names[1:])):
            stale.unlink(missing_ok=True)
        platform.write_private(draft, b"")  # SQLite would make it readable by all. Its log takes the same mode.
        with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
            connection.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            fill(connection)
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
        with draft.open("r+b") as file:
            platform.sync_to_disk(file.fileno())
        draft.replace(self._path)
        sync_folder(self._path.parent)

    def _require_same_files_as_other_users(self) -> None:
        """The database would be corrupted if it got another database's write-ahead log, or a second one."""
        if is_in_use(self._path) and (self._locks / "inodes").read_text() != str(self._current_inodes()):
            raise Replaced("its files were deleted or replaced while it was in use")

    def _current_inodes(self) -> list[int]:
        return [path.stat().st_ino if path.exists() else 0 for path in map(Path, self._names)]

    def _find_fault(self) -> str:
        for name, inode in zip(self._names, self._inodes, strict=False):
            try:
                found = os.stat(name)  # noqa: PTH116 - this runs in every transaction, and Path is slower
            except (FileNotFoundError, NotADirectoryError):
                return f"{Path(name).name} was deleted or moved"
            if found.st_ino != inode:
                return f"{Path(name).name} was replaced"
            if name == self._names[0]:
                # Only VACUUM makes a database shrink. Another thread may have seen it grow since the call above.
                if found.st_size < (largest := self._largest_size) and Path(name).stat().st_size < largest:
                    return f"{Path(name).name} was cut short or overwritten"
                self._largest_size = max(found.st_size, largest)
        return ""


def run_when_free(connection: sqlite3.Connection, sql: str, deadline: float) -> None:
    """Waits for any other program that has the database locked."""

    def attempt() -> bool:
        try:
            connection.execute(sql).fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True

    _wait_for(attempt, deadline)


def enter_wal_mode(connection: sqlite3.Connection) -> None:
    run_when_free(connection, "PRAGMA journal_mode = WAL", time.monotonic() + _OPENING_SECONDS)
    connection.execute("SELECT 1 FROM sqlite_master").fetchall()  # The log is opened at the first read.


def _wait_for(attempt: Callable[[], bool], deadline: float) -> None:
    while not attempt():
        if time.monotonic() > deadline:
            raise Locked("another process holds it")
        time.sleep(_POLL_SECONDS)
