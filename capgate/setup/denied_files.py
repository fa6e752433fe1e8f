"""The files that Claude Code and Cursor deny to their own tools, as globs for a server's `not_path`."""

import re
from pathlib import Path

from authz.formats.ijson import JsonObject
from capgate.setup.entries import Server
from capgate.setup.paths import declared_paths
from tool_server.source import claims_read_only

# Capgate's globs have only * and **. Any other wildcard becomes a *, which denies more and never less.
_WILDCARDS = re.compile(r"(\[[^]]*\]|\{[^}]*\}|[*?{}\\])+")


def path_constraints(server: Server, definition: JsonObject) -> JsonObject:
    """The `args` of a grant that keep the denied files from this tool."""
    rules = [rule for rule in server.switches.files_off if rule.denies_reading or not claims_read_only(definition)]
    folders = [*server.roots, *([server.project] if server.project else [])]
    globs = list(dict.fromkeys(glob for rule in rules for glob in _globs(rule.pattern, folders)))
    arguments = declared_paths(server, definition) if globs else []
    return {name: {"not_path": globs, "optional": True} for name in arguments}


def _globs(pattern: str, folders: list[str]) -> list[str]:
    """The patterns are those of .gitignore: a name alone stands at any depth, and a folder includes what it holds."""
    if pattern.startswith("//"):
        return [_glob(pattern)]
    if pattern.startswith("~/"):
        return [_glob(f"{Path.home().resolve().as_posix()}/{pattern[2:]}")]
    depth = "" if "/" in pattern.removeprefix("./").rstrip("/") else "**/"
    globs = [_glob(f"{Path(folder).resolve().as_posix()}/{depth}{pattern}") for folder in folders]
    # One leading slash is the project to Claude Code, and the root of the disk to Cursor.
    return globs + ([_glob(pattern)] if pattern.startswith("/") else [])


def _glob(path: str) -> str:
    segments: list[str] = []
    for segment in f"{path}/**".split("/"):
        if segment == "..":
            del segments[-1:]
        elif segment == "**":
            segments += [segment] if segments[-1:] != [segment] else []
        elif segment not in ("", "."):
            segments.append(_WILDCARDS.sub("*", segment))
    return ("/" if path.startswith("/") else "") + "/".join(segments)
