"""How the definitions that servers give now differ from the pinned ones."""

import difflib
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.text import visible, visible_json
from authz.formats.tools import Pins

_FIRST = ("title", "description", "inputSchema", "outputSchema", "annotations")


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

    def diff(self) -> list[str]:
        """Lines that begin with +, - or a space, and are safe to print. Nothing of a new tool is left out."""
        lines = difflib.unified_diff(_outline(self.pinned), _outline(self.live), lineterm="", n=4)
        return [" …" if line.startswith("@@") else line for line in list(lines)[3:]]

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
            if ijson.digest(before.get(name)) != ijson.digest(now.get(name)):
                yield PinChange(server, name, before.get(name), now.get(name))


def _outline(definition: JsonObject | None) -> list[str]:
    fields = {key: value for key, value in (definition or {}).items() if key != "name"}
    order = [key for key in _FIRST if key in fields] + sorted(fields.keys() - set(_FIRST))
    return [line for key in order for line in _lines(key, fields[key], "")]


def _lines(key: str, value: Any, indent: str) -> Iterator[str]:
    """Like YAML, with each line of a description on its own, and keys sorted so that their order is no change."""
    label = f"{indent}{visible(key)}:"
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = {f"[{index}]": item for index, item in enumerate(value)}
    if isinstance(value, dict) and value:
        yield label
        for name in sorted(value):
            yield from _lines(name, value[name], indent + "  ")
    elif isinstance(value, str) and "\n" in value:
        yield label
        yield from (f"{indent}  | {visible(line)}" for line in value.split("\n"))
    else:
        yield f"{label} {visible_json(value)}"
