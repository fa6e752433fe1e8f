"""How the definitions that servers give now differ from the pinned ones."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from authz.formats.ijson import JsonObject
from authz.formats.text import visible, visible_json
from authz.formats.tools import INSTRUCTIONS, Pins, is_reserved
from tool_server.sameness import are_same, normal_form

_FIRST = ("title", "description", "inputSchema", "outputSchema", "annotations")
_LINES_AROUND = 2

_Line = tuple[str, ...]
"""A line of an outline, after the headings that it stands under."""


class PinChange(NamedTuple):
    server: str
    name: str
    pinned: JsonObject | None
    live: JsonObject | None

    @property
    def tool(self) -> str:
        return f"{self.server}/{self.name}"

    @property
    def kind(self) -> Literal["new", "changed", "removed"]:
        return "new" if self.pinned is None else "removed" if self.live is None else "changed"

    @property
    def is_optional(self) -> bool:
        """Resources, prompts or instructions that are not pinned yet. They stay withheld, and nothing has changed."""
        return self.pinned is None and is_reserved(self.name, self.live)

    def diff(self) -> list[str]:
        """Lines that begin with +, - or a space, and are safe to print. Nothing of a new tool is left out."""
        shown: list[str] = []
        last: _Line = ()
        for sign, line in _differences(self._outline(self.pinned), self._outline(self.live)):
            shown += [f" {heading}" for depth, heading in enumerate(line[:-1], 1) if line[:depth] != last[:depth]]
            shown.append(sign + line[-1])
            last = line
        return shown

    def _outline(self, definition: JsonObject | None) -> list[_Line]:
        fields = {key: value for key, value in normal_form(definition or {}).items() if key != "name"}
        if is_reserved(self.name, definition):  # The rest of such a definition is Capgate's own.
            own = ("instructions",) if self.name == INSTRUCTIONS else ("description", "prompts")
            fields = {key: value for key, value in fields.items() if key in own}
        order = [key for key in _FIRST if key in fields] + sorted(fields.keys() - set(_FIRST))
        return [line for key in order for line in _lines(key, fields[key], ())]

    def record_in(self, pins: Pins) -> None:
        if self.live is None:
            pins.get(self.server, {}).pop(self.name, None)
        else:
            pins.setdefault(self.server, {})[self.name] = self.live


def changes(pinned: Pins, live: Pins) -> Iterator[PinChange]:
    """For the servers in `live` alone."""
    for server, now in sorted(live.items()):
        before = pinned.get(server, {})
        for name in sorted(before.keys() | now.keys()):
            if not are_same(before.get(name), now.get(name)):
                yield PinChange(server, name, before.get(name), now.get(name))


def alike(differences: Iterable[PinChange]) -> list[list[PinChange]]:
    """Groups a server's tools that changed in the same way, as an upgrade of its SDK makes them do."""
    groups: dict[tuple[str, ...], list[PinChange]] = {}
    for change in differences:
        key = (change.server, *change.diff()) if change.kind == "changed" else (change.tool,)
        groups.setdefault(key, []).append(change)
    return list(groups.values())


def _differences(before: list[_Line], after: list[_Line]) -> Iterator[tuple[str, _Line]]:
    """The lines that differ, each with its sign. Only within a text of many lines do their neighbours come too."""
    for group in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_LINES_AROUND):
        changed = [(before[i:j], after[k:m]) for tag, i, j, k, m in group if tag != "equal"]
        texts = {line[:-1] for sides in changed for side in sides for line in side if line[-1].lstrip()[0] == "|"}
        for tag, i, j, k, m in group:
            if tag == "equal":
                yield from ((" ", line) for line in before[i:j] if line[:-1] in texts)
            else:
                yield from (("-", line) for line in before[i:j])
                yield from (("+", line) for line in after[k:m])


def _lines(key: str, value: Any, headings: _Line) -> Iterator[_Line]:
    """Like YAML, with each line of a description on its own, and keys sorted so that their order is no change."""
    indent = "  " * len(headings)
    label = f"{indent}{visible(key)}:"
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = {f"[{index}]": item for index, item in enumerate(value)}
    if isinstance(value, dict) and value:
        yield (*headings, label)
        for name in sorted(value):
            yield from _lines(name, value[name], (*headings, label))
    elif isinstance(value, str) and "\n" in value:
        yield (*headings, label)
        yield from ((*headings, label, f"{indent}  | {visible(line)}") for line in value.split("\n"))
    else:
        yield (*headings, f"{label} {visible_json(value)}")
