"""What `capgate init` writes: a shipped example, or a config made from an MCP client's servers."""
