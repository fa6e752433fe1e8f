"""Moving a SQLite store to PostgreSQL, so that at no moment can both be spent from.

1. With writers kept out of both, every table is copied and the copy's log is verified, uncommitted.
2. The SQLite file is sealed, with the name of the one database that it may go to.
3. The copy is committed, and the seal is made final.

A failure in 1 changes nothing. After a crash between 2 and 3 the data is in no usable store, until the move is run
again.
"""

import sqlite3
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from typing import NoReturn

from authz.store.base import Store, Transaction
from authz.store.postgres import PostgresStore, PostgresTransaction
from authz.store.seal import Seal, put_seal, read_seal
from authz.store.sqlite import SqliteStore
from authz.vocabulary.errors import Refused

_NOT_DATA = ("schema_versions", "moved")
_NEVER_EMPTY = ("epochs", "audit_chains")


def move(source: SqliteStore, target: PostgresStore, verify: Callable[[Store], None]) -> dict[str, int]:
    """The number of rows in each table. `verify` raises if the log in the store that it is given is not sound."""
    with target.write() as copy:
        copy.take_as_long_as_needed()
        with source.write() as original:
            seal = read_seal(original)
            if seal and (seal.final or seal.destination != target.name):
                raise Refused(
                    f"{source.path} was moved to {seal.destination}, and a second copy would bring back what was "
                    "spent since. Use that database, or a backup of it."
                )
            tables = _tables_of(original)
            copy.run(f"LOCK TABLE {', '.join(tables)} IN EXCLUSIVE MODE")
            if not any(copy.rows(f"SELECT 1 FROM {name} LIMIT 1") for name in tables if name not in _NEVER_EMPTY):
                _copy(source, tables, copy)
            elif not (seal and _holds_log_of(original, copy)):
                raise Refused(f"The database {target.name} is in use as a store already. Name an empty one.")
            verify(_Uncommitted(copy))
            counts = {name: copy.rows(f"SELECT count(*) FROM {name}")[0][0] for name in tables}
            put_seal(original, Seal(target.name, final=False))
    with source.write() as original:
        put_seal(original, Seal(target.name, final=True))
    return counts


def _tables_of(original: Transaction) -> dict[str, str]:
    """Each table's name, and the name that it has in the file."""
    names = original.rows("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' ORDER BY 1")
    return {name.removeprefix("moved_"): name for (name,) in names if name not in _NOT_DATA}


def _copy(source: SqliteStore, tables: dict[str, str], copy: PostgresTransaction) -> None:
    with closing(sqlite3.connect(source.path)) as reader:
        for name, name_in_file in tables.items():
            rows = reader.execute(f"SELECT * FROM {name_in_file}")
            copy.run(f"DELETE FROM {name}")
            copy.copy(f"{name} ({', '.join(column[0] for column in rows.description)})", rows)
            copy.run(f"ANALYZE {name}")


def _holds_log_of(original: Transaction, copy: Transaction) -> bool:
    """True if an earlier run got as far as committing the copy."""
    newest = original.rows("SELECT position, hash FROM audit ORDER BY position DESC LIMIT 1")
    return not newest or newest == copy.rows("SELECT position, hash FROM audit WHERE position = ?", newest[0][0])


class _Uncommitted(Store):
    """One open transaction, for a reader that wants a store."""

    def __init__(self, tx: Transaction) -> None:
        self._tx = tx

    def read(self) -> AbstractContextManager[Transaction]:
        return nullcontext(self._tx)

    def write(self) -> NoReturn:
        raise TypeError("It is only for reading.")

    def close(self) -> None:
        pass
