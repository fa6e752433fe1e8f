"""`capgate store`."""

import re
import sys
import time
from contextlib import closing
from pathlib import Path

import click

from authz.audit.verify import LogFault, Verification
from authz.config.file import Config
from authz.store import POSTGRES_SCHEMES, open_postgres, open_store, schema, store_location
from authz.store.base import Store
from authz.store.sqlite import SqliteStore
from authz.system.files import writing_to
from authz.system.sqlitefile import Locked, SqliteFile
from authz.vocabulary.errors import ConfigError, Refused
from authz.vocabulary.ids import new_id
from capgate.cli.options import config_option, json_option
from capgate.cli.output import print_result
from capgate.cli.prompts import confirm

_PASSWORD = re.compile(r"^\w+://[^/@:]*:(?!\$\{)[^/]*@|[?&]password=(?!\$\{)")


@click.group()
def store() -> None:
    """Upgrade the store, move it to PostgreSQL, or start afresh."""


@store.command()
@click.option("--to", metavar="URL", help="Move the SQLite store into this empty database. '${NAME}' is expanded.")
@json_option
@config_option
def migrate(config: Config, to: str | None, as_json: bool) -> None:
    """Bring the store's schema up to this release's.

    With --to, copy the whole store to PostgreSQL, verify the copy's log, and seal the old file so that nothing can be
    spent from both.
    """
    version = len(schema.MIGRATIONS)
    if to is None:
        open_store(config, upgrade=True).close()
        report, text = {}, f"The store's schema is at version {version}, the newest that this release has."
    else:
        name, rows = _move(config, to)
        report = {"moved_to": name, "rows": rows}
        text = (
            f"Moved the store to {name}: {sum(rows.values()):,} rows. The log's {rows['audit']:,} records verify.\n"
            "The SQLite file is sealed. Next: set `store:` to that database's URL, and remove any `audit.sync`."
        )
    print_result(as_json, {"schema": version, **report}, text)


@store.command()
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
@json_option
@config_option
def reset(config: Config, yes: bool, as_json: bool) -> None:
    """Start afresh with an empty SQLite store. What is left of the old one is kept in the state folder.

    Spent limits are refilled, blocks are lifted, and a new audit log begins.
    """
    if not yes:
        consequence = f"This refills the spent limits of {config.name}, lifts its blocks and begins a new audit log."
        if not sys.stdin.isatty():
            raise Refused(f"{consequence} To go ahead, add --yes.")
        if not confirm(f"{consequence} Go ahead?"):
            raise Refused("Nothing was changed.")
    if not isinstance(path := store_location(config, afresh=True), Path):
        raise ConfigError("This resets only SQLite. On PostgreSQL, stop authz and set `store:` to an empty database.")
    kept = config.state_folder() / "old-stores" / new_id(time.strftime("%Y-%m-%d-%H%M%S"), 2)
    try:
        with writing_to(path):
            SqliteFile(path).set_aside(kept)
    except Locked:
        raise Refused(f"{path} is in use. End the sessions and services that use it, and try again.") from None
    open_store(config).close()
    old = str(kept) if kept.exists() else None
    text = f"{path} is a new store." + (f" What was left of the old one is in {old}." if old else "")
    print_result(as_json, {"store": str(path), "old_store": old}, text)


def _move(config: Config, to: str) -> tuple[str, dict[str, int]]:
    if _PASSWORD.search(to):
        raise ConfigError("Other users can see arguments. Put the password in $PGPASSWORD, or pass --to '${NAME}'.")
    if not (url := config.expand(to)).startswith(POSTGRES_SCHEMES):
        raise ConfigError("--to takes a URL such as postgresql://USER@HOST/DATABASE.")
    if not isinstance(path := store_location(config), Path):
        raise ConfigError(
            "`store:` names PostgreSQL already. Change it only after the move: until then, name the file."
        )
    if not path.exists():
        raise ConfigError(f"{path}: there is no store to move. Set `store:` to the URL, and a new one is made there.")
    with closing(SqliteStore(path, sync_always=True)) as source, closing(open_postgres(url)) as target:
        from authz.store.move import move

        return target.name, move(source, target, _verify)


def _verify(copy: Store) -> None:
    try:
        for _ in Verification(copy, ()).steps():
            pass
    except LogFault as fault:
        raise Refused(
            f"Nothing was moved, since the log does not verify. {fault} See `capgate audit verify`."
        ) from None
