"""One interface to the state of authz, with SQLite and PostgreSQL behind it."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from authz.config.file import Config
from authz.config.model import Model
from authz.config.state import named_store
from authz.store.base import Store
from authz.store.default import default_store
from authz.store.seal import unless_sealed
from authz.store.sqlite import SqliteStore
from authz.vocabulary.errors import ConfigError, Problem

if TYPE_CHECKING:
    from authz.store.postgres import PostgresStore

POSTGRES_SCHEMES = ("postgresql://", "postgres://")


class AuditSettings(Model):
    sync: Literal["always", "os"] = "always"
    """`os` survives a killed process, but not a power cut."""


def open_store(config: Config, upgrade: bool = False) -> Store:
    """A new store gets its schema; SQLite is also upgraded unasked."""
    sync = config.section("audit", AuditSettings).sync
    location = store_location(config)
    if isinstance(location, Path):
        return unless_sealed(SqliteStore(location, sync == "always"))
    if sync != "always":
        raise config.error([Problem(("audit", "sync"), "On PostgreSQL every commit is synced. Remove this key.")])
    return open_postgres(location, upgrade)


def store_location(config: Config, afresh: bool = False) -> Path | str:
    """A SQLite file, or a PostgreSQL URL. `afresh` is for a store that is about to be reset."""
    if (named := named_store(config)) is None:
        return default_store(config, afresh)
    # A variable that is set but empty is an error: each replica would quietly make a store of its own.
    if isinstance(named, str) and not named.startswith(POSTGRES_SCHEMES):
        raise config.error([Problem(("store",), "Write sqlite:PATH or postgresql://USER@HOST/DATABASE.")])
    return named


def open_postgres(url: str, upgrade: bool = False) -> "PostgresStore":
    try:
        from authz.store.postgres import PostgresStore
    except ImportError:
        raise ConfigError("A PostgreSQL store needs psycopg. Run: pip install 'capgate[postgres]'") from None
    return PostgresStore(url, upgrade)
