"""Token verification. The signature is checked once; time and key state, on every call."""

import sys
import threading
from collections import OrderedDict
from collections.abc import Mapping

import jwt
import msgspec

from authz.formats import ijson
from authz.token.claims import ALGORITHM, TOKEN_TYPE, Claims, Scope
from authz.token.keys import VERIFYING, KeyState, TrustedKey, public_jwk
from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial, Reason


class SignedToken(msgspec.Struct, frozen=True, gc=False):
    """The claims of a token whose signature is sound. It may still be expired or revoked."""

    kid: str
    scope: Scope
    parent: str | None
    issued: float
    not_before: float
    expires: float

    def check_current(self, keys: Mapping[str, TrustedKey], now: float) -> None:
        state = keys[self.kid].state_at(now) if self.kid in keys else KeyState.RETIRED
        if state is KeyState.REVOKED:
            raise Denial(Reason.REVOKED, "The key that signed this token was revoked.")
        if now >= self.expires + limits.CLOCK_LEEWAY_SECONDS:
            raise Denial(Reason.TOKEN_EXPIRED, "The token has expired.")
        if state not in VERIFYING:
            raise _invalid("its key is retired")
        if now < self.not_before - limits.CLOCK_LEEWAY_SECONDS:
            raise _invalid("it is not valid yet, so check the launcher's clock")


class Verifier:
    def __init__(self, audience: str) -> None:
        self.audience = audience
        self._cache: OrderedDict[str, SignedToken] = OrderedDict()
        self._cache_lock = threading.Lock()

    def verify(self, token: str, keys: Mapping[str, TrustedKey]) -> SignedToken:
        """Raises a Denial unless one of `keys`, in whatever state, signed this very string."""
        if signed := self._cache.get(token):
            return signed
        signed = self._verify(token, keys)
        with self._cache_lock:
            self._cache[token] = signed
            if len(self._cache) > limits.CACHED_TOKENS:
                self._cache.popitem(last=False)
        return signed

    def _verify(self, token: str, keys: Mapping[str, TrustedKey]) -> SignedToken:
        if len(token) > limits.TOKEN_BYTES:
            raise Denial(Reason.TOO_LARGE, f"The token is over the limit of {limits.TOKEN_BYTES:,} bytes.")

        # 1. The header names one of our keys, and brings nothing else.
        try:
            unverified_header = jwt.get_unverified_header(token)
        except (jwt.PyJWTError, RecursionError):
            raise _invalid("it is not a JWT") from None
        kid = unverified_header.get("kid", "")
        if unverified_header != {"alg": ALGORITHM, "typ": TOKEN_TYPE, "kid": kid}:
            raise _invalid(f"its header must be exactly alg {ALGORITHM}, typ {TOKEN_TYPE} and kid")
        if (key := keys.get(kid)) is None:
            raise _invalid("its key is not published")

        # 2. That key signed it.
        try:
            payload = jwt.api_jws.decode(token, jwt.PyJWK(public_jwk(key.x)), algorithms=[ALGORITHM])
        except jwt.PyJWTError:
            raise _invalid("its signature does not verify") from None

        # 3. The claims are all there, of the right types, and none is unknown.
        try:
            claims = msgspec.convert(ijson.parse(payload, limits.TOKEN_BYTES), Claims)
        except (Denial, msgspec.ValidationError) as error:
            raise _invalid(f"its claims are malformed ({str(error)[:200]})") from None

        # 4. It is from the key's own issuer, for this service, and short-lived.
        if claims.iss != key.issuer:
            raise _invalid("its issuer does not own its key")
        if self.audience not in ((claims.aud,) if isinstance(claims.aud, str) else claims.aud):
            raise _invalid("it is for another audience")
        if not 0 < claims.exp - claims.iat <= limits.TOKEN_SECONDS or claims.auth_time <= 0:
            raise _invalid("it lives too long, or ends before it begins")

        not_before = max(claims.nbf, claims.iat, claims.auth_time)
        return SignedToken(key.kid, _scope_of(claims), claims.parent, claims.iat, not_before, claims.exp)


def _scope_of(claims: Claims) -> Scope:
    # Thousands of cached tokens name the same few tools.
    return Scope(
        session=claims.sid,
        issuer=sys.intern(claims.iss),
        principal=claims.sub,
        profile=sys.intern(claims.profile),
        tickets=tuple(sorted(set(claims.tickets))),
        tools=tuple(map(sys.intern, claims.tools)),
        context=claims.context,
        started=claims.auth_time,
        attributes=claims.attributes,
    )


def _invalid(why: str) -> Denial:
    return Denial(Reason.TOKEN_INVALID, f"The token is not valid: {why}.")
