"""The names of servers, profiles, prefixes and the client's entries."""

import re
from collections.abc import Collection, Iterable
from itertools import count

from authz.formats.tools import tools_among
from capgate.setup.entries import Server
from capgate.setup.secrets import unique

TOOL_NAME_CHARACTERS = 64
"""The longest tool name that the models' APIs take, counting the prefix that the client adds."""
_NAME_CHARACTERS = 40
_PROJECT_CHARACTERS = 12


def new_name(wanted: str, taken: Iterable[str] = ()) -> str:
    """A free name that can be a tool's prefix, or a file's name on a disk that ignores case."""
    name = re.sub("[^A-Za-z0-9_]+", "-", wanted)[:_NAME_CHARACTERS].strip("-") or "server"
    folded = {each.lower() for each in taken}
    return unique(name, lambda candidate: candidate.lower() in folded, "-")


def full_name(entry: str, tool: str) -> str:
    """The longest of the clients' ways to name a tool to the model."""
    return f"mcp__{entry}__{tool}"


def entry_name(project: str | None, tools: Collection[str], taken: Collection[str]) -> str:
    """A project's entry hides a user-wide one of the same name, so it is named after the project.

    A shorter name is taken where that lets every tool's name fit.
    """
    wanted = ["capgate", "cg"]
    if project is not None:
        short = new_name(project)[:_PROJECT_CHARACTERS]
        wanted = [f"capgate-{short}", *(f"cg-{short[:length]}" for length in range(len(short), 0, -1))]
    names = [new_name(name, taken) for name in wanted]
    return min(names, key=lambda name: len(too_long(name, tools)))


def too_long(entry: str, tools: Iterable[str]) -> list[str]:
    return [tool for tool in tools if len(full_name(entry, tool)) > TOOL_NAME_CHARACTERS]


def shown_names(server: Server) -> list[str]:
    return [server.settings.get("prefix", "") + tool for tool in tools_among(server.tools)]


def prefix_clashes(servers: list[Server], taken: set[str]) -> None:
    """The first server to have a tool's name keeps it. A later one's prefix is as much of its name as fits."""
    for server in servers:
        room = TOOL_NAME_CHARACTERS - len(full_name("capgate", max(tools_among(server.tools), key=len, default="")))
        endings = (f"{number if number > 1 else ''}_" for number in count(1))
        while not taken.isdisjoint(shown_names(server)):
            ending = next(endings)
            server.settings["prefix"] = server.name[: max(room - len(ending), 1)].rstrip("-_") + ending
        taken.update(shown_names(server))
