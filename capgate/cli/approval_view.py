"""A request in the terminal: all that will happen, escaped and whole."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click
from rich.cells import cell_len

from authz.formats.ijson import JsonObject
from authz.formats.text import visible, visible_json
from authz.v1 import operator_pb2 as pb
from capgate.cli.output import cell, coloured
from capgate.operator.approval_text import new_in_preview, standing, who_must_approve
from capgate.operator.records import entry_of, particulars, verdict

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_NAME_COLUMN = 24


def layout(approval: JsonObject, history: Sequence[pb.AuditRecord]) -> str:
    """What is to be decided comes last, beside the prompt."""
    about = {
        "principal": approval["principal"],
        "tickets": approval["tickets"],
        "profile": approval["profile"],
        "session": approval["session"],
        "asked": approval["created"],
        "expires": approval["expires"],
        "why": "; ".join(approval["why"]),
        "needs": "; and ".join(who_must_approve(approval)),
        "reason": approval["reason"],
    }
    earlier = [entry_of(record) for record in history]
    sections = {
        f"Request {visible(approval['id'])} ({coloured(approval['state'])})": [
            f"{name:9}  {cell(value)}" for name, value in about.items() if value
        ],
        "Earlier in this session": [
            f"{each['time']}  {visible(verdict(each)):7}  {visible(particulars(each))}" for each in earlier
        ],
        "The resource": list(_values(approval["resource"] or {})),
        "Preview from the tool server": list(_values(new_in_preview(approval))),
        f"Call {visible(approval['tool'])}": list(_values(approval["arguments"] or {})) or ["(no arguments)"],
    }
    blocks = ["\n  ".join([click.style(heading, bold=True), *lines]) for heading, lines in sections.items() if lines]
    return "\n\n".join([*blocks, visible(standing(approval))])


def _values(values: Mapping[str, Any]) -> Iterator[str]:
    """Each value as JSON. A text of several lines becomes several quoted strings, so none can pose as our own line."""
    labels = [name if _PLAIN_NAME.fullmatch(name) else visible_json(name) for name in values]
    width = min(max(map(cell_len, labels), default=0), _NAME_COLUMN)
    for label, value in zip(labels, values.values(), strict=True):
        first, *rest = re.findall(r"[^\n]*\n|[^\n]+", value) if value and isinstance(value, str) else [value]
        yield f"{label}{' ' * (width - cell_len(label))}  {visible_json(first)}"
        yield from (f"{'':{width}}  {visible_json(line)}" for line in rest)
