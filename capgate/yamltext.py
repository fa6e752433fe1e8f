"""Writing YAML that our loader reads back as the same value, and in which no text can hide or become syntax."""

import re
from collections.abc import Iterator
from typing import Any

from authz.formats.text import visible

_WIDTH = 110
_PLAIN = re.compile(r"(?!(true|false|null|yes|no|on|off|y|n)\Z)[a-z_][a-z0-9_./-]*", re.IGNORECASE | re.ASCII)
_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}
_ALWAYS_OPEN = ("profiles", "tools", "args", "principals", "forbid")


def inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(inline, value))}]"
    if isinstance(value, str):
        return value if _PLAIN.fullmatch(value) else string_literal(value)
    if isinstance(value, float):
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
    return "null" if value is None else str(value).lower()


def string_literal(text: str) -> str:
    """In double quotes, with escapes that YAML and CEL read alike."""
    return '"' + "".join(_ESCAPES.get(c) or (c if visible(c) == c else _escape(c)) for c in text) + '"'


def block(value: dict[str, Any], indent: str = "") -> Iterator[str]:
    """The lines of a map. What fits on one line stands on one."""
    for key, item in value.items():
        head, short = f"{indent}{inline(key)}:", inline(item)
        if not item or not isinstance(item, dict | list) or (len(head + short) < _WIDTH and not _opens(key, item)):
            yield f"{head} {short}"
        elif isinstance(item, dict):
            yield head
            yield from block(item, indent + "  ")
        else:
            yield head
            yield from (f"{indent}  - {inline(each)}" for each in item)


def indented(lines: list[str], spaces: int = 2) -> list[str]:
    return [" " * spaces + line if line else "" for line in lines]


def _opens(key: str, item: Any) -> bool:
    return key in _ALWAYS_OPEN or (isinstance(item, dict) and any(name in _ALWAYS_OPEN for name in item))


def _escape(character: str) -> str:
    code = ord(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
