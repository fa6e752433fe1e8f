"""MCP in front, the guard in the middle, tool sources behind."""
