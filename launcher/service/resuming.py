"""One live session for each person and profile, for clients that keep no state, such as `serve tools`.

A person's sessions follow one another, and the id of each is derived from that of the one before. So two replicas that
start the next one at the same moment start the same one, with no lock between them.
"""

import hashlib
import json
import time

from authz.client.wire import plain, seconds_of
from authz.formats.times import format_time
from authz.identity.person import Person
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.reasons import Reason
from launcher.minting import SessionPlan
from launcher.scope_request import ScopeRequest
from launcher.service.clients import Client
from launcher.service.oauth import OAuthError
from launcher.service.sessions import ClientSessions, runtime_of

RUNTIME = {"resumable": True}
_PAGE_SIZES = (5, limits.LISTED_ITEMS)
"""The newest session is nearly always the one, and a long list is slow to make."""


async def current_session(
    sessions: ClientSessions, client: Client, asked: ScopeRequest, person: Person, pause: int
) -> tuple[SessionPlan, bool]:
    """Gives the person's live session, or else their next one, and whether it is new."""

    def id_after(previous: pb.Session | None) -> str:
        parts = [sessions.keys.issuer, client.name, asked.principal, asked.profile, previous.id if previous else ""]
        return f"s-{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]}"

    last = await _newest_listed(sessions, client, asked)
    while later := await sessions.find(id_after(last)):
        last = later
    if last and last.state == pb.SESSION_STATE_OPEN:
        return SessionPlan(last.id, seconds_of(last.started), asked), False
    if last and last.state != pb.SESSION_STATE_EXPIRED:
        _require_new_sign_in(last, person, pause)
    return SessionPlan.new(asked)._replace(id=id_after(last)), True


async def _newest_listed(sessions: ClientSessions, client: Client, asked: ScopeRequest) -> pb.Session | None:
    for limit in _PAGE_SIZES:
        request = pb.ListSessionsRequest(principal=asked.principal or "", profile=asked.profile or "", limit=limit)
        listed = (await sessions.connection.operator.ListSessions(request)).sessions
        for session in listed:
            if sessions.owns(client, session) and RUNTIME.items() <= runtime_of(session).items():
                return session
        if len(listed) < limit:
            break
    return None


def _require_new_sign_in(stopped: pb.Session, person: Person, pause: int) -> None:
    """A client can renew the provider's token unattended, so a new token alone must not undo a revocation."""
    stopped_at = max(seconds_of(stopped.revoked), seconds_of(stopped.ended))
    signed_in = person.claims.get("auth_time")
    if (isinstance(signed_in, int | float) and signed_in > stopped_at) or time.time() >= stopped_at + pause:
        return
    how = "after a new sign-in, or " if signed_in else ""
    state, pause_end = plain(stopped)["state"], format_time(stopped_at + pause)
    message = f"Session {stopped.id} is {state}. Another can start {how}at {pause_end}."
    raise OAuthError("invalid_grant", message, reason=Reason.REVOKED, principal=person.principal)
