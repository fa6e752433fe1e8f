"""A bare pass-through proxy on the SDK, which checks nothing. Usage: proxy.py COMMAND..."""

import sys

import anyio
import mcp_types as types
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server


async def main():
    parameters = StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])
    async with stdio_client(parameters) as streams, ClientSession(*streams) as upstream:
        await upstream.initialize()

        async def list_tools(context, params):
            return await upstream.list_tools()

        async def call_tool(context, params):
            return await upstream.send_request(types.CallToolRequest(params=params), types.CallToolResult)

        server = Server("proxy", on_list_tools=list_tools, on_call_tool=call_tool)
        async with stdio_server() as own:
            await server.run(*own, server.create_initialization_options())


anyio.run(main)
