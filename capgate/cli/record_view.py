"""Audit records in the terminal."""

from collections.abc import Sequence
from typing import Any

import click
from rich.cells import cell_len

from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from capgate.cli.output import cell, table_line
from capgate.operator.records import logged_arguments, particulars, verdict

_DECISION_COLUMNS = ("time", "id", "session", "principal", "tool", "effect", "reason", "outcome", "arguments")
_RECORD_COLUMNS = ("time", "session", "principal", "kind", "what", "details")
_WIDEST_PADDING = 48
"""One very long tool name must not widen every later line."""


class RecordTable:
    """A table that is printed page by page, as the records come. Its columns only grow."""

    def __init__(self, decisions_only: bool, one_session: bool = False) -> None:
        columns = _DECISION_COLUMNS if decisions_only else _RECORD_COLUMNS
        self._columns = [name for name in columns if not (one_session and name in ("session", "principal"))]
        self._widths = [len(name) for name in self._columns]
        self._begun = False

    def print(self, entries: Sequence[JsonObject]) -> None:
        rows = [[cell(_value(entry, name)) for name in self._columns] for entry in entries]
        for index, column in enumerate(zip(*rows, strict=True)):
            self._widths[index] = min(max(self._widths[index], *map(cell_len, column)), _WIDEST_PADDING)
        if not self._begun:
            click.secho(table_line([name.upper() for name in self._columns], self._widths), bold=True)
            self._begun = True
        click.echo("".join(f"{table_line(row, self._widths)}\n" for row in rows), nl=False)


def _value(entry: JsonObject, column: str) -> Any:
    match column:
        case "what":
            return verdict(entry)
        case "details":
            return particulars(entry)
        case "arguments":
            return quoted(logged_arguments(entry))
    return entry.get(column)
