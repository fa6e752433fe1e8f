"""What the user has turned off in the client, or has told it to ask about."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, Self

from authz.formats.text import quoted, visible
from authz.formats.values import list_at, object_at, value_at
from authz.vocabulary.errors import ConfigError

# Keys of a server's entry, across the clients whose files have `mcpServers`.
_TOOLS_OFF = ("disabledTools", "disabled_tools", "excludeTools", "blockedTools")
_TOOLS_ON = ("includeTools", "enabledTools", "enabled_tools", "allowedTools", "tools")
_CODEX_MODE = "default_tools_approval_mode"
TOOL_SWITCHES = (*_TOOLS_OFF, *_TOOLS_ON, _CODEX_MODE)

# Keys of a settings file.
_SERVERS_OFF = ("disabledMcpServers", "disabledMcpjsonServers", "excludeMCPServers", "deniedMcpServers", "mcp.excluded")
_SERVERS_ON = ("allowMCPServers", "allowedMcpServers", "mcp.allowed")
_CURSOR_RULE = re.compile(r"Mcp\(([^:,]*)[:,]?(.*)\)", re.IGNORECASE)
_FILE_RULE = re.compile(r"(Read|Edit|Write)\((.+)\)")


class ToolRule(NamedTuple):
    source: str
    """Where the user wrote it."""
    covers: Callable[[str, str], bool]
    """Takes the client's name for a server, and a tool's name."""


class ServerRule(NamedTuple):
    source: str
    covers: Callable[[str, dict[str, Any]], bool]
    """Takes the client's name for a server, and its entry."""


class FileRule(NamedTuple):
    """Files that the client denies to its own tools."""

    pattern: str
    denies_reading: bool


@dataclass
class Switches:
    servers_off: list[ServerRule] = field(default_factory=list)
    tools_off: list[ToolRule] = field(default_factory=list)
    tools_asked: list[ToolRule] = field(default_factory=list)
    files_off: list[FileRule] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What cannot be carried over exactly."""

    def __add__(self, other: Self) -> "Switches":
        return Switches(
            self.servers_off + other.servers_off,
            self.tools_off + other.tools_off,
            self.tools_asked + other.tools_asked,
            self.files_off + other.files_off,
            self.notes + other.notes,
        )

    def why_off(self, server: str, entry: Any) -> str | None:
        return next((rule.source for rule in self.servers_off if rule.covers(server, object_at(entry))), None)


def first_source(rules: list[ToolRule], server: str, tool: str) -> str | None:
    return next((rule.source for rule in rules if rule.covers(server, tool)), None)


def entry_switches(entry: dict[str, Any]) -> Switches:
    """From the lists of tools in one server's entry."""
    switches = Switches()
    if _CODEX_MODE in entry or isinstance(entry.get("tools"), dict):
        switches.tools_asked.append(_codex_approvals(entry))
    for key in (*_TOOLS_OFF, *_TOOLS_ON):
        if entry.get(key) is None or (key == "tools" and isinstance(entry[key], dict)):
            continue
        if not _is_list_of((str,), entry[key]):
            raise ConfigError(f"Its \"{key}\" must be a list of tools' names. Mend the client's file.")
        switches.tools_off.append(_listed_tools(key, entry[key], switches.notes))
    return switches


def _codex_approvals(entry: dict[str, Any]) -> ToolRule:
    """A tool asks unless its settings are known to leave it free. The draft asks for every write anyway."""

    def asks(_: str, tool: str) -> bool:
        own = object_at(entry, "tools").get(tool, {})
        if not isinstance(own, dict) or own.keys() - {"approval_mode", "output_token_limit"}:
            return True
        return own.get("approval_mode", entry.get(_CODEX_MODE, "auto")) not in ("auto", "approve", "writes")

    return ToolRule("its approval mode in the client", asks)


def _listed_tools(key: str, written: list[str], notes: list[str]) -> ToolRule:
    if key in _TOOLS_OFF:
        patterns = [_without_arguments(name, f'"{key}"', notes) for name in written]
        return ToolRule(f'"{key}"', lambda _, tool: any(matches(tool, pattern) for pattern in patterns))
    notes += (f'{quoted(name)} in "{key}" has arguments, so it is not granted.' for name in written if "(" in name)
    return ToolRule(f'"{key}"', lambda _, tool: tool not in written and "*" not in written)


def settings_switches(settings: dict[str, Any], file: Path) -> Switches:
    """From a settings file of Claude Code, Cursor or Gemini CLI, or from a project's part of ~/.claude.json."""
    switches, name = Switches(), visible(str(file))

    def items(key: str) -> list[Any] | None:
        value = value_at(settings, tuple(key.split(".")))
        if value is None:
            return None
        if _is_list_of((str, dict) if key in (*_SERVERS_OFF, *_SERVERS_ON) else (str,), value):
            return list(value)
        raise ConfigError(f'{name}: "{key}" is not a list of names, so what is off is unclear. Mend it.')

    for key in (*_SERVERS_OFF, *_SERVERS_ON):
        if (listed := items(key)) or (listed is not None and key in _SERVERS_ON):
            switches.servers_off.append(_listed_servers(f'"{key}" in {name}', listed, key in _SERVERS_ON))
    for key, rules, read in (
        ("permissions.deny", switches.tools_off, _permission),
        ("permissions.ask", switches.tools_asked, _permission),
        ("excludeTools", switches.tools_off, _excluded_tool),
        ("tools.exclude", switches.tools_off, _excluded_tool),
    ):
        for written in items(key) or ():
            rules += read(written, f'"{key}" in {name}', switches.notes)
    for found in filter(None, (_FILE_RULE.fullmatch(each.strip()) for each in items("permissions.deny") or ())):
        switches.files_off.append(FileRule(found[2].strip(), found[1] == "Read"))
    if switches.files_off:
        switches.notes.append(
            f"The files that {name} denies are under `not_path`, for each path argument of a local server. "
            "A tool that searches a folder or runs a command can still reach them."
        )
    if any(_FILE_RULE.fullmatch(each.strip()) for each in items("permissions.ask") or ()):
        switches.notes.append(f'The files under "permissions.ask" in {name} are not carried over.')
    if "mcp_" in str(settings.get("hooks")):
        switches.notes.append(
            f"Hooks in {name} match tools by their server's name, which is now that of Capgate's entry."
        )
    return switches


def _permission(written: str, source: str, notes: list[str]) -> Iterator[ToolRule]:
    """Cursor writes Mcp(SERVER:TOOL), and Claude Code mcp__SERVER or mcp__SERVER__TOOL. Both take a `*`."""
    written = written.strip()
    if cursor := _CURSOR_RULE.fullmatch(written):
        servers, tools = cursor[1].strip(), cursor[2].strip() or "*"
        yield ToolRule(source, lambda server, tool: matches(server, servers) and matches(tool, tools))
    elif written.startswith("mcp__") or "*" in written.partition("(")[0]:
        pattern = plain_name(_without_arguments(written, source, notes))

        def covers(server: str, tool: str) -> bool:
            names = (f"mcp__{server}", f"mcp__{server}__{tool}")
            return any(matches(plain_name(name), pattern) for name in names)

        yield ToolRule(source, covers)


def _excluded_tool(written: str, source: str, notes: list[str]) -> Iterator[ToolRule]:
    """Gemini CLI names a tool alone, or after its server."""
    pattern = _without_arguments(written, source, notes)

    def covers(server: str, tool: str) -> bool:
        return any(matches(name, pattern) for name in gemini_names(server, tool))

    yield ToolRule(source, covers)


def gemini_names(server: str, tool: str) -> list[str]:
    """The tool's own name, and the two longer ones that releases of Gemini CLI have given it."""
    longer = (f"{server}__{tool}", "mcp_" + f"{server}_{tool}".removeprefix("mcp_"))
    return [tool, *longer, *(re.sub(r"[^A-Za-z0-9_.:-]", "_", name) for name in longer)]


def _listed_servers(source: str, listed: list[Any], are_allowed: bool) -> ServerRule:
    """An item is a name, or one of Claude Code's objects with a serverName, a serverCommand or a serverUrl."""
    items = [{"serverName": item} if isinstance(item, str) else item for item in listed]

    def covers(server: str, entry: dict[str, Any]) -> bool:
        names = {plain_name(str(item.get("serverName", "")).strip()) for item in items}
        if "url" in entry:
            url = os.path.expandvars(str(entry["url"])).lower()
            patterns = [str(item["serverUrl"]).lower() for item in items if "serverUrl" in item]
            exact = [matches(url, each) or matches(url, each.rstrip("/") + "/*") for each in patterns]
        else:
            command = [entry.get("command"), *list_at(entry, "args")]
            exact = [item["serverCommand"] == command for item in items if "serverCommand" in item]
        is_named = plain_name(server) in names
        if are_allowed:  # Where the list has commands or URLs, a name is not enough.
            return not (any(exact) if exact else is_named)
        return plain_name(server).lower() in {name.lower() for name in names} or any(exact)

    return ServerRule(source, covers)


def _without_arguments(written: str, source: str, notes: list[str]) -> str:
    name, has_arguments, _ = written.partition("(")
    if has_arguments:
        notes.append(f"{quoted(written)} in {source} has arguments. It is taken to cover every call of that tool.")
    return name.strip()


def plain_name(name: str) -> str:
    """As Claude Code and opencode spell it in a tool's name."""
    return re.sub(r"[^A-Za-z0-9_*-]", "_", name)


def matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def _is_list_of(types: tuple[type, ...], value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, types) for item in value)
