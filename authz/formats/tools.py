"""Tool names and definitions, as both the tool server and authz know them."""

from authz.formats.ijson import JsonObject

Pins = dict[str, dict[str, JsonObject]]
"""By server, then by the server's own name for it, each tool's MCP definition."""

DEFERRED_ONLY = "capgate/deferredOnly"
"""True in a definition's `_meta` when the tool may be granted only with a deferred approval."""


def server_of(tool: str) -> str:
    return tool.partition("/")[0]
