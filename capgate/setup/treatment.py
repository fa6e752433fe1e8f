"""What the draft does with each tool, and why."""

from typing import Literal, NamedTuple

from authz.formats.ijson import JsonObject
from authz.formats.schemas import schema_fault
from authz.formats.text import quoted, visible
from authz.formats.tools import GET_PROMPT, INSTRUCTIONS, READ_RESOURCE, is_deferred_only, is_reserved
from authz.formats.values import list_at, value_at
from capgate.setup.entries import Server
from capgate.setup.harmless import has_plain_fields, hides_its_arguments, open_arguments
from capgate.setup.paths import declared_paths, path_arguments
from capgate.setup.switches import first_source
from tool_server.files.kinds import words_of
from tool_server.source import claims_read_only

_LONGEST_TOOL_NAME = 128
_OF_AN_OUTPUT = {"out", "output", "dest", "destination", "save", "export", "download"}


class Treatment(NamedTuple):
    kind: Literal["allowed", "approval", "withheld"]
    why: str = ""
    """Empty for the plain cases: a harmless read-only tool, and one that does not claim to be read-only."""
    unbounded: tuple[str, ...] = ()
    """The arguments that make a read-only tool ask."""
    only_if_given: bool = False
    """Whether a call asks only if it has one of `unbounded` or, where that is empty, any argument."""


# The two lists take no arguments, and are allowed.
_RESERVED = {
    READ_RESOURCE: Treatment("approval", '"uri" may name a file or a URL', ("uri",)),
    GET_PROMPT: Treatment("approval", "a prompt's arguments take free text", ("arguments",), only_if_given=True),
}


def grantable(server: Server) -> list[str]:
    """Its tools, and the names for its resources and prompts. Instructions need no grant."""
    return [name for name, each in server.tools.items() if name != INSTRUCTIONS or not is_reserved(name, each)]


def treatment(server: Server, name: str) -> Treatment:
    definition = server.tools[name]
    if source := first_source(server.switches.tools_off, server.client_name, name):
        return Treatment("withheld", f"it is turned off by {source}")
    if not is_reserved(name, definition) and (why := _why_unusable(name, definition)):
        return Treatment("withheld", why)
    if source := first_source(server.switches.tools_asked, server.client_name, name):
        return Treatment("approval", f"of {source}")
    if is_reserved(name, definition):
        return _RESERVED.get(name, Treatment("allowed"))
    only_reads = claims_read_only(definition) and not is_deferred_only(definition)
    if hides_its_arguments(definition["inputSchema"]):
        return Treatment("approval", "its schema lists no arguments, so it may take any", only_if_given=only_reads)
    if not only_reads:
        return Treatment("approval")
    return _of_read_only(server, definition)


def may_reuse_approval(server: Server, name: str) -> bool:
    """Whether a person may approve the tool for a whole session. The client's own "always ask" is kept as it is."""
    definition = server.tools[name]
    is_destructive = value_at(definition, ("annotations", "destructiveHint")) is True
    is_always_asked = first_source(server.switches.tools_asked, server.client_name, name)
    is_unknown = not is_reserved(name, definition) and hides_its_arguments(definition["inputSchema"])
    return not (is_destructive or is_always_asked or is_unknown or is_deferred_only(definition))


def _of_read_only(server: Server, definition: JsonObject) -> Treatment:
    schema = definition["inputSchema"]
    if not has_plain_fields(schema):
        return Treatment("approval", "its schema does not list its arguments plainly")
    required = list_at(schema, "required")
    paths = {part for name in path_arguments(definition) for part in (name, name.partition(".")[0])}
    # A "read-only" tool may still write its output to an optional path, so `paths` does not make that harmless.
    declared = declared_paths(server, definition)
    bounded = [name for name in declared if name in required and _OF_AN_OUTPUT.isdisjoint(words_of(name))]
    if not (found := open_arguments(definition, bounded)):
        return Treatment("allowed")
    why = ", ".join(f"{quoted(name)} takes {what}" for name, what in found.items())
    # Without its optional path, a tool may go through all that its server serves.
    may_reach_config = server.holds_config and any(name in paths for name in found)
    return Treatment("approval", why, tuple(found), not may_reach_config and not any(n in required for n in found))


def _why_unusable(name: str, definition: JsonObject) -> str | None:
    if "*" in name:
        return "its name would be a glob over other tools"
    if not name or len(name) > _LONGEST_TOOL_NAME or visible(name) != name:
        return "its name is empty, too long, or holds invisible characters"
    return "its schema cannot be checked (see `capgate pin`)" if schema_fault(definition["inputSchema"]) else None
