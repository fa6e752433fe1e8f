"""Guessing, from names and schemas, which arguments of a server's tools are files."""

import os
import re
from pathlib import Path
from typing import Any

from authz.common.ijson import JsonObject
from capgate.setup.entries import Server
from tool_server.files.names import is_within

_PATH_WORD = re.compile(r"(file|dir)?(path|name)s?(?<!^name)(?<!^names)|(file|folder|dir)s?|director(y|ies)|cwd")
_PATH_FORMATS = ("path", "file-path", "directory-path")
_ENDS_OF_A_MOVE = {"source", "destination"}


def path_arguments(definition: JsonObject) -> list[str]:
    properties = definition["inputSchema"].get("properties")
    if not isinstance(properties, dict):
        return []
    # `source` and `destination` could be anything, unless the tool is about files.
    moves = _ENDS_OF_A_MOVE if any(map(_PATH_WORD.fullmatch, _words(definition["name"]))) else set()
    return [
        name
        for name, schema in properties.items()
        if _may_be_text(schema)
        and (name in moves or _PATH_WORD.fullmatch(_words(name)[-1]) or schema.get("format") in _PATH_FORMATS)
    ]


def suggested_paths(server: Server) -> JsonObject | None:
    """A `paths:` setting for a local server."""
    arguments = dict.fromkeys(name for tool in server.tools.values() for name in path_arguments(tool))
    if not arguments or "command" not in server.settings:
        return None
    return {"root": server.folders or [server.settings.get("cwd", ".")], "args": list(arguments)}


def serves(server: Server, folder: Path) -> bool:
    return any(is_within(os.path.realpath(folder), os.path.realpath(given)) for given in server.folders)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)] or [""]


def _may_be_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    if schema.get("type") == "array":
        return _may_be_text(schema.get("items", {}))
    return schema.get("type") not in ("object", "boolean", "integer", "number")
