"""The desk's SQLite file: its schema, and transactions that several processes can share."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from authz.system.sqlitefile import Emptied, Replaced, SqliteFile, enter_wal_mode
from authz.vocabulary.errors import ConfigError
from tool_server.desk import sample

_BUSY_SECONDS = 10
_APPLICATION_ID = 0x4347444B  # "CGDK"
_MIGRATIONS = [
    """
    CREATE TABLE documents (path TEXT PRIMARY KEY, version INTEGER NOT NULL, content TEXT NOT NULL);
    CREATE TABLE tickets (
        id TEXT PRIMARY KEY, department TEXT NOT NULL, customer TEXT NOT NULL, subject TEXT NOT NULL, body TEXT NOT NULL
    );
    CREATE TABLE notes (id INTEGER PRIMARY KEY, ticket TEXT NOT NULL, note TEXT NOT NULL, created TEXT NOT NULL);
    CREATE INDEX notes_by_ticket ON notes (ticket);
    CREATE TABLE outbox (
        id INTEGER PRIMARY KEY, decision TEXT NOT NULL UNIQUE, path TEXT NOT NULL, version INTEGER NOT NULL,
        content TEXT NOT NULL, destination TEXT NOT NULL, created TEXT NOT NULL
    );
    CREATE TABLE decisions (id TEXT PRIMARY KEY, result TEXT NOT NULL, reported INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX unreported ON decisions (id) WHERE NOT reported
    """,
]


class Database:
    """`reader` never waits for a writer, so it may be used on the event loop. A transaction belongs in a thread."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = SqliteFile(path)
        self._turn = threading.Lock()
        try:
            # The desk holds no authority, so deleting it is the way to get the samples back.
            with self._file.opening(_create, remake=True):
                self._writer = self._connect()
                outdated = self._version() < len(_MIGRATIONS)
                enter_wal_mode(self._writer)
                if outdated:
                    with self.transaction() as db:
                        _migrate(db, self._version())
                self.reader = self._connect()
        except Emptied as error:
            raise ConfigError(
                f"{path}: cannot be opened as a desk: {error}. Restore it, or delete it to get the samples again."
            ) from None
        except Replaced as error:
            raise self._replaced(error) from None
        except (OSError, sqlite3.Error) as error:
            raise ConfigError(f"{path}: cannot be opened as a desk: {error}. Check `database:`.") from None

    def require_unchanged(self) -> None:
        try:
            self._file.require_unchanged()
        except Replaced as error:
            raise self._replaced(error) from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._turn, self._file.writing(self._writer, time.monotonic() + _BUSY_SECONDS):
            yield self._writer

    def close(self) -> None:
        with self._turn:
            self._file.close()

    def _connect(self) -> sqlite3.Connection:
        connection = self._file.connect(_BUSY_SECONDS)
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA synchronous = FULL")
        return connection

    def _replaced(self, error: Replaced) -> ConfigError:
        return ConfigError(f"{self._path}: {error}. End the sessions that use this desk, and then start them again.")

    def _version(self) -> int:
        application, version, tables = self._writer.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not tables:
            raise Emptied("it has no tables")
        if application != _APPLICATION_ID:
            raise ConfigError(f"{self._path}: this database is not a desk. Name another file under `database:`.")
        if version > len(_MIGRATIONS):
            raise ConfigError(f"{self._path}: this desk is from a newer release. Upgrade Capgate.")
        return int(version)


def _create(db: sqlite3.Connection) -> None:
    _migrate(db, 0)
    db.executemany("INSERT INTO documents VALUES (?, 1, ?)", sample.DOCUMENTS.items())
    db.executemany("INSERT INTO tickets VALUES (?, ?, ?, ?, ?)", sample.TICKETS)
    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")


def _migrate(db: sqlite3.Connection, version: int) -> None:
    for migration in _MIGRATIONS[version:]:
        for statement in migration.split(";"):
            db.execute(statement)
    db.execute(f"PRAGMA user_version = {len(_MIGRATIONS)}")
