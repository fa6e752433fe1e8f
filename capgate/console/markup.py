"""An agent's words as HTML that shows all of them, in their true order."""

import json
import re
from typing import Any

from markupsafe import Markup, escape

from authz.formats.text import prose, visible
from capgate.operator.direction import JOINERS, is_right_to_left_prose, split_phrases

_BREAK = Markup('<mark class="break">\\n</mark>')
_PATH_OR_ADDRESS = re.compile(r"((?<![^ ])[^ /\\@]*[/\\@][^ ]*)")


def exact(value: Any) -> Markup:
    """A whole value for a <pre>. Each escape is marked, so that a real line break differs from a typed `\\n`."""
    if not isinstance(value, str):
        return Markup("\n").join(map(inline, json.dumps(value, indent=2, ensure_ascii=False).split("\n")))
    *lines, last = value.split("\n")
    return Markup().join([*(one_line(line, _BREAK + "\n") for line in lines), one_line(last)])


def inline(text: str) -> Markup:
    """One line, from left to right. Each right-to-left phrase is drawn by itself, where it stands."""
    return Markup().join(
        Markup("<bdi>{}</bdi>").format(_marked(piece, in_phrase=True)) if is_phrase else _marked(piece)
        for piece, is_phrase in split_phrases(text)
    )


def brief(value: Any, max_characters: int) -> Markup:
    """A value as one line of JSON, cut short if it is long."""
    text = json.dumps(value, ensure_ascii=False)
    return inline(text if len(text) <= max_characters else f"{text[: max_characters - 1]}…")


def typed(text: str) -> Markup:
    """What a person wrote, such as the reason for a rejection."""
    return Markup("<bdi>{}</bdi>").format(prose(text))


def one_line(line: str, end: str = "") -> Markup:
    """Like `inline`, except that right-to-left prose is drawn from right to left."""
    if not is_right_to_left_prose(line):
        return inline(line) + end
    # The line is aligned right, so it cannot be taken for a left-to-right line with its words in another order.
    pieces = (
        Markup('<bdi dir="ltr">{}</bdi>').format(inline(piece)) if index % 2 else _prose(piece)
        for index, piece in enumerate(_PATH_OR_ADDRESS.split(line))
    )
    return Markup('<span class="prose" dir="rtl">{}{}</span>').format(Markup().join(pieces), end)


def _prose(text: str) -> Markup:
    return Markup().join(_marked(piece, is_phrase) for piece, is_phrase in split_phrases(text))


def _marked(text: str, in_phrase: bool = False) -> Markup:
    if visible(text) == text:
        return escape(text)
    marks = {ord(c): f"<mark>{visible(c)}</mark>" for c in set(text) if visible(c) != c}
    if in_phrase:
        # An escape would cut the word in two, so the joiner stays, and a thin bar shows where it is.
        marks |= {ord(c): f'<mark class="joiner" title="U+{ord(c):04X}">{c}</mark>' for c in JOINERS}
    return Markup(str(escape(text)).translate(marks))
