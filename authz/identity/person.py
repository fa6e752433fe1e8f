"""Verifying a token of the provider, and reading from it who the person is."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

import jwt

from authz.formats.ijson import JsonObject
from authz.formats.text import quoted, visible
from authz.identity.provider import IdentityProvider
from authz.identity.settings import IdentitySettings, PersonRole
from authz.vocabulary import limits
from authz.vocabulary.errors import NotPermitted

ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
"""Only asymmetric ones: with a shared secret, whoever can verify a token can also forge one."""

_TOKEN_TYPES = ("jwt", "at+jwt", "application/jwt", "application/at+jwt")
_ID_TOKEN_KINDS = ("jwt", "application/jwt", "id")
_CLIENT_CLAIMS = ("azp", "client_id", "cid", "appid")
_NOT_IN_ID_TOKENS = {"scope", "scp", "events"}
_SCALARS = (str, int, float, bool)


class Person(NamedTuple):
    principal: str
    attributes: JsonObject
    """Those of `identity.attributes` that the token has. Each is a scalar or a list of scalars; `groups` is a list."""
    roles: frozenset[PersonRole]
    claims: JsonObject

    @property
    def groups(self) -> list[str]:
        return list(self.attributes.get("groups", ()))


async def verify_person(provider: IdentityProvider, token: str, audience: Collection[str]) -> Person:
    """Raises NotPermitted unless the provider issued the token, for one of `audience`. May raise Unavailable."""
    # 1. It is a JWT of a type and an algorithm that we take.
    try:
        header = jwt.get_unverified_header(token[: limits.TOKEN_BYTES])
    except (jwt.PyJWTError, RecursionError, UnicodeError):
        raise _refused("it is not a JWT. An opaque access token cannot be verified, so send an ID token") from None
    if header.get("alg") not in ALGORITHMS:
        raise _refused(f"its algorithm is {quoted(header.get('alg'))}, and not one of {', '.join(ALGORITHMS)}")
    if str(header.get("typ", "jwt")).lower() not in _TOKEN_TYPES:
        raise _refused(f"its type is {quoted(header['typ'])}, and not that of an ID token or an access token")

    # 2. One of the provider's keys signed it, for us, and it is current.
    for key in await provider.keys_for(header.get("kid")):
        with suppress(jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
            return _person_of(_decode(token, key, provider.settings.issuer, audience), provider.settings)
    raise _refused(f"no key of {provider.settings.issuer} signed it")


async def verify_sign_in(provider: IdentityProvider, token: str, client_id: str) -> Person:
    """Like `verify_person`, but takes only an ID token that was issued to this very client."""
    person = await verify_person(provider, token, [client_id])
    claims = person.claims
    # A client can ask for a token that names another in `aud`. Then one of these claims says who asked.
    holders = [claims[name] for name in _CLIENT_CLAIMS if name in claims]
    if any(holder != client_id for holder in holders) or not (holders or claims["aud"] in (client_id, [client_id])):
        raise _refused(f"it was not issued to the client {quoted(client_id)} alone")
    # No standard marks an ID token as one, so these are the ways in which providers mark the other kinds.
    kinds = (jwt.get_unverified_header(token).get("typ", "jwt"), claims.get("typ", "id"), claims.get("token_use", "id"))
    if any(str(kind).lower() not in _ID_TOKEN_KINDS for kind in kinds) or claims.keys() & _NOT_IN_ID_TOKENS:
        raise _refused("it is not an ID token")
    return person


def _decode(token: str, key: jwt.PyJWK, issuer: str, audience: Collection[str]) -> JsonObject:
    try:
        return jwt.decode(
            token,
            key.key,
            ALGORITHMS,
            options={"require": ["exp", "iat", "sub"]},
            issuer=issuer,
            audience=audience,
            leeway=limits.CLOCK_LEEWAY_SECONDS,
        )
    except jwt.InvalidSignatureError:
        raise
    except jwt.ExpiredSignatureError:
        raise _refused("it has expired. Sign in again") from None
    except jwt.InvalidAudienceError:
        raise _refused(f"its audience is not one of: {', '.join(audience)}") from None
    except jwt.InvalidTokenError as error:
        raise _refused(visible(str(error)).rstrip(".")) from None


def _person_of(claims: JsonObject, settings: IdentitySettings) -> Person:
    principal = _claim(claims, settings.principal)
    if not (isinstance(principal, str) and 0 < len(principal) <= limits.NAME_CHARACTERS and principal.isprintable()):
        raise _refused(f"it has no usable claim {quoted(settings.principal)}. Have the provider put that in its tokens")
    # Some providers send the boolean as text.
    is_verified = claims.get("email_verified", settings.trust_email) in (True, "true")
    if settings.principal == "email" and not is_verified:
        raise _refused("its email address is not verified. See `identity.trust_email`")

    attributes = {}
    for name, claim in settings.attributes.items():
        value = _claim(claims, claim)
        values = value if isinstance(value, list) else [value]
        if all(isinstance(each, _SCALARS) for each in values) and (claim != "email" or is_verified):
            attributes[name] = [str(each) for each in values] if name == "groups" else value
    groups = set(attributes.get("groups", ()))
    roles = frozenset(role for role, holders in settings.roles.items() if groups.intersection(holders))
    return Person(principal, attributes, roles, claims)


def _claim(claims: JsonObject, name: str) -> Any:
    """The claim of exactly that name, which may be a URL. If there is none, `a.b` names a nested claim."""
    if name in claims:
        return claims[name]
    first, _, rest = name.partition(".")
    return _claim(claims[first], rest) if isinstance(claims.get(first), dict) else None


def _refused(why: str) -> NotPermitted:
    return NotPermitted(f"The identity provider's token is refused: {why}.")
