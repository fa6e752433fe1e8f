"""`init --from`: start a client's servers, pin them, and write a config with a profile for each of its lists."""

import os
import re
import shutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.system.files import written_whole
from capgate.setup.clients import ClientFile, Listed
from capgate.setup.drafting import config_text
from capgate.setup.entries import Server, translate
from capgate.setup.paths import found_paths
from capgate.setup.secrets import unique
from capgate.setup.variables import Ask, Variables
from capgate.setup.writing import NewFiles, require_absent
from tool_server.pinning import discover, editing_pins

_ENV_FILE = ".capgate/secrets.env"
_NAME_CHARACTERS = 40
_SWITCHES_IN_THE_APP = (
    "Claude Desktop, Cursor and VS Code keep the switches of their own windows outside this file. "
    "If you turned a tool off there, delete its grant."
)


class Entry(NamedTuple):
    """What takes the place of the servers in one of the client's lists."""

    project: str | None
    profile: str
    replaces: list[str]
    json: JsonObject


class Imported(NamedTuple):
    """With no entries, no server started and no file was kept."""

    servers: list[Server]
    files: list[Path]
    entries: list[Entry]
    profiles: dict[str, list[Server]]
    """Each server in them has the switches that hold in that profile."""
    notes: list[str]


class Importer:
    def __init__(self, client: ClientFile, path: Path, ask: Ask) -> None:
        """Asks its questions, and neither writes nor starts anything."""
        self._client = client
        self._path = path
        self._lock, self._secrets = path.parent / "capgate.lock", path.parent / _ENV_FILE
        require_absent([path, self._lock, self._secrets])
        variables = Variables(client, ask)
        self._env_file = variables.env_file
        self._servers: dict[Listed, Server] = {}
        for listed in dict.fromkeys(listed for each in client.lists for listed in each.servers):
            name = _new_name(listed.name, (server.name for server in self._servers.values()))
            causes = [each.why_off(listed) for each in client.lists if listed in each.servers]
            if all(causes):
                self._servers[listed] = Server(name, problem=f"It is turned off by {causes[0]}.")
            else:
                self._servers[listed] = translate(name, listed, variables, path.parent)

    async def run(self) -> Imported:
        servers, env_file = list(self._servers.values()), _ENV_FILE if self._env_file.values else None
        with NewFiles() as new:
            # The servers start from the real config, so that what works now works in a session.
            new.write(self._path, config_text(servers, {}, env_file).encode())
            config = Config(self._path)
            if env_file:
                config.state_folder()
                new.write(self._secrets, self._env_file.text().encode(), private=True)
            for folder in (server.work_folder for server in servers if server.work_folder):
                if not (ignore := folder / ".gitignore").exists():
                    new.write(ignore, b"*\n!.gitignore\n")  # A clone then has the folder, without its contents.
            if not (started := await self._start(config)):
                new.undo()
                return Imported(servers, [], [], {}, [])
            _prefix_clashes(started)
            for server in started:
                if paths := found_paths(server):
                    server.settings["paths"] = paths
            profiles, entries = self._profiles()
            with written_whole(self._path, mode=None) as file:
                file.write(config_text(servers, profiles, env_file).encode())
            async with editing_pins(Config(self._path)) as pins:
                pins.update({server.name: server.tools for server in started})
        files = [self._path, self._lock, *([self._secrets] if env_file else [])]
        return Imported(servers, files, entries, profiles, self._notes())

    def _notes(self) -> list[str]:
        notes = [note for each in self._client.lists for note in each.switches.notes]
        if self._client.path.name not in (".claude.json", ".mcp.json"):
            notes.append(_SWITCHES_IN_THE_APP)
        return list(dict.fromkeys(notes))

    async def _start(self, config: Config) -> list[Server]:
        wanted = {server.name: server for server in self._servers.values() if not server.problem}
        found = await discover(config, wanted)
        for name, error in found.errors.items():
            wanted.pop(name).problem = str(error)
        for name, server in wanted.items():
            server.tools = found.definitions[name]
        return list(wanted.values())

    def _profiles(self) -> tuple[dict[str, list[Server]], list[Entry]]:
        profiles: dict[str, list[Server]] = {}
        entries: list[Entry] = []
        for each in self._client.lists:
            project, offered = each.project, [listed for listed in each.servers if not each.why_off(listed)]
            guarded = [listed for listed in offered if not self._servers[listed].problem]
            # A project that has turned every server off needs its entry too, or it would get the general one.
            if guarded or entries:
                name = _new_name(PureWindowsPath(project).name if project else "desktop", profiles)
                servers = (self._servers[listed] for listed in guarded)
                profiles[name] = [replace(server, switches=server.switches + each.switches) for server in servers]
                entries.append(Entry(project, name, [listed.name for listed in guarded], self._entry(name)))
        return profiles, entries

    def _entry(self, profile: str) -> JsonObject:
        """A desktop client starts it in any folder, with hardly an environment, and `npx` looks for `node` on PATH."""
        script = shutil.which("capgate", path=Path(sys.executable).parent)
        program, *arguments = [script] if script else [sys.executable, "-P", "-m", "capgate"]
        arguments += ["mcp", "--config", str(self._path.resolve()), "--profile", profile]
        folders = dict.fromkeys(folder for folder in os.get_exec_path() if Path(folder).is_absolute())
        entry = {"command": program, "args": arguments, "env": {"PATH": os.pathsep.join(folders)}}
        return {self._client.key: {"capgate": {"type": "stdio"} | entry}}


def _new_name(wanted: str, taken: Iterable[str]) -> str:
    """Fit for a tool's prefix, and for a file's name where case does not count."""
    name = re.sub("[^A-Za-z0-9_]+", "-", wanted)[:_NAME_CHARACTERS].strip("-") or "server"
    folded = {each.lower() for each in taken}
    return unique(name, lambda candidate: candidate.lower() in folded, "-")


def _prefix_clashes(servers: list[Server]) -> None:
    """The first server to have a name keeps it."""
    taken: set[str] = set()
    for server in servers:
        prefix = ""
        while any(prefix + tool in taken for tool in server.tools):
            prefix = server.settings["prefix"] = f"{prefix}{server.name}_"
        taken.update(prefix + tool for tool in server.tools)
