"""The tables that replicas keep a copy of: policies, keys and revocations. Every write changes its epoch."""

from typing import Literal, NamedTuple

from authz.core.session_validity import Revocation, RevocationTarget
from authz.store.base import Transaction
from authz.token.keys import KeyState, TrustedKey
from authz.vocabulary.ids import new_id


class Epochs(NamedTuple):
    policy: str
    keys: str
    revocations: str


class StoredPolicy(NamedTuple):
    version: int
    applied: float
    actor: str
    comment: str
    policy: str = ""
    pins: str = ""


def read_epochs(tx: Transaction) -> Epochs:
    return Epochs(*tx.rows("SELECT policy, keys, revocations FROM epochs")[0])


def read_policy(tx: Transaction, version: int = 0) -> StoredPolicy | None:
    """Version 0 is the one in force."""
    columns = "SELECT version, applied, actor, comment, policy, pins FROM policies"
    rows = (
        tx.rows(f"{columns} WHERE version = ?", version) if version else tx.rows(f"{columns} ORDER BY 1 DESC LIMIT 1")
    )
    return StoredPolicy(*rows[0]) if rows else None


def list_policies(tx: Transaction) -> list[StoredPolicy]:
    return [StoredPolicy(*row) for row in tx.rows("SELECT version, applied, actor, comment FROM policies ORDER BY 1")]


def add_policy(tx: Transaction, policy: StoredPolicy) -> None:
    tx.insert("policies (version, applied, actor, comment, policy, pins)", [policy])
    _changed(tx, "policy")


def read_keys(tx: Transaction) -> dict[str, TrustedKey]:
    rows = tx.rows("SELECT kid, issuer, x, state, created, activated, retires, last_used FROM keys ORDER BY created")
    return {kid: TrustedKey(kid, issuer, x, KeyState(state), *times) for kid, issuer, x, state, *times in rows}


def put_key(tx: Transaction, key: TrustedKey) -> None:
    tx.insert(
        "keys (kid, issuer, x, state, created, activated, retires)",
        [(key.kid, key.issuer, key.x, key.state.value, key.created, key.activated, key.retires)],
        "ON CONFLICT (kid) DO UPDATE SET "
        "state = excluded.state, activated = excluded.activated, retires = excluded.retires",
    )
    _changed(tx, "keys")


def note_key_use(tx: Transaction, kids: list[str], now: float) -> None:
    """No decision reads this, so no epoch changes. Every batch shares these rows, so none waits for them."""
    free = " FOR UPDATE SKIP LOCKED" if tx.locks_rows else ""
    tx.run(f"UPDATE keys SET last_used = ? WHERE kid IN (SELECT kid FROM keys WHERE kid IN ?{free})", now, kids)


def read_revocations(tx: Transaction) -> dict[tuple[RevocationTarget, str], Revocation]:
    rows = tx.rows("SELECT target, value, time, block, actor FROM revocations ORDER BY time")
    found = (
        Revocation(RevocationTarget(target), value, time, bool(block), actor)
        for target, value, time, block, actor in rows
    )
    return {(each.target, each.value): each for each in found}


def put_revocation(tx: Transaction, entry: Revocation) -> None:
    tx.insert(
        "revocations (target, value, time, block, actor)",
        [(entry.target.value, entry.value, entry.time, int(entry.block), entry.actor)],
        "ON CONFLICT (target, value) DO UPDATE SET "
        "time = excluded.time, block = excluded.block, actor = excluded.actor",
    )
    _changed(tx, "revocations")


def forget_revocations(tx: Transaction, before: float) -> None:
    if tx.run("DELETE FROM revocations WHERE block = 0 AND time < ?", before):
        _changed(tx, "revocations")


def _changed(tx: Transaction, what: Literal["policy", "keys", "revocations"]) -> None:
    # Random, not a count: after a restore from backup, a count could come round to a value that a replica has seen.
    tx.run(f"UPDATE epochs SET {what} = ?", new_id("e"))
    tx.must_sync = True
