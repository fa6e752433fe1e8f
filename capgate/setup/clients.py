"""The server lists in a client's file, read into one shape."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from authz.formats.text import quoted, visible
from authz.formats.values import as_list, object_at, objects_at, value_at
from authz.vocabulary.errors import ConfigError, did_you_mean
from capgate.setup.dialects import CLAUDE_CODE, CODEX, COMMON, OPENCODE, VS_CODE, ZED, Dialect, dialect_of
from capgate.setup.documents import read_document
from capgate.setup.settings_files import project_switches, user_switches
from capgate.setup.switches import Switches, first_source, settings_switches

_PROJECT_FOLDERS = (
    ".vscode",
    ".cursor",
    ".gemini",
    ".qwen",
    ".codex",
    ".zed",
    ".roo",
    ".opencode",
    ".amazonq",
    ".devcontainer",
)
_SECTIONS = [dialect.section[0] for dialect in (COMMON, VS_CODE, CODEX, ZED, OPENCODE)]


@dataclass(frozen=True, eq=False)
class Listed:
    """A server, as the client's file has it."""

    name: str
    entry: Any
    workspace: Path | None
    """The folder that the client starts it in, if the file tells."""

    def is_capgate(self) -> bool:
        words = self._words()
        return (
            "mcp" in words
            and bool(self._option("--profile"))
            and any(PureWindowsPath(word).stem == "capgate" for word in words)
        )

    def profile_in(self, config: Path) -> str | None:
        """The profile that it runs, if it is Capgate with that config."""
        is_ours = self.is_capgate() and os.path.realpath(self._option("--config") or config) == os.path.realpath(config)
        return self._option("--profile") if is_ours else None

    def _words(self) -> list[str]:
        words = (word for key in ("command", "args") for word in as_list(object_at(self.entry).get(key)))
        return [word for word in words if isinstance(word, str) and "\0" not in word]

    def _option(self, flag: str) -> str | None:
        words = [part for word in self._words() for part in (word.split("=", 1) if word.startswith("--") else [word])]
        return next((value for word, value in pairwise(words) if word == flag), None)


class ServerList(NamedTuple):
    """What the client lists in one place: everywhere, or in one of Claude Code's projects."""

    project: str | None
    own: list[Listed]
    servers: list[Listed]
    """The servers in `own` and, for a project, the user-wide ones that it does not replace."""
    switches: Switches

    def why_off(self, listed: Listed) -> str | None:
        return self.switches.why_off(listed.name, listed.entry)

    def restricts_more(self, other: "ServerList", listed: Listed, tools: Iterable[str]) -> bool:
        def is_off(where: ServerList, tool: str) -> bool:
            return bool(where.why_off(listed) or first_source(where.switches.tools_off, listed.name, tool))

        return any(is_off(self, tool) and not is_off(other, tool) for tool in tools)


class ClientFile(NamedTuple):
    path: Path
    dialect: Dialect
    workspace: Path | None
    """The project that the whole file belongs to."""
    lists: list[ServerList]
    inputs: dict[str, dict[str, Any]]
    """By id, the values that VS Code asks its user for."""


def read_client_file(path: Path) -> ClientFile:
    name, data = visible(str(path)), read_document(path)

    def required_object(holder: Any, *keys: str) -> dict[str, Any]:
        if not isinstance(value := value_at(holder, keys) or {}, dict):
            raise ConfigError(f"{name}: {quoted(keys[-1])} must be an object, in braces. Mend it in the client's file.")
        return value

    if not isinstance(data, dict):
        raise ConfigError(f'{name}: this is not a client\'s file, which is an object with "mcpServers" or "servers".')
    if data.get("servers") and data.get("mcpServers"):
        raise ConfigError(f'{name}: has both "mcpServers" and "servers". Keep the one that your client reads.')
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 - a linked file still belongs to this project
    dialect = dialect_of(absolute, data)
    workspace = _workspace_of(absolute, dialect)
    switches = user_switches(dialect, absolute, data)
    if workspace:
        switches += project_switches(dialect, absolute, workspace)

    entries = required_object(data, *dialect.section)
    everywhere = {server: Listed(server, entry, workspace) for server, entry in entries.items()}
    lists = [ServerList(None, [*everywhere.values()], [*everywhere.values()], switches)] if everywhere else []
    # Codex also has `projects`, which holds no servers.
    for folder in required_object(data, "projects") if dialect in (CLAUDE_CODE, COMMON) else ():
        project = required_object(data, "projects", folder)
        own = {server: Listed(server, e, Path(folder)) for server, e in required_object(project, "mcpServers").items()}
        added = settings_switches(project, path) + project_switches(dialect, absolute, Path(folder))
        turns_off = any(added.why_off(listed.name, listed.entry) for listed in everywhere.values())
        if own or turns_off or added.tools_off or added.tools_asked or added.files_off:
            lists.append(ServerList(folder, [*own.values()], [*(everywhere | own).values()], switches + added))
    if not any(each.servers for each in lists):
        unknown = (key for key in data if key not in _SECTIONS)
        hints = (
            f" It has {quoted(key)}.{hint}"
            for key in unknown
            if (hint := did_you_mean(key, _same_letters(key) or _SECTIONS))
        )
        advice = next(hints, " Name the file that holds the client's servers.")
        raise ConfigError(
            f"{name}: lists no servers in a known form, under {', '.join(map(quoted, _SECTIONS))}.{advice}"
        )
    inputs = {str(each.get("id")): each for each in objects_at(data, *dialect.section[:-1], "inputs")}
    return ClientFile(path, dialect, workspace, lists, inputs)


def _same_letters(key: str) -> list[str]:
    return [section for section in _SECTIONS if section.lower() == key.lower()]


def _workspace_of(path: Path, dialect: Dialect) -> Path | None:
    folder = path.parent
    if folder.parts[-2:] == (".kiro", "settings"):
        folder = folder.parent
    if folder.name in (*_PROJECT_FOLDERS, ".kiro"):
        return folder.parent if folder.parent.resolve() != Path.home().resolve() else None
    if dialect.client == OPENCODE.client:
        return folder if folder.name != "opencode" else None
    return folder if path.name == ".mcp.json" or path.suffix == ".code-workspace" else None
