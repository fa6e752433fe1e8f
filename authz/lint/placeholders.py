"""Placeholders that would be taken as plain text."""

from collections.abc import Iterator
from typing import Any

from authz.formats.text import quoted
from authz.policy.approvers import template_of
from authz.policy.constraints import KINDS
from authz.policy.placeholders import LOOKS_LIKE_PLACEHOLDER, Template
from authz.vocabulary.errors import Location, Problem

_EXPANDING = [name for name, kind in KINDS.items() if kind.expands]


def unexpanded_placeholders(sections: Any) -> Iterator[Problem]:
    for at, text, is_key in texts_in(sections, ()):
        in_grant = at[4:] if not is_key and at[:1] + at[2:3] == ("profiles", "tools") else ()
        keys = [step for step in in_grant[2:] if isinstance(step, str)]
        expands = in_grant[:1] == ("args",) and bool(keys) and keys[-1] in _EXPANDING
        if in_grant[:2] == ("approval", "approvers"):
            try:
                template_of(text)
            except ValueError as error:
                yield Problem(at, str(error))
        elif found := LOOKS_LIKE_PLACEHOLDER.search(" ".join(Template(text).literals) if expands else text):
            yield Problem(
                at, f"{quoted(found[0])} is not filled in here, and would be plain text. {_advice(at, expands)}"
            )


def _advice(at: Location, expands: bool) -> str:
    if expands:
        return "Write it with no spaces."
    if at[-1] == "when":
        return "A condition reads principal.id, principal.ATTR, tickets and context.KEY, with no braces or quotes."
    return f"Placeholders work in {', '.join(_EXPANDING)} and approvers."


def texts_in(value: Any, at: Location) -> Iterator[tuple[Location, str, bool]]:
    """Every text in the policy, with its location and whether it is a key."""
    if isinstance(value, str):
        yield at, value, False
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from texts_in(item, (*at, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield (*at, key), str(key), True
            yield from texts_in(item, (*at, key))
