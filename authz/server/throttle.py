"""Keeps one session from filling the disk with denials."""

import threading
from collections import OrderedDict

from authz.common import limits

_BYTES_PER_UNIT = 4 * limits.KIB
_NOTICE_SECONDS = limits.MINUTE
_TRACKED = 20_000


class Throttle:
    """A token bucket for each session. A large record costs more than a small one."""

    def __init__(self) -> None:
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()
        self._noticed: dict[str, float] = {}
        self._lock = threading.Lock()

    def admits(self, session: str, size: int, now: float) -> bool:
        with self._lock:
            units, since = self._buckets.pop(session, (limits.DENIAL_BURST, now))
            units = min(limits.DENIAL_BURST, units + max(0, now - since) * limits.DENIALS_PER_SECOND)
            cost = 1 + min(size, limits.RESOURCE_BYTES) // _BYTES_PER_UNIT if units >= 1 else 0
            self._buckets[session] = (units - cost, now)
            if len(self._buckets) > _TRACKED:
                self._noticed.pop(self._buckets.popitem(last=False)[0], None)
            return cost > 0

    def is_news(self, session: str, now: float) -> bool:
        """True once a minute, for a session that is being throttled."""
        with self._lock:
            if is_news := now >= self._noticed.get(session, 0) + _NOTICE_SECONDS:
                self._noticed[session] = now
            return is_news
