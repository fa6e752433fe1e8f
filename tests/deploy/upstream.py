"""An MCP server on stdio, with one tool that gives back the trace context that it was called in."""

from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("upstream")


@server.tool()
def trace(secret: str, context: Context) -> str:
    return context.request_context.meta["traceparent"]


server.run()
