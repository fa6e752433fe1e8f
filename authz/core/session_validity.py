"""Whether a session may still act: its first sight, its ancestors, and the revocations."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import NamedTuple

import msgspec

from authz.token.claims import Scope
from authz.token.verify import SignedToken
from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial, Reason


class RevocationTarget(StrEnum):
    SESSION = auto()
    PRINCIPAL = auto()
    TICKET = auto()
    ISSUER = auto()
    KEY = auto()
    CERTIFICATE = auto()


class Revocation(NamedTuple):
    target: RevocationTarget
    value: str
    time: float
    block: bool
    actor: str


Revocations = Mapping[tuple[RevocationTarget, str], Revocation]


class KnownSession(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    scope: Scope
    """As its newest token has it."""
    ancestors: tuple[str, ...] = ()
    """Its parent first."""
    began: float
    """By our clock. A revocation at or after this time covers it."""
    issued: float
    ended: float | None = None

    @property
    def parent(self) -> str | None:
        return self.ancestors[0] if self.ancestors else None

    @property
    def root(self) -> str:
        return self.ancestors[-1] if self.ancestors else self.scope.session


def session_of(
    token: SignedToken, known: Mapping[str, KnownSession], now: float, opening: bool = False
) -> KnownSession:
    """The token's session: as it is known, renewed, or at first sight. Raises a Denial if the token contradicts it."""
    scope = token.scope
    if (session := known.get(scope.session)) is None:
        # Dated early, so that a clock that is ahead cannot dodge a revocation, unless its launcher is opening it now.
        leeway = limits.CLOCK_LEEWAY_SECONDS
        began = min(now, scope.started + leeway) if opening else scope.started - leeway
        return KnownSession(scope=scope, ancestors=_ancestors(token, known), began=began, issued=token.issued)
    first, parent = session.scope, session.parent
    if scope == first and token.parent == parent:
        return session
    fixed = ("issuer", "principal", "profile", "tickets")
    if token.parent != parent or any(getattr(scope, name) != getattr(first, name) for name in fixed):
        raise Denial(Reason.TOKEN_INVALID, "The token is not valid: it contradicts the start of its session.")
    if token.issued < session.issued:
        return session
    if parent and parent in known and scope.attributes not in (first.attributes, known[parent].scope.attributes):
        raise Denial(Reason.TOKEN_INVALID, "The token is not valid: a child must have its parent's attributes.")
    renewed = msgspec.structs.replace(scope, started=first.started)
    return msgspec.structs.replace(session, scope=renewed, issued=token.issued)


def line_of(session: KnownSession, known: Mapping[str, KnownSession]) -> list[KnownSession]:
    """The session, then its ancestors."""
    if not session.ancestors:
        return [session]
    try:
        return [session, *(known[ancestor] for ancestor in session.ancestors)]
    except KeyError:
        raise Denial(Reason.TOKEN_EXPIRED, "An ancestor of this session is long over.") from None


def lineage_of(scope: Scope, line: list[KnownSession]) -> list[Scope]:
    """The scopes that must all allow a call. The first is the token's, less any ticket that an ancestor lacks.

    All have the root's latest attributes, so that a person who leaves a group loses its rights in every sub-agent.
    """
    if len(line) == 1 and scope.started == line[0].scope.started:
        return [scope]
    ancestors = [session.scope for session in line[1:]]
    tickets = tuple(ticket for ticket in scope.tickets if all(ticket in each.tickets for each in ancestors))
    lineage = [msgspec.structs.replace(scope, tickets=tickets, started=line[0].scope.started), *ancestors]
    attributes = lineage[-1].attributes
    return [
        each if each.attributes == attributes else msgspec.structs.replace(each, attributes=attributes)
        for each in lineage
    ]


def check_not_revoked(line: list[KnownSession], revocations: Revocations) -> None:
    for session in line if revocations else ():
        if revocation := revocation_of(session, revocations):
            what = (
                "This session"
                if revocation.target is RevocationTarget.SESSION
                else f"This session's {revocation.target}"
            )
            raise Denial(Reason.REVOKED, f"{what} was revoked.", detail=f"{revocation.target} {revocation.value}")


def check_not_over(line: list[KnownSession], now: float) -> None:
    for session in line:
        if session.ended is not None:
            raise Denial(Reason.REVOKED, "This session has ended.")
        if now >= session.scope.started + limits.SESSION_SECONDS:
            raise Denial(Reason.TOKEN_EXPIRED, "This session has reached the longest life that a session has.")


def revocation_of(session: KnownSession, revocations: Revocations) -> Revocation | None:
    scope = session.scope
    if revocation := revocations.get((RevocationTarget.SESSION, scope.session)):
        return revocation
    tickets = ((RevocationTarget.TICKET, ticket) for ticket in scope.tickets)
    for key in ((RevocationTarget.PRINCIPAL, scope.principal), (RevocationTarget.ISSUER, scope.issuer), *tickets):
        if (revocation := revocations.get(key)) and (revocation.block or session.began <= revocation.time):
            return revocation
    return None


def _ancestors(token: SignedToken, known: Mapping[str, KnownSession]) -> tuple[str, ...]:
    if token.parent is None:
        return ()
    parent = known.get(token.parent)
    if parent is None:
        why = "its parent session has not been seen"
    elif (parent.scope.issuer, parent.scope.principal) != (token.scope.issuer, token.scope.principal):
        why = "a child must have its parent's issuer and principal"
    elif parent.scope.attributes != token.scope.attributes:
        why = "a child must have its parent's attributes"
    elif len(parent.ancestors) >= limits.DELEGATION_DEPTH:
        why = f"delegation goes at most {limits.DELEGATION_DEPTH} deep"
    else:
        return (token.parent, *parent.ancestors)
    raise Denial(Reason.TOKEN_INVALID, f"The token is not valid: {why}.")
