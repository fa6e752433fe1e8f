"""What decisions remember: counters for every budget, and facts for labels, seen values and choices."""

import decimal
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from authz.formats.cache import Cache
from authz.policy import words
from authz.policy.constraints import CHOSEN, TYPED, field_watched, seen_fact
from authz.vocabulary import limits

Key = tuple[str, str]
"""A scope and a name."""

LABELS = "labels"
PAGES = "pages"
"""The kind of scope that holds a session's pages of digests. They are large, so they are read only when needed."""

_BUCKETS_PER_WINDOW = 100
_PAGES = 51
"""One more than the limit needs, since the newest may be nearly empty."""
_PAGE_OF_VALUES = limits.SEEN_VALUES_PER_FIELD // (_PAGES - 1)
_PAGE_OF_WORDS = _PAGE_OF_VALUES * (words.RUN + 1)
_EXACT = decimal.Context(prec=decimal.MAX_PREC)

_cached_pages: Cache[str, frozenset[str]] = Cache(8 * limits.MIB)
"""By the hash of their text, so an entry is never stale. Parsed, they take about five times these bytes."""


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
    # A page is one string of digests with spaces between them. The fact's index holds how many pages were begun, and
    # then a hash of each page that is still kept, the oldest first. A page whose hash is cached need not be read.

    def see(self, session: str, tool: str, seen: Mapping[str, list[str]]) -> None:
        for watch, digests in seen.items():
            latest = seen_fact(tool, watch, "latest")
            self.replace(session_key(session, latest))
            index = [1, self._write_page(session, latest, 0, digests)] if digests else []
            self.changes[_index_key(session, latest)] = index
            size = _PAGE_OF_VALUES if field_watched(watch) else _PAGE_OF_WORDS
            self._append(session, seen_fact(tool, watch, "session"), digests, size)

    def note_typed(self, session: str, digests: Sequence[str]) -> None:
        self._append(session, TYPED, digests, _PAGE_OF_WORDS)

    def digests_of(self, session: str, fact: str) -> list[frozenset[str]]:
        """The digests under the fact's own name, and those of each page. Joining the sets would take time."""
        return [frozenset(self.get(session_key(session, fact))), *self._pages(session, fact)]

    def _append(self, session: str, fact: str, digests: Sequence[str], page_size: int) -> None:
        pages = self._pages(session, fact)
        # A digest in the older half is written again, so that it is not forgotten soon after it was last seen.
        unseen = set(digests)
        for page in pages[-_PAGES // 2 :]:
            unseen -= page & unseen  # The intersection walks the smaller of the two.
        if not unseen:
            return
        begun, *hashes = self.get(_index_key(session, fact)) or [0]
        waiting = [digest for digest in digests if digest in unseen]
        if pages:  # The newest page is filled up first.
            begun, hashes, waiting = begun - 1, hashes[:-1], sorted(pages[-1]) + waiting
        for start in range(0, len(waiting), page_size):
            hashes.append(self._write_page(session, fact, begun, waiting[start : start + page_size]))
            begun += 1
        self.changes[_index_key(session, fact)] = [begun, *hashes[-_PAGES:]]

    def _pages(self, session: str, fact: str) -> list[frozenset[str]]:
        """The oldest first."""
        begun, *hashes = self.get(_index_key(session, fact)) or [0]
        return [
            _cached_pages.get(hash) or self._read_page(_page_key(session, fact, number), hash)
            for number, hash in enumerate(hashes, begun - len(hashes))
        ]

    def _read_page(self, key: Key, hash: str) -> frozenset[str]:
        found, digests = _cache_page(" ".join(self.get(key)))
        if found != hash:
            raise LookupError(f"The page {key} is missing from the store, or is not the one that its index names.")
        return digests

    def _write_page(self, session: str, fact: str, number: int, digests: Sequence[str]) -> str:
        text = " ".join(digests)
        self.changes[_page_key(session, fact, number)] = [text]
        return _cache_page(text)[0]


def _index_key(session: str, fact: str) -> Key:
    return session_key(session, f"{fact} pages")


def _page_key(session: str, fact: str, number: int) -> Key:
    return scope_of(PAGES, session), f"{fact} #{number % _PAGES}"


def _cache_page(text: str) -> tuple[str, frozenset[str]]:
    """Gives the page's hash and its digests."""
    hash, digests = hashlib.sha256(text.encode()).hexdigest()[:32], frozenset(text.split())
    _cached_pages.put(hash, digests, len(text))
    return hash, digests
