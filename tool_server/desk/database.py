"""The desk's SQLite file: its schema, and transactions that several processes can share."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from authz.common.errors import ConfigError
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
        self._turn = threading.Lock()
        try:
            self._writer = self._connect()
            if self._version() < len(_MIGRATIONS):
                self._migrate()
            self.reader = self._connect()
        except sqlite3.Error as error:
            raise ConfigError(f"{path}: cannot be opened as a desk: {error}. Check `database:`.") from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._turn, self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield self._writer

    def close(self) -> None:
        with self._turn:
            self.reader.close()
            self._writer.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        connection.execute("PRAGMA synchronous = FULL")
        return connection

    def _version(self) -> int:
        application, version, tables = self._writer.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise ConfigError(f"{self._path}: this database is not a desk. Name another file under `database:`.")
        if version > len(_MIGRATIONS):
            raise ConfigError(f"{self._path}: this desk is from a newer release. Upgrade Capgate.")
        return int(version)

    def _migrate(self) -> None:
        self._enter_wal_mode()
        with self.transaction() as db:
            version = self._version()  # Another process may have been quicker.
            for migration in _MIGRATIONS[version:]:
                for statement in migration.split(";"):
                    db.execute(statement)
            if version == 0:
                db.executemany("INSERT INTO documents VALUES (?, 1, ?)", sample.DOCUMENTS.items())
                db.executemany("INSERT INTO tickets VALUES (?, ?, ?, ?, ?)", sample.TICKETS)
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {len(_MIGRATIONS)}")

    def _enter_wal_mode(self) -> None:
        """This one statement does not wait for a busy database by itself."""
        give_up = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._writer.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                    raise
                time.sleep(0.01)
