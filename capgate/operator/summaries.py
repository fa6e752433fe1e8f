"""A request's arguments in a few short lines, chosen so that requests in one list can be told apart."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from authz.formats.ijson import JsonObject

_MOST_ARGUMENTS = 4
_HEAD, _TAIL = 24, 44
"""A long value is cut to its first characters, and those around the place where it differs from the others."""


class ArgumentSummary(NamedTuple):
    arguments: dict[str, str]
    left_out: int


def summaries(approvals: Sequence[JsonObject]) -> dict[str, ArgumentSummary]:
    """By the request's id."""
    texts = {each["id"]: _texts(each["arguments"] or {}) for each in approvals}
    seen: dict[tuple[str, str], set[str]] = defaultdict(set)
    for each in approvals:
        for name, text in texts[each["id"]].items():
            seen[each["tool"], name].add(text)
    peers = {key: sorted(values) for key, values in seen.items()}

    def summary(tool: str, arguments: dict[str, str]) -> ArgumentSummary:
        chosen = sorted(arguments, key=lambda name: -len(peers[tool, name]))[:_MOST_ARGUMENTS]
        shown = {name: _excerpt(text, peers[tool, name]) for name, text in arguments.items() if name in chosen}
        return ArgumentSummary(shown, len(arguments) - len(shown))

    return {each["id"]: summary(each["tool"], texts[each["id"]]) for each in approvals}


def _texts(arguments: JsonObject) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for name, value in arguments.items()
    }


def _first_difference(text: str, other: str) -> int:
    pairs = enumerate(zip(text, other, strict=False))
    return next((at for at, (ours, theirs) in pairs if ours != theirs), min(len(text), len(other)))


def _excerpt(text: str, sorted_peers: list[str]) -> str:
    if len(text) <= _HEAD + _TAIL:
        return text
    # In sorted order, the value that shares the longest beginning with this one is next to it.
    at = bisect_left(sorted_peers, text)
    neighbours = sorted_peers[max(at - 1, 0) : at] + sorted_peers[at + 1 : at + 2]
    differs_at = max((_first_difference(text, other) for other in neighbours), default=0)
    start = min(max(differs_at - _TAIL // 2, _HEAD), len(text) - _TAIL)
    end = start + _TAIL
    return f"{text[:_HEAD]}{'…' if start > _HEAD else ''}{text[start:end]}{'…' if end < len(text) else ''}"
