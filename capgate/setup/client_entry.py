"""Capgate's own entry for a client's file, in that client's format."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from authz.formats.ijson import JsonObject
from authz.formats.times import parse_duration
from authz.formats.values import object_at
from capgate.setup.clients import ClientFile, Listed
from capgate.setup.dialects import CODEX, OPENCODE
from capgate.setup.drafting import APPROVAL_WAIT_SECONDS
from capgate.setup.entries import Server
from capgate.setup.spellings import unit_of
from capgate.yamltext import string_literal
from tool_server.lockfile import json_lines
from tool_server.settings import ServerSettings

_DEFAULTS = {name: ServerSettings.model_fields[name].default for name in ("timeout", "start_timeout")}


def client_entry(client: ClientFile, name: str, config: Path, profile: str, servers: list[Server]) -> JsonObject:
    """Paths are absolute and PATH is given, since a desktop client starts it anywhere, with few variables."""
    script = shutil.which("capgate", path=Path(sys.executable).parent)
    command = [script] if script else [sys.executable, "-P", "-m", "capgate"]
    command += ["mcp", "--config", str(config.resolve()), "--profile", profile]
    env = {"PATH": _search_path()}
    entry = dict(client.dialect.entry_keys)
    if client.dialect.client == OPENCODE.client:
        entry |= {"command": command, "environment": env}
    else:
        entry |= {"command": command[0], "args": command[1:], "env": env}
    nested = {name: entry | _timeouts(client, servers)}
    for key in reversed(client.dialect.section):
        nested = {key: nested}
    return nested


def needed_path(entry: Listed, servers: list[Server]) -> str | None:
    old = str((object_at(entry.entry, "env") or object_at(entry.entry, "environment")).get("PATH", ""))
    programs = (each.settings["command"][0] for each in servers if "command" in each.settings)
    new = _search_path(old)
    return new if any(shutil.which(each, path=new) and not shutil.which(each, path=old) for each in programs) else None


def _search_path(first: str = "") -> str:
    folders = [*first.split(os.pathsep), *(each for each in os.get_exec_path() if Path(each).is_absolute())]
    return os.pathsep.join(dict.fromkeys(filter(None, folders)))


def entry_lines(client: ClientFile, entry: JsonObject) -> list[str]:
    return list(_toml_lines(entry)) if client.dialect is CODEX else json_lines(entry)


def _timeouts(client: ClientFile, servers: list[Server]) -> JsonObject:
    """The client must wait for an approval, and then for the slowest server."""

    def longest(key: str) -> int:
        given = (parse_duration(each.settings[key]) if key in each.settings else _DEFAULTS[key] for each in servers)
        return max(given, default=_DEFAULTS[key])

    seconds, dialect = longest("timeout") + APPROVAL_WAIT_SECONDS, client.dialect
    if dialect is CODEX:
        return {"startup_timeout_sec": longest("start_timeout"), "tool_timeout_sec": seconds}
    if dialect.client == OPENCODE.client and dialect.section != OPENCODE.section:
        return {"timeout": {"startup": longest("start_timeout") * 1000, "execution": seconds * 1000}}
    written = (object_at(listed.entry).get("timeout") for each in client.lists for listed in each.servers)
    unit = dialect.timeout_unit or next(filter(None, (unit_of(each, dialect) for each in written)), None)
    return {"timeout": round(seconds / unit)} if unit else {}


def _toml_lines(entry: JsonObject) -> Iterator[str]:
    for section, servers in entry.items():
        for name, settings in servers.items():
            yield f"[{section}.{name}]"
            yield from (f"{key} = {_toml(value)}" for key, value in settings.items())


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return string_literal(value) if isinstance(value, str) else str(value)
