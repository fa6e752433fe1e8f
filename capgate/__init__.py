"""Capability-token authorization for the tool calls of AI agents."""
