"""A cache that is bounded by the size of what it holds, since one entry may be a thousand times another."""

import threading
from collections import deque
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_BYTES_PER_ENTRY = 256


class Cache(Generic[K, V]):
    """The oldest entry goes first, so reading changes nothing and needs no lock. A key's value must never change."""

    def __init__(self, max_bytes: int) -> None:
        self._values: dict[K, V] = {}
        self._sizes: deque[tuple[K, int]] = deque()
        self._room = max_bytes
        self._lock = threading.Lock()

    def get(self, key: K) -> V | None:
        return self._values.get(key)

    def put(self, key: K, value: V, size: int) -> None:
        with self._lock:
            if key in self._values:
                return
            self._values[key] = value
            self._sizes.append((key, size + _BYTES_PER_ENTRY))
            self._room -= size + _BYTES_PER_ENTRY
            while self._room < 0:
                oldest, freed = self._sizes.popleft()
                del self._values[oldest]
                self._room += freed
