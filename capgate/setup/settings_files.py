"""The files in which a client keeps what is turned off."""

import os
from pathlib import Path
from typing import Any

from authz.formats.text import visible
from authz.formats.values import object_at
from authz.vocabulary.errors import ConfigError
from capgate.setup.dialects import CLAUDE_CODE, CODEX, CURSOR, GEMINI, OPENCODE, ZED, Dialect
from capgate.setup.documents import read_document
from capgate.setup.ordered_rules import gemini_policy_switches, opencode_switches, zed_switches
from capgate.setup.switches import ServerRule, Switches, settings_switches

_MANAGED_FOLDERS = ("/etc/claude-code", "/Library/Application Support/ClaudeCode", "C:/Program Files/ClaudeCode")
_GEMINI_FOLDERS = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli", "C:/ProgramData/gemini-cli")


def user_switches(dialect: Dialect, client_file: Path, data: dict[str, Any]) -> Switches:
    """What holds in every project. `data` is what the client's file holds."""
    home, folder = Path.home(), client_file.parent
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    if dialect.client == OPENCODE.client:
        files = [settings / "opencode" / name for name in ("config.json", "opencode.json", "opencode.jsonc")]
        layers = [(file, found) for file in files if file != client_file and (found := _read(file))]
        return opencode_switches([*layers, (client_file, data)])
    if dialect is ZED:
        file = client_file if "agent" in data or folder.name != ".zed" else settings / "zed/settings.json"
        return zed_switches(_read(file), file)
    if dialect is CODEX:
        return Switches()  # Each server's entry has its own switches.
    own = settings_switches(data, client_file)
    if dialect.client == CLAUDE_CODE.client:
        managed = _absolute(_MANAGED_FOLDERS)
        files = [Path(os.environ.get("CLAUDE_CONFIG_DIR") or home / ".claude", "settings.json")]
        files += [folder / ".claude/settings.json"] if client_file.name == ".claude.json" else []
        files += [path / "managed-settings.json" for path in managed]
        files += [file for path in managed for file in sorted(path.glob("managed-settings.d/*.json"))]
        return own + _read_all(files)
    if dialect is CURSOR:
        folders = (home / ".cursor", settings / "cursor", Path(os.environ.get("CURSOR_CONFIG_DIR") or folder), folder)
        return own + _read_all([*(each / "cli-config.json" for each in folders), folder / "cli.json"])
    if dialect is GEMINI:
        return own + _gemini_switches(home / (".qwen" if folder.name == ".qwen" else ".gemini"), client_file)
    return own


def _gemini_switches(user_folder: Path, client_file: Path) -> Switches:
    file, folders = user_folder / "mcp-server-enablement.json", [user_folder, *_absolute(_GEMINI_FOLDERS)]
    off = {name.lower() for name, state in _read(file).items() if isinstance(state, dict) and not state.get("enabled")}
    switches = Switches([ServerRule(visible(str(file)), lambda server, _: server.lower().strip() in off)])
    for policies in (folder / "policies" for folder in folders):
        switches += gemini_policy_switches([*map(_read, sorted(policies.glob("*.toml")))], policies)
    return switches + _read_all([each for folder in folders if (each := folder / "settings.json") != client_file])


def project_switches(dialect: Dialect, client_file: Path, project: Path) -> Switches:
    """What Claude Code adds in one project."""
    if dialect.client != CLAUDE_CODE.client:
        return Switches()
    switches = _read_all([project / ".claude/settings.json", project / ".claude/settings.local.json"])
    if client_file.name == ".mcp.json":
        file = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")
        for folder, settings in object_at(_read(file), "projects").items():
            if isinstance(settings, dict) and os.path.realpath(folder) == os.path.realpath(project):
                switches += settings_switches(settings, file)
    return switches


def _absolute(folders: tuple[str, ...]) -> list[Path]:
    """The folders that are meant for this operating system."""
    return [path for path in map(Path, folders) if path.is_absolute()]


def _read_all(files: list[Path]) -> Switches:
    return sum((settings_switches(_read(file), file) for file in dict.fromkeys(files)), Switches())


def _read(file: Path) -> dict[str, Any]:
    """A file that cannot be read stops the import, since what it turns off would otherwise be granted."""
    if not os.path.exists(file) or (file.is_file() and file.stat().st_size == 0):  # noqa: PTH110 - never raises
        return {}
    if not isinstance(settings := read_document(file), dict):
        raise ConfigError(f"{visible(str(file))}: settings must be an object, in braces. Mend the file.")
    return settings
