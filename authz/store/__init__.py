"""One interface to the state of authz, with SQLite and PostgreSQL behind it."""

from typing import Literal

from authz.common.config import Config
from authz.common.errors import ConfigError, Problem
from authz.common.model import Model
from authz.store.base import Store
from authz.store.sqlite import SqliteStore


class AuditSettings(Model):
    sync: Literal["always", "os"] = "always"
    """`os` survives a killed process, but not a power cut."""


def open_store(config: Config, url: str | None = None, upgrade: bool = False) -> Store:
    """The store at `url`, or else the config's. A new one gets its schema; SQLite is also upgraded unasked."""
    sync = config.section("audit", AuditSettings).sync
    url = url or config.expand(config.section("store", str, ""))
    if not url:
        return SqliteStore(config.state_folder() / "authz.db", sync == "always")
    if url.startswith("sqlite:"):
        return SqliteStore(config.resolve(url.removeprefix("sqlite:").removeprefix("//")), sync == "always")
    if not url.startswith(("postgresql://", "postgres://")):
        raise config.error([Problem(("store",), "Write sqlite:PATH or postgresql://USER@HOST/DATABASE.")])
    if sync != "always":
        raise config.error([Problem(("audit", "sync"), "On PostgreSQL every commit is synced. Remove this key.")])
    try:
        from authz.store.postgres import PostgresStore
    except ImportError:
        raise ConfigError("A PostgreSQL store needs psycopg. Install Capgate with its `postgres` extra.") from None
    return PostgresStore(url, upgrade)
