"""The store of a config that names none: a SQLite file of its own in the state folder."""

import json
import logging
from contextlib import closing
from pathlib import Path

from authz.client.policy import policy_sections
from authz.config.file import DEFAULT_CONFIG, Config
from authz.config.state import FileOwners, applies_own_policy, file_owners, other_configs
from authz.store.seal import unless_sealed
from authz.store.sqlite import SqliteStore

log = logging.getLogger("capgate.authz")

_NAME = "authz.db"
_RESTRICTIONS = ("revocations", "memory")
"""The tables that hold blocks and spent limits."""


def default_store(config: Config, afresh: bool = False) -> Path:
    """With `afresh`, a config that is new here does not take over the store of one that is gone."""
    with file_owners(config) as owners:
        if not afresh and not owners.is_claimed(_NAME) and (config.state_path / _NAME).exists():
            _divide(config, owners)
        return owners.file_of(config, _NAME, afresh)


def _divide(config: Config, owners: FileOwners) -> None:
    """Capgate 0.1 gave all the configs of a folder one store. It goes to the config whose policy is in force there.

    The others get new stores with its blocks and spent limits. Approvals are not copied, or they could be spent twice.
    """
    sharers = [each for each in (config, *other_configs(config)) if applies_own_policy(each)]
    sharers = [each for each in sharers if not each.data.get("store")]
    if not sharers or sharers == [config]:
        return
    with closing(unless_sealed(SqliteStore(config.state_path / _NAME, True))) as shared, shared.read() as tx:
        newest = tx.rows("SELECT policy FROM policies ORDER BY version DESC LIMIT 1")
        restrictions = {table: tx.rows(f"SELECT * FROM {table}") for table in _RESTRICTIONS}
    in_force = json.loads(newest[0][0]) if newest else None
    heir = max(sharers, key=lambda each: (policy_sections(each) == in_force, each.path.name == DEFAULT_CONFIG.name))
    owners.file_of(heir, _NAME)
    if (config.state_path / "desk.db").exists():
        owners.file_of(heir, "desk.db")
    for other in sharers:
        if other is not heir:
            with closing(SqliteStore(owners.file_of(other, _NAME), True)) as store, store.write() as copy:
                for table, rows in restrictions.items():
                    copy.insert(table, rows, "ON CONFLICT DO NOTHING")
            log.warning(
                "%s now has a store of its own, with the blocks and spent limits so far. The earlier sessions, "
                "approvals and audit log stay with %s.",
                other.path.name,
                heir.path.name,
            )
