"""For authors of Python MCP servers: have Capgate guard your tools, with facts about your resources."""

from collections.abc import Callable
from typing import Any, TypeVar

from mcp.server import MCPServer, Server

from tool_server.upstream.hosted import Describer, Hosted

D = TypeVar("D", bound=Describer)


class Guard(Hosted):
    """Your server, ready to be named in capgate.yaml as `python: billing.py:guard`.

        server = MCPServer("billing")
        guard = Guard(server)

        @guard.facts("refund")
        def invoice(arguments: dict[str, Any]) -> dict[str, Any]:
            return {"customer": owner_of(arguments["invoice"])}

    `capgate mcp`, `run` and `serve tools` then serve it, and no call reaches a tool before authz has allowed it.
    """

    def __init__(self, server: MCPServer[Any] | Server[Any]) -> None:
        if not isinstance(server, MCPServer | Server):
            raise TypeError(f"Guard takes an MCPServer or a low-level Server, not {type(server).__name__}.")
        super().__init__(server)

    def facts(self, tool: str, *more_tools: str) -> Callable[[D], D]:
        """Registers a function, plain or async, from a call's arguments to facts about the resource that it names.

        Conditions read the facts as `resource`, and an approval is void once they change. The function runs before
        the decision, so it must change nothing. The arguments fit the tool's schema. If it raises, the call is denied.
        """
        return _registering(self._facts, (tool, *more_tools))

    def preview(self, tool: str, *more_tools: str) -> Callable[[D], D]:
        """Like `facts`, for what an approver should see beside the arguments. The agent never sees it."""
        return _registering(self._previews, (tool, *more_tools))


def _registering(describers: dict[str, Describer], tools: tuple[str, ...]) -> Callable[[D], D]:
    if not all(isinstance(tool, str) for tool in tools):
        raise TypeError('Name the tools, as in @guard.facts("refund").')

    def register(describer: D) -> D:
        if taken := describers.keys() & tools:
            raise ValueError(f'"{min(taken)}" already has such a function. Merge the two.')
        describers.update(dict.fromkeys(tools, describer))
        return describer

    return register
