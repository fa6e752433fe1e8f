"""What the launcher needs of whatever holds the private keys."""

from typing import Protocol


class Signer(Protocol):
    """Holds Ed25519 keys, each named by its public half `x`. Which of them is active, only authz knows.

    The methods block, and raise CapgateError.
    """

    place: str
    """Where the keys are, for messages."""

    def create(self) -> str:
        """Makes a key, durably, and gives its `x`."""

    def holds(self, x: str) -> bool: ...

    def sign(self, x: str, message: bytes) -> bytes: ...

    def discard(self, x: str) -> None:
        """Forgets a key that can never sign again, if it can."""
