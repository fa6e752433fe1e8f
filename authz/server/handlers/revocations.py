"""Revoking sessions, principals, tickets, issuers, keys and certificates."""

from authz.audit import queries
from authz.client.wire import EnumMap, timestamp
from authz.common import limits
from authz.common.errors import ConfigError, NotFound
from authz.common.reasons import ApprovalState
from authz.common.text import quoted
from authz.core.standing import Revocation, Revocations, Target, revocation_of
from authz.server.authority import ADMINISTRATION
from authz.server.books import Books
from authz.server.callers import Caller
from authz.server.engine import Engine
from authz.server.handlers import keys
from authz.server.handlers.inputs import name_of
from authz.server.handlers.sessions import describe_sessions
from authz.store import approvals as approval_tables
from authz.store import authority as tables
from authz.store import sessions as session_tables
from authz.token.keys import KeyState
from authz.v1 import operator_pb2 as pb

_TARGETS = EnumMap(Target, pb.Target)
_BLOCKABLE = (Target.PRINCIPAL, Target.TICKET, Target.ISSUER)


async def revoke(engine: Engine, caller: Caller, request: pb.RevokeRequest) -> pb.RevokeResponse:
    """The revocation is committed first, and alone: it must not wait for its own report."""
    target, value = _target_of(request.target, request.value)
    await engine.write(lambda books: _put_in_force(books, caller, target, value, request.block))
    if target is Target.CERTIFICATE:
        return pb.RevokeResponse()
    voided = await engine.write(_void_approvals)
    sessions = await engine.read(None, lambda books: _report(books, target, value))
    return pb.RevokeResponse(sessions=sessions, voided_approvals=voided)


def unblock(books: Books, caller: Caller, request: pb.UnblockRequest) -> pb.UnblockResponse:
    books.begin(caller, lambda: [ADMINISTRATION])
    target, value = _target_of(request.target, request.value)
    if target not in _BLOCKABLE:
        raise ConfigError(
            f"A revoked {target} can never come back. Only a principal, a ticket or an issuer is unblocked."
        )
    entry = books.authority.revocations.get((target, value))
    if entry is None or not entry.block:
        raise NotFound(f"The {target} {quoted(value)} is not blocked, so nothing was changed.")
    # Sessions that began during the block stay dead.
    tables.put_revocation(books.tx, Revocation(target, value, max(books.now, entry.time), False, caller.actor))
    books.record_operator(caller, "unblock", {"target": target, "value": value})
    return pb.UnblockResponse()


def list_revocations(books: Books, _: Caller, __: pb.ListRevocationsRequest) -> pb.ListRevocationsResponse:
    return pb.ListRevocationsResponse(
        revocations=[
            pb.Revocation(target=_TARGETS.to_wire[target], value=value, time=timestamp(time), block=block, actor=actor)
            for target, value, time, block, actor in books.authority.revocations.values()
        ]
    )


def _target_of(number: int, value: str) -> tuple[Target, str]:
    if (target := _TARGETS.from_wire.get(number)) is None:
        raise ConfigError("Say what to revoke: a session, a principal, a ticket, an issuer, a key or a certificate.")
    if target is not Target.CERTIFICATE:
        return target, name_of(value, target)
    from authz.common.pki import parse_serial

    try:
        return target, parse_serial(value)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _put_in_force(books: Books, caller: Caller, target: Target, value: str, block: bool) -> None:
    books.begin(caller, lambda: [ADMINISTRATION])
    if target is Target.KEY:
        if (key := keys.key_named(books, value)).state is not KeyState.REVOKED:
            keys.move(books, key, KeyState.REVOKED, retires=books.now)
    elif target is Target.CERTIFICATE:
        tables.put_revocation(books.tx, Revocation(target, value, books.now, True, caller.actor))
    else:
        # Another replica's clock may be ahead of ours, and a session that it has seen must not slip through.
        newest = session_tables.find_sessions(books.tx, {target: value}, 1).values()
        time = max([books.now, *(session.began for session in newest)])
        earlier = books.authority.revocations.get((target, value))
        block = target in _BLOCKABLE and (block or bool(earlier and earlier.block))
        tables.put_revocation(books.tx, Revocation(target, value, time, block, caller.actor))
    about = {target.value: value} if target in (Target.SESSION, Target.PRINCIPAL) else {}
    books.record_operator(caller, "revoke", {"target": target, "value": value, "block": block}, **about)


def _void_approvals(books: Books) -> list[str]:
    """Only bookkeeping: approving and spending check the revocations themselves."""

    def plan() -> set[str]:
        books.authority = books.current_authority()
        is_open = [ApprovalState.PENDING, ApprovalState.APPROVED]
        books.requests = approval_tables.find_requests(books.tx, is_open, books.now)
        return {books.lock_of(request.root) for request, _ in books.unusable(books.requests.values())}

    books.begin(None, plan)
    return [request.id for request in books.void_unusable(books.requests.values())]


def _report(books: Books, target: Target, value: str) -> list[pb.Session]:
    if target is Target.KEY:
        since = books.authority.keys[value].created - limits.MINUTE
        ids = queries.sessions_under_key(books.tx, value, since, limits.LISTED_ITEMS)
        books.load_sessions(ids)
        return describe_sessions(books, [id for id in ids if id in books.sessions], kid=value)
    books.sessions = session_tables.find_trees(books.tx, target, value, books.now - limits.SESSION_SECONDS)
    only: Revocations = {(target, value): books.authority.revocations[target, value]}
    covered = {id for id, session in books.sessions.items() if revocation_of(session, only)}
    ids = [
        id
        for id, session in books.sessions.items()
        if covered.intersection((id, *session.ancestors)) and (session.ended is None or target is Target.SESSION)
    ]
    return describe_sessions(books, ids[: limits.LISTED_ITEMS])
