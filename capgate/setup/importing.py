"""`init --from`: start a client's servers, pin them, and write a config with a profile for each of its lists."""

from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from authz.config.file import VARIABLE, Config
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError
from capgate.setup.client_entry import client_entry, needed_path
from capgate.setup.clients import ClientFile, Listed, ServerList
from capgate.setup.destination import DestinationConfig
from capgate.setup.dialects import CLAUDE_DESKTOP, COMMON, CURSOR, VS_CODE
from capgate.setup.entries import Server, translate
from capgate.setup.naming import TOOL_NAME_CHARACTERS, entry_name, new_name, prefix_clashes, shown_names, too_long
from capgate.setup.paths import found_paths
from capgate.setup.starting import LogIn, start
from capgate.setup.switches import first_source
from capgate.setup.variables import Ask, Variables
from capgate.setup.writing import NewFiles
from tool_server.pinning import editing_pins

_GENERAL_PROFILE = "desktop"
_HAVE_SWITCHES_IN_THE_APP = (COMMON.client, CLAUDE_DESKTOP.client, CURSOR.client, VS_CODE.client)
_OTHER_PROJECTS = (
    "A project's own settings can no longer turn off these servers or tools by name, since the client sees only "
    "Capgate's entry. To keep one off in a project, give that project an entry whose profile does not grant it."
)
_NO_DENY_LIST = "Secret files such as .env are not withheld from it: it works on whole folders, so it has no `deny`."


class Entry(NamedTuple):
    """What takes the place of the servers in one of the client's lists."""

    project: str | None
    profile: str
    replaces: list[str]
    json: JsonObject
    is_listed: bool
    """Whether the client's file has it already."""
    new_path: str | None
    """The PATH that the listed entry needs, if its own would not find the new servers' programs."""


class Imported(NamedTuple):
    """With no files, no server could be added and nothing was changed."""

    servers: list[Server]
    files: list[Path]
    entries: list[Entry]
    profiles: dict[str, list[Server]]
    """Each server in them has the switches that hold in that profile."""
    notes: list[str]


class Importer:
    def __init__(self, client: ClientFile, destination: DestinationConfig, ask: Ask) -> None:
        """Asks the user for the values that the client's file lacks. It writes and starts nothing."""
        self._client = client
        self._destination = destination
        self._variables = Variables(client, ask, destination.variables)
        self._notes = [note for each in client.lists for note in each.switches.notes]
        self._servers: dict[Listed, Server] = {}
        for listed in dict.fromkeys(listed for each in client.lists for listed in each.servers):
            if not (destination.exists and listed.profile_in(destination.path)):
                self._servers[listed] = self._server(listed)

    def _server(self, listed: Listed) -> Server:
        destination = self._destination
        name = new_name(listed.name, (server.name for server in self._servers.values()))
        causes = [each.why_off(listed) for each in self._client.lists if listed in each.servers]
        if all(causes):
            return Server(name, problem=f"It is turned off by {causes[0]}.", is_unwanted=True)
        server = translate(name, listed, self._variables, destination.path.parent)
        namesake = next((each for each in destination.servers if each.lower() == name.lower()), None)
        twin = destination.twin_of(server, self._variables.env_file.values)
        if not (known := namesake or twin):
            return server
        waits = destination.servers[known].get("oauth") or known not in destination.pins
        if known == twin and waits and known not in destination.granted():
            # An earlier import wrote it down, and it has since been logged in to or mended.
            return replace(server, name=known, settings=dict(destination.servers[known]), work_folder=None)
        advice = "" if twin else " If this is another server, rename it in the client's file."
        return Server(name, problem=f"The config has it already, as {quoted(known)}.{advice}", is_unwanted=True)

    async def run(self, log_in: LogIn) -> Imported:
        destination, servers = self._destination, list(self._servers.values())
        with NewFiles() as new:
            if not destination.exists:
                new.write(destination.path, b"version: 1\n")
            has_secrets = self._prepare(new, servers)
            # The servers start as the real config will start them, so that what works now works in a session.
            trial = Config(destination.path)
            trial.data |= {"env_file": str(destination.env_path.absolute())}
            started = await start(trial, [server for server in servers if not server.problem], log_in)
            if not started and not any(each.needs_login and each.name not in destination.servers for each in servers):
                new.undo()
                return Imported(servers, [], [], {}, [])
            self._complete(started)
            profiles, entries = self._profiles()
            text = destination.text(servers, profiles, has_secrets)
            destination.require_unchanged()
            new.replace(destination.path, text)
            async with editing_pins(Config(destination.path)) as pins:
                pins.update({server.name: server.tools for server in started})
        files = [destination.path, *([destination.lock_path] if started else [])]
        return Imported(servers, files + [destination.env_path] * has_secrets, entries, profiles, self._all_notes())

    def _prepare(self, new: NewFiles, servers: list[Server]) -> bool:
        """Writes what the servers need to start. Gives whether that includes secrets."""
        destination = self._destination
        Config(destination.path).state_folder()
        for folder in (server.work_folder for server in servers if server.work_folder):
            if not (ignore := folder / ".gitignore").exists():
                new.write(ignore, b"*\n!.gitignore\n")  # A clone then has the folder, without its contents.
        used = set(VARIABLE.findall(repr([server.settings for server in servers])))
        if added := self._variables.env_file.lines(used - destination.variables.keys()):
            new.append_private(destination.env_path, added)
        return bool(added or (used and not destination.data.get("env_file")))

    def _complete(self, started: list[Server]) -> None:
        """Adds the settings that follow from a server's tools."""
        destination = self._destination
        fresh = [server for server in started if server.name not in destination.servers]
        taken = destination.tool_names()
        # A server that waited for its login is in the config already, but its tools are seen only now.
        unnamed = [each for each in started if each.name not in destination.pins and "prefix" not in each.settings]
        renamable = [server for server in started if server in fresh or server in unnamed]
        for server in started:
            if server not in renamable:
                # A definition that someone has reviewed is never replaced unseen.
                server.tools = destination.pins.get(server.name, server.tools)
                taken.update(shown_names(server))
        prefix_clashes(renamable, taken)
        for server in fresh:
            if paths := found_paths(server):
                server.settings["paths"] = paths
                server.notes += [] if "deny" in paths else [_NO_DENY_LIST]

    def _profiles(self) -> tuple[dict[str, list[Server]], list[Entry]]:
        """A project in ~/.claude.json has its entry in one of two ways.

        If this import writes the user-wide entry, the project's profile holds the user-wide servers too, with the
        project's switches, and its entry has the same name so that it takes that one's place. Otherwise the profile
        holds the project's own servers, and its entry has a name of its own.
        """
        profiles: dict[str, list[Server]] = {}
        entries: list[Entry] = []
        general_name = None
        for each in self._client.lists:
            listed_entry, profile = self._listed_entry(each)
            stands_in = self._hides_general(listed_entry) if listed_entry else bool(general_name)
            if each.project and not stands_in:
                self._name_lost_switches(each)
            offered = (listed for listed in (each.servers if stands_in else each.own) if not each.why_off(listed))
            guarded = {listed.name: self._servers[listed] for listed in offered if self._is_guarded(listed)}
            # A project that has turned every server off needs its entry too, or it would get the general one.
            if not guarded and (listed_entry or not stands_in):
                continue
            profile = profile or self._profile_name(each, profiles)
            members = [replace(server, switches=server.switches + each.switches) for server in guarded.values()]
            profiles.setdefault(profile, []).extend(members)
            name = listed_entry.name if listed_entry else general_name or self._entry_name(each)
            if not (each.project or listed_entry or profile in self._destination.profiles):
                general_name = name
            self._check_entry(name, each, members)
            written = client_entry(self._client, name, self._destination.path, profile, members)
            new_path = needed_path(listed_entry, members) if listed_entry else None
            entries.append(Entry(each.project, profile, list(guarded), written, bool(listed_entry), new_path))
        return profiles, entries

    def _is_guarded(self, listed: Listed) -> bool:
        return listed in self._servers and not self._servers[listed].problem

    def _listed_entry(self, servers: ServerList) -> tuple[Listed | None, str | None]:
        """The entry of this list that runs this config already, and its profile."""
        for listed in servers.own if self._destination.exists else ():
            if profile := listed.profile_in(self._destination.path):
                if profile not in self._destination.profiles:
                    raise ConfigError(
                        f"The client's entry {quoted(listed.name)} runs the profile {quoted(profile)}, which is not "
                        f"in {self._destination.path}. Nothing was added. Put the profile there, or mend the entry."
                    )
                return listed, profile
        return None, None

    def _hides_general(self, entry: Listed) -> bool:
        general = self._client.lists[0]
        return not general.project and any(listed.name == entry.name for listed in general.own)

    def _profile_name(self, servers: ServerList, profiles: dict[str, list[Server]]) -> str:
        """With --add, the servers of a user-wide file join the general profile, and a project's get their own."""
        folder = servers.project or (self._client.workspace if self._destination.exists else None)
        if not folder:
            return _GENERAL_PROFILE
        return new_name(PureWindowsPath(folder).name, [*profiles, *self._destination.profiles])

    def _entry_name(self, servers: ServerList) -> str:
        folder = servers.project or self._client.workspace
        tools = [name for server in self._servers.values() for name in shown_names(server)]
        staying = [listed.name for each in self._client.lists for listed in each.servers]
        return entry_name(PureWindowsPath(folder).name if folder else None, tools, staying)

    def _check_entry(self, name: str, servers: ServerList, members: list[Server]) -> None:
        if source := servers.switches.why_off(name, {}):
            self._notes.append(f"The client will not start the entry {quoted(name)} until you allow it in {source}.")
        elif source := first_source(servers.switches.tools_off, name, "any"):
            self._notes.append(f"The tools of the entry {quoted(name)} are off until you allow them in {source}.")
        if long := too_long(name, (tool for server in members for tool in shown_names(server))):
            self._notes.append(
                f"With the client's prefix, these names are over {TOOL_NAME_CHARACTERS} characters, which some clients "
                f"refuse: {', '.join(quoted(tool, 128) for tool in long)}. If yours does, delete their grants."
            )

    def _name_lost_switches(self, project: ServerList) -> None:
        general = self._client.lists[0]
        for listed in () if general.project else general.own:
            if self._is_guarded(listed) and project.restricts_more(general, listed, self._servers[listed].tools):
                self._notes.append(
                    f"The project {quoted(project.project, 200)} turns off some or all of {quoted(listed.name)}. "
                    "That is not carried over, since the project runs the user-wide entry."
                )

    def _all_notes(self) -> list[str]:
        if self._client.dialect.client in _HAVE_SWITCHES_IN_THE_APP:
            self._notes.append(
                "Claude Desktop, Cursor and VS Code keep the switches of their own windows outside this file. "
                "If you turned a tool off there, delete its grant."
            )
        for glob in sorted(name for name in self._destination.granted() if "*" in name):
            self._notes.append(f"Your grants for {quoted(glob + '/')} may match new tools too, even withheld ones.")
        has_projects = self._client.dialect not in (COMMON, CLAUDE_DESKTOP) or self._client.lists[-1].project
        if has_projects and not self._client.workspace:
            self._notes.append(_OTHER_PROJECTS)
        return list(dict.fromkeys(self._notes))
