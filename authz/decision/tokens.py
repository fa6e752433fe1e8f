"""Verifying the tokens of a batch."""

from collections.abc import Collection, Iterable, Mapping

import msgspec

from authz.decision.attempt import Attempt
from authz.decision.engine import Engine
from authz.token.keys import TrustedKey
from authz.token.verify import SignedToken, Verifier
from authz.vocabulary.reasons import Denial, Reason


class Tokens(msgspec.Struct, frozen=True):
    """Both maps are keyed by the raw token."""

    signed: dict[str, SignedToken]
    refused: dict[str, tuple[Reason, str]]

    def require(self, raw_token: str) -> SignedToken:
        """Raises a Denial unless its signature verified."""
        if raw_token in self.refused:
            raise Denial(*self.refused[raw_token])
        return self.signed[raw_token]


def verify_tokens(engine: Engine, attempts: Iterable[Attempt]) -> Tokens:
    """A claim of an approved call needs no token, so any that it brings is ignored."""
    raw_tokens = {attempt.check.raw_token for attempt in attempts if not attempt.call.claim}
    tokens = _verify(engine.verifier, engine.authority.keys, raw_tokens)
    if tokens.refused:
        # The key may have been published through another replica, a moment ago.
        tokens = _verify(engine.verifier, engine.reload_authority().keys, raw_tokens)
    return tokens


def _verify(verifier: Verifier, keys: Mapping[str, TrustedKey], raw_tokens: Collection[str]) -> Tokens:
    tokens = Tokens({}, {})
    for raw_token in raw_tokens:
        try:
            tokens.signed[raw_token] = verifier.verify(raw_token, keys)
        except Denial as denial:
            tokens.refused[raw_token] = denial.reason, denial.cause
    return tokens
