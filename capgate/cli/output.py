"""Printing reports. Every value passes through `visible`, since an agent may have written it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click
from rich.cells import cell_len

from authz.formats.text import visible, visible_json
from capgate.operator.direction import in_order

_COLOURS = {
    **dict.fromkeys(("allow", "approved", "for-session", "active", "done", "open", "ok", "pass"), "green"),
    **dict.fromkeys(("deny", "rejected", "revoked", "void", "failed", "fail"), "red"),
    **dict.fromkeys(("pending", "observed", "unknown", "next", "retiring", "warning"), "yellow"),
}


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def print_result(as_json: bool, value: Any, text: str) -> None:
    click.echo(json.dumps(value, indent=2) if as_json else text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]], if_empty: str = "") -> None:
    """The columns are never wrapped or cut, so that an id can be copied and a line can be grepped."""
    cells = [[cell(value) for value in row] for row in rows]
    if not cells:
        click.echo(if_empty, err=True)
        return
    widths = [max(map(cell_len, column)) for column in zip(headings, *cells, strict=True)]
    click.secho(table_line([heading.upper() for heading in headings], widths), bold=True)
    for row in cells:
        click.echo(table_line(row, widths))


def print_fields(fields: Mapping[str, Any]) -> None:
    """One `name  value` a line. Empty values are left out."""
    shown = {name: value for name, value in fields.items() if value not in (None, "", [], {})}
    width = max(map(len, shown), default=0)
    for name, value in shown.items():
        click.echo(f"{click.style(name.ljust(width), bold=True)}  {coloured(cell(value))}")


def cell(value: Any) -> str:
    if value is None or value in ("", []):
        return "-"
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    return in_order(visible(value) if isinstance(value, str) else visible_json(value))


def coloured(word: str) -> str:
    """A state or an effect in its colour; any other text as it is."""
    return click.style(word, fg=_COLOURS[word]) if word in _COLOURS else word


def table_line(row: Sequence[str], widths: Sequence[int]) -> str:
    padded = (coloured(text) + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True))
    return "  ".join(padded).rstrip()
