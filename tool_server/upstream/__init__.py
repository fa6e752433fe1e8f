"""Other people's MCP servers, unmodified, on stdio or Streamable HTTP."""
