"""Keeps one session from filling the disk with the records of its refusals."""

import threading
from collections import OrderedDict
from dataclasses import dataclass

from authz.decision.caller import Caller
from authz.decision.unit_of_work import UnitOfWork
from authz.token.claims import Scope
from authz.vocabulary import limits

_BYTES_PER_UNIT = 4 * limits.KIB
_NOTICE_SECONDS = limits.MINUTE
_TRACKED_SESSIONS = 20_000


@dataclass
class _Bucket:
    units: float
    filled: float
    noticed: float = 0


class Throttle:
    """A token bucket for each session or, where no session is known, for each caller."""

    def __init__(self) -> None:
        self._buckets: OrderedDict[str, _Bucket] = OrderedDict()
        self._lock = threading.Lock()

    def admits(self, work: UnitOfWork, caller: Caller, scope: Scope | None, size: int = 0) -> bool:
        """Whether a refusal may be recorded, given the bytes that it holds. If not, the log says so once a minute."""
        with self._lock:
            bucket = self._refilled(scope.session if scope else caller.actor, work.now)
            if bucket.units >= 1:
                bucket.units -= 1 + min(size, limits.RESOURCE_BYTES) // _BYTES_PER_UNIT
                return True
            if work.now >= bucket.noticed + _NOTICE_SECONDS:
                bucket.noticed = work.now
                work.record_session(scope, "throttled", actor=caller.actor)
            return False

    def _refilled(self, owner: str, now: float) -> _Bucket:
        bucket = self._buckets.setdefault(owner, _Bucket(limits.DENIAL_BURST, now))
        self._buckets.move_to_end(owner)
        if len(self._buckets) > _TRACKED_SESSIONS:
            self._buckets.popitem(last=False)
        bucket.units = min(limits.DENIAL_BURST, bucket.units + max(0, now - bucket.filled) * limits.DENIALS_PER_SECOND)
        bucket.filled = now
        return bucket
