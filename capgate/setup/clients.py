"""The server lists of Claude Desktop, Claude Code, Cursor and VS Code, read into one shape."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from authz.formats.text import quoted, visible
from authz.vocabulary.errors import ConfigError, did_you_mean
from capgate.setup.jsonc import read_jsonc
from capgate.setup.settings_files import project_switches, user_switches
from capgate.setup.switches import Switches, settings_switches

_PROJECT_FOLDERS = (".vscode", ".cursor")


@dataclass(frozen=True, eq=False)
class Listed:
    """A server, as the client's file has it."""

    name: str
    entry: Any
    workspace: Path | None
    """The folder that the client starts it in, if the file tells."""


class ServerList(NamedTuple):
    """What the client lists in one place: everywhere, or in one of Claude Code's projects."""

    project: str | None
    servers: list[Listed]
    switches: Switches

    def why_off(self, listed: Listed) -> str | None:
        return self.switches.why_off(listed.name, listed.entry)


class ClientFile(NamedTuple):
    path: Path
    key: Literal["mcpServers", "servers"]
    lists: list[ServerList]
    inputs: dict[str, dict[str, Any]]
    """By id, the values that VS Code asks its user for."""

    @property
    def expands_variables(self) -> bool:
        return self.path.name != "claude_desktop_config.json"


def read_client_file(path: Path) -> ClientFile:
    name, data = visible(str(path)), read_jsonc(path)

    def object_at(holder: dict[str, Any], key: str) -> dict[str, Any]:
        if not isinstance(value := holder.get(key) or {}, dict):
            raise ConfigError(f"{name}: {quoted(key)} must be an object, in braces. Mend it in the client's file.")
        return value

    if not isinstance(data, dict):
        raise ConfigError(f'{name}: this is not a client\'s file, which is an object with "mcpServers" or "servers".')
    absolute = Path(os.path.abspath(path))  # noqa: PTH100 - a linked file still belongs to this project
    switches = settings_switches(data, path) + user_switches(absolute)
    data = object_at(data, "mcp") or data  # VS Code's settings.json
    if data.get("servers") and data.get("mcpServers"):
        raise ConfigError(f'{name}: has both "mcpServers" and "servers". Keep the one that your client reads.')
    key: Literal["mcpServers", "servers"] = "servers" if data.get("servers") else "mcpServers"

    workspace = _workspace_of(absolute)
    if workspace:
        switches += project_switches(absolute, workspace)
    everywhere = {server: Listed(server, entry, workspace) for server, entry in object_at(data, key).items()}
    lists = [ServerList(None, list(everywhere.values()), switches)] if everywhere else []
    for folder in (projects := object_at(data, "projects")):
        project = object_at(projects, folder)
        own = {server: Listed(server, e, Path(folder)) for server, e in object_at(project, "mcpServers").items()}
        added = settings_switches(project, path) + project_switches(absolute, Path(folder))
        turns_off = any(added.why_off(listed.name, listed.entry) for listed in everywhere.values())
        if own or turns_off or added.tools_off or added.tools_asked:
            lists.append(ServerList(folder, list((everywhere | own).values()), switches + added))
    if not any(each.servers for each in lists):
        hints = (f" It has {quoted(k)}.{hint}" for k in data if k != key and (hint := did_you_mean(k, [key])))
        advice = next(hints, " Name the file that holds the client's servers.")
        raise ConfigError(f'{name}: lists no servers under "mcpServers" or "servers".{advice}')
    inputs = {str(each.get("id")): each for each in _list_at(data, "inputs") if isinstance(each, dict)}
    return ClientFile(path, key, lists, inputs)


def _list_at(holder: dict[str, Any], key: str) -> list[Any]:
    return value if isinstance(value := holder.get(key), list) else []


def _workspace_of(path: Path) -> Path | None:
    folder = path.parent
    if folder.name in _PROJECT_FOLDERS and folder.parent != Path.home():
        return folder.parent
    return folder if path.name == ".mcp.json" else None
