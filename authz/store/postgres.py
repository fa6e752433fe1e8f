"""The store on PostgreSQL, shared by any number of replicas.

READ COMMITTED, with advisory locks taken in sorted order: a statement after the locks sees all that their last
holder committed.

Statements are merged to save round trips, and never pipelined: the server's idle time-out, which frees the locks of a
paused replica, does not run in the middle of a pipeline.
"""

import functools
import hashlib
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

from authz.store import schema
from authz.store.base import Conflict, Row, Store, Transaction, with_lists
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, Unavailable

# The pool warns of every failed attempt to connect. We report the cause once, to the caller.
logging.getLogger("psycopg.pool").setLevel(logging.ERROR)

_ROWS_PER_INSERT = 2000
"""A statement takes at most 65,535 parameters."""
_POOL: dict[str, Any] = {
    "min_size": 0,
    "max_size": 16,
    "timeout": 1,
    "reconnect_timeout": 0.5,  # With a longer one, its back-off would outlast the outage.
}
_MALFORMED = "The store's URL is malformed. Percent-encode any odd character in it, or put the password in $PGPASSWORD."
_CONNECTION_DEFAULTS = {
    "connect_timeout": 2,
    "tcp_user_timeout": 5000,
    "keepalives_idle": 5,
    "application_name": "capgate",
    "target_session_attrs": "read-write",  # Of several hosts, the primary. A standby's answers could be stale.
}
_STALL_MS = limits.STORE_WAIT_SECONDS * 500
"""A replica that is paused while it holds locks loses them after this, before the others give up."""
_SETTINGS = f"""
    SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '{limits.STORE_WAIT_SECONDS}s';
    SET idle_in_transaction_session_timeout = {_STALL_MS};
    SET extra_float_digits = 3;
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
"""
# The idle time-out misses a replica that was paused halfway through sending a statement or reading its result.
_END_STALLED = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
    AND application_name = current_setting('application_name') AND wait_event_type = 'Client'
    AND xact_start < now() - interval '{_STALL_MS} ms'
"""


class PostgresTransaction(Transaction):
    locks_rows = True
    free_chain = "SELECT chain, seq, hash, seal FROM audit_chains ORDER BY chain LIMIT 1 FOR UPDATE SKIP LOCKED"

    def __init__(self, connection: psycopg.Connection[Row], writes: bool) -> None:
        self.connection = connection
        self._cursor = psycopg.RawCursor(connection)  # One for all statements, since it keeps its type adapters.
        self._must_begin = writes
        """BEGIN waits for the first statement, so that it can travel with the locks."""

    def insert(self, into: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            self._insert(f"INSERT INTO {into}", (), rows[start : start + _ROWS_PER_INSERT], on_conflict)

    def insert_and_run(self, into: str, rows: Sequence[Row], sql: str, *parameters: Any) -> None:
        self._insert(f"WITH other AS ({sql}) INSERT INTO {into}", parameters, rows[:_ROWS_PER_INSERT])
        self.insert(into, rows[_ROWS_PER_INSERT:])

    def copy(self, into: str, rows: Iterable[Row]) -> None:
        """Any number of rows, in constant memory."""
        self._begin()
        with self.connection.cursor().copy(f"COPY {into} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def take_as_long_as_needed(self) -> None:
        """For a migration, which no time-out and no replica may end."""
        for setting in ("lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout"):
            self.run(f"SET LOCAL {setting} = 0")
        self.run("SET LOCAL application_name = 'capgate migrate'")

    def lock(self, names: Collection[str]) -> None:
        keys = {int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True) for name in names}
        if keys:
            # Statements that share a message take no parameters. These are integers of our own making.
            listed = ",".join(map(str, sorted(keys)))
            self._begin(f"SELECT pg_advisory_xact_lock(key) FROM unnest('{{{listed}}}'::bigint[]) AS key")

    def _begin(self, then: str = "") -> None:
        sql, self._must_begin = f"BEGIN; {then}" if self._must_begin else then, False
        if sql:
            self._cursor.execute(sql, prepare=False)

    def _insert(self, start: str, parameters: Sequence[Any], rows: Sequence[Row], on_conflict: str = "") -> None:
        values = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(rows))
        all_parameters = [*parameters, *(value for row in rows for value in row)]
        self.execute(f"{start} VALUES {values} {on_conflict}", all_parameters, None if len(rows) < 4 else False)

    def execute(self, sql: str, parameters: Sequence[Any], prepare: bool | None = None) -> psycopg.Cursor[Row]:
        self._begin()
        sql, values = with_lists(sql, parameters, "= ANY(?)", list)
        return self._cursor.execute(_numbered(sql), values, prepare=prepare)


class PostgresStore(Store):
    writers = 3

    def __init__(self, url: str, upgrade: bool = False) -> None:
        try:
            self._parameters: dict[str, Any] = (
                _CONNECTION_DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
            )
        except psycopg.Error:
            # Its message may quote the password.
            raise ConfigError(_MALFORMED) from None
        host, port, database = (str(self._parameters.get(part, "")) for part in ("host", "port", "dbname"))
        if "@" in f"{host}{port}{database}" or not re.fullmatch(r"[0-9,]*", port):
            raise ConfigError(_MALFORMED)  # A piece of the password has been taken for another part.
        self.name = f"{host}{port and ':'}{port}/{database}"
        self._where = f"The database {self.name}"
        self._identity: Row | None = None
        self._was_replaced = False
        self._check_reachable()
        self.pool: ConnectionPool[psycopg.Connection[Row]] = ConnectionPool(
            kwargs=self._parameters | {"autocommit": True}, configure=self._configure, open=True, **_POOL
        )
        try:
            self._prepare(upgrade)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def write(self) -> Iterator[PostgresTransaction]:
        with self._connection() as connection:
            yield PostgresTransaction(connection, writes=True)
            try:
                connection.commit()
            except errors.IdleInTransactionSessionTimeout:
                raise  # Certainly rolled back, so it may be tried again.
            except psycopg.Error as error:
                raise Unavailable(f"The store did not confirm a commit: {_first_line(error)}.") from None

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._connection() as connection:
            yield PostgresTransaction(connection, writes=False)

    def close(self) -> None:
        self.pool.close()

    @contextmanager
    def _connection(self) -> Iterator[psycopg.Connection[Row]]:
        try:
            connection = self.pool.getconn()
        except PoolTimeout:
            self._check_reachable()
            raise Conflict("No connection to the store was free. Try again.") from None
        try:
            if self._was_replaced:
                raise Unavailable(
                    f"{self._where} was dropped and made anew while this service ran, so it may have forgotten what "
                    "was spent or revoked. If that is meant, restart the service."
                )
            yield connection
        except psycopg.DataError:
            raise  # One call's values are at fault, and not the store.
        except psycopg.Error as error:
            if _is_of_no_more_use(connection, error):
                self.pool.drain()  # The same goes for the others. New ones look for the primary again.
            kind = Conflict if _may_pass(error, connection) else Unavailable
            raise kind(f"The store failed: {_first_line(error)}.") from None
        finally:
            try:
                connection.rollback()
            except psycopg.Error:
                connection.close()
            self.pool.putconn(connection)

    def _configure(self, connection: psycopg.Connection[Row]) -> None:
        """Dropping a database ends its connections, so every replacement is noticed here. A standby has the same id."""
        connection.execute(_SETTINGS)
        identity = connection.execute("SELECT oid FROM pg_database WHERE datname = current_database()").fetchone()
        self._identity = self._identity or identity
        self._was_replaced |= identity != self._identity

    def _check_reachable(self) -> None:
        """The pool connects in the background and does not say why it failed, so this connects directly."""
        try:
            psycopg.connect(**self._parameters).close()
        except psycopg.Error as error:
            raise Unavailable(f"The store cannot be reached: {_first_line(error)}. Check `store:`.") from None

    def _prepare(self, upgrade: bool) -> None:
        with self.read() as transaction:
            exists = transaction.rows("SELECT to_regclass('schema_versions')")[0][0]
            version = schema.version_of(transaction) if exists else 0
            [(encoding,)] = transaction.rows("SHOW server_encoding")
        if encoding != "UTF8":
            raise ConfigError(f"{self._where} has the encoding {encoding}. Create it with ENCODING 'UTF8'.")
        schema.check_version(version, self._where)
        if version == len(schema.MIGRATIONS):
            return
        if version and not upgrade:
            raise ConfigError(f"{self._where} has an older schema. Back it up, then run `capgate store migrate`.")
        with self.write() as transaction:
            transaction.take_as_long_as_needed()
            transaction.lock(["schema"])
            schema.migrate(transaction, self._where, _in_dialect)


def _may_pass(error: psycopg.Error, connection: psycopg.Connection[Row]) -> bool:
    """Whether the work is worth another try at once. If it waited for a lock, that takes ending a stalled holder."""
    if isinstance(error, errors.LockNotAvailable):
        with suppress(psycopg.Error):
            connection.rollback()
            return bool(connection.execute(_END_STALLED).fetchall())
    return _is_of_no_more_use(connection, error) or isinstance(error, errors.UniqueViolation | errors.DeadlockDetected)


def _is_of_no_more_use(connection: psycopg.Connection[Row], error: psycopg.Error) -> bool:
    """Its server has restarted, or has stopped being the primary."""
    return connection.broken or isinstance(error, errors.ReadOnlySqlTransaction)


@functools.lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    first, *rest = sql.split("?")
    return first + "".join(f"${number}{text}" for number, text in enumerate(rest, 1))


def _in_dialect(statement: str) -> str:
    return re.sub(r"\bINTEGER\b", "BIGINT", statement).replace("WITHOUT ROWID", "")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
