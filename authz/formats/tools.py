"""Tool names and definitions, as both the tool server and authz know them."""

from collections.abc import Iterable

from authz.formats.ijson import JsonObject
from authz.formats.values import object_at

Pins = dict[str, dict[str, JsonObject]]
"""By server, then by the server's own name for it, each tool's MCP definition, and the reserved entries."""

DEFERRED_ONLY = "capgate/deferredOnly"
"""True in a definition's `_meta` when the tool may be granted only with a deferred approval."""

READ_RESOURCE = "resources.read"
LIST_RESOURCES = "resources.list"
LIST_PROMPTS = "prompts.list"
GET_PROMPT = "prompts.get"
INSTRUCTIONS = "server.instructions"
"""Holds a server's instructions under the key `instructions`. It is pinned, but never granted or called."""

RESERVED_NAMES = (READ_RESOURCE, LIST_RESOURCES, LIST_PROMPTS, GET_PROMPT, INSTRUCTIONS)
"""What a server offers besides tools is pinned, granted and called under these names."""


def server_of(tool: str) -> str:
    return tool.partition("/")[0]


def is_reserved(name: str, definition: JsonObject | None) -> bool:
    """Whether `name`, without its server, stands for resources, prompts or instructions and not for a tool.

    A server may have a real tool with one of these names, which then stays a tool. A tool is always pinned under the
    `name` in its definition, and a reserved entry never is, so no server can pass off one as the other.
    Give None for a name that is not pinned.
    """
    return name in RESERVED_NAMES and (definition is None or definition.get("name") != name)


def is_deferred_only(definition: JsonObject) -> bool:
    return bool(object_at(definition, "_meta").get(DEFERRED_ONLY))


def tools_among(definitions: dict[str, JsonObject]) -> dict[str, JsonObject]:
    """One server's pins without the reserved entries."""
    return {name: definition for name, definition in definitions.items() if not is_reserved(name, definition)}


def instructions_among(definitions: dict[str, JsonObject]) -> str:
    """The instructions in one server's pins, or an empty text."""
    definition = definitions.get(INSTRUCTIONS, {})
    text = definition.get("instructions")
    return text if isinstance(text, str) and is_reserved(INSTRUCTIONS, definition) else ""


def is_about_a_remote_store(arguments: Iterable[str]) -> bool:
    """A guess from the names of a tool's arguments. The paths of such a tool are not files on this machine."""
    stores = {"owner", "repo", "bucket", "projectid", "driveid", "siteid", "vault", "namespace"}
    return any(name.lower().replace("_", "").replace("-", "") in stores for name in arguments)
