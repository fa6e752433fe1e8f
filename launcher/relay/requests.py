"""Which requests the relay passes on: inference, on the configured model, with nothing for the provider to fetch."""

from collections.abc import Iterator
from typing import Any

from authz.common import ijson, limits
from authz.common.reasons import Denial
from authz.common.text import quoted
from launcher.relay.provider import Provider

REQUEST_BYTES = 32 * limits.MIB
ROUTES = {
    "openai": ("/chat/completions", "/responses", "/embeddings"),
    "anthropic": ("/messages", "/messages/count_tokens"),
}

# A provider that searches, fetches or calls MCP servers for the agent would be its way out of the sandbox.
_HOSTED_FIELDS = ("mcp_servers", "web_search_options", "search_parameters", "plugins", "container", "models")
_OWN_TOOL_TYPES = ("function", "custom")
_CONTENT_FIELDS = ("messages", "input", "system", "prompt")
_LINK_FIELDS = ("url", "image_url", "file_url", "audio_url", "video_url", "file_data")


class Rejected(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


def route_of(provider: Provider, method: bytes, target: bytes) -> str:
    """One of ROUTES. Nothing that the agent wrote becomes part of the provider's URL."""
    for route in ROUTES[provider.api]:
        if method == b"POST" and target.partition(b"?")[0] == f"/v1{route}".encode():
            return route
    served = ", ".join(f"/v1{route}" for route in ROUTES[provider.api])
    raise Rejected(404, "route_not_relayed", f"The relay serves only POST to {served}.")


def checked_body(provider: Provider, body: bytes) -> bytes:
    """Written anew from what was checked, so the provider cannot read it another way."""
    try:
        request = ijson.parse_object(body, REQUEST_BYTES, "The request's contents")
    except Denial as denial:
        raise Rejected(400, "invalid_request", str(denial)) from None
    names = (provider.name, *provider.other_names)
    if request.get("model") not in names:
        asked = quoted(request.get("model"))
        raise Rejected(403, "model_not_relayed", f"The model {asked} is not configured. Ask for {' or '.join(names)}.")
    if hosted := _hosted_feature(request):
        message = f"The relay does not pass on {hosted}: the provider would act outside the session. Leave it out."
        raise Rejected(403, "hosted_feature", message)
    return ijson.dump(request)


def _hosted_feature(request: ijson.JsonObject) -> str | None:
    for name in _HOSTED_FIELDS:
        if request.get(name) is not None:
            return quoted(name)
    if isinstance(request.get("prompt"), dict):
        return "a stored prompt, which may bring tools of its own"
    for part in (request, *_parts([request.get(name) for name in _CONTENT_FIELDS])):
        tools = part.get("tools") or []
        for tool in tools if isinstance(tools, list) else [tools]:
            kind = tool.get("type", "custom") if isinstance(tool, dict) else tool
            if kind not in _OWN_TOOL_TYPES:
                return f"a tool of type {quoted(kind)}"
        if any(_is_link(part.get(name)) for name in _LINK_FIELDS):
            return "an image or a file given by URL"
    return None


def _parts(node: Any) -> Iterator[ijson.JsonObject]:
    if isinstance(node, list):
        for item in node:
            yield from _parts(item)
    elif isinstance(node, dict):
        yield node
        for name, value in node.items():
            # The arguments of an earlier tool call are only text to the provider.
            if (name, node.get("type")) != ("input", "tool_use"):
                yield from _parts(value)


def _is_link(value: Any) -> bool:
    return isinstance(value, str) and ":" in value and not value.startswith("data:")
