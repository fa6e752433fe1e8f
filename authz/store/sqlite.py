"""The store in one SQLite file, which any number of processes on one host may share."""

import functools
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from authz.store import schema
from authz.store.base import Row, Store, Transaction, with_lists
from authz.system.sqlitefile import Emptied, Locked, Replaced, SqliteFile, enter_wal_mode
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, Unavailable


class SqliteTransaction(Transaction):
    locks_rows = False
    free_chain = "SELECT chain, seq, hash, seal FROM audit_chains WHERE chain = 0"

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def insert(self, into: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        if rows:
            self._connection.executemany(_insert(into, len(rows[0]), on_conflict), rows)

    def lock(self, names: Collection[str]) -> None:
        """BEGIN IMMEDIATE has locked everything."""

    def execute(self, sql: str, parameters: Sequence[Any]) -> sqlite3.Cursor:
        return self._connection.execute(*with_lists(sql, parameters, "IN (SELECT value FROM json_each(?))", _json))


class SqliteStore(Store):
    writers = 1

    def __init__(self, path: Path, sync_always: bool) -> None:
        self.path = path
        self._sync_always = sync_always
        self._file = SqliteFile(path)
        self._readers: list[sqlite3.Connection] = []
        self._writer_lock = threading.Lock()
        try:
            with self._file.opening(lambda new: schema.migrate(SqliteTransaction(new), str(path))):
                self._writer = self._file.connect(limits.STORE_WAIT_SECONDS)
                self._prepare()
        except Emptied as error:
            raise ConfigError(
                f"{path}: cannot be opened as a store: {error}. A new store would refill spent limits and lift every "
                "block. Restore it from a backup, or start afresh on purpose with `capgate store reset`."
            ) from None
        except (Replaced, Locked) as error:
            raise self._unavailable("opened", error) from None
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"{path}: cannot be opened as a store: {error}. Check `store:` and the file.") from None

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        deadline = time.monotonic() + limits.STORE_WAIT_SECONDS
        if not self._writer_lock.acquire(timeout=limits.STORE_WAIT_SECONDS):
            raise self._unavailable("written", Locked())
        try:
            transaction = SqliteTransaction(self._writer)
            with self._file.writing(self._writer, deadline):
                yield transaction
            if transaction.must_sync and not self._sync_always:
                self._file.sync_log()  # `PRAGMA synchronous` cannot change within a transaction.
        except (OSError, sqlite3.Error) as error:
            raise self._unavailable("written", error) from None
        finally:
            self._writer_lock.release()

    def is_ready_to_write(self) -> bool:
        if not self._writer_lock.acquire(blocking=False):
            return False
        try:
            return self._file.is_free()
        except OSError:
            return False
        finally:
            self._writer_lock.release()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        try:
            self._file.require_unchanged()
            try:
                connection = self._readers.pop()
            except IndexError:
                connection = self._file.connect(limits.STORE_WAIT_SECONDS)
            try:
                yield SqliteTransaction(connection)
            finally:
                self._readers.append(connection)
        except (OSError, sqlite3.Error) as error:
            raise self._unavailable("read", error) from None

    def close(self) -> None:
        with self._writer_lock:
            self._file.close()

    def _prepare(self) -> None:
        transaction = SqliteTransaction(self._writer)
        if not (tables := transaction.rows("SELECT name FROM sqlite_master")):
            raise Emptied("it has no tables")
        if ("schema_versions",) not in tables:
            raise sqlite3.DatabaseError("it holds another program's tables")
        version = schema.version_of(transaction)
        schema.check_version(version, str(self.path))
        enter_wal_mode(self._writer)
        transaction.run(f"PRAGMA synchronous = {'FULL' if self._sync_always else 'NORMAL'}")
        transaction.run("PRAGMA wal_autocheckpoint = 4000")  # A checkpoint syncs, and the call that meets it waits.
        transaction.run("PRAGMA cache_size = -16000")
        transaction.run("PRAGMA secure_delete = ON")  # What is erased or pruned must not stay in free pages.
        transaction.run("PRAGMA busy_timeout = 0")  # `SqliteFile.writing` waits instead, in shorter steps.
        if version < len(schema.MIGRATIONS):
            with self.write() as migration:
                schema.migrate(migration, str(self.path))

    def _unavailable(self, action: str, error: Exception) -> Unavailable:
        if isinstance(error, Locked):
            return Unavailable(f"Another process holds the store {self.path}. Resume or end it, and try again.")
        advice = "Check its disk."
        if isinstance(error, Replaced):
            advice = "Every call is denied. End the sessions and services that use it, and then start them again."
        return Unavailable(f"The store {self.path} cannot be {action}: {error}. {advice}")


def _json(values: list[Any]) -> str:
    return msgspec.json.encode(values).decode()


@functools.cache
def _insert(into: str, columns: int, on_conflict: str) -> str:
    return f"INSERT INTO {into} VALUES ({', '.join('?' * columns)}) {on_conflict}"
