"""From one entry of a client's list to a server of the config."""

import json
import os
import re
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.system import platform
from authz.system.textfile import read_env_file
from authz.vocabulary.errors import ConfigError
from capgate.setup.clients import Listed
from capgate.setup.relocation import WORK_FOLDER, anchored_value, anchored_word
from capgate.setup.secrets import is_harmless, names_a_secret
from capgate.setup.switches import TOOL_LISTS, Switches, ToolRule, entry_switches
from capgate.setup.variables import Parts, Reference, Variables
from tool_server.files.names import is_within

_READ = {"type", "command", "args", "env", "envFile", "cwd", "url", "headers", "enabled", "isActive", *TOOL_LISTS}
# Keys that are known to forbid nothing. Any other might, so it makes every tool of its server ask.
_RESTRICT_NOTHING = {
    *("alwaysAllow", "autoApprove", "trust", "timeout", "initTimeout", "transport", "transportType", "watchPaths"),
    *("name", "description", "icon", "version", "gallery", "dev", "source", "comment", "_comment", "$comment", "//"),
}
_OAUTH = "It logs in by OAuth, which Capgate does not support yet. Leave it in the client."
_NOT_CARRIED_OVER = {
    "disabled": "It is disabled in the client.",
    "oauth": _OAUTH,
    "auth": _OAUTH,
    "headersHelper": "A program makes its headers, which Capgate does not support. Give it `headers`.",
    "sandboxEnabled": "It would lose VS Code's sandbox. Add it by hand, with `sandbox:`.",
}
_TRANSPORTS = (None, "stdio", "http", "streamable-http", "streamableHttp")
_FLAG_WITH_VALUE = re.compile(r"(--?[a-z][a-z-]*=)(.*)", re.DOTALL)
_NO_SECRET = re.compile(r"\W{0,3}|(Bearer|Basic|[Tt]oken) ")
_UNPASSABLE = re.compile("[\0\ud800-\udfff]")


@dataclass
class Server:
    name: str
    settings: JsonObject = field(default_factory=dict)
    """What goes under `servers:`."""
    client_name: str = ""
    roots: list[str] = field(default_factory=list)
    """The folders that its arguments name, which a file server was told to serve. Failing those, where it starts."""
    holds_config: bool = False
    """Whether the config lies in a folder that its arguments name, or below where it starts."""
    work_folder: Path | None = None
    """A folder to be made for it, since it would otherwise start in the config's."""
    switches: Switches = field(default_factory=Switches)
    notes: list[str] = field(default_factory=list)
    """How it differs from what the client ran."""
    ignored: list[str] = field(default_factory=list)
    """Keys of the client's that have no meaning here."""
    tools: dict[str, JsonObject] = field(default_factory=dict)
    problem: str | None = None
    """Why it is left out."""


def translate(name: str, listed: Listed, variables: Variables, config_folder: Path) -> Server:
    server = Server(name, client_name=listed.name)
    try:
        _Entry(server, listed, variables, config_folder).fill()
    except ConfigError as error:
        return Server(name, problem=str(error))
    return server


class _Entry:
    def __init__(self, server: Server, listed: Listed, variables: Variables, config_folder: Path) -> None:
        if not isinstance(listed.entry, dict):
            raise ConfigError('Its entry is not an object. Give it a "command" or a "url".')
        self._server = server
        self._entry: dict[str, Any] = {key: value for key, value in listed.entry.items() if value is not None}
        self._workspace = listed.workspace
        self._variables = variables
        self._config_folder = config_folder.resolve()

    def fill(self) -> None:
        entry, server = self._entry, self._server
        for key, why in _NOT_CARRIED_OVER.items():
            if entry.get(key):
                raise ConfigError(why)
        if any(entry.get(key, True) not in (True, "true") for key in ("enabled", "isActive")):
            raise ConfigError(_NOT_CARRIED_OVER["disabled"])
        server.switches = entry_switches(entry)
        if entry.get("type") not in _TRANSPORTS:
            raise ConfigError(f'Its "type" is {quoted(entry["type"])}. Capgate speaks "stdio" and "http" alone.')
        if ("command" in entry) == ("url" in entry):
            raise ConfigError('It must have either a "command" or a "url". Give it one.')
        settings = self._process() if "command" in entry else self._endpoint()
        server.settings = {key: value for key, value in settings.items() if value}
        server.ignored = sorted(entry.keys() - _READ - _NOT_CARRIED_OVER.keys())
        for key in server.ignored:
            if key not in _RESTRICT_NOTHING:
                source = f"the unknown key {quoted(key)}, which may restrict it"
                server.switches.tools_asked.append(ToolRule(source, lambda *_: True))

    def _endpoint(self) -> JsonObject:
        url = self._parts(_text(self._entry["url"], "url").strip())
        headers = {name: self._hidden(self._parts(value), name) for name, value in self._map("headers").items()}
        return {"url": self._kept_if_harmless(url, "url"), "headers": headers}

    def _process(self) -> JsonObject:
        cwd = self._folder()
        env = self._env_file() | {name: self._parts(value) for name, value in self._map("env").items()}
        words = self._words()
        if "mcp" in words and "--profile" in words and any(Path(word).stem == "capgate" for word in words):
            raise ConfigError("It is Capgate itself. Leave it in the client.")
        # A wrapper such as mcp-remote expands, in its arguments, the variables that it is given.
        arguments = [self._variables.parts(word, self._workspace, env.keys() - os.environ.keys()) for word in words]
        origin = Path(cwd or Path.cwd())
        if cwd is None or origin.resolve() == self._config_folder:
            self._relocate(arguments, env, origin, is_named=cwd is not None)
        start = f"{WORK_FOLDER}/{self._server.name}" if self._server.work_folder else str(origin)
        command = [self._argument(parts, words[i - 1] if i else "", i) for i, parts in enumerate(arguments)]
        # A server that had to leave its project still works on that project's files.
        self._set_roots(arguments[1:], [start, cwd] if cwd and cwd != start else [start])
        return {"command": command, "cwd": start, "env": {key: self._hidden(parts, key) for key, parts in env.items()}}

    def _relocate(self, arguments: list[Parts], env: dict[str, Parts], origin: Path, is_named: bool) -> None:
        """Gives the server a folder of its own, and makes the relative paths in its command and `env` absolute."""
        self._server.work_folder = self._config_folder / WORK_FOLDER / self._server.name
        words, changed = [str(parts[0]) for parts in arguments], []
        for index, parts in enumerate(arguments):
            parts[0] = anchored_word(words, index, origin)
            changed += [f"word {index + 1} of its command"] if parts[0] != words[index] else []
        for name, parts in env.items():
            written = str(parts[0])
            parts[0] = anchored_value(written, origin)
            changed += [quoted(name)] if parts[0] != written else []
        where = quoted(str(origin), 200)
        if is_named:
            self._server.notes.append(
                f"The client starts it in {where}, which now holds the config, so it starts in {WORK_FOLDER}/ instead. "
                "If it needs the old folder, run `init` again with --config in another one."
            )
        if changed:
            self._server.notes.append(
                f"Taken for paths that start in {where}, and made absolute: {', '.join(changed)}."
            )

    def _set_roots(self, arguments: list[Parts], fallback: list[str]) -> None:
        start = self._server.work_folder or Path(fallback[0])
        words = [word for word in map(self._value_of, arguments) if not re.match(r"~[^/\\]|$", word)]
        places = [start / Path(word).expanduser() for word in words]
        given = [str(place) for place in places if os.path.isdir(place)]  # noqa: PTH112 - never raises
        self._server.roots = given or fallback
        reach = map(os.path.realpath, [*given, str(start)])
        self._server.holds_config = any(is_within(str(self._config_folder), folder) for folder in reach)

    def _words(self) -> list[str]:
        program, arguments = _text(self._entry["command"], "command"), self._entry.get("args", [])
        if not isinstance(arguments, list):
            raise ConfigError('Its "args" must be a list. Put each argument in quotes of its own, within [ ].')
        if arguments or " " not in program or shutil.which(program):
            return [program, *(_text(argument, "args") for argument in arguments)]
        try:  # Cursor takes a whole command line.
            return [word.strip('"') for word in shlex.split(program, posix=not platform.WINDOWS)] or [program]
        except ValueError:
            raise ConfigError('Its "command" has an unclosed quote. Put the arguments under "args".') from None

    def _argument(self, parts: Parts, previous: str, index: int) -> str:
        flag, label = previous if "=" not in previous else "", f"arg {index}"
        start = ""
        if isinstance(parts[0], str) and (joined := _FLAG_WITH_VALUE.fullmatch(parts[0])):
            start, flag, parts = joined[1], joined[1][:-1], [joined[2], *parts[1:]]
        is_flag = not start and isinstance(parts[0], str) and parts[0].startswith("--") and is_harmless(parts[0])
        if names_a_secret(flag) and not is_flag:
            return start + self._hidden(parts, flag if is_harmless(flag) else label)
        return start + self._kept_if_harmless(parts, label)

    def _folder(self) -> str | None:
        folder = self._path("cwd") if "cwd" in self._entry else self._workspace
        if folder and not os.path.isdir(folder):  # noqa: PTH112 - never raises
            raise ConfigError(
                f"It starts in {quoted(str(folder), 200)}, which is not a folder. Mend the client's file."
            )
        return str(folder) if folder else None

    def _env_file(self) -> dict[str, Parts]:
        if "envFile" not in self._entry:
            return {}
        values = read_env_file(self._path("envFile"))
        return {name: [_text(value, "envFile")] for name, value in values.items() if value is not None}

    def _path(self, key: str) -> Path:
        written = self._value_of(self._parts(_text(self._entry[key], key)))
        return (self._workspace or Path.cwd()) / os.path.expanduser(written)  # noqa: PTH111 - never raises

    def _value_of(self, parts: Parts) -> str:
        values = self._variables.env_file.values
        return "".join(part if isinstance(part, str) else values[part.text[2:-1]] for part in parts)

    def _map(self, key: str) -> dict[str, str]:
        if not isinstance(values := self._entry.get(key, {}), dict):
            raise ConfigError(f'Its "{key}" must be an object. Write it as {{"NAME": "value"}}.')
        return {_text(name, key): _text(value, key) for name, value in values.items() if value is not None}

    def _parts(self, text: str) -> Parts:
        return self._variables.parts(text, self._workspace)

    def _kept_if_harmless(self, parts: Parts, label: str) -> str:
        if is_harmless("".join(part if isinstance(part, str) else "0" for part in parts)):
            return "".join(part if isinstance(part, str) else part.text for part in parts)
        return self._hidden(parts, label)

    def _hidden(self, parts: Parts, label: str) -> str:
        def hide(part: str | Reference) -> str:
            if isinstance(part, Reference):
                return part.text
            if not part or (len(parts) > 1 and _NO_SECRET.fullmatch(part) and "$" not in part):
                return part
            return self._variables.env_file.hide(part, self._server.name, label)

        return "".join(map(hide, parts))


def _text(value: Any, key: str) -> str:
    """A number or a boolean is spelt as the client would pass it."""
    text = json.dumps(value) if isinstance(value, int | float) else value
    if not isinstance(text, str) or _UNPASSABLE.search(text):
        raise ConfigError(f'Its "{key}" holds something other than text. Mend the client\'s file.')
    return text
