"""What a token may see, under the names that the agent knows."""

import json
from collections import Counter
from contextlib import suppress
from functools import cached_property

from authz.client import Connection
from authz.client.wire import REASONS
from authz.formats.ijson import JsonObject
from authz.formats.tools import is_reserved, server_of
from authz.v1 import decision_pb2 as pb
from authz.vocabulary.errors import CapgateError, Refused, Unavailable
from authz.vocabulary.reasons import Reason
from tool_server.hooks import TokenSource
from tool_server.settings import Servers, agent_name
from tool_server.source import Actor

TOKEN_REFUSED = (Reason.TOKEN_EXPIRED, Reason.TOKEN_INVALID, Reason.REVOKED)


class TokenRefused(Refused):
    """The token is invalid, has expired or is revoked."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class GrantedTools:
    def __init__(self, listing: pb.ListToolsResponse, servers: Servers) -> None:
        self.listing = listing
        self.servers = [name for name in listing.servers if name in servers]
        """Those of the granted servers that this process serves."""
        self._settings = servers

    @cached_property
    def tools(self) -> dict[str, pb.PinnedTool]:
        """A name that two tools would share stands for neither."""
        ours = [
            tool for tool in self.listing.tools if server_of(tool.name) in self._settings and not _is_reserved(tool)
        ]
        names = [agent_name(self._settings, tool.name) for tool in ours]
        uses = Counter(names)
        return {name: tool for name, tool in zip(names, ours, strict=True) if uses[name] == 1}

    @cached_property
    def reserved(self) -> dict[str, pb.PinnedTool]:
        """What it may do with resources and prompts, by full name, such as `wiki/resources.read`."""
        return {
            each.name: each
            for each in self.listing.tools
            if server_of(each.name) in self._settings and _is_reserved(each)
        }

    @cached_property
    def own_upstreams(self) -> int:
        """How many processes or connections the session has to itself."""
        return sum(not (self._settings[name].builtin or self._settings[name].pool) for name in self.servers)

    @property
    def actor(self) -> Actor:
        return Actor(self.listing.principal, tuple(self.listing.tickets), self.listing.session)

    @property
    def instructions(self) -> str | None:
        """The pinned instructions of its servers. Where there are several servers, each text has a heading."""
        texts = {server: text for server in self.servers if (text := self.listing.instructions.get(server))}
        if len(self.servers) > 1:
            texts = {server: f"{self._heading(server)}\n\n{text}" for server, text in texts.items()}
        return "\n\n".join(texts.values()) or None

    def servers_with(self, reserved_name: str) -> list[str]:
        return [server for server in self.servers if f"{server}/{reserved_name}" in self.reserved]

    def definition(self, name: str) -> JsonObject:
        pinned: JsonObject = json.loads(self.tools[name].definition_json)
        return pinned | {"name": name}

    def schema_with_headers(self, name: str) -> JsonObject | None:
        """The tool's input schema, if it may ask for arguments to be repeated in HTTP headers."""
        if name not in self.tools or b"x-mcp-header" not in self.tools[name].definition_json:
            return None
        return self.definition(name).get("inputSchema")

    def _heading(self, server: str) -> str:
        prefix = self._settings[server].prefix
        return f"# Server {server}" + (f" (the names of its tools begin with {prefix})" if prefix else "")


def _is_reserved(pinned: pb.PinnedTool) -> bool:
    name = pinned.name.partition("/")[2]
    return is_reserved(name, None) and is_reserved(name, json.loads(pinned.definition_json))


async def list_granted(connection: Connection, token: str) -> pb.ListToolsResponse:
    """Raises TokenRefused or Unavailable."""
    request = pb.ListToolsRequest(token=token)
    listing: pb.ListToolsResponse = await connection.decisions.ListTools(request, timeout=connection.endpoint.timeout)
    reason = REASONS.from_wire.get(listing.reason, Reason.UNAVAILABLE)
    if reason is Reason.ALLOWED:
        return listing
    if reason in TOKEN_REFUSED or reason is Reason.TOO_LARGE:
        raise TokenRefused(reason, listing.message or f"The token is refused ({reason}).")
    raise Unavailable(listing.message or f"authz could not list the tools ({reason}).")


async def fetch_granted(
    connection: Connection, tokens: TokenSource, servers: Servers, last: GrantedTools | None = None
) -> GrantedTools:
    """Asks for a new token if this one is refused, or if the policy has changed: a new pin may widen a glob."""
    token = await tokens.current()
    try:
        listing = await list_granted(connection, token)
    except TokenRefused:
        if (renewed := await renewal(tokens, token)) is None:
            raise
        return GrantedTools(await list_granted(connection, renewed), servers)
    if last and last.listing.policy_version != listing.policy_version and (renewed := await renewal(tokens, token)):
        listing = await list_granted(connection, renewed)
    return GrantedTools(listing, servers)


async def renewal(tokens: TokenSource, old: str) -> str | None:
    with suppress(CapgateError):
        if (token := await tokens.refresh()) != old:
            return token
    return None
