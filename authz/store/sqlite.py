"""The store in one SQLite file, which any number of processes on one host may share."""

import functools
import os
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from authz.common import limits, platform
from authz.common.errors import ConfigError, Unavailable
from authz.store import schema
from authz.store.base import Busy, Row, Store, Transaction

_POLL_SECONDS = 0.0005


class SqliteTransaction(Transaction):
    locks_rows = False

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        return self._execute(sql, parameters).fetchall()

    def run(self, sql: str, *parameters: Any) -> int:
        return self._execute(sql, parameters).rowcount

    def insert(self, into: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        if rows:
            self._connection.executemany(_insert(into, len(rows[0]), on_conflict), rows)

    def lock(self, names: Collection[str]) -> None:
        """BEGIN IMMEDIATE has locked everything."""

    def take_chain(self) -> Row:
        return self.rows("SELECT chain, seq, hash FROM audit_chains WHERE chain = 0")[0]

    def _execute(self, sql: str, parameters: Sequence[Any]) -> sqlite3.Cursor:
        values = []
        for value in parameters:
            if type(value) is not list:
                values.append(value)
            elif len(value) == 1:  # The usual case, which spares SQLite a temporary table.
                sql = sql.replace("IN ?", "= ?", 1)
                values.append(value[0])
            else:
                sql = sql.replace("IN ?", "IN (SELECT value FROM json_each(?))", 1)
                values.append(msgspec.json.encode(value).decode())
        return self._connection.execute(sql, values)


class SqliteStore(Store):
    writers = 1

    def __init__(self, path: Path, sync_always: bool) -> None:
        self.path = path
        self._sync_always = sync_always
        self._readers: list[sqlite3.Connection] = []
        self._writer_lock = threading.Lock()
        try:
            # Made by hand, since SQLite would make it readable by all. Its -wal and -shm files take the same mode.
            with suppress(FileExistsError):
                platform.write_private(path, b"")
            self._turnstile = os.open(f"{path}-queue", os.O_RDWR | os.O_CREAT, 0o600)
            self._writer = self._connect()
            self._prepare()
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"{path}: cannot be opened as a store: {error}. Check `store:` and the file.") from None

    @contextmanager
    def write(self, wait: bool = True) -> Iterator[Transaction]:
        deadline = time.monotonic() + limits.STORE_WAIT_SECONDS if wait else None
        if not self._writer_lock.acquire(timeout=limits.STORE_WAIT_SECONDS if wait else 0):
            raise self._busy(deadline)
        try:
            self._run_in_turn("BEGIN IMMEDIATE", deadline)
            transaction = SqliteTransaction(self._writer)
            yield transaction
            self._writer.execute("COMMIT")
            if transaction.must_sync and not self._sync_always:
                # `synchronous` cannot change within a transaction. SQLite holds no lock on this file to lose.
                with Path(f"{self.path}-wal").open("r+b") as log:
                    os.fsync(log.fileno())
        except (OSError, sqlite3.Error) as error:
            raise Unavailable(f"The store {self.path} cannot be written: {error}. Check its disk.") from None
        finally:
            with suppress(sqlite3.Error):
                self._writer.rollback()
            self._writer_lock.release()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        try:
            try:
                connection = self._readers.pop()
            except IndexError:
                connection = self._connect()
            try:
                yield SqliteTransaction(connection)
            finally:
                self._readers.append(connection)
        except sqlite3.Error as error:
            raise Unavailable(f"The store {self.path} cannot be read: {error}. Check its disk.") from None

    def close(self) -> None:
        with self._writer_lock:
            for connection in (*self._readers, self._writer):
                connection.close()
            os.close(self._turnstile)

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self.path, limits.STORE_WAIT_SECONDS, isolation_level=None, check_same_thread=False)

    def _prepare(self) -> None:
        transaction = SqliteTransaction(self._writer)
        tables = transaction.rows("SELECT name FROM sqlite_master")
        if tables and ("schema_versions",) not in tables:
            raise sqlite3.DatabaseError("it holds another program's tables")
        version = schema.version_of(transaction) if tables else 0
        schema.check_version(version, str(self.path))
        self._run_in_turn("PRAGMA journal_mode = WAL", time.monotonic() + 10 * limits.STORE_WAIT_SECONDS)
        transaction.run(f"PRAGMA synchronous = {'FULL' if self._sync_always else 'NORMAL'}")
        transaction.run("PRAGMA fullfsync = ON")
        transaction.run("PRAGMA wal_autocheckpoint = 4000")  # A checkpoint syncs, and the call that meets it waits.
        transaction.run("PRAGMA cache_size = -16000")
        transaction.run("PRAGMA secure_delete = FAST")
        transaction.run("PRAGMA busy_timeout = 0")  # `_run_in_turn` waits instead, at a finer grain.
        if version < len(schema.MIGRATIONS):
            with self.write() as migration:
                schema.migrate(migration, str(self.path))

    def _run_in_turn(self, sql: str, deadline: float | None) -> None:
        """SQLite has no queue, so a busy writer would starve the rest. Here it must pass whoever waits already."""
        while not platform.try_lock(self._turnstile):
            self._pause(deadline)
        try:
            while True:
                try:
                    self._writer.execute(sql).fetchall()
                    return
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                        raise
                self._pause(deadline)
        finally:
            platform.unlock(self._turnstile)

    def _pause(self, deadline: float | None) -> None:
        if deadline is None or time.monotonic() > deadline:
            raise self._busy(deadline)
        time.sleep(_POLL_SECONDS)

    def _busy(self, deadline: float | None) -> Exception:
        if deadline is None:
            return Busy()
        return Unavailable(f"Another process holds the store {self.path}. Resume or end it, and try again.")


@functools.cache
def _insert(into: str, columns: int, on_conflict: str) -> str:
    return f"INSERT INTO {into} VALUES ({', '.join('?' * columns)}) {on_conflict}"
