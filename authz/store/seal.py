"""The mark on a SQLite store that was moved to PostgreSQL. Its data stays in the file, and can no longer be used."""

from typing import NamedTuple

from authz.store.base import Transaction
from authz.store.sqlite import SqliteStore
from authz.vocabulary.errors import ConfigError


class Seal(NamedTuple):
    destination: str
    """The database, with no password."""
    final: bool
    """The destination is known to have committed the copy."""


def read_seal(tx: Transaction) -> Seal | None:
    if not tx.rows("SELECT 1 FROM sqlite_master WHERE name = 'moved'"):
        return None
    return Seal(*tx.rows("SELECT destination, final FROM moved")[0])


def put_seal(tx: Transaction, seal: Seal) -> None:
    if read_seal(tx) is None:
        # Every transaction reads `epochs`, so this also stops the processes that have the file open already.
        tx.run("ALTER TABLE epochs RENAME TO moved_epochs")
        tx.run("CREATE TABLE moved (destination TEXT NOT NULL, final INTEGER NOT NULL)")
    tx.run("DELETE FROM moved")
    tx.insert("moved", [seal])


def unless_sealed(store: SqliteStore) -> SqliteStore:
    with store.read() as tx:
        seal = read_seal(tx)
    if seal is None:
        return store
    store.close()
    if seal.final:
        raise ConfigError(f"{store.path} was moved to {seal.destination}. Set `store:` to that database's URL.")
    raise ConfigError(
        f"{store.path} was being moved to {seal.destination}. Run `capgate store migrate --to` again to finish."
    )
