"""A profile's `budget`. What a child spends, its ancestors spend."""

from collections.abc import Collection, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from authz.core.call import Lineage
from authz.core.memory import Key, Memory, exact, scope_of, session_key
from authz.formats.fields import fingerprint
from authz.formats.times import format_duration
from authz.policy.policy import Policy
from authz.policy.rules import LimitRule
from authz.policy.spellings import as_text
from authz.token.claims import Scope
from authz.vocabulary.reasons import Denial, Reason

CALL = ("calls", "calls_per_turn")
MODEL_REQUEST = ("model_requests", "model_requests_per_turn")
TURN = ("turns",)

_ONE = Decimal(1)


class Spending(NamedTuple):
    name: str
    used: Decimal
    max: Decimal


def check_duration(policy: Policy, lineage: Lineage, now: float) -> None:
    for scope in lineage:
        if (duration := policy.caps_of(scope.profile).get("duration")) and now >= scope.started + duration:
            cause = f"The session's time of {format_duration(duration)} is up."
            raise Denial(Reason.BUDGET_EXHAUSTED, cause, f"profiles.{scope.profile}.budget.duration")


def spend(
    policy: Policy, lineage: Lineage, memory: Memory, names: tuple[str, ...], now: float, observed: Collection[str] = ()
) -> None:
    """One unit of each named budget, from every session in the lineage, or else none.

    The budgets of the `observed` profiles are spent too, but may be overdrawn.
    """
    keys = []
    for scope in lineage:
        if not (caps := policy.caps_of(scope.profile)):
            continue
        check_duration(policy, [scope], now)
        for name in names:
            if (cap := caps.get(name)) is not None:
                keys.append(session_key(scope.session, name))
                if memory.used(keys[-1], now) >= cap and scope.profile not in observed:
                    cause = f"The budget of {cap} {name.replace('_', ' ')} is used up."
                    raise Denial(Reason.BUDGET_EXHAUSTED, cause, f"profiles.{scope.profile}.budget.{name}")
    for key in keys:
        memory.spend(key, _ONE, now)


def start_turn(
    policy: Policy, lineage: Lineage, memory: Memory, chosen: list[str], now: float, typed: Sequence[str] = ()
) -> None:
    """A child's turn refills its own budgets, never its ancestors'."""
    spend(policy, lineage, memory, TURN, now)
    session = lineage[0].session
    memory.replace(session_key(session, "calls_per_turn"))
    memory.replace(session_key(session, "model_requests_per_turn"))
    memory.choose(session, chosen)
    if len(lineage) == 1:  # A sub-agent's prompt is written by its parent's model, and not by the user.
        memory.note_typed(session, typed)


def limit_key(rule: LimitRule, owner: Scope, caller: Scope) -> Key | None:
    """The counter of a limit in the profile of `owner`, who is `caller` or an ancestor.

    None for a limit per ticket or per context key, unless the call belongs to exactly one value.
    """
    scopes = _scopes_per(rule.limit.per, owner, caller)
    if len(scopes) > 1:
        scopes &= _scopes_per(rule.limit.per, caller, caller)
    return (scopes.pop(), rule.counter) if len(scopes) == 1 else None


def _scopes_per(per: str, owner: Scope, caller: Scope) -> set[str]:
    if per == "ticket":
        return {scope_of(per, ticket) for ticket in caller.tickets}
    if per in ("session", "principal"):
        return {scope_of(per, getattr(owner, per))}
    # A value may be of any length, so the store gets its digest. The number 7 and the text "7" are one customer.
    texts = map(as_text, owner.context.get(per.removeprefix("context."), ()))
    return {scope_of(per, fingerprint(text)) for text in texts if text}


def describe_limit(rule: LimitRule) -> str:
    limit = rule.limit
    window = f" in {format_duration(limit.window)}" if limit.window else ""
    return f"{f'the sum of {limit.sum}' if limit.sum else 'calls'} per {limit.per}{window}"


def scopes_of(policy: Policy, lineage: Lineage) -> list[str]:
    """The scopes of memory, beyond its sessions' own, that a call of this lineage may touch."""
    scopes: list[str] = []
    for scope in lineage:
        for per in policy.profiles[scope.profile].shared_scopes if scope.profile in policy.profiles else ():
            scopes += _scopes_per(per, scope, lineage[0])
    return scopes


def usage(policy: Policy, scope: Scope, memory: Memory, now: float, ended: float | None) -> Iterator[Spending]:
    if (profile := policy.profiles.get(scope.profile)) is None:
        return
    for name in (*CALL, *TURN, *MODEL_REQUEST):
        if (cap := profile.caps.get(name)) is not None:
            yield Spending(name, memory.used(session_key(scope.session, name), now), Decimal(cap))
    if duration := profile.caps.get("duration"):
        yield Spending(
            "duration", Decimal(min(duration, max(0, int((ended or now) - scope.started)))), Decimal(duration)
        )
    spendings = []
    for rule in profile.all_limits:
        if key := limit_key(rule, scope, scope):
            label = rule.limit.name or (rule.location[3] if rule not in profile.limits else "")
            name = f"{label}: {describe_limit(rule)}" if label else describe_limit(rule)
            spendings.append(Spending(name, memory.used(key, now), exact(rule.limit.max)))
    yield from dict.fromkeys(spendings)  # A named limit may stand on several tools.
