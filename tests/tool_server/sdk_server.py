"""An MCP server on the official SDK, with the tools that the conformance suite asks for.

With a port it serves Streamable HTTP to bearers of its own key; /stateless refuses the handshake.
"""

import asyncio
import json
import sys

import mcp_types as types
import uvicorn
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.responses import JSONResponse, Response

KEY = "Bearer the-upstream-key"
TEXT = {"type": "text", "text": "Hello."}
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
RESOURCE = {"type": "resource", "resource": {"uri": "test://a", "mimeType": "text/plain", "text": "Hello."}}
CONTENT = {
    "test_simple_text": [TEXT],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}],
    "test_embedded_resource": [RESOURCE],
    "test_multiple_content_types": [TEXT, IMAGE, RESOURCE],
    "test_error_handling": [TEXT],
    "test_tool_with_progress": [TEXT],
    "test_tool_with_logging": [TEXT],
    "json_schema_2020_12_tool": [TEXT],
    "large": [{"type": "text", "text": "x" * 5 * 2**20}],
    "headers": None,
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"name": {"type": "string", "x-mcp-header": "Name"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


async def list_tools(ctx, params):
    return types.ListToolsResult(tools=[types.Tool(name=n, description=n, input_schema=SCHEMA) for n in CONTENT])


async def call_tool(ctx, params):
    for step in range(3) if params.name.endswith(("progress", "logging")) else ():
        await ctx.session.report_progress(50 * step, 100)
        await ctx.session.send_log_message("info", f"Step {step}.")
        await asyncio.sleep(0.05)
    content = CONTENT[params.name] or [{"type": "text", "text": json.dumps(dict(ctx.request.headers))}]
    return types.CallToolResult(content=content, is_error=params.name == "test_error_handling")


server = Server("sdk", on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_http(port):
    manager = StreamableHTTPSessionManager(server)

    async def app(scope, receive, send):
        headers, answer = dict(scope["headers"]), manager.handle_request
        if headers.get(b"authorization") != KEY.encode():
            answer = Response(status_code=401)
        elif scope["path"] == "/stateless" and b"mcp-method" not in headers:
            answer = JSONResponse({"jsonrpc": "2.0", "id": 1, "error": {"code": -32022, "message": "Too old."}}, 400)
        await answer(scope, receive, send)

    async with manager.run():
        await uvicorn.Server(uvicorn.Config(app, port=port, lifespan="off", log_level="error")).serve()


if __name__ == "__main__":
    asyncio.run(serve_http(int(sys.argv[1])))
