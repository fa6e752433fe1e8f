"""What an engine must offer. SQL is written once: `?` is a parameter, and `IN ?` takes a list."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

from authz.vocabulary.errors import Unavailable

Row = tuple[Any, ...]

_PAGE_ROWS = 1000


class Conflict(Unavailable):
    """Nothing was committed, and the same work may succeed at once."""


class Transaction(ABC):
    locks_rows: bool
    """False where a writer has the whole store to itself, and so locks no rows."""
    free_chain: str
    """Selects, and locks, the `chain, seq, hash, seal` of at most one audit chain."""
    must_sync = False
    """Set it to have the commit reach the disk, whatever `audit.sync` says."""

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any]) -> Any:
        """Gives the engine's cursor."""

    def rows(self, sql: str, *parameters: Any) -> list[Row]:
        return cast("list[Row]", self.execute(sql, parameters).fetchall())

    def run(self, sql: str, *parameters: Any) -> int:
        """Returns the number of rows changed."""
        return int(self.execute(sql, parameters).rowcount)

    @abstractmethod
    def insert(self, into: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        """`INSERT INTO {into} VALUES ... {on_conflict}`, in one round trip. No two rows may share a key."""

    def insert_and_run(self, into: str, rows: Sequence[Row], sql: str, *parameters: Any) -> None:
        """Both in one round trip. Neither may depend on what the other writes, and there must be some rows."""
        self.insert(into, rows)
        self.run(sql, *parameters)

    @abstractmethod
    def lock(self, names: Collection[str]) -> None:
        """Holds the names until the end. Call it once, before reading what they guard."""

    def newest_first(self, table: str, time: str, where: str, *parameters: Any) -> Iterator[Row]:
        """The id and body of each match, a page at a time, for a reader that stops when it has found enough.

        `time` is the expression to order by.
        """
        select = f"SELECT {time}, id, body FROM {table} WHERE {where}"
        order = f"ORDER BY {time} DESC, id DESC LIMIT {_PAGE_ROWS}"
        page = self.rows(f"{select} {order}", *parameters)
        while page:
            yield from (row[1:] for row in page)
            if len(page) < _PAGE_ROWS:
                return
            page = self.rows(f"{select} AND ({time}, id) < (?, ?) {order}", *parameters, *page[-1][:2])


class Store(ABC):
    """Its methods block, may be called from any thread, and raise Unavailable for any fault of the engine."""

    writers: int
    """How many write transactions are worth running at once."""

    @abstractmethod
    def write(self) -> AbstractContextManager[Transaction]:
        """Commits on a clean exit."""

    def is_ready_to_write(self) -> bool:
        """Whether a write would wait for neither the network nor another writer. It is a hint, and may be wrong."""
        return False

    @abstractmethod
    def read(self) -> AbstractContextManager[Transaction]:
        """Each statement sees all that was committed before it began."""

    @abstractmethod
    def close(self) -> None: ...


def with_lists(
    sql: str, parameters: Sequence[Any], membership: str, encode: Callable[[list[Any]], Any]
) -> tuple[str, Sequence[Any]]:
    """Puts the engine's own test of `membership` in place of each `IN ?`, and encodes the list for it.

    The usual list has one value, and becomes `= ?`. That spares SQLite a temporary table, and PostgreSQL a new plan.
    """
    if "IN ?" not in sql:
        return sql, parameters
    values = list(parameters)
    for index, value in enumerate(parameters):
        if type(value) is list:
            test, values[index] = ("= ?", value[0]) if len(value) == 1 else (membership, encode(value))
            sql = sql.replace("IN ?", test, 1)
    return sql, values
