"""YAML to JSON values, with the line of each. Nothing is retyped by guesswork.

`no`, `12:30` and `2026-01-01` stay text. `007` and `0x1F`, which YAML versions read differently, are errors.
"""

import math
import re
from typing import Any

import yaml

from authz.formats.ijson import MAX_INTEGER
from authz.formats.text import quoted
from authz.formats.values import as_list
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, Location

_CHARACTERS_PER_VALUE = 16  # Aliases can make a small file huge, so long text counts as several values.
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("true", True), ("false", False), ("null", None))
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+]?[0-9]+)?")
_AMBIGUOUS = re.compile(
    r"[-+]?([0-9][0-9_]*(\.[0-9_]*)?([eE][-+]?[0-9]+)?|\.[0-9]+|0x[0-9a-fA-F]+|0o[0-7]+|\.(inf|Inf|INF|nan|NaN|NAN))"
)
_TAG = "a value that begins with ! is a YAML tag. Put it in quotes."
_CURLY_QUOTES = tuple("\u201c\u201d\u201e\u2018\u2019")
_INVISIBLE = re.compile("[\u00a0\u2000-\u200b\u202f\u2060\u3000\ufeff]")


class _Fault(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line = line
        self.message = message


def parse_yaml(text: str, name: str) -> tuple[Any, dict[Location, int]]:
    """The document's value, and the line of every key and list item in it."""
    try:
        reader = _Reader(text)
        return reader.document(), reader.lines
    except _Fault as fault:
        raise ConfigError(f"{name}:{fault.line}: {fault.message}") from None
    except yaml.MarkedYAMLError as error:
        line, message = _explain(error, text.split("\n"))
        raise ConfigError(f"{name}:{line}: {message}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise ConfigError(f"{name}:{line}: this line holds a control character. Remove it.") from None
    except UnicodeDecodeError:
        # Only the escapes in a tag can spell what is not text, and the parser does not say where it met them.
        line = next((number for number, each in enumerate(text.split("\n"), 1) if "!" in each and "%" in each), 1)
        raise ConfigError(f"{name}:{line}: {_TAG}") from None


def _explain(error: yaml.MarkedYAMLError, lines: list[str]) -> tuple[int, str]:
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    if re.match(r" *\t", lines[index]):
        return index + 1, "this line is indented with a tab. YAML takes only spaces there."
    if _INVISIBLE.search(lines[index]):
        return index + 1, "this line holds a no-break or invisible space. Type a plain space instead."
    context = f" ({error.context}, from line {error.context_mark.line + 1})" if error.context_mark else ""
    advice = "Check the indentation, and quote values that hold * : { } or #."
    if "escape" in str(error.problem) or "hexdecimal" in str(error.problem):
        advice = "Put a value with backslashes in 'single quotes'."
    return index + 1, f"not valid YAML: {error.problem}{context}. {advice}"


class _Reader:
    def __init__(self, text: str) -> None:
        self._events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        """For each anchor: its value, how many values that holds, and how many levels deep it is."""
        self._values = 0
        self._deepest = 0
        self.lines: dict[Location, int] = {}

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, ())
                if found is not None and value is not None:
                    raise _Fault(_line(event), "a second document starts here. Remove the --- above it.")
                found = found if value is None else value
        return found

    def _value(self, event: Any, location: Location) -> Any:
        line, before = _line(event), self._values
        self.lines.setdefault(location, line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _Fault(line, f"*{event.anchor} names no earlier anchor. If it is a glob, put it in quotes.")
            value, size, levels = self._anchors[event.anchor]
            self._count(size, len(location) + levels, line)
            return value
        if event.tag:
            raise _Fault(line, _TAG)
        deepest_before, self._deepest = self._deepest, 0
        self._count(1 + len(getattr(event, "value", "")) // _CHARACTERS_PER_VALUE, len(location), line)
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style else _plain_value(event.value, line)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item, (*location, len(value))))
        else:
            value = self._map(location)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - before, self._deepest - len(location))
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _map(self, location: Location) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merges = False
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            line = _line(event)
            if not isinstance(event, yaml.ScalarEvent):
                raise _Fault(line, "a key must be text. Put one that begins with * { or [ in quotes.")
            key = event.value if event.style else _plain_text(event.value, line)
            merges |= key == "<<" and not event.style
            if key in own:
                first = self.lines[*location, key]
                raise _Fault(line, f"{quoted(key)} stands twice in one map, first on line {first}. Keep one.")
            self._count(len(key) // _CHARACTERS_PER_VALUE, len(location), line)
            self.lines[*location, key] = line
            own[key] = self._value(next(self._events), (*location, key))
        bases = own.pop("<<") if merges else []
        for base in as_list(bases):
            if not isinstance(base, dict):
                raise _Fault(self.lines[*location, "<<"], "<< merges maps only. Point it at one.")
            own = base | own
        return own

    def _count(self, values: int, depth: int, line: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > limits.NESTING_LEVELS:
            raise _Fault(line, f"nested deeper than {limits.NESTING_LEVELS} levels. Check the brackets and aliases.")
        if self._values > limits.CONFIG_VALUES:
            raise _Fault(line, f"the file expands to over {limits.CONFIG_VALUES:,} values. Use fewer aliases.")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _plain_text(text: str, line: int) -> str:
    if text.startswith(_CURLY_QUOTES):
        raise _Fault(line, f'{quoted(text)} has curly quotes, which YAML keeps as text. Type straight ones: ".')
    if _INVISIBLE.search(text[:1] + text[-1:]) or re.search(f":{_INVISIBLE.pattern}", text):
        raise _Fault(line, f"{quoted(text)} holds a no-break or invisible space. Type a plain one, or use quotes.")
    return text


def _plain_value(text: str, line: int) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text) and len(text) <= 17 and abs(int(text)) <= MAX_INTEGER:
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    if _AMBIGUOUS.fullmatch(text):
        raise _Fault(
            line,
            f"{text[:40]} could be text or a number. Put it in quotes, or write a plain number below 2^53.",
        )
    return _plain_text(text, line)
