"""The sessions of the service's clients. authz holds all their state, so replicas share nothing else."""

import hmac
import json
import math
import time
from contextlib import suppress

import jwt

from authz.client import Connection
from authz.client.wire import plain
from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.token.claims import ALGORITHM
from authz.token.keys import public_jwk
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, NotFound, NotPermitted, Refused, TokenTooLarge
from authz.vocabulary.ids import is_id
from authz.vocabulary.reasons import Reason
from launcher.enforcement import Ability, require_enforceable
from launcher.keyring import KeyRing, list_keys
from launcher.minting import Minted, SessionPlan, Terms, fetch_terms, mint_token
from launcher.opening import deadline_of
from launcher.service.clients import Client
from launcher.service.oauth import OAuthError, answered_as
from launcher.service.refresh_token import RefreshToken, digest_of, read_unverified

_COMMAND = "capgate serve launcher"
_APPROVAL_FIELDS = (
    *("id", "state", "outcome", "reason", "session", "principal", "tickets", "tool", "deferred"),
    *("approved_by", "rejected_by", "decision", "created", "decided", "expires"),
)


def runtime_of(session: pb.Session) -> JsonObject:
    runtime: JsonObject = json.loads(session.runtime_json or b"{}")
    return runtime


class ClientSessions:
    def __init__(self, connection: Connection, keys: KeyRing) -> None:
        self.connection = connection
        self.keys = keys

    async def terms(self, client: Client, profile: str) -> Terms:
        client.require_profile(profile)
        with answered_as("invalid_scope", NotFound):
            terms = await fetch_terms(self.connection, profile)
        with answered_as("invalid_scope", ConfigError):
            require_enforceable([(profile, terms.profile)], _COMMAND, Ability.NONE)
        return terms

    async def issue(
        self, client: Client, plan: SessionPlan, terms: Terms, until: float, runtime: JsonObject | None = None
    ) -> Minted:
        """A token that expires by `until`, and that authz has accepted. `runtime` is for a session's first token."""
        principal, key = plan.asked.principal or "", await self.keys.signing_key()
        now, end = (
            int(time.time()),
            min(deadline_of(terms.profile, plan.started), plan.started + limits.SESSION_SECONDS),
        )
        # `end` may be rounded up, since authz enforces it exactly. It knows nothing of `until`, which is rounded down.
        if (ttl := int(min(terms.profile.ttl, max(1, math.ceil(end) - now), until - now))) < 1:
            message = "The identity provider vouched for this person too long ago. Exchange a new token of theirs."
            raise OAuthError("invalid_grant", message, reason=Reason.TOKEN_EXPIRED, principal=principal)
        with answered_as("invalid_request", TokenTooLarge):
            minted = await mint_token(self.keys, key, plan, terms, ttl)
        request = pb.OpenSessionRequest(token=minted.token)
        if runtime is not None:
            request.runtime_json = ijson.dump({"command": _COMMAND, "client": client.name} | runtime)
        try:
            await self.connection.operator.OpenSession(request)
        except NotPermitted:
            raise  # It is our own certificate that is refused.
        except Refused as error:
            raise OAuthError("invalid_grant", str(error), reason=Reason.FORBIDDEN, principal=principal) from None
        return minted

    def owns(self, client: Client, session: pb.Session) -> bool:
        return session.issuer == self.keys.issuer and runtime_of(session).get("client") == client.name

    async def find(self, id: str) -> pb.Session | None:
        """A session of this issuer, whichever client's it is."""
        try:
            request = pb.GetSessionRequest(session=id)
            return (await self.connection.operator.GetSession(request)).session if is_id(id) else None
        except (NotFound, NotPermitted) as error:
            await self._raise_if_ours(error)
            return None

    async def redeem(self, token: str) -> tuple[RefreshToken, pb.Session] | None:
        """What a genuine refresh token holds, and its session."""
        content = read_unverified(token)
        if content is None or (session := await self.find(content.session)) is None:
            return None
        is_genuine = hmac.compare_digest(str(runtime_of(session).get("refresh_digest")), digest_of(token))
        return (content, session) if is_genuine else None

    async def end(self, client: Client, token: str) -> None:
        """As RFC 7009 has it, a token that is none of ours is no error."""
        redeemed = await self.redeem(token)
        session = redeemed[1] if redeemed else await self._session_of_access_token(token)
        if session is None:
            return
        if not self.owns(client, session):
            raise OAuthError("invalid_grant", "The token was not issued to this client.", reason=Reason.TOKEN_INVALID)
        await self.connection.operator.EndSession(pb.EndSessionRequest(session=session.id))

    async def approval(self, client: Client, id: str) -> JsonObject:
        """Another client's request gets the same answer as one that does not exist."""
        try:
            if is_id(id):
                approval = (await self.connection.operator.GetApproval(pb.GetApprovalRequest(id=id))).approval
                if (session := await self.find(approval.session)) and self.owns(client, session):
                    return {name: value for name, value in plain(approval).items() if name in _APPROVAL_FIELDS}
        except (NotFound, NotPermitted) as error:
            await self._raise_if_ours(error)
        raise OAuthError("not_found", f"No session of this client has made a request {quoted(id)}.", 404)

    async def _raise_if_ours(self, error: Refused) -> None:
        """Raises if authz refuses our own certificate. It gives the same error for another issuer's session."""
        if isinstance(error, NotPermitted):
            await self.connection.operator.GetCaller(pb.GetCallerRequest())

    async def _session_of_access_token(self, token: str) -> pb.Session | None:
        """The token may have expired, or its key have retired, since it is used only to end its session."""
        with suppress(jwt.PyJWTError, RecursionError):
            kid = jwt.get_unverified_header(token).get("kid")
            for key in await list_keys(self.connection, self.keys.issuer):
                if key.kid == kid:
                    payload = jwt.api_jws.decode(token, jwt.PyJWK(public_jwk(key.x)), algorithms=[ALGORITHM])
                    return await self.find(json.loads(payload)["sid"])
        return None
