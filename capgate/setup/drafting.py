"""The text of an imported config. Whatever a server or a client's file says stays inside one string or one comment."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from authz.common.ijson import JsonObject
from authz.common.text import visible
from authz.common.tools import DEFERRED_ONLY
from capgate.setup.entries import Server
from capgate.setup.paths import path_arguments, suggested_paths
from capgate.yamltext import inline, string_literal
from tool_server.changes import schema_fault

Treatment = Literal["allowed", "approval", "withheld"]

_LONGEST_TOOL_NAME = 128
_DESCRIPTION_CHARACTERS = 100

_HEADER = """\
# Made by `capgate init --from`, as a start. Review it:
# - A tool is allowed if its server calls it read-only. That is the server's own claim, which nothing checks.
# - Any other call waits 45 seconds for you to approve it, in `capgate approvals watch`.
# - Delete the tools that you do not need, and narrow the rest with `args:`. Then run `capgate policy check`.

version: 1
"""


def config_text(servers: Sequence[Server], profiles: Mapping[str, Sequence[Server]], env_file: str | None) -> str:
    lines = [_HEADER]
    if env_file:
        lines += [f"env_file: {env_file}    # the values of ${{NAME}}: private, and ignored by git", ""]
    lines += ["servers:", *_indented(line for server in servers for line in _server(server))]
    if profiles:
        lines += ["", "profiles:"]
    for name, members in profiles.items():
        grants = [line for server in members for tool in server.tools for line in _grant(server, tool)]
        granted = any(line and not line.startswith("#") for line in grants)
        lines += [f"  {inline(name)}:    # no budget, so that a session can last for days"]
        lines += ["    tools:" if granted else "    tools: {}", *_indented(grants[:-1], 6), ""]
    return "\n".join(lines).rstrip() + "\n"


def treatment(name: str, definition: JsonObject) -> Treatment:
    if _why_withheld(name, definition):
        return "withheld"
    is_read_only = (definition.get("annotations") or {}).get("readOnlyHint") is True
    return "allowed" if is_read_only and not _is_deferred_only(definition) else "approval"


def _server(server: Server) -> Iterator[str]:
    if not server.settings:
        return
    lines = [f"{inline(server.name)}:", *(f"  {key}: {inline(value)}" for key, value in server.settings.items())]
    if server.problem:
        # Left in, it would hold up every session's start, and its names might clash once it does start.
        yield "# This one did not start. Once it is mended: uncomment it, run `capgate pin`, and grant its tools."
        yield from (f"# {line}" for line in lines)
        return
    yield from lines
    if "paths" in server.settings:
        yield "  # It was given a folder that holds Capgate's keys and secrets. `paths` keeps its arguments off them."
    elif paths := suggested_paths(server):
        yield "  # If these arguments name files on this machine, uncomment this before you write `path:` rules:"
        yield f"  # paths: {inline(paths)}"


def _grant(server: Server, name: str) -> Iterator[str]:
    definition, tool = server.tools[name], inline(f"{server.name}/{name}")
    if description := " ".join(str(definition.get("description") or "").split()):
        cut = "…" if len(description) > _DESCRIPTION_CHARACTERS else ""
        yield f"# The server says: {string_literal(description[:_DESCRIPTION_CHARACTERS] + cut)}"
    if arguments := path_arguments(definition):
        yield f"# Likely paths: {', '.join(map(inline, arguments))}"
    match treatment(name, definition):
        case "withheld":
            yield f"# {tool} is not granted: {_why_withheld(name, definition)}."
        case "allowed":
            yield f"{tool}: {{}}    # read-only, by the server's own claim"
        case "approval":
            yield f"{tool}:"
            yield f"  approval: {{{'deferred: true' if _is_deferred_only(definition) else 'wait: 45s'}}}"
    yield ""


def _why_withheld(name: str, definition: JsonObject) -> str | None:
    if "*" in name:
        return "its name would be a glob over other tools"
    if not name or len(name) > _LONGEST_TOOL_NAME or visible(name) != name:
        return "its name is empty, too long, or holds invisible characters"
    return "its schema cannot be checked (see `capgate pin`)" if schema_fault(definition) else None


def _is_deferred_only(definition: JsonObject) -> bool:
    return bool((definition.get("_meta") or {}).get(DEFERRED_ONLY))


def _indented(lines: Iterable[str], spaces: int = 2) -> Iterator[str]:
    return (" " * spaces + line if line else "" for line in lines)
