"""Which of a session's tools are left out of its list, and how the user is told."""

import json
from collections.abc import Iterable
from functools import lru_cache

from authz.formats.schemas import schema_fault
from authz.formats.text import visible
from authz.v1 import decision_pb2 as pb
from tool_server.sameness import are_same
from tool_server.settings import ServerSettings
from tool_server.source import Definitions

_CHANGED = "changed since review. To see how, and to accept it, run `capgate pin {server}`"
_GONE = "no longer offered. Run `capgate doctor tools` to see why"
_UNUSABLE = "not callable, since the schema cannot be checked. Run `capgate doctor tools` to see why"
_NAMES_IN_A_NOTICE = 5


def withheld_among(
    tools: Iterable[pb.PinnedTool], settings: ServerSettings, live: Definitions | None
) -> dict[str, str]:
    """By full name, those of one server's tools that no call could reach, each with the cause.

    `live` is None while the server has not answered.
    """
    return {tool.name: cause for tool in tools if (cause := _cause(tool, settings, live))}


def notice_of(withheld: dict[str, str]) -> str:
    """It holds no unreviewed word of any server."""
    groups: dict[tuple[str, str], list[str]] = {}
    for tool, cause in withheld.items():
        server, _, name = tool.partition("/")
        groups.setdefault((server, cause), []).append(visible(name))
    sentences = []
    for (server, cause), names in groups.items():
        more = f" and {len(names) - _NAMES_IN_A_NOTICE} more" if len(names) > _NAMES_IN_A_NOTICE else ""
        listed = ", ".join(names[:_NAMES_IN_A_NOTICE]) + more
        sentences.append(f'Capgate withholds tools of server "{server}" ({listed}): {cause.format(server=server)}.')
    return " ".join(sentences)


def _cause(tool: pb.PinnedTool, settings: ServerSettings, live: Definitions | None) -> str | None:
    if _has_unusable_schema(tool.definition_json):
        return _UNUSABLE
    if live is None:
        return None
    now = live.get(tool.name.partition("/")[2])
    if now is None or now.reserved:
        return _GONE
    if settings.on_change == "keep" or now.digest == tool.digest:
        return None
    return None if are_same(now.tool, json.loads(tool.definition_json)) else _CHANGED


@lru_cache(maxsize=1024)
def _has_unusable_schema(definition_json: bytes) -> bool:
    return schema_fault(json.loads(definition_json).get("inputSchema", {})) is not None
