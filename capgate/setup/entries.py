"""From one entry of a client's list to a server of the config."""

import json
import os
import re
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from authz.config.model import problems_of
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.formats.times import format_duration
from authz.formats.values import object_at
from authz.system import platform
from authz.system.textfile import read_env_file
from authz.vocabulary.errors import ConfigError
from capgate.setup.clients import Listed
from capgate.setup.logins import oauth_settings
from capgate.setup.relocation import WORK_FOLDER, anchored_value, anchored_word
from capgate.setup.secrets import is_harmless, names_a_secret
from capgate.setup.spellings import common_spelling, take_timeouts
from capgate.setup.switches import TOOL_SWITCHES, Switches, ToolRule, entry_switches
from capgate.setup.variables import Parts, Reference, Variables
from capgate.setup.versions import version_warning
from tool_server.files.names import is_within
from tool_server.settings import ServerSettings

_READ = {
    *("type", "disabled", "enabled", "isActive", *TOOL_SWITCHES),
    *("command", "args", "env", "env_vars", "envFile", "cwd"),
    *("url", "headers", "env_http_headers", "bearer_token_env_var", "oauth", "scopes", "authProviderType"),
}
# Keys that are known to forbid nothing. Any other might, so it makes every tool of its server ask.
_RESTRICT_NOTHING = {
    *("alwaysAllow", "autoApprove", "trust", "watchPaths", "required", "supports_parallel_tool_calls", "alwaysLoad"),
    *("timeout", "timeout.catalog", "oauth_resource", "settings", "remote", "codemode", "protocol"),
    *("name", "description", "icon", "version", "gallery", "dev", "source", "comment", "_comment", "$comment", "//"),
}
_HELPER = "A program makes its headers. Add it by hand, with that program under `credentials:`."
_ELSEWHERE = "The client runs it on another machine. Leave it in the client."
_NOT_CARRIED_OVER = {
    "headersHelper": _HELPER,
    "http_headers_helper": _HELPER,
    "experimental_environment": _ELSEWHERE,
    "environment_id": _ELSEWHERE,
    "sandboxEnabled": "It would lose VS Code's sandbox. Add it by hand, with `sandbox:`.",
}
_FLAG_WITH_VALUE = re.compile(r"(--?[a-z][a-z-]*=)(.*)", re.DOTALL)
_NO_SECRET = re.compile(r"\W{0,3}|(Bearer|Basic|[Tt]oken) ")
_UNPASSABLE = re.compile("[\0\ud800-\udfff]")


@dataclass
class Server:
    name: str
    settings: JsonObject = field(default_factory=dict)
    """What goes under `servers:`."""
    client_name: str = ""
    project: str | None = None
    """The folder of the project that lists it."""
    roots: list[str] = field(default_factory=list)
    """The folders that its arguments name, as a file server's do. If there are none, the folder that it starts in."""
    holds_config: bool = False
    """Whether the config lies in a folder that its arguments name, or below where it starts."""
    work_folder: Path | None = None
    """A folder to be made for it, since it would otherwise start in the config's."""
    switches: Switches = field(default_factory=Switches)
    notes: list[str] = field(default_factory=list)
    """How it differs from what the client ran."""
    ignored: list[str] = field(default_factory=list)
    """Keys of the client's that have no meaning here."""
    may_be_sse: bool = False
    """Whether its entry leaves the transport open."""
    may_log_in: bool = False
    """Whether the client would log in, if the server asked for that."""
    tools: dict[str, JsonObject] = field(default_factory=dict)
    """All that is pinned: its tools, and the entries for its resources, prompts and instructions."""
    capabilities: JsonObject = field(default_factory=dict)
    problem: str | None = None
    """Why it is left out."""
    is_unwanted: bool = False
    """Whether there is nothing to mend: it is off, is Capgate itself, or is in the config already."""
    needs_login: bool = False
    """Whether it is left out only until someone logs in."""


def translate(name: str, listed: Listed, variables: Variables, config_folder: Path) -> Server:
    entry = object_at(listed.entry)
    if entry.get("disabled") or any(entry.get(key) not in (None, True, "true") for key in ("enabled", "isActive")):
        return Server(name, problem="It is disabled in the client.", is_unwanted=True)
    if listed.is_capgate():
        return Server(name, problem="It is Capgate itself. Leave it in the client.", is_unwanted=True)
    server = Server(name, client_name=listed.name, project=str(listed.workspace) if listed.workspace else None)
    try:
        _Translator(server, listed, variables, config_folder).fill()
    except ConfigError as error:
        return Server(name, problem=str(error))
    return server


class _Translator:
    def __init__(self, server: Server, listed: Listed, variables: Variables, config_folder: Path) -> None:
        if not isinstance(listed.entry, dict):
            raise ConfigError('Its entry is not an object. Give it a "command" or a "url".')
        self._server = server
        self._entry = common_spelling(listed.entry)
        self._workspace = listed.workspace
        self._variables = variables
        self._config_folder = config_folder.resolve()

    def fill(self) -> None:
        entry, server = self._entry, self._server
        for key, why in _NOT_CARRIED_OVER.items():
            if entry.get(key) and entry[key] != "local":
                raise ConfigError(why)
        server.switches = entry_switches(entry)
        if "command" not in entry and ("settings" in entry or entry.get("source") == "extension"):
            raise ConfigError('An extension of the client starts it. Leave it there, or give it a "command".')
        if ("command" in entry) == ("url" in entry):
            raise ConfigError('It must have either a "command" or a "url". Give it one.')
        settings = self._process() if "command" in entry else self._endpoint()
        server.settings = {key: value for key, value in settings.items() if value} | self._timeouts()
        try:
            ServerSettings.model_validate(server.settings)
        except ValidationError as error:
            raise ConfigError(" ".join(what for _, what in problems_of(error))) from None
        unknown = sorted(entry.keys() - _READ - _NOT_CARRIED_OVER.keys())
        server.ignored += unknown
        for key in unknown:
            if key not in _RESTRICT_NOTHING:
                source = f"the unknown key {quoted(key)}, which may restrict it"
                server.switches.tools_asked.append(ToolRule(source, lambda *_: True))

    def _timeouts(self) -> JsonObject:
        seconds = take_timeouts(self._entry, self._variables.dialect)
        if seconds.get("start_timeout", 0) <= ServerSettings.model_fields["start_timeout"].default:
            seconds.pop("start_timeout", None)  # Clients set a short one so as not to wait, and Capgate does not wait.
        return {key: format_duration(value) for key, value in seconds.items()}

    def _endpoint(self) -> JsonObject:
        entry, server = self._entry, self._server
        url = self._parts(_text(entry["url"], "url").strip())
        headers = {name: self._hidden(self._parts(value), name) for name, value in self._map("headers").items()}
        headers |= {
            name: self._hidden(parts, name) for name, parts in self._inherited(self._map("env_http_headers")).items()
        }
        if "bearer_token_env_var" in entry:
            variable = _text(entry["bearer_token_env_var"], "bearer_token_env_var")
            if not (token := self._variables.from_environment(variable)):
                # People paste the token itself here, so the message does not repeat it.
                raise ConfigError('The variable that its "bearer_token_env_var" names is not set here. Set it.')
            headers["Authorization"] = f"Bearer {token.text}"
        server.ignored += sorted(key for key in ("args", "env", "envFile", "cwd") if entry.get(key))
        server.may_be_sse = entry.get("type") != "sse"
        server.may_log_in = entry.get("oauth") is not False and "authorization" not in map(str.lower, headers)
        looks_like_sse = not entry.get("type") and self._value_of(url).partition("?")[0].rstrip("/").endswith("/sse")
        return {
            "url": self._kept_if_harmless(url, "url"),
            "transport": "sse" if entry.get("type") == "sse" or looks_like_sse else None,
            "headers": headers,
            "oauth": self._oauth(),
        }

    def _oauth(self) -> JsonObject | bool:
        written, ignored = oauth_settings(self._entry, self._variables.dialect)
        if written is None:
            return False
        if not self._server.may_log_in:
            self._server.ignored.append("oauth")
            return False
        self._server.ignored += ignored
        if "client_secret" in written and "issuer" not in written:
            self._server.notes.append("Its `client_secret` needs an `issuer` beside it. `capgate login` prints which.")

        def carried(key: str, value: Any) -> Any:
            if key == "scopes" and isinstance(value, list):
                return [carried("scope", each) for each in value]
            parts = self._parts(_text(value, "oauth"))
            return self._hidden(parts, key) if key == "client_secret" else _joined(parts)

        return {key: carried(key, value) for key, value in written.items()} or True

    def _inherited(self, variables: dict[str, str]) -> dict[str, Parts]:
        """What Codex takes from its own environment. Like Codex, this passes over a variable that is not set."""
        found = {name: self._variables.from_environment(variable) for name, variable in variables.items()}
        if unset := [quoted(name) for name, reference in found.items() if not reference]:
            self._server.notes.append(f"It does not get these, which have no value here: {', '.join(unset)}.")
        return {name: ["", reference] for name, reference in found.items() if reference}

    def _env_vars(self) -> dict[str, Parts]:
        if not isinstance(listed := self._entry.get("env_vars", []), list):
            raise ConfigError('Its "env_vars" must be a list of names. Mend the client\'s file.')
        names = [_text(each.get("name") if isinstance(each, dict) else each, "env_vars") for each in listed]
        return self._inherited({name: name for name in names})

    def _process(self) -> JsonObject:
        cwd = self._folder()
        env = (
            self._env_vars() | self._env_file() | {name: self._parts(value) for name, value in self._map("env").items()}
        )
        words = self._words()
        if warning := version_warning(words):
            self._server.notes.append(warning)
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
            return _joined(parts)
        return self._hidden(parts, label)

    def _hidden(self, parts: Parts, label: str) -> str:
        def hide(part: str | Reference) -> str:
            if isinstance(part, Reference):
                return part.text
            if not part or (len(parts) > 1 and _NO_SECRET.fullmatch(part) and "$" not in part):
                return part
            return self._variables.env_file.hide(part, self._server.name, label)

        return "".join(map(hide, parts))


def _joined(parts: Parts) -> str:
    return "".join(part if isinstance(part, str) else part.text for part in parts)


def _text(value: Any, key: str) -> str:
    """A number or a boolean is spelt as the client would pass it."""
    text = json.dumps(value) if isinstance(value, int | float) else value
    if not isinstance(text, str) or _UNPASSABLE.search(text):
        raise ConfigError(f'Its "{key}" holds something other than text. Mend the client\'s file.')
    return text
