"""How the clients' files differ: where the servers stand, how a variable is written, and what an entry looks like."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from authz.formats.ijson import JsonObject
from authz.formats.values import object_at, value_at

# The group that matched holds the variable without its brackets.
_IN_BRACES = re.compile(r"\$\{([^{}]+)\}")
_AS_IN_A_SHELL = re.compile(r"\$\{([^{}]+)\}|\$([A-Za-z_][A-Za-z0-9_]*)")
_WITHOUT_DOLLAR = re.compile(r"\{((?:env|file):[^{}]+)\}")


@dataclass(frozen=True)
class Dialect:
    client: str
    section: tuple[str, ...] = ("mcpServers",)
    """The keys that lead to the servers."""
    variable: re.Pattern[str] | None = _IN_BRACES
    timeout_unit: float | None = None
    """The seconds that a `timeout` of 1 stands for, if that is known."""
    entry_keys: Mapping[str, Any] = field(default_factory=lambda: {"type": "stdio"})
    """What an entry needs beside its command."""
    redirect_uri: str = "http://localhost:{port}/callback"
    """Where an OAuth login returns to, if the entry gives only a port."""


COMMON = Dialect("your client")
CLAUDE_CODE = Dialect("Claude Code", timeout_unit=0.001)
CLAUDE_DESKTOP = Dialect("Claude Desktop", variable=None)
CURSOR = Dialect("Cursor")
VS_CODE = Dialect("VS Code", ("servers",))
WINDSURF = Dialect("Windsurf", entry_keys={})
CLINE = Dialect("Cline", timeout_unit=1)
COPILOT = Dialect("Copilot CLI", timeout_unit=0.001, entry_keys={"type": "local", "tools": ["*"]})
GEMINI = Dialect("Gemini CLI", variable=_AS_IN_A_SHELL, timeout_unit=0.001, entry_keys={})
CODEX = Dialect("Codex", ("mcp_servers",), variable=None, entry_keys={})
ZED = Dialect("Zed", ("context_servers",), variable=None, timeout_unit=1, entry_keys={})
OPENCODE = Dialect(
    "opencode", ("mcp",), _WITHOUT_DOLLAR, 0.001, {"type": "local"}, "http://127.0.0.1:{port}/mcp/oauth/callback"
)
_OPENCODE_2 = replace(OPENCODE, section=("mcp", "servers"))

_BY_FILE = {
    **dict.fromkeys((".claude.json", ".mcp.json", "managed-mcp.json"), CLAUDE_CODE),
    "claude_desktop_config.json": CLAUDE_DESKTOP,
    "cline_mcp_settings.json": CLINE,
    "mcp_config.json": WINDSURF,
    "mcp-config.json": COPILOT,
}
_BY_FOLDER = {".cursor": CURSOR, ".gemini": GEMINI, ".qwen": GEMINI, ".roo": CLINE}
_VS_CODE_SECTIONS = (
    ("servers",),
    ("mcp", "servers"),
    ("settings", "mcp", "servers"),
    ("customizations", "vscode", "mcp", "servers"),
)


def dialect_of(path: Path, data: JsonObject) -> Dialect:
    """Goes by the file's contents where it can, and only then by its name, since a copy may have any name."""
    if path.suffix == ".toml" or "mcp_servers" in data:
        return CODEX
    if "context_servers" in data:
        return ZED
    named = _BY_FILE.get(path.name.lower()) or _BY_FOLDER.get(path.parent.name)
    if data.get("mcpServers"):
        is_gemini = "mcp" in data or any("httpUrl" in entry for entry in _entries(data, ("mcpServers",)))
        return named or (GEMINI if is_gemini else COMMON)
    for dialect in (OPENCODE, _OPENCODE_2):
        if any(map(_is_of_opencode, _entries(data, dialect.section))):
            return dialect
    if path.stem == "opencode":
        return _OPENCODE_2 if value_at(data, _OPENCODE_2.section) else OPENCODE
    if section := next((each for each in _VS_CODE_SECTIONS if value_at(data, each)), None):
        return replace(VS_CODE, section=section)
    if named is CLAUDE_CODE and any("command" in entry or "url" in entry for entry in _entries(data, ())):
        return replace(CLAUDE_CODE, section=())  # A plugin's file lists its servers at the top.
    return named or COMMON


def _is_of_opencode(entry: JsonObject) -> bool:
    return entry.get("type") in ("local", "remote") or isinstance(entry.get("command"), list)


def _entries(data: JsonObject, section: tuple[str, ...]) -> list[JsonObject]:
    return [entry for entry in object_at(data, *section).values() if isinstance(entry, dict)]
