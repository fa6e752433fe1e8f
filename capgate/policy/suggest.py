"""`policy suggest`: narrow profiles that allow what the recorded sessions were allowed, and more work of that kind."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from authz.audit.records import DecisionRecord
from authz.config.file import VERSION
from authz.core.call import rule_name
from authz.formats.ijson import JsonObject
from authz.formats.tools import Pins
from authz.formats.values import as_list, value_at
from authz.lint.rules import RuleCheck
from authz.policy.policy import Policy
from authz.vocabulary.errors import Refused
from authz.vocabulary.reasons import Effect
from capgate.policy.edits import grouped
from capgate.policy.inference import Sample, infer_args, is_literal
from capgate.policy.log_replay import LogReplay, files_of
from capgate.policy.recording import Recording, Selection
from capgate.policy.staging import Stage

_OF_THE_VALUE_ALONE = {
    *("equals", "one_of", "none_of", "min", "max", "max_length", "pattern", "not_pattern"),
    *("path", "not_path", "host", "email_domain", "ignore_case", "optional"),
}
_NEVER_DENY = ("redact", "marks", "ttl", "sandbox")
_NOT_KEPT = ("tools", "mode", "other_tools")
# The budget is generous: it is there to stop a runaway agent, and must not stop a long day's work.
_ROOM_IN_CALLS = 10
_FEWEST_CALLS = 200


@dataclass
class _ProfileUse:
    """What the sessions of one profile, and their sub-agents, were allowed."""

    calls: int = 0
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    policies: dict[str, dict[int, Policy]] = field(default_factory=dict)
    """By tool, the versions under which it was allowed."""
    broken_rules: set[str] = field(default_factory=set)
    """The rules that would have denied a call that ran under `mode: observe`."""


@dataclass
class Suggestion:
    calls: int = 0
    sessions: set[str] = field(default_factory=set)
    sections: JsonObject = field(default_factory=dict)
    pins: Pins = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def policy(self) -> Policy:
        return Policy(self.sections, self.pins)

    @property
    def document(self) -> JsonObject:
        return {"version": VERSION} | self.sections


async def suggest(recording: Recording, stage: Stage, selection: Selection) -> Suggestion:
    """The conditions, approvals, limits and marks that the calls passed are kept."""
    suggestion, uses = Suggestion(), dict[str, _ProfileUse]()
    sessions, attempts = LogReplay(recording.versions, stage), Counter[str]()
    async for record in recording.records(selection):
        if not isinstance(record, DecisionRecord):
            await sessions.play(record)
            continue
        lineage = sessions.lineage(record.session)
        if not (record.claim or record.resume):
            attempts.update(scope.session for scope in lineage)
        if record.effect is Effect.ALLOW and lineage and recording.covers(selection, record, lineage):
            suggestion.calls += 1
            suggestion.sessions.add(record.session)
            policy = await recording.versions.get(record.policy)
            for scope in lineage:
                use = uses.setdefault(scope.profile, _ProfileUse())
                use.calls = max(use.calls, attempts[scope.session])
                sample = Sample(record.arguments, scope, files_of(record), record.redacted)
                use.samples.setdefault(record.tool, []).append(sample)
                use.policies.setdefault(record.tool, {})[policy.version] = policy
                if record.would and record.would.effect is Effect.DENY:
                    use.broken_rules.add(record.rule)
    if not uses:
        raise Refused(
            "The log has no allowed call that matches and is not erased. Run a session first, or widen the filters."
        )
    _Writer(suggestion).write(uses)
    # The suggestion may have broken rules, such as a condition on a label that only an unused tool gave.
    for severity, (at, message) in RuleCheck(suggestion.policy(), {}, [], None).findings():
        if severity == "error":
            suggestion.notes.append(f"{rule_name(at)}: {message}")
    return suggestion


class _Writer:
    def __init__(self, suggestion: Suggestion) -> None:
        self._suggestion = suggestion

    def write(self, uses: dict[str, _ProfileUse]) -> None:
        policies = _in_order([each for use in uses.values() for each in use.policies.values()])
        newest = policies[-1].sections
        forbid = [each for each in newest.get("forbid", ()) if self._is_in_all(each, policies)]
        issuers = {
            name: {"profiles": [profile for profile in issuer["profiles"] if profile in uses]}
            for name, issuer in newest.get("issuers", {}).items()
        }
        profiles = {name: self._profile(name, use) for name, use in sorted(uses.items())}
        sections = {"principals": newest.get("principals"), "profiles": profiles, "forbid": forbid, "issuers": issuers}
        self._suggestion.sections = {name: section for name, section in sections.items() if section}
        self._suggestion.pins = {
            server: {name: tool for policy in policies for name, tool in policy.pins.get(server, {}).items()}
            for each in policies
            for server in each.pins
        }

    def _is_in_all(self, rule: JsonObject, policies: list[Policy]) -> bool:
        if not (found := all(rule in policy.sections.get("forbid", ()) for policy in policies)):
            self._note_changed(f"forbid.{rule['name']}")
        return found

    def _profile(self, name: str, use: _ProfileUse) -> JsonObject:
        written = [policy.sections["profiles"][name] for policy in _in_order(list(use.policies.values()))]
        rest = [{key: value for key, value in each.items() if key not in _NOT_KEPT} for each in written]
        kept = self._common(f"profiles.{name}", rest)
        if any(each.get("mode") == "observe" for each in written):
            self._note(
                f"profiles.{name} was observed, and is enforced here. It is written to allow the observed calls too."
            )
        budget = kept.get("budget", {})
        calls = max(_FEWEST_CALLS, use.calls * _ROOM_IN_CALLS)
        kept["budget"] = budget | {"calls": min(calls, budget.get("calls", calls))}
        tools = {tool: self._grant(name, tool, use) for tool in sorted(use.samples)}
        return kept | {"tools": tools}

    def _grant(self, profile: str, tool: str, use: _ProfileUse) -> JsonObject:
        at, policies = rule_name(("profiles", profile, "tools", tool)), _in_order([use.policies[tool]])
        for grant in policies[-1].profiles[profile].grants_for(tool):
            if any(rule.limit.name is None for rule in grant.limits) and "*" in grant.pattern:
                self._note(f"The tools of {grant.pattern} shared their limits, and now each has its own. Lower them.")
        kept = self._common(at, [self._merged(at, list(self._grants(each, profile, tool, use))) for each in policies])
        if any("*" in sample.redacted for sample in use.samples[tool]):
            self._note(f"{at}: some calls are in the log only as a digest, so its arguments were not narrowed.")
            return kept
        inferred, before = (
            infer_args(policies[-1].definitions[tool], use.samples[tool], with_room=True),
            kept.get("args", {}),
        )
        args = {name: _both(before.get(name, []), inferred.get(name, "any")) for name in inferred | before}
        # A name that no call used stays out, and so is refused, unless it is below one that is let through whole.
        used = [name for name in args if any(f"{name}.".startswith(f"{each}.") for each in inferred)]
        used += [name for name in before if any(each.startswith(f"{name}.") for each in inferred)]
        rest = {key: value for key, value in kept.items() if key not in ("args", "other_args")}
        has_unnamed = any(name not in inferred and name.rpartition(".")[0] for name in used)
        others = {"other_args": "any"} if has_unnamed and kept.get("other_args") else {}
        return {"args": {name: args[name] for name in used}} | others | rest

    def _grants(self, policy: Policy, profile: str, tool: str, use: _ProfileUse) -> Iterator[JsonObject]:
        """The tool's grants as written, but with no constraints on an argument for which an observed call failed."""
        for grant in policy.profiles[profile].grants_for(tool):
            written = value_at(policy.sections, grant.location)
            for name in grant.arguments:
                at = f"{grant.name}.args.{name}"
                if any(f"{rule}.".startswith(f"{at}.") for rule in use.broken_rules):
                    self._note(f"{at} would have denied observed calls, and is replaced by what they sent.")
                    written = written | {"args": written["args"] | {name: "any"}}
            yield written

    def _merged(self, at: str, grants: list[JsonObject]) -> JsonObject:
        """Several grants that match one tool, as one."""
        merged: JsonObject = {}
        for key, value in (item for grant in grants for item in grant.items()):
            if key == "args":
                for name, maps in value.items():
                    merged.setdefault(key, {}).setdefault(name, []).extend(as_list(maps))
            elif key not in merged or merged[key] == value:
                merged[key] = value
            elif key == "when":
                merged[key] = f"{grouped(merged[key])} && {grouped(value)}"
            elif key == "approval":
                merged[key] = max(merged[key], value, key=lambda terms: bool(value_at(terms, ("deferred",))))
                self._note(f"{at}: several grants ask for approval, and only one's terms are kept. Add the others'.")
            else:
                merged[key] = merged[key] + value
        return merged

    def _common(self, at: str, versions: list[JsonObject]) -> JsonObject:
        """The newest version's keys, less those that some call is not known to have passed."""
        kept = {}
        for key, value in versions[-1].items():
            in_all = all(key in each and (key == "approval" or each[key] == value) for each in versions)
            if in_all or key in _NEVER_DENY:
                kept[key] = value
            elif key != "other_args":
                self._note_changed(f"{at}.{key}")
        return kept

    def _note_changed(self, at: str) -> None:
        self._note(f"{at} changed between these sessions, and is left out. Put it back, or choose later sessions.")

    def _note(self, text: str) -> None:
        if text not in self._suggestion.notes:
            self._suggestion.notes.append(text)


def _in_order(by_version: list[dict[int, Policy]]) -> list[Policy]:
    merged = {version: policy for each in by_version for version, policy in each.items()}
    return [merged[version] for version in sorted(merged)]


def _both(before: list[Any], inferred: Any) -> Any:
    """The constraints that were there and the inferred ones, less those that say nothing more."""
    maps = [each for each in before if each not in ("any", inferred) and not _is_implied(each, inferred)]
    if inferred != "any" or not maps:
        maps.append(inferred)
    return maps if len(maps) > 1 else maps[0]


def _is_implied(written: Any, inferred: Any) -> bool:
    """Whether a written rule adds nothing to an inferred list of values, all of which passed it.

    That is never so for a rule that depends on the session.
    """
    if not (isinstance(written, dict) and isinstance(inferred, dict) and written.keys() <= _OF_THE_VALUE_ALONE):
        return False
    lists_values = bool(inferred.keys() & {"equals", "one_of", "path"}) and "*" not in "".join(inferred.get("path", ()))
    values = [each for item in (*written.values(), inferred.get("equals")) for each in as_list(item)]
    return lists_values and all(map(is_literal, values))
