"""Finding `a.b` in a JSON value, across lists."""

from collections.abc import Iterator
from typing import Any

from authz.common import ijson

Steps = tuple[str, ...]


class _NotAnObject(str):
    """Stands where a step met text or a number. Its type fits no constraint, and it does not pass for absent."""


def values_at(value: Any, steps: Steps) -> list[Any]:
    """What stands at `steps`, once for each list element on the way. None stands for each that lacks it."""
    found = [value]
    for step in steps:
        found = [_field(item, step) for each in found for item in elements(each)]
    return found


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None if value is None else _NotAnObject("(not an object)")


def elements(value: Any) -> Iterator[Any]:
    """The value itself or, of a list, every element at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from elements(item)
    else:
        yield value


def fingerprint(value: Any) -> str:
    """How a session remembers a value: equal for equal JSON, and with nothing to read in the store."""
    return ijson.digest(value)[:32]
