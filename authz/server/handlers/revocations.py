"""Revoking sessions, principals, tickets, issuers, keys and certificates."""

from authz.audit import queries
from authz.client.wire import EnumMap, timestamp
from authz.core.session_validity import Revocation, Revocations, RevocationTarget, revocation_of
from authz.decision import locks
from authz.decision.caller import Caller
from authz.decision.engine import Engine
from authz.decision.locks import ADMINISTRATION
from authz.decision.reuse import end_lapsed
from authz.decision.sessions import unusable_requests, void_unusable_requests
from authz.decision.unit_of_work import UnitOfWork
from authz.formats.text import quoted
from authz.server.handlers import keys
from authz.server.handlers.inputs import name_of
from authz.server.handlers.sessions import describe_sessions
from authz.store import approvals as approval_tables
from authz.store import authority as tables
from authz.store import sessions as session_tables
from authz.token.keys import KeyState
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.approval_states import OPEN_STATES
from authz.vocabulary.errors import ConfigError, NotFound

_TARGETS = EnumMap(RevocationTarget, pb.Target)
_BLOCKABLE = (RevocationTarget.PRINCIPAL, RevocationTarget.TICKET, RevocationTarget.ISSUER)


async def revoke(engine: Engine, caller: Caller, request: pb.RevokeRequest) -> pb.RevokeResponse:
    """The revocation is committed first and alone, since voiding requests and listing sessions may be slow."""
    target, value = _target_of(request.target, request.value)
    await engine.write(lambda work: _put_in_force(work, caller, target, value, request.block))
    if target is RevocationTarget.CERTIFICATE:
        return pb.RevokeResponse()
    voided = await engine.write(_void_approvals)
    if target is RevocationTarget.KEY:  # A session outlives a key, and what was approved under that key must not.
        await engine.write(end_lapsed)
    sessions = await engine.read(None, lambda work: _report(work, target, value))
    return pb.RevokeResponse(sessions=sessions, voided_approvals=voided)


def unblock(work: UnitOfWork, caller: Caller, request: pb.UnblockRequest) -> pb.UnblockResponse:
    work.begin(caller, ADMINISTRATION)
    target, value = _target_of(request.target, request.value)
    if target not in _BLOCKABLE:
        raise ConfigError(
            f"A revoked {target} can never come back. Only a principal, a ticket or an issuer is unblocked."
        )
    entry = work.authority.revocations.get((target, value))
    if entry is None or not entry.block:
        raise NotFound(f"The {target} {quoted(value)} is not blocked, so nothing was changed.")
    # Sessions that began during the block stay dead.
    tables.put_revocation(work.tx, Revocation(target, value, max(work.now, entry.time), False, caller.actor))
    work.record_operator(caller, "unblock", {"target": target, "value": value})
    return pb.UnblockResponse()


def list_revocations(work: UnitOfWork, _: Caller, __: pb.ListRevocationsRequest) -> pb.ListRevocationsResponse:
    return pb.ListRevocationsResponse(
        revocations=[
            pb.Revocation(target=_TARGETS.to_wire[target], value=value, time=timestamp(time), block=block, actor=actor)
            for target, value, time, block, actor in work.authority.revocations.values()
        ]
    )


def _target_of(number: int, value: str) -> tuple[RevocationTarget, str]:
    if (target := _TARGETS.from_wire.get(number)) is None:
        raise ConfigError("Say what to revoke: a session, a principal, a ticket, an issuer, a key or a certificate.")
    if target is not RevocationTarget.CERTIFICATE:
        return target, name_of(value, target)
    from authz.formats.certificates import parse_serial

    try:
        return target, parse_serial(value)
    except ValueError as error:
        raise ConfigError(str(error)) from None


def _put_in_force(work: UnitOfWork, caller: Caller, target: RevocationTarget, value: str, block: bool) -> None:
    work.begin(caller, ADMINISTRATION)
    if target is RevocationTarget.KEY:
        if (key := keys.key_named(work, value)).state is not KeyState.REVOKED:
            keys.move(work, key, KeyState.REVOKED, retires=work.now)
    elif target is RevocationTarget.CERTIFICATE:
        tables.put_revocation(work.tx, Revocation(target, value, work.now, True, caller.actor))
    else:
        # Another replica's clock may be ahead of ours, and a session that it has seen must not slip through.
        newest = next(session_tables.newest_sessions(work.tx, {target: value}), None)
        time = max(work.now, newest.began) if newest else work.now
        earlier = work.authority.revocations.get((target, value))
        block = target in _BLOCKABLE and (block or bool(earlier and earlier.block))
        tables.put_revocation(work.tx, Revocation(target, value, time, block, caller.actor))
    about = {target.value: value} if target in (RevocationTarget.SESSION, RevocationTarget.PRINCIPAL) else {}
    work.record_operator(caller, "revoke", {"target": target, "value": value, "block": block}, **about)


def _void_approvals(work: UnitOfWork) -> list[str]:
    """This is only bookkeeping. Approving a request and spending it both check the revocations themselves."""
    work.refresh()
    doomed = unusable_requests(work, approval_tables.find_requests(work.tx, OPEN_STATES, work.now))
    work.lock(locks.for_tree(request.root) for request, _ in doomed)
    work.refresh()
    work.load_requests([request.id for request, _ in doomed])
    oldest_first = sorted(work.requests.values(), key=lambda request: request.created)
    return [request.id for request in void_unusable_requests(work, oldest_first)]


def _report(work: UnitOfWork, target: RevocationTarget, value: str) -> list[pb.Session]:
    if target is RevocationTarget.KEY:
        since = work.authority.keys[value].created - limits.MINUTE
        ids = queries.sessions_under_key(work.tx, value, since, limits.LISTED_ITEMS)
        work.load_sessions(ids)
        return describe_sessions(work, [id for id in ids if id in work.sessions], kid=value)
    work.sessions = session_tables.find_trees(work.tx, target, value, work.now - limits.SESSION_SECONDS)
    only: Revocations = {(target, value): work.authority.revocations[target, value]}
    covered = {id for id, session in work.sessions.items() if revocation_of(session, only)}
    ids = [
        id
        for id, session in work.sessions.items()
        if covered.intersection((id, *session.ancestors))
        and (session.ended is None or target is RevocationTarget.SESSION)
    ]
    return describe_sessions(work, ids[: limits.LISTED_ITEMS])
