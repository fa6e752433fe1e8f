"""The one walk of `a.b` through a JSON value, across lists. Checking, resolving and redacting all use it."""

from collections.abc import Callable, Iterator
from typing import Any

from authz.formats import ijson

Steps = tuple[str, ...]


class NotAnObject(str):
    """Stands where a step met text or a number. Its type fits no constraint, and it does not pass for absent."""


def values_at(value: Any, steps: Steps) -> list[Any]:
    """What stands at `steps`, once for each list element on the way. None stands for each that lacks it."""
    found = [value]
    for step in steps:
        found = [_field(item, step) for each in found for item in elements(each)]
    return found


def replace_at(value: Any, steps: Steps, change: Callable[[Any], Any]) -> None:
    """Changes, in place, every value that stands at `steps`."""
    for holder in elements(values_at(value, steps[:-1])):
        if isinstance(holder, dict) and steps[-1] in holder:
            holder[steps[-1]] = change(holder[steps[-1]])


def possible_steps(name: str) -> list[Steps]:
    """Every way to read a name where no schema says which is meant: a key may itself hold a dot."""
    dots = [index for index, character in enumerate(name) if character == "."]
    return [(name,), *((name[:dot], *rest) for dot in dots for rest in possible_steps(name[dot + 1 :]))]


def _field(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None if value is None else NotAnObject("(not an object)")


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
