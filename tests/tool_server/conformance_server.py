"""An MCP server on the official SDK, with the resources and prompts that the conformance suite asks for."""

import mcp_types as types
from mcp.server import MCPServer

server = MCPServer("conformance", instructions="Read before you write.")


def from_user(content):
    return [{"role": "user", "content": content}]


@server.resource("test://static-text", mime_type="text/plain", description="A text.")
def static_text() -> str:
    return "Hello."


@server.resource("test://static-binary", mime_type="image/png", description="An image.")
def static_binary() -> bytes:
    return b"\x89PNG"


@server.resource("test://template/{id}/data", mime_type="text/plain", description="A record.")
def record(id: str) -> str:
    return f"Record {id}."


@server.prompt(description="A greeting.")
def test_simple_prompt():
    return "Hello."


@server.prompt(description="Repeats its arguments.")
def test_prompt_with_arguments(arg1: str, arg2: str):
    return f"{arg1} and {arg2}."


@server.prompt(description="Holds a resource.")
def test_prompt_with_embedded_resource(resourceUri: str):
    return from_user(types.EmbeddedResource(resource=types.TextResourceContents(uri=resourceUri, text="Hello.")))


@server.prompt(description="Holds an image.")
def test_prompt_with_image():
    return from_user(types.ImageContent(data="AAAA", mime_type="image/png"))


if __name__ == "__main__":
    server.run()
