"""The arguments that a condition reads, as a server may convert them.

`args.port != 22` is true of the text "22", which a server that takes a number or text may well read as 22.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from authz.common import limits
from authz.common.ijson import JsonObject
from authz.common.reasons import Denial, Reason
from authz.policy import spellings
from authz.policy.schema import ANY_TYPE, Shape


class _Field(NamedTuple):
    name: str
    """Empty for all the fields that the condition does not name."""
    types: frozenset[type]


_Conversion = Callable[[Any], Any]
_Reading = dict[_Field, _Conversion]
"""What a server does to the values of each field that it converts."""

_MOST_READINGS = 32
_UNKNOWN = "\ufffd"
"""Stands for a value that no condition names."""


def _in_plain_digits(value: Any) -> str | None:
    """Gives "22" for "022" and for "0x16"."""
    number = spellings.as_number(value) if isinstance(value, str) and value else None
    return str(number) if type(number) is int else None


def _trimmed(value: Any) -> str | None:
    return spellings.trimmed(value) if isinstance(value, str) else None


@functools.cache
def _conversions(types: frozenset[type]) -> list[_Conversion]:
    """What a server may do to a value of a field that takes these types."""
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
    return found


def stopped_once_converted(
    arguments: JsonObject, shape: Shape, source: str, stops: Callable[[JsonObject], bool]
) -> bool:
    """Whether a condition that lets these arguments pass would stop them once a server has converted some.

    One that also stops unknown values in those places lists what is allowed. It has named the values as they were
    sent, as `args.id in tickets` does, and so its answer stands.
    """

    def field_of(name: str, shape: Shape) -> _Field:
        return _Field(name if name in source else "", shape.types)

    def read(name: str, value: Any, shape: Shape, reading: _Reading, as_unknown: bool) -> Any:
        if isinstance(value, list):
            return [read(name, item, shape.items, reading, as_unknown) for item in value]
        if isinstance(value, dict):
            return {key: read(key, child, shape.at(key), reading, as_unknown) for key, child in value.items()}
        if value is not None and (convert := reading.get(field_of(name, shape))) and _changes(convert, value):
            return _UNKNOWN if as_unknown else convert(value)
        return value

    values = ((field_of(name, inner), value) for name, value, inner in shape.scalars(arguments))
    return any(
        stops(read("", arguments, shape, reading, False)) and not stops(read("", arguments, shape, reading, True))
        for reading in _other_readings(values)
    )


def _other_readings(values: Iterable[tuple[_Field, Any]]) -> list[_Reading]:
    """Every combination of the conversions that would change something. Most calls have none."""
    options: dict[_Field, list[_Conversion | None]] = {}
    size = 0
    for field, value in values:
        size += 1 + (len(value) // limits.KIB if isinstance(value, str) else 0)
        for convert in _conversions(field.types):
            if convert not in options.get(field, ()) and _changes(convert, value):
                options.setdefault(field, [None]).append(convert)
    count = math.prod(map(len, options.values())) - 1
    if count > _MOST_READINGS or count * size > limits.CHECKED_ITEMS:
        cause = "Too many values could be read in more than one way. Send numbers as numbers, and text without padding."
        raise Denial(Reason.TOO_LARGE, cause)
    choices = (zip(options, choice, strict=True) for choice in itertools.product(*options.values()))
    readings = ({field: convert for field, convert in choice if convert} for choice in choices)
    return [reading for reading in readings if reading]


def _changes(convert: _Conversion, value: Any) -> bool:
    converted = convert(value)
    return converted is not None and (converted != value or isinstance(converted, bool) != isinstance(value, bool))
