"""A client's file: TOML, or JSON with comments and trailing commas. No message repeats a value, which may be secret."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import json5

from authz.formats.text import quoted, visible
from authz.system.textfile import read_text
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError

_MAX_BYTES = 64 * limits.MIB  # Claude Code keeps its history in the same file.
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"', re.DOTALL)
_JSON_ESCAPE = re.compile(r'\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}')
_JSON5_ERROR = re.compile(r"<string>:(\d+) (.*)", re.DOTALL)
_CODEX_TABLE = re.compile(r"^\[mcp_servers\b", re.MULTILINE)
_STRAIGHT_QUOTES = 'Type straight quotes: ".'
_CURLY_QUOTE = re.compile("[\u201c\u201d\u201e\u2018\u2019]")


def read_document(path: Path) -> Any:
    text, name = read_text(path, _MAX_BYTES), visible(str(path))
    if not text.strip():
        raise ConfigError(f"{name}: this file is empty. Name the one that lists the client's servers.")
    try:
        is_toml = path.suffix == ".toml" or _CODEX_TABLE.search(text)
        return _parse_toml(text, name) if is_toml else _parse_json(text, name)
    except RecursionError:
        raise ConfigError(f"{name}: nested too deeply. Check that it is the right file.") from None


def _parse_toml(text: str, name: str) -> Any:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        advice = "Check the quotes and brackets, and put text with backslashes in 'single quotes'."
        advice = _STRAIGHT_QUOTES if _CURLY_QUOTE.search(text) else advice
        advice = "Type a plain space in place of each no-break space." if "\xa0" in text else advice
        raise ConfigError(f"{name}: not valid TOML: {visible(str(error))}. {advice}") from None


def _parse_json(text: str, name: str) -> Any:
    def as_map(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
        joined = [(_joined(key), _joined(value)) for key, value in pairs]
        for key, count in Counter(key for key, _ in joined).items():
            if count > 1:
                raise ConfigError(f"{name}: {quoted(key)} stands twice in one object. Merge the two, or keep one.")
        return dict(joined)

    try:
        try:
            return json.loads(text, object_pairs_hook=as_map)  # Far faster, and most files are plain JSON.
        except json.JSONDecodeError:
            _refuse_loose_backslashes(text, name)
            return json5.loads(text, object_pairs_hook=as_map)
    except ValueError as error:
        line, cause = found.groups() if (found := _JSON5_ERROR.match(str(error))) else ("1", str(error))
        is_curly = _CURLY_QUOTE.search("".join(text.split("\n")[int(line) - 1 : int(line)]))
        advice = _STRAIGHT_QUOTES if is_curly else "Check the commas, quotes and brackets."
        raise ConfigError(f"{name}:{line}: not valid JSON: {visible(cause)}. {advice}") from None


def _refuse_loose_backslashes(text: str, name: str) -> None:
    """JSON5 would read "C:\\Users" as "C:Users"."""
    for token in _COMMENT_OR_STRING.finditer(text):
        if token[0].startswith('"') and "\\" in _JSON_ESCAPE.sub("", token[0]):
            line = text.count("\n", 0, token.start()) + 1
            raise ConfigError(f"{name}:{line}: a backslash stands alone. In JSON, write each one twice.")


def _joined(value: Any) -> Any:
    """json5 leaves the two halves of an escaped surrogate pair apart."""
    if isinstance(value, list):
        return [_joined(item) for item in value]
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    return value
