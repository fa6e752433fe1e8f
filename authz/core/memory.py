"""What decisions remember: counters for every budget, and facts for labels, seen values and choices."""

import decimal
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from authz.policy import words
from authz.policy.constraints import CHOSEN, TYPED, field_watched, seen_fact
from authz.vocabulary import limits

Key = tuple[str, str]
"""A scope and a name."""

LABELS = "labels"

_BUCKETS_PER_WINDOW = 100
_PAGES = 51
"""One more than the limit needs, since the newest may be nearly empty."""
_PAGE_OF_VALUES = limits.SEEN_VALUES_PER_FIELD // (_PAGES - 1)
_PAGE_OF_WORDS = _PAGE_OF_VALUES * (words.RUN + 1)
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
        if (kept := list(dict.fromkeys(values))[-limits.SEEN_VALUES_PER_FIELD :]) != self.get(key):
            self.changes[key] = kept

    def add(self, key: Key, values: Iterable[str]) -> None:
        self.replace(key, [*self.get(key), *values])

    def choose(self, session: str, fingerprints: Iterable[str]) -> None:
        self.replace(session_key(session, CHOSEN), fingerprints)

    # Digests that pile up over a session are kept in a ring of pages, so that adding some writes only the newest page.
    # A page is one string of digests with spaces between them. Under the name `FACT #` stands how many were begun.

    def see(self, session: str, tool: str, seen: Mapping[str, list[str]]) -> None:
        for watch, digests in seen.items():
            self.replace(session_key(session, seen_fact(tool, watch, "latest")), [" ".join(digests)])
            size = _PAGE_OF_VALUES if field_watched(watch) else _PAGE_OF_WORDS
            self._append(session, seen_fact(tool, watch, "session"), digests, size)

    def note_typed(self, session: str, digests: Sequence[str]) -> None:
        self._append(session, TYPED, digests, _PAGE_OF_WORDS)

    def recall(self, session: str, fact: str) -> set[str]:
        """The digests of that fact: those in its pages, and those under its own name."""
        return self._digests(session, [fact, *self._pages(session, fact)])

    def _append(self, session: str, fact: str, digests: Sequence[str], page_size: int) -> None:
        pages = self._pages(session, fact)
        # A digest in the older half is written again, so that it is not forgotten soon after it was last seen.
        recent = self._digests(session, pages[-_PAGES // 2 :])
        if not (new := [digest for digest in digests if digest not in recent]):
            return
        number = max(0, self._pages_begun(session, fact) - 1)
        waiting = " ".join(self.get(session_key(session, _page(fact, number)))).split() + new
        for start in range(0, len(waiting), page_size):
            self.changes[session_key(session, _page(fact, number))] = [" ".join(waiting[start : start + page_size])]
            number += 1
        self.changes[session_key(session, f"{fact} #")] = [number]

    def _pages(self, session: str, fact: str) -> list[str]:
        """The oldest first."""
        begun = self._pages_begun(session, fact)
        return [_page(fact, number) for number in range(max(0, begun - _PAGES), begun)]

    def _pages_begun(self, session: str, fact: str) -> int:
        return int(sum(self.get(session_key(session, f"{fact} #"))))

    def _digests(self, session: str, names: list[str]) -> set[str]:
        return {digest for name in names for text in self.get(session_key(session, name)) for digest in text.split()}


def _page(fact: str, number: int) -> str:
    return f"{fact} #{number % _PAGES}"
