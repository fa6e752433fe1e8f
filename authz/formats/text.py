"""Showing text that an agent or a user wrote, so that it stays text."""

import json
import re
import unicodedata
from typing import Any

# Python calls these printable, but they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_SPELLING = re.compile("(?<=[^\\x00-\\x7f])[\u200c\u200d\ufe0e\ufe0f]|(?<=[0-9#*])\ufe0f")
"""Joiners and emoji selectors, where they shape the character before them."""
_dump = json.JSONEncoder(ensure_ascii=False).encode


def visible(text: str, keep: str = "") -> str:
    """The whole text on one line, with control, invisible and direction characters spelt out, but for `keep`."""
    if text.isprintable() and (text.isascii() or not _BLANK.search(text)):
        return text
    return "".join(c if c in keep or (c.isprintable() and not _BLANK.match(c)) else json.dumps(c)[1:-1] for c in text)


def prose(text: str) -> str:
    """A person's words as they typed them, on one line. Only what could hide or reorder text is spelt out."""
    spelling = {match.start() for match in _SPELLING.finditer(text)}
    return "".join(c if at in spelling or unicodedata.category(c) == "Zs" else visible(c) for at, c in enumerate(text))


def visible_json(value: Any) -> str:
    """One line of JSON that is safe to show, and that reads back as the same value."""
    return visible(_dump(value))


def quoted(value: Any, max_characters: int = 80) -> str:
    """A value for the middle of a message, cut short if it is long."""
    text = visible_json(value[:max_characters] if isinstance(value, str) else value)
    return text if len(text) <= max_characters else text[: max_characters - 1] + "…"
