"""Telling, from names and schemas, which arguments of a server's tools are files on this machine."""

from collections.abc import Container
from typing import Any

from authz.formats.ijson import JsonObject
from authz.formats.tools import is_about_a_remote_store, tools_among
from authz.formats.values import object_at, value_at
from capgate.setup.entries import Server
from tool_server.files.kinds import ArgumentKind, kind_of, words_of

_PATH_FORMATS = ("path", "file-path", "directory-path")
_ENDS_OF_A_MOVE = {"source", "destination"}
_MAY_BE_REMOTE = {"repo", "repository"}
# A schema may refer to itself, so the search through it is bounded.
_DEEPEST, _MOST_BRANCHES = 5, 8
_SECRET_FILES = [
    *(f"**/{name}" for name in (".env", ".env.*", ".netrc", ".npmrc", ".pypirc", ".git-credentials", "*.pem")),
    *(f"**/{folder}/**" for folder in (".ssh", ".aws", ".gnupg", ".kube")),
    *(f"!**/.env.{template}" for template in ("example", "sample", "template")),
]


def path_arguments(definition: JsonObject) -> list[str]:
    """A field of an argument that is an object, or a list of objects, is named `argument.field`."""
    is_about_files = _names_files(definition["name"])
    found = []
    for name, schema in _properties(definition).items():
        fields = _fields(schema, definition["inputSchema"])
        if not fields and _is_path(name, schema, is_about_files):
            found.append(name)
        holds_files = is_about_files or _names_files(name)
        found += [
            f"{name}.{field}"
            for field, inner in fields.items()
            # Unless the tool is about files, a nested `path` may as well be a place in a JSON document or a URL.
            if _is_path(field, inner, holds_files) and (holds_files or field != "path")
        ]
    return found


def _names_files(name: str) -> bool:
    return any(kind_of(word) is ArgumentKind.PATH for word in words_of(name))


def _is_path(name: str, schema: Any, is_about_files: bool) -> bool:
    return (
        _may_be_text(schema)
        and name not in _MAY_BE_REMOTE
        and (
            kind_of(name) in (ArgumentKind.PATH, ArgumentKind.WORKPLACE)
            # `source` and `destination` could be anything, unless the tool is about files.
            or (is_about_files and name in _ENDS_OF_A_MOVE)
            or schema.get("format") in _PATH_FORMATS
        )
    )


def found_paths(server: Server) -> JsonObject | None:
    """The `paths:` setting of a local server."""
    if "command" not in server.settings:
        return None
    tools = tools_among(server.tools).values()
    # `paths` makes a value absolute, which would garble a path inside a repository on GitHub or a bucket.
    remote = {name for tool in tools if is_about_a_remote_store(_all_names(tool)) for name in path_arguments(tool)}
    arguments = dict.fromkeys(name for tool in tools for name in path_arguments(tool) if name not in remote)
    entries = [
        _path_entry(name, [tool for tool in tools if name in path_arguments(tool)], arguments) for name in arguments
    ]
    if not entries:
        return None
    # `deny` refuses a whole folder that holds a secret file, and so would refuse every call to a git server.
    takes_folders = any(isinstance(entry, dict) and entry.get("folders") for entry in entries)
    return {"root": server.roots, "args": entries} | ({} if takes_folders else {"deny": _SECRET_FILES})


def declared_paths(server: Server, definition: JsonObject) -> list[str]:
    """The arguments of this tool that are listed under its server's `paths`."""
    entries = server.settings.get("paths", {}).get("args", ())
    names = (entry["name"] if isinstance(entry, dict) else entry for entry in entries)
    own = {*_properties(definition), *path_arguments(definition)}
    return [name for name in names if name in own]


def _path_entry(name: str, tools: list[JsonObject], declared: Container[str]) -> JsonObject | str:
    """An argument such as `repo_path` names the folder that a tool works in. Its other paths start there."""
    if kind_of(name.rpartition(".")[2]) is ArgumentKind.WORKPLACE:
        return {"name": name, "folders": True}
    shared = set.intersection(*(set(path_arguments(tool)) for tool in tools))
    bases = [
        each for each in shared if each in declared and "." not in each and kind_of(each) is ArgumentKind.WORKPLACE
    ]
    return {"name": name, "relative_to": bases[0]} if len(bases) == 1 else name


def _properties(definition: JsonObject) -> JsonObject:
    return object_at(definition, "inputSchema", "properties")


def _all_names(definition: JsonObject) -> list[str]:
    """The names of the tool's arguments, and of their fields."""
    root = definition["inputSchema"]
    return [each for name, schema in _properties(definition).items() for each in (name, *_fields(schema, root))]


def _fields(schema: Any, root: JsonObject, depth: int = _DEEPEST) -> JsonObject:
    """The fields of an object, seen through lists, unions and references."""
    if not isinstance(schema, dict) or depth == 0:
        return {}
    if isinstance(schema.get("properties"), dict):
        return dict(schema["properties"])
    inner = [schema.get("items")]
    if isinstance(reference := schema.get("$ref"), str):
        inner.append(value_at(root, tuple(reference.split("/")[1:])))
    if isinstance(branches := schema.get("anyOf") or schema.get("oneOf"), list):
        inner += branches[:_MOST_BRANCHES]
    return {name: field for each in inner for name, field in _fields(each, root, depth - 1).items()}


def _may_be_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    if schema.get("type") == "array":
        return _may_be_text(schema.get("items", {}))
    is_closed_list = "enum" in schema or "$ref" in schema
    return not is_closed_list and schema.get("type") not in ("object", "boolean", "integer", "number")
