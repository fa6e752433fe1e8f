"""What decisions remember: counters for every budget, and facts for labels, seen values and choices."""

import decimal
import json
from collections.abc import Iterable, Mapping
from decimal import Decimal
from itertools import islice
from typing import Any

from authz.formats.fields import elements, fingerprint, values_at
from authz.policy.constraints import CHOSEN, seen_fact
from authz.vocabulary import limits

Key = tuple[str, str]
"""A scope and a name."""

LABELS = "labels"

_BUCKETS_PER_WINDOW = 100
_EXACT = decimal.Context(prec=decimal.MAX_PREC)


def scope_of(per: str, value: str) -> str:
    """`per` is session, ticket, principal or context.KEY."""
    return f"{per}:{value}"


def session_key(session: str, name: str) -> Key:
    return scope_of("session", session), name


def exact(number: float) -> Decimal:
    """The decimal that was written, not the binary fraction nearest to it."""
    return Decimal(repr(number))


def total(amounts: Iterable[Decimal]) -> Decimal:
    with decimal.localcontext(_EXACT):
        return sum(amounts, Decimal(0))


class Memory:
    """A view of the stored values that keeps its own changes apart, for the caller to commit or to drop."""

    def __init__(self, stored: Mapping[Key, Any]) -> None:
        self._stored = stored
        self.changes: dict[Key, Any] = {}

    def get(self, key: Key) -> list[Any]:
        value: list[Any] = self.changes[key] if key in self.changes else self._stored.get(key, [])
        return value

    # A counter is a list of [expiry, amount]. An expiry of 0 is never.

    def used(self, key: Key, now: float) -> Decimal:
        return total(Decimal(amount) for expiry, amount in self.get(key) if not expiry or now < expiry)

    def spend(self, key: Key, amount: Decimal, now: float, window: int | None = None) -> None:
        """The window slides. An amount counts for all of it, and for at most a hundredth longer."""
        step = max(1, (window or 0) // _BUCKETS_PER_WINDOW)
        expiry = (int(now) // step + 1) * step + window if window else 0
        buckets = {end: spent for end, spent in self.get(key) if not end or now < end}
        buckets[expiry] = str(_EXACT.add(Decimal(buckets.get(expiry, 0)), amount))
        self.changes[key] = [list(bucket) for bucket in buckets.items()]

    # A fact is a list of strings.

    def replace(self, key: Key, values: Iterable[str] = ()) -> None:
        kept = list(dict.fromkeys(values))[-limits.SEEN_VALUES_PER_FIELD :]
        if kept != self.get(key):
            self.changes[key] = kept

    def add(self, key: Key, values: Iterable[str]) -> None:
        self.replace(key, [*self.get(key), *values])

    def choose(self, session: str, fingerprints: Iterable[str]) -> None:
        self.replace(session_key(session, CHOSEN), fingerprints)

    def see(self, session: str, tool: str, seen: Mapping[str, list[str]]) -> None:
        for field, fingerprints in seen.items():
            self.replace(session_key(session, seen_fact(tool, field, "latest")), fingerprints)
            self.add(session_key(session, seen_fact(tool, field, "session")), fingerprints)


def seen_values(result_json: bytes, fields: Iterable[str]) -> dict[str, list[str]]:
    """By field, the fingerprints of what a result held there. A result that is not JSON held nothing."""
    try:
        result = json.loads(result_json)
        return {field: _fingerprints(values_at(result, tuple(field.split(".")))) for field in fields}
    except (ValueError, RecursionError):
        return {field: [] for field in fields}


def _fingerprints(values: list[Any]) -> list[str]:
    found: dict[str, None] = {}
    for value in islice(elements(values), limits.ARGUMENT_VALUES):
        try:
            if type(value) in (str, int, float, bool):
                found[fingerprint(value)] = None
        except ValueError:
            continue  # Not I-JSON, so no argument could equal it.
        if len(found) == limits.SEEN_VALUES_PER_FIELD:
            break
    return list(found)
