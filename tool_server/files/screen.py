"""Refusing a call to a local server if any of its arguments names one of Capgate's own files.

This needs no `paths`, so it does not know which arguments are files. It tries every text as a path, from every folder
where the server might start one. An argument's name decides only how much more is tried: see docs/servers.md.
"""

import ipaddress
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from authz.config.file import Config, UnsetVariable
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.formats.values import object_at, value_at
from authz.system import platform
from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial, Reason
from tool_server.files.kinds import ArgumentKind, kind_of, words_of
from tool_server.files.long_work import checkpoint
from tool_server.files.names import folded
from tool_server.files.own import OwnFiles
from tool_server.files.spellings import as_json, parts_of, readings
from tool_server.settings import Servers, ServerSettings
from tool_server.source import LiveDefinition

# These work on text, and take a NUL or an overlong name without raising.
_join, _exists, _is_folder = os.path.join, os.path.lexists, os.path.isdir

_STEPS = 500_000
"""The most work for one call. A step is one text or one name in a path, and takes a few microseconds."""
_CHARACTERS_PER_STEP = 256
_STEPS_PER_FILE = 10
_STEPS_PER_GLOB = 2_000

_SHOWS_ONLY_NAMES = {"list", "ls", "tree", "info", "stat", "exists"}
_SEARCHES = {"search", "grep", "find"}
_WILDCARD = re.compile(r"[*?\[{]")
_BRACES = re.compile(r"\{([^{}]*)\}")
_SEPARATOR = re.compile(r"[/\\]" if platform.WINDOWS else "/")
_PROCESS_FILE = re.compile(r"/(cwd|environ|mem)(?=/|$)")

_NAMES_A_FILE = "names one of Capgate's own files, which no tool may use"
_NAMES_A_FOLDER = "names a folder that holds Capgate's own files. Name a file or a folder inside it"


class _Text(NamedTuple):
    argument: str
    kind: ArgumentKind
    value: str
    in_list: bool


class Screen:
    def __init__(self, config: Config, settings: ServerSettings, own: OwnFiles) -> None:
        self._config = config
        self._settings = settings
        self._own = own
        declared = settings.paths.args if settings.paths else []
        self._may_be_folders = {each.name for each in declared if each.folders} | {e.relative_to for e in declared}

    def refusal(self, definition: LiveDefinition, arguments: JsonObject) -> Denial | None:
        """Give it the arguments as the server will get them, with their `paths` resolved."""
        self._own.refresh()
        folders = [os.path.realpath(each) for each in self._starting_folders if _is_folder(each)]
        search = _Search(self._own, folders, self._home)
        verbs = set(words_of(definition.tool["name"]))
        # The sandbox hides the files from a server that walks a folder.
        sees_no_contents = bool(self._settings.sandbox or (definition.read_only and verbs & _SHOWS_ONLY_NAMES))
        is_search = bool(definition.read_only or verbs & _SEARCHES)
        try:
            given = _path_defaults(definition) | arguments
            texts = dict.fromkeys(text for name, value in given.items() for text in search.texts(name, value))
            search.start_also_from(
                [text.value for text in texts if not text.in_list and text.kind is not ArgumentKind.PROSE]
            )
            for text in texts:
                if search.names_a_file(self._without_search_words(text) if is_search else text):
                    return _denial(text, _NAMES_A_FILE)
                if not sees_no_contents and text.argument not in self._may_be_folders and search.names_a_folder(text):
                    return _denial(text, _NAMES_A_FOLDER)
        except Denial as too_large:
            return too_large
        except RecursionError:
            return Denial(Reason.TOO_LARGE, f"The arguments nest deeper than {limits.NESTING_LEVELS} levels.")
        return None

    def _without_search_words(self, text: _Text) -> _Text:
        """A search may look for the name of the config or the lock file, neither of which holds a secret."""
        if text.kind is not ArgumentKind.QUERY:
            return text
        names = "|".join(re.escape(path.name) for path in (self._config.path, self._config.lock_path))
        return text._replace(value=re.sub(rf"(?<!\S)({names})(?!\S)", "name", text.value))

    @cached_property
    def _home(self) -> str:
        return self._expand(self._settings.env.get("HOME", "")) or os.path.expanduser("~")  # noqa: PTH111

    @cached_property
    def _starting_folders(self) -> list[str]:
        """The server's working folder, its roots, and whatever its command line or environment names."""
        settings = self._settings
        cwd = str(self._config.resolve(self._expand(settings.cwd or ".")))
        roots = [
            str(self._config.resolve(self._expand(root))) for root in (settings.paths and settings.paths.root) or ()
        ]
        given = map(self._expand, [*(settings.command or [])[1:], *settings.env.values()])
        named = [_join(cwd, os.path.expanduser(word.rpartition("=")[2])) for word in given]  # noqa: PTH111
        ours = [os.curdir] if settings.python else []
        return list(dict.fromkeys([cwd, *roots, *named, *ours]))

    def _expand(self, text: str) -> str:
        with suppress(UnsetVariable):  # The server does not start then.
            return self._config.expand(text)
        return text


class _Search:
    """One call's search for Capgate's files. Raises a Denial once it has taken too many steps."""

    def __init__(self, own: OwnFiles, folders: list[str], home: str) -> None:
        self._own = own
        self._folders = {folder: own.entries_in(folder) for folder in folders}
        self._home = home
        self._steps = 0
        self._named_by: dict[str, str] = {}
        self._places_of: dict[str, list[str]] = {}

    def texts(
        self, argument: str, value: Any, kind: ArgumentKind | None = None, in_list: bool = False
    ) -> Iterator[_Text]:
        """Every text in the value. The keys of an object count too, since some tools map file names to contents."""
        self._spend(1)
        kind = kind or kind_of(argument)
        if isinstance(value, list):
            for item in value:
                yield from self.texts(argument, item, kind, in_list=True)
        elif isinstance(value, dict):
            for key, item in value.items():
                yield _Text(argument, ArgumentKind.OTHER, key, in_list=True)
                yield from self.texts(argument, item, kind_of(key), in_list)
        elif isinstance(value, str) and (value or kind is ArgumentKind.PATH):
            yield _Text(argument, kind, value, in_list)
            if kind is not ArgumentKind.PROSE and (parsed := as_json(value)):
                yield from self.texts(argument, parsed, kind, in_list)

    def start_also_from(self, texts: list[str]) -> None:
        """A server may join two arguments, such as a folder and a file's name."""
        named = {place: text for text in texts for place in self._places(text) if _is_folder(place)}
        self._named_by = {folder: text for folder, text in named.items() if folder not in self._folders}
        if self._named_by:
            self._folders |= {folder: self._own.entries_in(folder) for folder in self._named_by}
            self._places_of.clear()

    def names_a_file(self, text: _Text) -> bool:
        value = text.value
        if text.kind is ArgumentKind.PROSE:
            if "\n" in value or len(value) > limits.PATH_CHARACTERS:
                return False
            return any(_exists(place) and self._own.includes(place) for place in self._places(value))
        is_sentence = text.kind is ArgumentKind.OTHER and _has_white_space(value)
        if len(value) > limits.PATH_CHARACTERS and text.kind is ArgumentKind.PATH and os.pardir in value:
            raise Denial(Reason.TOO_LARGE, f"Argument {quoted(text.argument)} is too long for a path.")
        return self._is_ours(value) or (not is_sentence and any(map(self._is_ours, parts_of(value))))

    def names_a_folder(self, text: _Text) -> bool:
        if text.kind not in (ArgumentKind.PATH, ArgumentKind.OTHER):
            return False
        if any(map(self._own.entries_in, self._places(text.value))):
            return True
        if text.kind is ArgumentKind.PATH:
            return self._wildcard_matches(text.value)
        return self._is_a_glob_of_ours(text.value)

    def _is_a_glob_of_ours(self, value: str) -> bool:
        """For a text that may be no path at all, the whole pattern must match: `**/*.py` is an everyday filter."""
        if len(value) > limits.PATH_CHARACTERS or "/" not in value or not (wildcard := _WILDCARD.search(value)):
            return False
        if _has_white_space(value) or as_json(value) or not self._wildcard_matches(value):
            return False
        start = value.rfind("/", 0, wildcard.start()) + 1
        places = self._places(value[:start])
        return any(self._own.any_matches(place, each) for each in self._unbraced(value[start:]) for place in places)

    def _unbraced(self, pattern: str) -> Iterator[str]:
        """`*.{a,b}` stands for `*.a` and `*.b`."""
        self._spend(_STEPS_PER_GLOB)
        if (braces := _BRACES.search(pattern)) is None:
            yield pattern
            return
        for choice in braces[1].split(","):
            yield from self._unbraced(pattern[: braces.start()] + choice + pattern[braces.end() :])

    def _wildcard_matches(self, value: str) -> bool:
        """Whether the first name with a wildcard could stand for one of the files, or for a folder above one."""
        if len(value) > limits.PATH_CHARACTERS or not (wildcard := _WILDCARD.search(value)):
            return False
        start = value.rfind("/", 0, wildcard.start()) + 1
        pattern = folded(value[start:].partition("/")[0])
        entries = {entry for place in self._places(value[:start]) for entry in self._own.entries_in(place)}
        self._spend(_STEPS_PER_FILE * len(pattern) if entries else 0)
        return any("{" in pattern or fnmatchcase(entry, pattern) for entry in entries)

    def _is_ours(self, text: str) -> bool:
        places = self._places(text)
        self._spend(1 + _STEPS_PER_FILE * len(places))
        return any(_is_of_a_process(place) or self._own.includes(place) for place in places)

    def _places(self, text: str) -> list[str]:
        """Where the text may lead, but for places that plainly have nothing to do with Capgate."""
        if text not in self._places_of:
            self._spend(len(text) // _CHARACTERS_PER_STEP)
            # A text is not tried from the folder that it names itself: `..` would then climb twice.
            folders = [folder for folder in self._folders if self._named_by.get(folder) != text]
            found = (place for path in readings(text, self._home) for place in self._resolve(path, folders))
            self._places_of[text] = list(dict.fromkeys(found))
        return self._places_of[text]

    def _resolve(self, path: str, folders: list[str]) -> Iterator[str]:
        for form in self._forms(path):
            if platform.WINDOWS and form.replace("/", "\\").startswith("\\\\"):
                yield form  # Merely resolving it would log in to another machine.
                continue
            if os.path.isabs(form):  # noqa: PTH117
                yield from self._follow(form)
                continue
            names = _SEPARATOR.split(form)
            for folder in folders:
                self._spend(1)
                entries = self._folders[folder]
                is_possible = os.pardir in names or "" in entries or folded(names[0]) in entries
                if is_possible or _exists(_join(folder, names[0])):
                    yield from self._follow(_join(folder, form))

    def _forms(self, path: str) -> set[str]:
        # Node takes `..` out of a path before it follows links, and the system does so afterwards.
        forms = {path, os.path.normpath(path)}
        forms = {form for form in forms if len(form) <= limits.PATH_CHARACTERS and "\0" not in form}
        for form in [form for form in forms if not form.isascii()]:
            # Normalizing takes quadratic time in the number of accents.
            accents = sum(unicodedata.category(character) == "Mn" for character in form)
            self._spend((len(form) * 16 + accents**2) // _CHARACTERS_PER_STEP)
            forms |= {unicodedata.normalize("NFC", form), unicodedata.normalize("NFD", form)}
        return forms

    def _follow(self, path: str) -> Iterator[str]:
        self._spend(2 * len(_SEPARATOR.findall(path)))
        with suppress(OSError, ValueError):
            yield os.path.realpath(path)
            # /proc/self/cwd leads elsewhere for the server than for this process, so it is kept unresolved.
            for name in _PROCESS_FILE.finditer(path):
                self._spend(path.count("/"))
                if _is_of_a_process(place := os.path.realpath(path[: name.start()]) + name[0]):
                    yield place

    def _spend(self, steps: int) -> None:
        checkpoint()
        self._steps += steps
        if self._steps > _STEPS:
            raise Denial(Reason.TOO_LARGE, "The arguments hold too many possible paths to check. Send fewer at a time.")


def screens(config: Config, servers: Servers) -> dict[str, Screen]:
    """For each server that can open this machine's files."""
    own = OwnFiles(config)
    return {name: Screen(config, server, own) for name, server in servers.items() if _is_local(config, server)}


def _is_local(config: Config, server: ServerSettings) -> bool:
    if server.url is None or server.paths:
        return not server.builtin
    try:
        host = (urlsplit(config.expand(server.url)).hostname or "").rstrip(".")
    except (UnsetVariable, ValueError):
        return True
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host.rpartition(".")[2] == "localhost"


def _has_white_space(text: str) -> bool:
    """On a long text, this is over ten times as fast as a regular expression."""
    return bool(text) and text.split(maxsplit=1) != [text]


def _is_of_a_process(path: str) -> bool:
    """The environment and the memory of Capgate's own process hold its secrets."""
    return path.startswith("/proc/") and bool(_PROCESS_FILE.search(path))


def _path_defaults(definition: LiveDefinition) -> JsonObject:
    """The server uses these where an argument is left out."""
    properties = object_at(definition.tool, "inputSchema", "properties")
    paths = (name for name in properties if kind_of(name) is ArgumentKind.PATH)
    return {name: default for name in paths if (default := value_at(properties, (name, "default")))}


def _denial(text: _Text, fault: str) -> Denial:
    return Denial(Reason.ARGUMENT_NOT_ALLOWED, f"Argument {quoted(text.argument)} {fault}.")
