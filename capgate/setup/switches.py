"""What the user has turned off in the client, or has told it to ask about."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, Self

from authz.formats.text import quoted, visible
from authz.vocabulary.errors import ConfigError

# Keys of a server's entry, across the clients whose files have `mcpServers`.
_TOOLS_OFF = ("disabledTools", "disabled_tools", "excludeTools", "blockedTools")
_TOOLS_ON = ("includeTools", "enabledTools", "enabled_tools", "allowedTools", "tools")
TOOL_LISTS = (*_TOOLS_OFF, *_TOOLS_ON)

# Keys of a settings file.
_SERVERS_OFF = ("disabledMcpServers", "disabledMcpjsonServers", "excludeMCPServers", "deniedMcpServers")
_SERVERS_ON = ("allowMCPServers", "allowedMcpServers")
_CURSOR_RULE = re.compile(r"Mcp\(([^:]*):?(.*)\)")


class ToolRule(NamedTuple):
    source: str
    """Where the user wrote it."""
    covers: Callable[[str, str], bool]
    """Takes the client's name for a server, and a tool's name."""


class ServerRule(NamedTuple):
    source: str
    covers: Callable[[str, dict[str, Any]], bool]
    """Takes the client's name for a server, and its entry."""


@dataclass
class Switches:
    servers_off: list[ServerRule] = field(default_factory=list)
    tools_off: list[ToolRule] = field(default_factory=list)
    tools_asked: list[ToolRule] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What cannot be carried over exactly."""

    def __add__(self, other: Self) -> "Switches":
        return Switches(
            self.servers_off + other.servers_off,
            self.tools_off + other.tools_off,
            self.tools_asked + other.tools_asked,
            self.notes + other.notes,
        )

    def why_off(self, server: str, entry: Any) -> str | None:
        entry = entry if isinstance(entry, dict) else {}
        return next((rule.source for rule in self.servers_off if rule.covers(server, entry)), None)


def first_source(rules: list[ToolRule], server: str, tool: str) -> str | None:
    return next((rule.source for rule in rules if rule.covers(server, tool)), None)


def entry_switches(entry: dict[str, Any]) -> Switches:
    """From the lists of tools in one server's entry."""
    switches = Switches()
    for key in TOOL_LISTS:
        if entry.get(key) is None:
            continue
        if not _is_list_of_text(entry[key]):
            raise ConfigError(f"Its \"{key}\" must be a list of tools' names. Mend the client's file.")
        switches.tools_off.append(_listed_tools(key, entry[key], switches.notes))
    return switches


def _listed_tools(key: str, written: list[str], notes: list[str]) -> ToolRule:
    if key in _TOOLS_OFF:
        patterns = [_without_arguments(name, f'"{key}"', notes) for name in written]
        return ToolRule(f'"{key}"', lambda _, tool: any(_matches(tool, pattern) for pattern in patterns))
    notes += (f'{quoted(name)} in "{key}" has arguments, so it is not granted.' for name in written if "(" in name)
    return ToolRule(f'"{key}"', lambda _, tool: tool not in written and "*" not in written)


def settings_switches(settings: dict[str, Any], file: Path) -> Switches:
    """From a settings file of Claude Code, Cursor or Gemini CLI, or from a project's part of ~/.claude.json."""
    switches, name = Switches(), visible(str(file))

    def items(*keys: str) -> list[Any] | None:
        value: Any = settings
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        is_of_servers = keys[0] in (*_SERVERS_OFF, *_SERVERS_ON)
        if value is None or _is_list_of_text(value) or (is_of_servers and _is_list_of_servers(value)):
            return list(value) if value is not None else None
        raise ConfigError(f'{name}: "{".".join(keys)}" is not a list of names, so what is off is unclear. Mend it.')

    for key in (*_SERVERS_OFF, *_SERVERS_ON):
        if (listed := items(key)) or (listed is not None and key in _SERVERS_ON):
            switches.servers_off.append(_listed_servers(f'"{key}" in {name}', listed, key in _SERVERS_ON))
    for keys, rules in (
        (("permissions", "deny"), switches.tools_off),
        (("permissions", "ask"), switches.tools_asked),
        (("excludeTools",), switches.tools_off),
        (("tools", "exclude"), switches.tools_off),
    ):
        source = f'"{".".join(keys)}" in {name}'
        for written in items(*keys) or ():
            read = _permission if keys[0] == "permissions" else _excluded_tool
            rules += read(written, source, switches.notes)
    if "mcp__" in str(settings.get("hooks")):
        switches.notes.append(f"Hooks in {name} match tools by name. Behind Capgate, each is mcp__capgate__TOOL.")
    return switches


def _permission(written: str, source: str, notes: list[str]) -> Iterator[ToolRule]:
    """Cursor writes Mcp(SERVER:TOOL), and Claude Code mcp__SERVER or mcp__SERVER__TOOL. Both take a `*`."""
    written = written.strip()
    if cursor := _CURSOR_RULE.fullmatch(written):
        servers, tools = cursor[1].strip(), cursor[2].strip() or "*"
        yield ToolRule(source, lambda server, tool: _matches(server, servers) and _matches(tool, tools))
    elif written.startswith("mcp__") or "*" in written.partition("(")[0]:
        pattern = _as_claude_spells(_without_arguments(written, source, notes))

        def covers(server: str, tool: str) -> bool:
            names = (f"mcp__{server}", f"mcp__{server}__{tool}")
            return any(_matches(_as_claude_spells(name), pattern) for name in names)

        yield ToolRule(source, covers)


def _excluded_tool(written: str, source: str, notes: list[str]) -> Iterator[ToolRule]:
    """Gemini CLI names a tool alone, or after its server."""
    pattern = _without_arguments(written, source, notes)

    def covers(server: str, tool: str) -> bool:
        return any(_matches(name, pattern) for name in (tool, f"{server}__{tool}", f"mcp_{server}_{tool}"))

    yield ToolRule(source, covers)


def _listed_servers(source: str, listed: list[Any], are_allowed: bool) -> ServerRule:
    """An item is a name, or one of Claude Code's objects with a serverName, a serverCommand or a serverUrl."""
    items = [{"serverName": item} if isinstance(item, str) else item for item in listed]

    def covers(server: str, entry: dict[str, Any]) -> bool:
        names = {_as_claude_spells(str(item.get("serverName", ""))) for item in items}
        if "url" in entry:
            url = os.path.expandvars(str(entry["url"])).lower()
            patterns = [str(item["serverUrl"]).lower() for item in items if "serverUrl" in item]
            exact = [_matches(url, each) or _matches(url, each.rstrip("/") + "/*") for each in patterns]
        else:
            arguments = entry["args"] if isinstance(entry.get("args"), list) else []
            command = [entry.get("command"), *arguments]
            exact = [item["serverCommand"] == command for item in items if "serverCommand" in item]
        is_named = _as_claude_spells(server) in names
        if are_allowed:  # Where the list has commands or URLs, a name is not enough.
            return not (any(exact) if exact else is_named)
        return is_named or any(exact)

    return ServerRule(source, covers)


def _without_arguments(written: str, source: str, notes: list[str]) -> str:
    name, has_arguments, _ = written.partition("(")
    if has_arguments:
        notes.append(f"{quoted(written)} in {source} has arguments. It is taken to cover every call of that tool.")
    return name.strip()


def _as_claude_spells(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_*-]", "_", name)


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _is_list_of_text(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_list_of_servers(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str | dict) for item in value)
