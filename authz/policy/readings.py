"""The arguments that a condition reads, as a server may convert them.

`args.port != 22` is true of the text "22", which a server that takes a number or text may well read as 22.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from authz.formats.ijson import JsonObject
from authz.policy import spellings
from authz.policy.cel_cost import Work
from authz.policy.conditions import Condition
from authz.policy.shape import ANY_TYPE, Shape


class _Field(NamedTuple):
    name: str
    """Empty for all the fields that the condition does not name."""
    types: frozenset[type]
    formats: frozenset[str]


_Conversion = Callable[[Any], Any]
_Reading = dict[_Field, _Conversion]
"""What a server does to the values of each field that it converts."""

# In steps, as in cel_cost.py.
_VISIT_VALUE = 1200
_CONVERT_VALUE = 1500
_CONVERT_CHARACTER = 8

_BOOLEAN_WORD = re.compile(r"\b(true|false|bool)\b")
_UNKNOWN = "\ufffd"
"""Stands for a value that no condition names."""


def _in_plain_digits(value: Any) -> str | None:
    """Gives "22" for "022" and for "0x16"."""
    number = spellings.as_number(value) if isinstance(value, str) and value else None
    return str(number) if type(number) is int else None


def _trimmed(value: Any) -> str | None:
    return spellings.trimmed(value) if isinstance(value, str) else None


@functools.cache
def _conversions(types: frozenset[type], formats: frozenset[str]) -> list[_Conversion]:
    """What a server may do to a value of a field that takes these types and formats."""
    found: list[_Conversion] = []
    if str in types:
        # A server turns a number into text only because it expects text, and then its schema names that type.
        found.append(_trimmed if types == ANY_TYPE else spellings.as_text)
    if int in types:
        found.append(spellings.as_number)
    if bool in types:
        found.append(spellings.as_boolean)
    if {str, int} <= types:
        found.append(_in_plain_digits)
    return found + [convert for name in sorted(formats) for convert in spellings.CANONICAL_FORMS.get(name, ())]


class Readings:
    """The other readings of one call. It converts each value once, however many conditions read it."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._known: dict[tuple[frozenset[type], frozenset[str], type, Any], dict[_Conversion, Any]] = {}

    def any_stopped(
        self, arguments: JsonObject, shape: Shape, condition: Condition, stops: Callable[[JsonObject], bool]
    ) -> bool:
        """Whether a condition that lets these arguments pass would stop them once a server has converted some.

        One that also stops unknown values in those places lists what is allowed. It has named the values as they were
        sent, as `args.id in tickets` does, and so its answer stands. Raises TooMuchWork.
        """

        @functools.cache
        def field_of(name: str, shape: Shape) -> _Field:
            return _Field(name if name in condition.source else "", shape.types, shape.formats)

        def read(name: str, value: Any, shape: Shape, reading: _Reading, as_unknown: bool) -> Any:
            self._work.spend(_VISIT_VALUE)
            if isinstance(value, list):
                return [read(name, item, shape.items, reading, as_unknown) for item in value]
            if isinstance(value, dict):
                return {key: read(key, child, shape.at(key), reading, as_unknown) for key, child in value.items()}
            convert = reading.get(field_of(name, shape))
            if value is None or convert is None or convert not in (converted := self._converted(value, shape)):
                return value
            return _UNKNOWN if as_unknown else converted[convert]

        options: dict[_Field, dict[_Conversion, Any]] = {}
        for argument, whole in arguments.items():
            for name, value, inner in shape.at(argument).scalars(whole, argument):
                self._work.spend(_VISIT_VALUE)
                converted = self._converted(value, inner)
                if converted and argument in condition.names_of_texts:
                    # A number equals no text, so to this condition it is just another unknown value.
                    converted = {convert: result for convert, result in converted.items() if isinstance(result, str)}
                if converted:
                    options.setdefault(field_of(name, inner), {}).update(converted)
        if condition.variables == ["args"] and not _BOOLEAN_WORD.search(condition.source):
            # It has no boolean to compare with, so reading 1 as true could only make it fail, at the full cost.
            for field in (each for each in options if each.types == ANY_TYPE):
                options[field].pop(spellings.as_boolean, None)
        return any(
            stops(read("", arguments, shape, reading, False)) and not stops(read("", arguments, shape, reading, True))
            for reading in _combinations(options)
        )

    def _converted(self, value: Any, shape: Shape) -> dict[_Conversion, Any]:
        """Each conversion that changes the value, with its result. Most values have none."""
        key = (shape.types, shape.formats, type(value), value)
        if key not in self._known:
            conversions = _conversions(shape.types, shape.formats)
            length = len(value) if isinstance(value, str) else 0
            self._work.spend(len(conversions) * (_CONVERT_VALUE + length * _CONVERT_CHARACTER))
            self._known[key] = {each: result for each in conversions if _differs(result := each(value), value)}
        return self._known[key]


def _combinations(options: dict[_Field, dict[_Conversion, Any]]) -> Iterator[_Reading]:
    """Every way to convert at least one field. They are made one at a time, since there may be too many to try."""
    for choice in itertools.product(*([None, *conversions] for conversions in options.values())):
        if reading := {field: convert for field, convert in zip(options, choice, strict=True) if convert}:
            yield reading


def _differs(converted: Any, value: Any) -> bool:
    return converted is not None and (converted != value or isinstance(converted, bool) != isinstance(value, bool))
