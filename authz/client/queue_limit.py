"""Bounds on waiting work. Past them a call is refused at once, and one token cannot take the room of the rest."""

from authz.vocabulary import limits


class QueueLimit:
    def __init__(self) -> None:
        self.calls = 0
        self._bytes = 0
        self._by_token: dict[str, int] = {}

    def enter(self, token: str, size: int) -> bool:
        """If it returns True, `leave` must follow."""
        own = self._by_token.get(token, 0)
        if self.calls >= limits.QUEUED_CALLS or self._bytes + size > limits.QUEUED_BYTES:
            return False
        if token and own >= limits.QUEUED_CALLS_PER_TOKEN:
            return False
        self._by_token[token] = own + 1
        self.calls += 1
        self._bytes += size
        return True

    def leave(self, token: str, size: int) -> None:
        self.calls -= 1
        self._bytes -= size
        if own := self._by_token.pop(token) - 1:
            self._by_token[token] = own
