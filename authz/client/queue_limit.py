"""Bounds on waiting work. Past them a call is refused at once, and one token cannot take the room of the rest."""

from authz.vocabulary import limits


class QueueLimit:
    def __init__(self) -> None:
        self.calls = 0
        self._bytes = 0
        self._by_token: dict[str, tuple[int, int]] = {}
        """Its calls, and their bytes."""

    def enter(self, token: str, size: int, calls: int = 1) -> bool:
        """If it returns True, `leave` must follow. With no token, only the totals are bounded."""
        if self.calls + calls > limits.QUEUED_CALLS or self._bytes + size > limits.QUEUED_BYTES:
            return False
        if token:
            own_calls, own_bytes = self._by_token.get(token, (0, 0))
            if own_calls + calls > limits.QUEUED_CALLS_PER_TOKEN or own_bytes + size > limits.QUEUED_BYTES_PER_TOKEN:
                return False
            self._by_token[token] = own_calls + calls, own_bytes + size
        self.calls += calls
        self._bytes += size
        return True

    def leave(self, token: str, size: int, calls: int = 1) -> None:
        self.calls -= calls
        self._bytes -= size
        if token:
            own_calls, own_bytes = self._by_token.pop(token)
            if own_calls > calls:
                self._by_token[token] = own_calls - calls, own_bytes - size
