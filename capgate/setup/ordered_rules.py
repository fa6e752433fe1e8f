"""The tool rules of opencode, Zed and Gemini CLI's policies, in which one rule may lift another."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from authz.formats.ijson import JsonObject
from authz.formats.text import visible
from authz.formats.values import as_list, object_at, objects_at
from authz.vocabulary.errors import ConfigError
from capgate.setup.switches import Switches, ToolRule, gemini_names, matches, plain_name

_EFFECTS = {"allow": "allow", "deny": "deny", **dict.fromkeys(("ask", "ask_user", "confirm"), "ask")}


class _Rule(NamedTuple):
    covers: Callable[[str, str], bool]
    effect: Any
    is_conditional: bool = False
    """It holds only for certain arguments, modes or agents."""


def opencode_switches(layers: list[tuple[Path, JsonObject]]) -> Switches:
    """The layers are the user's file and then the project's, whose rules win."""
    rules = [rule for _, settings in layers for rule in _opencode_rules(settings)]
    source = f"the permissions in {' or '.join(visible(str(file)) for file, _ in layers)}"
    switches = _last_rule_wins(rules, source)
    for file, settings in layers:
        agents = object_at(settings, "agent") | object_at(settings, "agents")
        if any(any(_opencode_rules(object_at(agents, name))) for name in agents):
            switches.notes.append(
                f"The rules of single agents in {visible(str(file))} are not carried over. "
                "Rewrite those that name a server: its tools will go by the name of Capgate's entry."
            )
        if any(object_at(settings, "permission", action) for action in ("read", "edit")):
            switches.notes.append(
                f'The "read" and "edit" rules in {visible(str(file))} do not bind a server. '
                "To keep files from one, add `not_path` to its grants."
            )
    return switches


def _opencode_rules(settings: JsonObject) -> Iterator[_Rule]:
    def rule(action: Any, resource: Any, effect: Any) -> _Rule:
        def covers(server: str, tool: str) -> bool:
            return matches(plain_name(f"{server}_{tool}"), str(action))

        return _Rule(covers, effect, resource != "*")

    for action, is_on in object_at(settings, "tools").items():
        yield rule(action, "*", "allow" if is_on is True else "deny")
    permission = settings.get("permission") or {}
    for action, effects in (permission if isinstance(permission, dict) else {"*": permission}).items():
        for resource, effect in (effects if isinstance(effects, dict) else {"*": effects}).items():
            yield rule(action, resource, effect)
    for each in objects_at(settings, "permissions"):
        yield rule(each.get("action", "*"), each.get("resource", "*"), each.get("effect"))


def zed_switches(settings: JsonObject, file: Path) -> Switches:
    agent, name = object_at(settings, "agent"), visible(str(file))
    permissions = object_at(agent, "tool_permissions")

    def is_named(key: str) -> Callable[[str, str], bool]:
        return lambda server, tool: key == f"mcp:{server}:{tool}"

    rules = [_Rule(lambda *_: True, permissions.get("default", "allow"))]
    for key in object_at(permissions, "tools"):
        terms = object_at(permissions, "tools", key)
        rules += [_Rule(is_named(key), terms["default"])] if "default" in terms else []
        rules += (_Rule(is_named(key), kind, True) for kind in ("confirm", "deny") if terms.get(f"always_{kind}"))
    switches = _last_rule_wins(rules, f'"agent.tool_permissions" in {name}')

    chosen, profiles = str(agent.get("default_profile", "write")), object_at(agent, "profiles")
    # Of the built-in profiles, only "write" has every server's tools.
    others_are_on = object_at(profiles, chosen).get("enable_all_context_servers", chosen == "write")

    def is_off(server: str, tool: str) -> bool:
        return object_at(profiles, chosen, "context_servers", server, "tools").get(tool, others_are_on) is not True

    switches.tools_off.append(ToolRule(f"the default agent profile in {name}", is_off))
    if profiles or not others_are_on:
        switches.notes.append(
            "Only Zed's default agent profile is carried over. In each profile, turn on the tools of Capgate's entry "
            "that it should have."
        )
    return switches


def gemini_policy_switches(policies: list[JsonObject], folder: Path) -> Switches:
    """The policies are the files of one folder, where the rule with the highest priority wins."""

    def rule(written: JsonObject) -> _Rule:
        patterns = as_list(written.get("toolName", "*"))

        def covers(server: str, tool: str) -> bool:
            spellings = [tool] if "mcpName" in written else gemini_names(server, tool)[1:]
            is_listed = any(matches(spelling, str(pattern)) for spelling in spellings for pattern in patterns)
            return is_listed and matches(server, str(written.get("mcpName", "*")))

        conditions = written.keys() - {"toolName", "mcpName", "decision", "priority", "denyMessage", "name"}
        return _Rule(covers, written.get("decision"), bool(conditions))

    def rank(written: JsonObject) -> tuple[int, bool, bool]:
        priority, decision = str(written.get("priority")), written.get("decision")
        return int(priority) if re.fullmatch("[0-9]{1,9}", priority) else 0, decision != "allow", decision == "deny"

    rules = sorted((each for policy in policies for each in objects_at(policy, "rule")), key=rank)
    return _last_rule_wins([*map(rule, rules)], f"a policy in {visible(str(folder))}")


def _last_rule_wins(rules: list[_Rule], source: str) -> Switches:
    """A conditional rule counts for every call if it restricts, and for none if it allows."""
    if any(str(rule.effect) not in _EFFECTS for rule in rules):
        raise ConfigError(f"A rule of {source} neither allows, asks nor denies, so what is off is unclear. Mend it.")

    def effects(server: str, tool: str) -> set[str]:
        found: set[str] = set()
        for rule in rules:
            if rule.covers(server, tool):
                found = (found if rule.is_conditional else set()) | {_EFFECTS[rule.effect]}
        return found

    return Switches(
        tools_off=[ToolRule(source, lambda server, tool: "deny" in effects(server, tool))],
        tools_asked=[ToolRule(source, lambda server, tool: "ask" in effects(server, tool))],
    )
