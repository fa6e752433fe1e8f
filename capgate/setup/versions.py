"""Noticing a command that fetches the newest release of its server at each start."""

import re
from itertools import dropwhile
from pathlib import PureWindowsPath

_RUNNERS = {"npx": "@", "bunx": "@", "pnpx": "@", "dlx": "@", "uvx": "==", "pipx": "=="}
_NAMES_THE_PACKAGE = ("--package", "--from", "--spec")
_TAKES_A_VALUE = ("--with", "--python", "--index", "--index-url", "--default-index", "--registry", "--directory")
_PACKAGE = re.compile(r"(?P<name>(@[\w.-]+/)?\w[\w.-]*(\[[\w,-]+\])?)(?P<version>[@=<>~!].*)?")
_EXACT = re.compile(r"@v?\d+\.\d+\.\d+[\w.+-]*|==\d[\w.+!]*")


def version_warning(words: list[str]) -> str | None:
    rest = list(dropwhile(lambda word: PureWindowsPath(word).stem not in _RUNNERS, words))
    if not rest:
        return None
    runner = PureWindowsPath(rest[0]).stem
    found = _PACKAGE.fullmatch(_package(runner, rest[1:]))
    if not found or _EXACT.fullmatch(found["version"] or ""):
        return None
    return (
        "Its command names no exact version, so a new release may change its tools, which are then hidden until you "
        f"run `capgate pin`. In `command`, write {found['name']}{_RUNNERS[runner]}VERSION."
    )


def _package(runner: str, arguments: list[str]) -> str:
    words = iter(arguments)
    for word in words:
        flag, _, value = word.partition("=")
        if flag in _NAMES_THE_PACKAGE or (flag == "-p" and runner != "uvx"):
            return value or next(words, "")
        if word in (*_TAKES_A_VALUE, "-p"):
            next(words, "")
        elif not word.startswith("-") and word != "run":
            return word
    return ""
