"""A session's tokens: the first one, and each renewal."""

import asyncio
import json
import logging
import time
from contextlib import suppress
from typing import NamedTuple, Self

import msgspec

from authz.client import Connection
from authz.formats.text import quoted
from authz.policy.model import Profile
from authz.token.claims import ALGORITHM, TOKEN_TYPE, Claims
from authz.token.keys import base64url
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, ConfigError, TokenTooLarge
from authz.vocabulary.ids import new_id
from launcher.keyring import KeyRing
from launcher.scope_request import ScopeRequest

log = logging.getLogger(__name__)

# A token is renewed in the background after the first share of its life. After the second, callers wait for that.
_RENEW_AT = 0.5
_STALE_AT = 0.9
_RETRY_SECONDS = 1


class Terms(NamedTuple):
    """A profile as authz has it now, with the tools that it grants and the audience to sign for."""

    profile: Profile
    tools: tuple[str, ...]
    audience: str


async def fetch_terms(connection: Connection, profile: str) -> Terms:
    answer = await connection.operator.GetProfile(pb.GetProfileRequest(profile=profile))
    # The grants are for authz alone to read, and may be of a later release than this one.
    written = {name: value for name, value in json.loads(answer.profile_json).items() if name != "limits"}
    try:
        return Terms(Profile.model_validate(written | {"tools": {}}), tuple(answer.tools), answer.audience)
    except ValueError:
        raise ConfigError(
            f"Profile {quoted(profile)} asks for more than this release knows. Upgrade Capgate."
        ) from None


class SessionPlan(NamedTuple):
    """What all the tokens of one session have in common."""

    id: str
    started: float
    asked: ScopeRequest
    parent: Claims | None = None

    @classmethod
    def new(cls, asked: ScopeRequest, parent: Claims | None = None) -> Self:
        return cls(new_id("s"), round(time.time(), 3), asked, parent)

    def tools(self, terms: Terms) -> tuple[str, ...]:
        tools = terms.tools if self.asked.tools is None else self.asked.tools
        return tuple(sorted({tool for tool in tools if self.parent is None or tool in self.parent.tools}))


class Minted(NamedTuple):
    token: str
    kid: str
    claims: Claims

    def life_used(self) -> float:
        """The share of its life that has passed, or all of it if the clock was set back.

        This goes by the wall clock, because a timer stands still while a laptop sleeps.
        """
        age = time.time() - self.claims.iat
        return age / (self.claims.exp - self.claims.iat) if age >= 0 else 1


async def mint_token(keys: KeyRing, key: pb.Key, plan: SessionPlan, terms: Terms, ttl: int) -> Minted:
    now, asked = int(time.time()), plan.asked
    claims = Claims(
        iss=keys.issuer,
        aud=terms.audience,
        iat=now,
        nbf=now,
        exp=now + ttl,
        jti=new_id("t"),
        sub=asked.principal or "",
        profile=asked.profile or "",
        sid=plan.id,
        auth_time=plan.started,
        tickets=tuple(dict.fromkeys(asked.tickets or ())),
        tools=plan.tools(terms),
        context=asked.context_claim,
        parent=plan.parent.sid if plan.parent else None,
        attributes=asked.attributes_claim,
    )
    header = {"alg": ALGORITHM, "typ": TOKEN_TYPE, "kid": key.kid}
    signed = ".".join(base64url(msgspec.json.encode(part)) for part in (header, claims))
    token = f"{signed}.{base64url(await keys.sign(key, signed.encode()))}"
    if len(token) > limits.TOKEN_BYTES:
        raise TokenTooLarge(
            f"The token would take {len(token):,} bytes, and the limit is {limits.TOKEN_BYTES:,}. "
            "Give it fewer tools, tickets or attributes, or less context."
        )
    return Minted(token, key.kid, claims)


class SessionTokens:
    """The tool server's TokenSource. It renews when it is asked, so an idle session signs nothing."""

    def __init__(
        self, connection: Connection, keys: KeyRing, asked: ScopeRequest, parent: Claims | None, ttl: int | None
    ) -> None:
        self._plan = SessionPlan.new(asked, parent)
        self.session = self._plan.id
        self.started = self._plan.started
        self._connection = connection
        self._keys = keys
        self._ttl = ttl
        self._minted: Minted
        self._renewal: asyncio.Task[CapgateError | None] | None = None
        self._failed_at = 0.0

    async def begin(self, terms: Terms) -> str:
        self._minted = await self._mint(terms, await self._keys.signing_key())
        return self._minted.token

    @property
    def claims(self) -> Claims:
        return self._minted.claims

    async def current(self) -> str:
        """Halfway through its life a token is renewed in the background; near its end, the caller waits."""
        used = self._minted.life_used()
        if used >= _STALE_AT:
            if (error := await asyncio.shield(self._start_renewal())) and self._minted.life_used() >= 1:
                raise error
        elif used >= _RENEW_AT and abs(time.time() - self._failed_at) >= _RETRY_SECONDS:
            self._start_renewal()
        return self._minted.token

    async def refresh(self) -> str:
        """Gives a new token if the key or the profile's tools have changed, or the current one is half used."""
        if self._renewal and not self._renewal.done():
            await asyncio.shield(self._renewal)  # It may have read the keys before they changed.
        if error := await asyncio.shield(self._start_renewal()):
            raise error
        return self._minted.token

    async def checked(self) -> str:
        """Like `current`, but first makes sure that the key is still active. It is for a use that is not retried."""
        with suppress(CapgateError):
            return await self.refresh()
        return await self.current()

    def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()

    def _start_renewal(self) -> asyncio.Task[CapgateError | None]:
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())
        return self._renewal

    async def _renew(self) -> CapgateError | None:
        old = self._minted
        try:
            terms, key = await fetch_terms(self._connection, old.claims.profile), await self._keys.signing_key()
            if old.life_used() >= _RENEW_AT or (key.kid, self._plan.tools(terms)) != (old.kid, old.claims.tools):
                self._minted = await self._mint(terms, key)
        except CapgateError as error:
            if not self._failed_at:
                log.warning("The session's token could not be renewed: %s", error)
            self._failed_at = time.time()
            return error
        self._failed_at = 0
        return None

    async def _mint(self, terms: Terms, key: pb.Key) -> Minted:
        return await mint_token(self._keys, key, self._plan, terms, self._ttl or terms.profile.ttl)
