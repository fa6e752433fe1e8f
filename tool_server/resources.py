"""One session's resources: which server a URI belongs to, and which entries a list shows."""

import asyncio
import logging
from functools import partial
from typing import NamedTuple

from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.tools import LIST_RESOURCES, READ_RESOURCE
from authz.formats.values import objects_at
from authz.vocabulary.reasons import Denial, Reason
from tool_server.call import AgentClient, TargetServer
from tool_server.file_checks import resolve_files, screen_refusal
from tool_server.reserved import resource_definitions
from tool_server.source import LiveDefinition, OnProgress
from tool_server.toolbox import LISTING_SECONDS, Toolbox
from tool_server.uris import plain_uri, scheme_of

log = logging.getLogger(__name__)

_QUALIFIER = "capgate://"
"""`capgate://SERVER/URI` names the server outright. Lists use it where a URI alone would not lead to its server."""
_READING = LiveDefinition(resource_definitions()[READ_RESOURCE], "", reserved=READ_RESOURCE)
_IDENTIFIERS = {"resources": "uri", "resourceTemplates": "uriTemplate"}


class _ClaimedUris(NamedTuple):
    """The URIs that a server says are its own."""

    uris: frozenset[str]
    prefixes: tuple[str, ...]
    """Each template, up to its first variable."""
    schemes: frozenset[str]

    @classmethod
    def of(cls, listing: JsonObject) -> "_ClaimedUris":
        uris = frozenset(each["uri"] for each in listing.get("resources", ()))
        prefixes = tuple(_prefix(each["uriTemplate"]) for each in listing.get("resourceTemplates", ()))
        return cls(uris, prefixes, frozenset(map(scheme_of, (*uris, *prefixes))))

    def covers(self, uri: str) -> bool:
        return uri in self.uris or uri.startswith(self.prefixes)

    def overlaps(self, prefix: str) -> bool:
        return self.covers(prefix) or any(each.startswith(prefix) for each in (*self.uris, *self.prefixes))


class Resources:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._claims: dict[str, _ClaimedUris] = {}

    async def entries(self, caller: AgentClient, key: str) -> list[JsonObject]:
        """The `resources` or the `resourceTemplates` of all servers. Raises NotServed if none gave its list."""
        readable = await self._toolbox.servers_granting(caller, READ_RESOURCE)
        listings = await self._toolbox.call_each(caller, readable, LIST_RESOURCES)
        self._claims |= {server: _ClaimedUris.of(listing) for server, listing in listings.items()}
        if listings and len(readable) > 1:
            await self._learn_claims([server for server in readable if server not in self._claims])
        shown = []
        for server, listing in listings.items():
            rivals = [self._claims[other] for other in readable if other != server]
            target = self._toolbox.target(server)
            showing = partial(_shown_entries, target, listing[key], _IDENTIFIERS[key], rivals)
            shown += await target.long_work.run(showing, is_long=True)
        return shown

    async def read(self, caller: AgentClient, uri: str, on_progress: OnProgress | None) -> JsonObject:
        """An MCP ReadResourceResult. Raises NotServed."""
        readable = await self._toolbox.servers_granting(caller, READ_RESOURCE)
        try:
            server, own_uri = await self._route(uri, readable)
        except Denial as refusal:
            raise await self._toolbox.refuse_reserved(caller, READ_RESOURCE, {"uri": uri}, refusal) from None
        result = await self._toolbox.call_reserved(caller, server, READ_RESOURCE, {"uri": own_uri}, on_progress)
        parts = objects_at(result, "contents")
        # Clients look for the part that has the URI they asked for.
        named = [part | {"uri": uri} if part.get("uri") in (None, own_uri) else part for part in parts]
        return {"contents": named, "_meta": result["_meta"]}

    async def _route(self, uri: str, readable: list[str]) -> tuple[str, str]:
        """The one server that gets the URI, and the URI as that server knows it. No server is tried on the chance."""
        if uri.startswith(_QUALIFIER):
            server, _, own_uri = uri.removeprefix(_QUALIFIER).partition("/")
            if server not in readable:
                raise Denial(Reason.TOOL_NOT_GRANTED, "This session may not read that server's resources.")
            return server, own_uri
        if not readable:
            raise Denial(Reason.TOOL_NOT_GRANTED, "This session may not read resources.")
        if len(owners := readable if len(readable) == 1 else await self._owners(uri, readable)) == 1:
            return owners[0], uri
        choice = ", ".join(owners or readable)
        cause = f"The URI does not say which server has it. Put {_QUALIFIER}SERVER/ before it, with one of: {choice}."
        raise Denial(Reason.INVALID_ARGUMENTS, cause)

    async def _owners(self, uri: str, servers: list[str]) -> list[str]:
        """The servers that list the URI or a template for it; if none does, those that use its scheme."""
        known = [server for server in servers if server in self._claims]
        is_new = not any(self._claims[server].covers(uri) for server in known)
        await self._learn_claims([server for server in servers if is_new or server not in known])
        covering = [server for server in servers if self._claims[server].covers(uri)]
        return covering or [server for server in servers if scheme_of(uri) in self._claims[server].schemes]

    async def _learn_claims(self, servers: list[str]) -> None:
        async def ask(server: str) -> None:
            try:
                async with asyncio.timeout(LISTING_SECONDS):
                    self._claims[server] = _ClaimedUris.of(await self._toolbox.target(server).source.resources())
            except Exception as error:  # One server's fault must not keep the others from being read.
                log.info('Server "%s" did not list its resources (%s).', server, type(error).__name__)
                self._claims.setdefault(server, _ClaimedUris.of({}))

        await asyncio.gather(*map(ask, servers))


def _shown_entries(
    target: TargetServer, entries: list[JsonObject], identifier: str, rivals: list[_ClaimedUris]
) -> list[JsonObject]:
    shown = []
    for entry in entries:
        uri = entry[identifier]
        if identifier == "uri" and not _may_be_read(target, uri):
            continue
        is_shared = any(rival.covers(uri) if identifier == "uri" else rival.overlaps(_prefix(uri)) for rival in rivals)
        qualifier = f"{_QUALIFIER}{target.name}/" if is_shared or uri.startswith(_QUALIFIER) else ""
        shown.append({"name": uri} | entry | {identifier: qualifier + uri})
    return shown


def _may_be_read(target: TargetServer, uri: str) -> bool:
    """As far as the tool server can tell. Only authz knows the grant's constraints."""
    try:
        arguments = {"uri": plain_uri(uri)}
    except Denial:
        return False
    if target.files:
        arguments, _, refusal = resolve_files(target.files, _READING, ijson.dump(arguments))
        if refusal:
            return False
    return screen_refusal(target, _READING, arguments) is None


def _prefix(template: str) -> str:
    return template.partition("{")[0]
