"""The three ways to get a token: for a person, for the client itself, and for a session that already has one."""

import math
import time

from authz.client.wire import plain
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.formats.values import as_list
from authz.identity.person import Person, verify_person
from authz.identity.provider import IdentityProvider
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import ConfigError, NotPermitted
from authz.vocabulary.reasons import Reason
from launcher.minting import Minted, SessionPlan
from launcher.scope_request import Context, ScopeRequest, context_of
from launcher.service import resuming
from launcher.service.clients import Client
from launcher.service.oauth import OAuthError, OAuthForm, answered_as
from launcher.service.refresh_token import digest_of, new_refresh_token
from launcher.service.sessions import ClientSessions
from launcher.service.settings import LauncherSettings

_CLIENT_PREFIX = "client:"
_ACCESS_TOKEN, _ID_TOKEN, _JWT = (
    f"urn:ietf:params:oauth:token-type:{name}" for name in ("access_token", "id_token", "jwt")
)
_NARROWING = ("ticket", "tool", "context")


class Grants:
    def __init__(
        self,
        sessions: ClientSessions,
        settings: LauncherSettings,
        provider: IdentityProvider | None,
        console: str | None,
    ) -> None:
        self._sessions = sessions
        self._settings = settings
        self._provider = provider
        self._console = console
        self.types = {
            "urn:ietf:params:oauth:grant-type:token-exchange": self._exchange,
            "client_credentials": self._client_credentials,
            "refresh_token": self._refresh,
        }

    async def answer(self, client: Client, form: OAuthForm) -> JsonObject:
        if (grant := self.types.get(form.required("grant_type"))) is None:
            raise OAuthError("unsupported_grant_type", f"`grant_type` must be one of: {', '.join(self.types)}.")
        form.forbid("scope", "tickets", "tools", advice="Use `profile`, and repeat `ticket` or `tool` for each.")
        form.forbid("principal", "actor_token", advice="A session acts for its subject token's person, or the client.")
        return await grant(client, form)

    async def _exchange(self, client: Client, form: OAuthForm) -> JsonObject:
        if form.required("subject_token_type") not in (taken := (_ID_TOKEN, _ACCESS_TOKEN, _JWT)):
            raise OAuthError("invalid_request", f"`subject_token_type` must be one of: {', '.join(taken)}.")
        if (issued_type := form.optional("requested_token_type") or _ACCESS_TOKEN) not in (_ACCESS_TOKEN, _JWT):
            raise OAuthError("invalid_request", f"`requested_token_type` must be {_ACCESS_TOKEN}, or be left out.")
        if (resume := form.optional("resume")) not in ("", "true", "false"):
            raise OAuthError("invalid_request", "`resume` must be true or false.")
        person = await self._person(client, form)
        asked = _scope_in(form, person.principal, person.attributes)
        if resume == "true":
            form.forbid(*_NARROWING, advice="A session that is resumed has its whole profile, and no more.")
            answer = await self._resume(client, asked, person)
        else:
            answer = await self._start(client, asked, _vouched(person))
        return answer | {"issued_token_type": issued_type}

    async def _client_credentials(self, client: Client, form: OAuthForm) -> JsonObject:
        form.forbid("subject_token", "resume", advice="To act for a person, use token exchange.")
        return await self._start(client, _scope_in(form, _CLIENT_PREFIX + client.name, {}), vouched=None)

    async def _refresh(self, client: Client, form: OAuthForm) -> JsonObject:
        form.forbid("profile", "subject_token", *_NARROWING, advice="A session keeps the scope that it began with.")
        token = form.required("refresh_token")
        redeemed = await self._sessions.redeem(token)
        if redeemed is None or not self._sessions.owns(client, redeemed[1]):
            raise OAuthError("invalid_grant", "This is no refresh token of this client.", reason=Reason.TOKEN_INVALID)
        content, session = redeemed
        if session.state != pb.SESSION_STATE_OPEN:
            reason = Reason.TOKEN_EXPIRED if session.state == pb.SESSION_STATE_EXPIRED else Reason.REVOKED
            message = f"Session {session.id} is {plain(session)['state']}, and cannot be renewed."
            raise OAuthError("invalid_grant", message, reason=reason, principal=session.principal)
        terms = await self._sessions.terms(client, session.profile)
        minted = await self._sessions.issue(client, content.plan, terms, self._trusted_until(content.vouched))
        return _token_response(minted) | {"refresh_token": token}

    async def _start(self, client: Client, asked: ScopeRequest, vouched: float | None) -> JsonObject:
        terms = await self._sessions.terms(client, asked.profile or "")
        with answered_as("invalid_scope", ConfigError):
            asked.require_tools_among(terms.tools)
        plan = SessionPlan.new(asked)
        refresh_token = new_refresh_token(plan, vouched)
        runtime = {"refresh_digest": digest_of(refresh_token)}
        minted = await self._sessions.issue(client, plan, terms, self._trusted_until(vouched), runtime)
        return _token_response(minted) | {"refresh_token": refresh_token}

    async def _resume(self, client: Client, asked: ScopeRequest, person: Person) -> JsonObject:
        """Gives no refresh token. The client comes back with the person's token, and ours expires no later."""
        terms = await self._sessions.terms(client, asked.profile or "")
        pause = self._settings.revocation_pause
        plan, is_new = await resuming.current_session(self._sessions, client, asked, person, pause)
        until = min(float(person.claims["exp"]), self._trusted_until(_vouched(person)))
        minted = await self._sessions.issue(client, plan, terms, until, resuming.RUNTIME if is_new else None)
        return _token_response(minted)

    async def _person(self, client: Client, form: OAuthForm) -> Person:
        token, wanted = form.required("subject_token").strip(), form.optional("subject_audience")
        audience = [each for each in client.audience if wanted in ("", each)]
        if not (self._provider and audience):
            raise OAuthError(
                "unauthorized_client",
                f"This client may exchange no token{f' for {quoted(wanted)}' if wanted else ''}. List the audience of "
                f"its tokens in `identity.audience`, and in `launcher.clients.{client.name}.audience`.",
            )
        with answered_as("invalid_request", NotPermitted, Reason.TOKEN_INVALID):
            person = await verify_person(self._provider, token, audience)
            issued_to = as_list(person.claims["aud"])
            if self._console and self._console in (
                *issued_to,
                person.claims.get("azp"),
                person.claims.get("client_id"),
            ):
                raise NotPermitted("The identity provider's token was issued to the console, and starts no session.")
            if person.principal.startswith(_CLIENT_PREFIX):
                raise NotPermitted(f"A person's name cannot begin with `{_CLIENT_PREFIX}`, which is for clients.")
        return person

    def _trusted_until(self, vouched: float | None) -> float:
        return math.inf if vouched is None else vouched + self._settings.reauthenticate_after


def _vouched(person: Person) -> float:
    """When the identity provider issued the person's token."""
    return min(float(person.claims["iat"]), time.time())


def _scope_in(form: OAuthForm, principal: str, attributes: Context) -> ScopeRequest:
    with answered_as("invalid_request", ConfigError):
        tickets, tools, context = map(form.all, _NARROWING)
        return ScopeRequest(
            form.required("profile"), principal, tickets, tools or None, context_of(context), attributes
        )


def _token_response(minted: Minted) -> JsonObject:
    return {
        "access_token": minted.token,
        "token_type": "Bearer",
        "expires_in": int(minted.claims.exp - minted.claims.iat),
        "session": minted.claims.sid,
    }
