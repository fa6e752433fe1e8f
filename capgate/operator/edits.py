"""Finding the old and new text of an edit among a call's arguments, and comparing them line by line."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, Literal, NamedTuple

_OLD_NAME = re.compile(r"old(?=_|[A-Z]|$)")
"""As in `oldText`, `old_string` or `old_str`. The new text has the same name with `new`."""
_OTHER_PAIRS = {"search": "replace", "find": "replace"}
_MOST_LINES_COMPARED = 500
"""Comparing is slow at worst, and an agent chooses the text. A longer change is shown as removed, then added."""


class DiffLine(NamedTuple):
    sign: Literal[" ", "-", "+"]
    text: str
    """With its line break, if it has one."""


class TextEdit(NamedTuple):
    name: str
    """Where it is in the arguments, such as `edits[0].oldText → newText`."""
    lines: list[DiffLine]


def edits_in(value: Any, path: str = "") -> Iterator[TextEdit]:
    """This goes by names alone, so a diff is only ever shown beside the exact arguments."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from edits_in(item, f"{path}[{index}]")
    elif isinstance(value, dict):
        for name, old in value.items():
            where = f"{path}.{name}" if path else name
            partner = f"new{name[3:]}" if _OLD_NAME.match(name) else _OTHER_PAIRS.get(name)
            if isinstance(old, str) and isinstance(new := value.get(partner), str):
                yield TextEdit(f"{where} → {partner}", list(_diff(lines_of(old), lines_of(new))))
            else:
                yield from edits_in(old, where)


def lines_of(text: str) -> list[str]:
    """Unlike `splitlines`, this breaks at a line feed alone."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _diff(old: list[str], new: list[str]) -> Iterator[DiffLine]:
    is_short = max(len(old), len(new)) <= _MOST_LINES_COMPARED
    steps = SequenceMatcher(None, old, new).get_opcodes() if is_short else [("replace", 0, len(old), 0, len(new))]
    for step, old_start, old_end, new_start, new_end in steps:
        yield from (DiffLine(" " if step == "equal" else "-", line) for line in old[old_start:old_end])
        if step != "equal":
            yield from (DiffLine("+", line) for line in new[new_start:new_end])
