"""The smallest change that would allow a call: one narrow step for each check that stops it, each tried on `decide`."""

import json
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from authz.core.call import TraceStep
from authz.core.memory import Memory, session_key
from authz.formats.ijson import JsonObject
from authz.formats.times import format_duration
from authz.formats.values import value_at
from authz.lint.hazards import find_hazards
from authz.policy import addresses
from authz.policy.constraints import BESIDE_ANY_OF
from authz.policy.globs import Files
from authz.policy.policy import Policy, UnsoundPolicy
from authz.vocabulary.errors import Location
from authz.vocabulary.reasons import Effect, Reason
from capgate.policy.edits import Edit, differences, edited, grouped
from capgate.policy.inference import Sample, exactly, infer_args, is_literal
from capgate.policy.simulator import Judgement, Situation
from capgate.yamltext import string_literal

_MAX_STEPS = 50
_DOMAIN_OF = {"host": addresses.host_of, "email_domain": addresses.domain_of}

Change = list[tuple[Location, Any]]


class Remedy(NamedTuple):
    edits: list[Edit]
    tickets: list[str]
    tools: list[str]
    """The session would have to be started with these tickets and tools."""
    effect: Effect
    """What `decide` gives afterwards. A remedy for a denial leaves any need for approval in place."""


def find_remedy(judgement: Judgement) -> Remedy | None:
    """None for a call that is allowed, or that no such change would help."""
    first, current = judgement, judgement
    for _ in range(_MAX_STEPS):
        tried = (situation.judge() for situation in _attempts(current))
        if (better := next((each for each in tried if _stop_of(each) != _stop_of(current)), None)) is None:
            return None
        current, effect = better, _if_enforced(better)
        if effect is Effect.ALLOW or (effect is Effect.PENDING and _if_enforced(first) is Effect.DENY):
            before, after = first.situation, current.situation
            edits = list(differences(before.policy.sections, after.policy.sections))
            tickets = [each for each in after.lineage[0].tickets if each not in before.lineage[0].tickets]
            # A launcher signs a newly granted tool by itself.
            tool = before.call.tool
            narrowed = any(tool not in s.tools and before.policy.grants(s.profile, tool) for s in before.lineage)
            return Remedy(edits, tickets, [tool] if narrowed else [], effect)
    return None


def _if_enforced(judgement: Judgement) -> Effect:
    return (judgement.verdict.would or judgement.verdict).effect


def _stop_of(judgement: Judgement) -> tuple[int, TraceStep] | None:
    """The check that denies the call, or else the first that asks about it."""
    wanted = {Effect.DENY: "fail", Effect.PENDING: "ask"}.get(_if_enforced(judgement))
    return next((each for each in enumerate(judgement.trace) if each[1].result == wanted), None)


def _attempts(judgement: Judgement) -> Iterator[Situation]:
    situation, verdict, _ = judgement
    if (stop := _stop_of(judgement)) is None:
        return
    step, policy = stop[1], situation.policy
    reason = (verdict.would or verdict).reason
    if reason is Reason.TOOL_NOT_GRANTED:
        situation = _with_more(situation, "tools", situation.call.tool)
    elif step.check == "ticket" and type(step.value) in (str, int):
        yield _with_more(situation, "tickets", str(step.value))
        return
    for change in _changes(situation, reason, verdict.rule, step):
        try:
            changed = Policy(edited(policy.sections, change), policy.pins)
        except UnsoundPolicy:
            continue
        if not any(find_hazards(changed)):
            yield situation._replace(policy=changed)


def _with_more(situation: Situation, key: str, item: str) -> Situation:
    lineage = [msgspec.structs.replace(scope, **{key: (*getattr(scope, key), item)}) for scope in situation.lineage]
    return situation._replace(lineage=lineage)


def _changes(situation: Situation, reason: Reason, rule: str, step: TraceStep) -> Iterator[Change]:
    """The changes that might let the call pass this step, the narrowest first."""
    policy, lineage, call, _, _ = situation
    at, written = step.location, value_at(policy.sections, step.location)
    if reason is Reason.TOOL_NOT_GRANTED and call.tool in policy.definitions:
        needs = {"approval": {"deferred": True}} if policy.definitions[call.tool].deferred_only else {}
        grant = {"args": _args_of(situation)} | needs
        lacking = [scope.profile for scope in lineage if not policy.grants(scope.profile, call.tool)]
        yield [(("profiles", profile, "tools", call.tool), grant) for profile in lacking]
    elif rule == "issuers":
        issuer = value_at(written, (lineage[0].issuer, "profiles")) or []
        profiles = list(dict.fromkeys([*issuer, *(scope.profile for scope in lineage)]))
        yield [(("issuers", lineage[0].issuer), {"profiles": profiles})]
    elif step.check == Reason.BUDGET_EXHAUSTED and rule:
        yield from _more_budget(situation, rule)
    elif step.check == "limit":
        yield [((*at, "max"), json.loads(step.value))]
    elif step.check == "named":
        inferred = _args_of(situation)
        names = [name for name in inferred if f"{name}.".startswith(f"{step.value}.")]
        yield [((*at, name), _optional(inferred[name])) for name in names] or [((*at, step.value), "any")]
    elif step.check == "present":
        yield [(_map_location(policy, at), _optional(value_at(policy.sections, _map_location(policy, at))))]
    elif step.check == "when":
        yield [(at, f"{grouped(written)} || ({_this_call(situation)})")]
    elif step.check == "may_act":
        yield [(at, f"{grouped(written)} || principal.id == {_cel(lineage[0].principal)}")]
    elif step.check in ("forbid", "approval"):
        terms, but_this = written if isinstance(written, dict) else {}, f"!({_this_call(situation)})"
        yield [(at, terms | {"when": f"{grouped(terms['when'])} && {but_this}" if "when" in terms else but_this})]
    elif at[4:5] == ("args",) and at[-1] == step.check:
        where, files = _map_location(policy, at[:-1]), call.files if at[5] in call.files.arguments else None
        for constraint in _widened(_as_map(value_at(policy.sections, where)), step, situation, files):
            yield [(where, constraint)]


def _widened(written: JsonObject, step: TraceStep, situation: Situation, files: Files | None) -> Iterator[JsonObject]:
    check, value, old = step.check, step.value, written[step.check]
    if check in ("max_items", "max_length") and isinstance(value, list | str):
        yield written | {check: len(value)}
    if isinstance(value, list | dict):
        return
    only = exactly(value, situation.lineage[0], files)
    if check in ("min", "max"):
        yield written | {check: value}
    elif check == "one_of" and is_literal(value):
        yield written | {check: [*old, value]}
    elif check == "equals" and is_literal(value) and "one_of" not in written:
        yield {key: item for key, item in written.items() if key != check} | {"one_of": [old, value]}
    elif check == "path" and (globs := only.get("path") or _identifier_globs(only)):
        yield written | {check: [*old, *globs]}
    elif check in _DOMAIN_OF and isinstance(value, str) and (domain := _DOMAIN_OF[check](value)):
        yield written | {check: [*old, domain]}
    # Any other rule gets an exception for this one value.
    beside = {key: item for key, item in written.items() if key in BESIDE_ANY_OF}
    inside = {key: item for key, item in written.items() if key not in beside}
    yield {"any_of": [*(old if list(inside) == ["any_of"] else [inside]), only]} | beside


def _identifier_globs(only: JsonObject) -> list[str]:
    value = only.get("equals")
    return [value] if isinstance(value, str) and "*" not in value else []


def _more_budget(situation: Situation, rule: str) -> Iterator[Change]:
    profile, _, name = rule.removeprefix("profiles.").rpartition(".budget.")
    at, now = ("profiles", profile, "budget", name), situation.now
    scopes = [scope for scope in situation.lineage if scope.profile == profile]
    if name == "duration":
        yield [(at, format_duration(math.floor(now - min(scope.started for scope in scopes)) + 1))]
    else:
        memory = Memory(situation.state.memory)
        yield [(at, int(max(memory.used(session_key(scope.session, name), now) for scope in scopes)) + 1)]


def _args_of(situation: Situation) -> JsonObject:
    call = situation.call
    sample = Sample(call.arguments, situation.lineage[0], call.files)
    return infer_args(situation.policy.definitions[call.tool], [sample])


def _map_location(policy: Policy, at: Location) -> Location:
    """A rule's location has no index where the list has one map."""
    return (*at, 0) if isinstance(value_at(policy.sections, at), list) else at


def _as_map(constraint: Any) -> JsonObject:
    return {constraint: True} if isinstance(constraint, str) else dict(constraint)


def _optional(constraint: Any) -> Any:
    """Makes the constraint optional, so that calls without the argument still pass."""
    return constraint if constraint == "any" else _as_map(constraint) | {"optional": True}


def _this_call(situation: Situation) -> str:
    """A condition that holds for this principal's very call, and no other."""
    principal, call = situation.lineage[0].principal, situation.call
    return f"principal.id == {_cel(principal)} && tool == {_cel(call.tool)} && args == {_cel(call.arguments)}"


def _cel(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_cel(key)}: {_cel(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_cel, value))}]"
    return string_literal(value) if isinstance(value, str) else json.dumps(value)
