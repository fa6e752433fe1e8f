"""The public keys that authz trusts, and the states that they pass through."""

import base64
import hashlib
from dataclasses import dataclass
from enum import StrEnum, auto

import rfc8785

from authz.formats.ijson import JsonObject
from authz.token.claims import ALGORITHM


class KeyState(StrEnum):
    NEXT = auto()
    ACTIVE = auto()
    RETIRING = auto()
    RETIRED = auto()
    REVOKED = auto()


TRANSITIONS = {
    KeyState.NEXT: {KeyState.ACTIVE, KeyState.RETIRED, KeyState.REVOKED},
    KeyState.ACTIVE: {KeyState.RETIRING, KeyState.REVOKED},
    KeyState.RETIRING: {KeyState.ACTIVE, KeyState.RETIRED, KeyState.REVOKED},
    KeyState.RETIRED: {KeyState.REVOKED},
    KeyState.REVOKED: set(),
}
VERIFYING = frozenset({KeyState.NEXT, KeyState.ACTIVE, KeyState.RETIRING})


@dataclass(frozen=True, slots=True)
class TrustedKey:
    kid: str
    issuer: str
    x: str
    state: KeyState
    created: float
    activated: float | None = None
    retires: float | None = None
    last_used: float | None = None

    def state_at(self, now: float) -> KeyState:
        """A retiring key retires by the clock, with no one to tell it."""
        if self.state is KeyState.RETIRING and self.retires is not None and now >= self.retires:
            return KeyState.RETIRED
        return self.state


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def thumbprint(x: str) -> str:
    """The RFC 7638 thumbprint of an Ed25519 public key, which is its `kid`."""
    return base64url(hashlib.sha256(rfc8785.dumps({"crv": "Ed25519", "kty": "OKP", "x": x})).digest())


def public_jwk(x: str) -> JsonObject:
    return {"kty": "OKP", "crv": "Ed25519", "x": x, "kid": thumbprint(x), "alg": ALGORITHM, "use": "sig"}
