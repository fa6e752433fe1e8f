"""What `pin` advises, once tools have come, gone or changed."""

import re
from collections.abc import Iterator, Sequence

from authz.config.file import Config
from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.text import visible
from authz.formats.tools import Pins
from authz.formats.values import object_at, value_at
from authz.policy.globs import matches_tool
from capgate.setup.drafting import grant_lines
from capgate.setup.entries import Server
from capgate.setup.treatment import grantable
from capgate.yamltext import indented
from tool_server.changes import PinChange
from tool_server.sameness import normal_form


def grant_advice(config: Config, recorded: Sequence[PinChange], before: Pins, after: Pins) -> Iterator[str]:
    profiles = object_at(config.data, "profiles")
    grants = [(profile, str(pattern)) for profile in profiles for pattern in object_at(profiles, profile, "tools")]
    pinned = [f"{server}/{name}" for server, tools in after.items() for name in tools]
    stale = [
        f"{pattern} (profile {profile})"
        for profile, pattern in grants
        if any(matches_tool(pattern, change.tool) for change in recorded)
        and not any(matches_tool(pattern, tool) for tool in pinned)
    ]
    # A config with no profiles belongs to a tool server whose policy is kept elsewhere.
    servers = _ungranted(config, recorded, [pattern for _, pattern in grants]) if profiles else []
    ungranted = [f"{server.name}/{name}" for server in servers for name in grantable(server)]
    if stale:
        yield visible(f"These grants now name no tool. Rename or delete them: {', '.join(stale)}.")
    if ungranted:
        yield visible(f"These new tools have no grant: {', '.join(ungranted)}.")
        # At a server's first pin, the user has just chosen which of its tools to grant.
        if drafted := grant_lines([server for server in servers if server.name in before]):
            yield "Here is a draft. Put those that you want under a profile's `tools:`, with any rules that they had"
            yield "under an old name:"
            yield from ["", *indented(drafted, 6), ""]
    if stale or ungranted:
        yield f"After you edit {visible(config.name)}, run `capgate policy check`, and then `capgate policy apply`."


def reordering_advice(config: Config, differences: Sequence[PinChange]) -> Iterator[str]:
    """Some servers build a description from a set, so its words come in another order at each start."""
    reordered = (change.server for change in differences if _words(change.pinned) == _words(change.live))
    for server in dict.fromkeys(reordered):
        if value_at(config.data, ("servers", server, "on_change")) != "keep":
            yield visible(
                f"{server}: a definition has the same words in another order. If that happens at each start, "
                f"set `on_change: keep` under servers.{server}, or the tool will be hidden again."
            )


def _words(definition: JsonObject | None) -> list[str]:
    text = ijson.dump(normal_form(definition or {})).decode(errors="replace")
    return sorted(re.findall(r"\w+", text.replace("\\n", " ")))


def _ungranted(config: Config, recorded: Sequence[PinChange], patterns: list[str]) -> list[Server]:
    """Each server with only those of its new tools that no grant matches."""
    servers: dict[str, Server] = {}
    for change in recorded:
        if change.live and not change.pinned and not any(matches_tool(each, change.tool) for each in patterns):
            settings = object_at(config.data, "servers", change.server)
            # What the server can reach is not known here, so the draft assumes the worst.
            server = servers.setdefault(change.server, Server(change.server, settings, holds_config=True))
            server.tools[change.name] = change.live
    return list(servers.values())
