"""Showing a request in the terminal, with every value whole and escaped."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import click
from rich.cells import cell_len

from authz.formats.ijson import JsonObject
from authz.formats.text import prose, visible, visible_json
from capgate.cli.output import cell, coloured
from capgate.operator.approval_text import new_in_preview, standing, who_must_approve
from capgate.operator.approving import ApprovalInContext, ApprovalResult
from capgate.operator.direction import JOINERS, in_order, split_phrases
from capgate.operator.edits import TextEdit, edits_in, lines_of
from capgate.operator.records import is_digest, particulars, verdict

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.-]+")
_NAME_COLUMN = 24
_DIFF_COLOURS = {"-": "red", "+": "green"}


def layout(shown: ApprovalInContext) -> str:
    """What is to be decided comes last, beside the prompt."""
    approval, earlier = shown.approval, shown.history
    about = {
        "principal": approval["principal"],
        "tickets": approval["tickets"],
        "profile": approval["profile"],
        "session": approval["session"],
        "asked": approval["created"],
        "expires": approval["expires"],
        "why": "; ".join(approval["why"]),
        "needs": "; and ".join(who_must_approve(approval)),
    }
    cut = f" (the last {len(earlier)} of {shown.earlier_calls:,} calls)" if shown.earlier_calls > len(earlier) else ""
    sections = {
        f"Request {visible(approval['id'])} ({coloured(approval['state'])})": [
            f"{name:9}  {cell(value)}" for name, value in about.items() if value
        ],
        f"Earlier in this session{cut}": [
            f"{each['time']}  {visible(verdict(each)):7}  {cell(particulars(each))}" for each in earlier
        ],
        "The resource": list(_values(approval["resource"] or {})),
        "Preview from the tool server": list(_values(new_in_preview(approval))),
        **{f"The edit {visible(edit.name)}, as a diff": list(_diff(edit)) for edit in edits_in(approval["arguments"])},
        f"Call {visible(approval['tool'])}": list(_values(approval["arguments"] or {})) or ["(no arguments)"],
    }
    blocks = ["\n  ".join([click.style(heading, bold=True), *lines]) for heading, lines in sections.items() if lines]
    return "\n\n".join([*blocks, standing_with_reason(approval)])


def standing_with_reason(approval: JsonObject) -> str:
    return visible(standing(approval)) + (f" Reason: {prose(approval['reason'])}" if approval["reason"] else "")


def report(result: ApprovalResult) -> str:
    lines = [standing_with_reason(result.approval), visible(result.text)]
    return "\n".join(filter(None, [*lines, how_to_run(result.approval) if result.stuck else ""]))


def how_to_run(approval: JsonObject) -> str:
    return f"Run it with `capgate approvals run {approval['id']}`."


def _values(values: Mapping[str, Any]) -> Iterator[str]:
    """Each value as JSON. A text of several lines becomes several quoted strings, so none can pose as our own line."""
    labels = [name if _PLAIN_NAME.fullmatch(name) else in_order(visible_json(name)) for name in values]
    width = min(max(map(cell_len, labels), default=0), _NAME_COLUMN)
    for label, value in zip(labels, values.values(), strict=True):
        parts = lines_of(value) if value and isinstance(value, str) else [value]
        first, *rest = (line for part in parts for line in _readable(part))
        yield f"{label}{' ' * (width - cell_len(label))}  {first}"
        yield from (f"{'':{width}}  {line}" for line in rest)


def _readable(value: Any) -> Iterator[str]:
    """The value with its right-to-left words whole, then notes on whatever a terminal would not show of them."""
    pieces = split_phrases(json.dumps(value, ensure_ascii=False))
    yield (line := "".join(visible(piece, keep=JOINERS if is_phrase else "") for piece, is_phrase in pieces))
    if (ordered := in_order(line)) != line:
        yield f"(in order: {visible(ordered)})"
    elif joiners := [f"U+{ord(c):04X} after character {at - 1}" for at, c in enumerate(line) if c in JOINERS]:
        yield f"(with {', '.join(joiners)})"
    if is_digest(value):
        yield "(a digest, such as authz keeps of a redacted value once the request is settled)"


def _diff(edit: TextEdit) -> Iterator[str]:
    for sign, text in edit.lines:
        yield click.style(f"{sign} {in_order(visible_json(text))}", fg=_DIFF_COLOURS.get(sign))
