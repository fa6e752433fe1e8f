"""The other files in which a client keeps what is turned off."""

import os
from pathlib import Path
from typing import Any

from authz.formats.text import visible
from authz.vocabulary.errors import ConfigError
from capgate.setup.jsonc import read_jsonc
from capgate.setup.switches import Switches, settings_switches

_MANAGED_FOLDERS = ("/etc/claude-code", "/Library/Application Support/ClaudeCode", "C:/Program Files/ClaudeCode")


def user_switches(client_file: Path) -> Switches:
    """What holds in every project."""
    home, folder = Path.home(), client_file.parent
    if _is_claude_code(client_file):
        managed = [path for path in map(Path, _MANAGED_FOLDERS) if path.is_absolute()]
        files = [Path(os.environ.get("CLAUDE_CONFIG_DIR") or home / ".claude", "settings.json")]
        files += [folder / ".claude/settings.json"] if client_file.name == ".claude.json" else []
        files += [path / "managed-settings.json" for path in managed]
        files += [file for path in managed for file in sorted(path.glob("managed-settings.d/*.json"))]
        return _read_all(files)
    if folder.name == ".cursor":
        return _read_all([home / ".cursor/cli-config.json", folder / "cli-config.json", folder / "cli.json"])
    if folder.name == ".gemini":
        file = home / ".gemini/mcp-server-enablement.json"
        off = [name for name, state in _read(file).items() if isinstance(state, dict) and not state.get("enabled")]
        others = {home / ".gemini/settings.json"} - {client_file}
        return settings_switches({"excludeMCPServers": off}, file) + _read_all(list(others))
    return Switches()


def project_switches(client_file: Path, project: Path) -> Switches:
    """What Claude Code adds in one project."""
    if not _is_claude_code(client_file):
        return Switches()
    switches = _read_all([project / ".claude/settings.json", project / ".claude/settings.local.json"])
    if client_file.name == ".mcp.json":
        file = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")
        projects = _read(file).get("projects")
        for folder, settings in projects.items() if isinstance(projects, dict) else ():
            if isinstance(settings, dict) and os.path.realpath(folder) == os.path.realpath(project):
                switches += settings_switches(settings, file)
    return switches


def _is_claude_code(client_file: Path) -> bool:
    return client_file.name in (".claude.json", ".mcp.json", "managed-mcp.json")


def _read_all(files: list[Path]) -> Switches:
    return sum((settings_switches(_read(file), file) for file in dict.fromkeys(files)), Switches())


def _read(file: Path) -> dict[str, Any]:
    """A file that cannot be read stops the import, since what it turns off would otherwise be granted."""
    if not os.path.exists(file) or (file.is_file() and file.stat().st_size == 0):  # noqa: PTH110 - never raises
        return {}
    if not isinstance(settings := read_jsonc(file), dict):
        raise ConfigError(f"{visible(str(file))}: settings must be an object, in braces. Mend the file.")
    return settings
