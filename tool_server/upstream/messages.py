"""Reading JSON as servers really write it. What comes out can always be written as JSON again."""

import json
import re
from typing import Any

from pydantic_core import from_json

_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")
_DEEPEST = 190
"""The SDK cannot write a value that nests much deeper than this."""


def parse(data: bytes | bytearray | str) -> Any:
    """Takes a BOM, invalid UTF-8, lone surrogates, raw control characters and NaN. Raises ValueError for the rest."""
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError:
        text = data if isinstance(data, str) else data.decode(errors="replace")
    try:
        return mended(json.loads(text.lstrip("\ufeff"), strict=False, parse_constant=lambda _: None))
    except RecursionError:
        raise ValueError("It nests too deeply.") from None


def mended(value: Any, depth: int = 0) -> Any:
    """Half a character becomes U+FFFD, and what nests too deeply becomes its JSON text."""
    if isinstance(value, str):
        return _HALF_A_CHARACTER.sub("\ufffd", value)
    if not isinstance(value, dict | list):
        return value
    if depth > _DEEPEST:
        return json.dumps(value)
    if isinstance(value, list):
        return [mended(item, depth + 1) for item in value]
    return {mended(key): mended(item, depth + 1) for key, item in value.items()}
