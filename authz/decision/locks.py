"""Which locks a piece of work needs. A lock has the name of the scope of memory that it guards.

Everything here may be read before any lock is held, because a session never changes its parent, principal, profile
or tickets. The set changes only if the policy does, if an unknown parent appears, or if an ancestor's token is renewed
with another context. `require_locks` catches all three.
"""

from collections.abc import Collection, Iterable

from authz.core import budgets
from authz.core.memory import scope_of
from authz.decision.tokens import Tokens
from authz.decision.unit_of_work import UnitOfWork
from authz.decision.values import Report
from authz.token.claims import Scope

ADMINISTRATION = "administration"
"""Every change to the policy, the keys or the revocations takes this lock."""


def for_tree(root: str) -> str:
    """One lock guards a whole delegation tree: its sessions, their memory and their requests for approval."""
    return scope_of("session", root)


def for_session(work: UnitOfWork, scope: Scope, parent: str | None) -> set[str]:
    """The lock of its tree, and of each limit that it shares with other sessions."""
    lineage = [scope]
    if parent and (nearest := work.find_session(parent)):
        lineage += [work.sessions[id].scope for id in (parent, *nearest.ancestors) if id in work.sessions]
        root = nearest.root
    else:
        root = scope.session
    # Its own name is locked too, since two tokens could claim different parents for a new session.
    return {for_tree(root), for_tree(scope.session), *budgets.scopes_of(work.authority.policy, lineage)}


def for_batch(work: UnitOfWork, tokens: Tokens, claimed_ids: Collection[str], reports: Collection[Report]) -> set[str]:
    """Loads the requests and sessions that it needs into the work. The reports' decisions must be there already."""
    names: set[str] = set()
    work.load_sessions([token.parent for token in tokens.signed.values() if token.parent])
    for token in tokens.signed.values():
        names |= for_session(work, token.scope, token.parent)
    if reports:
        names |= _for_reports(work, reports)
    if claimed_ids:
        names |= _for_claims(work, claimed_ids)
    return names


def _for_reports(work: UnitOfWork, reports: Iterable[Report]) -> set[str]:
    """An outcome changes its session's memory only if a `seen_in` rule watches the result."""
    decisions = (work.decisions.get(report.id) for report in reports)
    watching = [decision.session for decision in decisions if decision and decision.watched]
    work.load_sessions(watching)
    return {for_tree(work.sessions[id].root) for id in watching if id in work.sessions}


def _for_claims(work: UnitOfWork, claimed_ids: Collection[str]) -> set[str]:
    work.load_requests(claimed_ids)
    claimed = [work.requests[id].scope for id in claimed_ids if id in work.requests]
    work.load_sessions(scope.session for scope in claimed)
    names: set[str] = set()
    for scope in claimed:
        known = work.sessions.get(scope.session)
        names |= for_session(work, scope, known.parent if known else None)
    return names
