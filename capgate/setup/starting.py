"""Starting the imported servers to learn what they offer, and finding out what an entry left unsaid."""

from collections.abc import Awaitable, Callable

from authz.config.file import Config
from authz.vocabulary.errors import CapgateError
from capgate.setup.entries import Server
from tool_server.pinning import discover
from tool_server.upstream.errors import LoginNeeded

LogIn = Callable[[Config, str], Awaitable[bool]]
"""Offers the user a server's login, and gives whether it was made. Raises CapgateError if it fails."""


async def start(config: Config, servers: list[Server], log_in: LogIn) -> list[Server]:
    """Gives the servers that started, each with its definitions. The others get their problem."""
    errors = await _ask(config, servers)

    # Clients try both transports for a URL, unless its entry names one.
    unsure = [each for each in servers if each.may_be_sse and not isinstance(errors.get(each.name), LoginNeeded | None)]
    for server in unsure:
        _switch_transport(server)
    again = await _ask(config, unsure)
    for server in unsure:
        if server.name not in again:
            del errors[server.name]
        elif isinstance(again[server.name], LoginNeeded):
            errors[server.name] = again[server.name]
        else:
            _switch_transport(server)

    for server in servers:
        if isinstance(errors.get(server.name), LoginNeeded) and server.may_log_in:
            server.settings.setdefault("oauth", True)
            try:
                if await log_in(_with_servers(config, [server]), server.name):
                    del errors[server.name]
                    errors |= await _ask(config, [server])
            except CapgateError as error:
                errors[server.name] = error
            server.needs_login = server.name in errors
        if fault := errors.get(server.name):
            only_waits = server.needs_login and isinstance(fault, LoginNeeded)
            server.problem = "It needs a login." if only_waits else str(fault)
    return [server for server in servers if not server.problem]


async def _ask(config: Config, servers: list[Server]) -> dict[str, CapgateError]:
    found = await discover(_with_servers(config, servers), [server.name for server in servers])
    for server in servers:
        server.tools = found.definitions.get(server.name, {})
        server.capabilities = found.capabilities.get(server.name, {})
    return found.errors


def _with_servers(config: Config, servers: list[Server]) -> Config:
    """Changes the config in memory only."""
    config.data["servers"] = {server.name: server.settings for server in servers}
    return config


def _switch_transport(server: Server) -> None:
    if not server.settings.pop("transport", None):
        server.settings["transport"] = "sse"
