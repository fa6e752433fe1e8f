"""Numbered migrations. A released one is never edited."""

import re
from collections.abc import Callable
from pathlib import Path

from authz.store.base import Transaction
from authz.vocabulary.errors import ConfigError

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))


def check_version(version: int, where: str) -> None:
    if version > len(MIGRATIONS):
        raise ConfigError(
            f"{where} has schema version {version}, and this release knows only {len(MIGRATIONS)}. "
            "It was left untouched. Upgrade Capgate."
        )


def version_of(transaction: Transaction) -> int:
    return int(transaction.rows("SELECT coalesce(max(version), 0) FROM schema_versions")[0][0])


def migrate(transaction: Transaction, where: str, in_dialect: Callable[[str], str] = str) -> None:
    """All in the caller's transaction, which must keep other migrations out."""
    transaction.run("CREATE TABLE IF NOT EXISTS schema_versions (version INTEGER PRIMARY KEY)")
    current = version_of(transaction)
    check_version(current, where)
    for version, path in enumerate(MIGRATIONS[current:], current + 1):
        for statement in re.sub("--.*", "", path.read_text(encoding="utf-8")).split(";"):
            if statement.strip():
                transaction.run(in_dialect(statement))
        transaction.run("INSERT INTO schema_versions VALUES (?)", version)
