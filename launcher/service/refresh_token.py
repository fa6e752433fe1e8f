"""A refresh token holds all that is needed to renew its session's token.

It is not signed. Its digest is in the session's record in authz, and that is what makes it genuine. So any replica can
check it, no key can outdate it, and no old key can forge one.
"""

import base64
import hashlib
import secrets

import msgspec

from authz.token.claims import Attributes, ContextValue
from authz.token.keys import base64url
from launcher.minting import SessionPlan
from launcher.scope_request import ScopeRequest

_PREFIX = "cgr1_"
"""The number is the version of the format."""


class RefreshToken(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    secret: str
    session: str
    started: float
    vouched: float | None
    """When the provider issued the person's token. None if the client acts for itself."""
    profile: str | None
    principal: str | None
    tickets: list[str]
    tools: list[str] | None
    context: dict[str, tuple[ContextValue, ...]]
    attributes: Attributes

    @property
    def plan(self) -> SessionPlan:
        asked = ScopeRequest(self.profile, self.principal, self.tickets, self.tools, self.context, self.attributes)
        return SessionPlan(self.session, self.started, asked)


def new_refresh_token(plan: SessionPlan, vouched: float | None) -> str:
    asked = plan.asked
    content = RefreshToken(
        secret=secrets.token_urlsafe(32),
        session=plan.id,
        started=plan.started,
        vouched=vouched,
        profile=asked.profile,
        principal=asked.principal,
        tickets=list(asked.tickets or ()),
        tools=None if asked.tools is None else list(asked.tools),
        context=asked.context_claim,
        attributes=asked.attributes_claim,
    )
    return _PREFIX + base64url(msgspec.json.encode(content))


def read_unverified(token: str) -> RefreshToken | None:
    if not token.startswith(_PREFIX):
        return None
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(token.removeprefix(_PREFIX) + "=="), type=RefreshToken)
    except (ValueError, msgspec.MsgspecError):
        return None


def digest_of(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
