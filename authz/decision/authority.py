"""A replica's copy of the policy, the keys and the revocations. Every transaction checks that it is current."""

import json

import msgspec

from authz.core.call import rule_name
from authz.core.session_validity import Revocations
from authz.policy.policy import Policy, UnsoundPolicy
from authz.store import authority as tables
from authz.store.base import Transaction
from authz.token.keys import TrustedKey
from authz.vocabulary.errors import Unavailable


class Authority(msgspec.Struct, frozen=True):
    epochs: tables.Epochs
    policy: Policy
    keys: dict[str, TrustedKey]
    revocations: Revocations


def refreshed(tx: Transaction, known: Authority | None) -> Authority:
    """Reads one row, which holds an epoch for each of the three, and loads again those whose epoch has changed."""
    # The epochs are read first, so whatever is loaded after them is at least as new as they say.
    epochs = tables.read_epochs(tx)
    if known and known.epochs == epochs:
        return known
    return Authority(
        epochs,
        known.policy if known and known.epochs.policy == epochs.policy else _policy_in_force(tx),
        known.keys if known and known.epochs.keys == epochs.keys else tables.read_keys(tx),
        known.revocations if known and known.epochs.revocations == epochs.revocations else tables.read_revocations(tx),
    )


def _policy_in_force(tx: Transaction) -> Policy:
    if (stored := tables.read_policy(tx)) is None:
        return Policy({}, {})
    try:
        return Policy(json.loads(stored.policy), json.loads(stored.pins), stored.version)
    except UnsoundPolicy as unsound:
        cause = f"{rule_name(unsound.problems[0].location)}: {unsound.problems[0].message}"
    except ValueError as error:
        cause = f"{error}."
    raise Unavailable(
        f"Version {stored.version} of the policy, in the store, cannot be loaded: {cause} "
        "If a newer release applied it, upgrade Capgate; else restore the store from a backup."
    )
