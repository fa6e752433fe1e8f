"""An upper bound on a condition's work, from its syntax tree and the sizes of the values that it reads.

Work is counted in steps. Each rate below is the engine's measured worst case, with a step as about a nanosecond.
`benchmarks/conditions.py` measures them again.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from authz.policy.cel_syntax import Collection, Field, FunctionCall, Global, Literal, Local, Loop, Node, path_of
from authz.vocabulary import limits

_LOAD_LEVEL = 5000
_LOAD_VALUE = 500
_LOAD_BYTE = 4
_WRITE_BYTE = 5
_NODE = 100
_CALL = 400
_COMPARE_ITEM = 20
_COMPARE_ENTRY = 300
_COPY_ITEM = 60
_TIME_ZONE = 20_000
_ENTER_PYTHON = 8000
_BYTES_COMPARED_IN_A_STEP = 8
_LONGEST_NUMBER = 32
"""The characters of a number, time or duration as text."""
_LONGEST_FORMATTED_NUMBER = 1400

TIME_PARTS = (
    *("getFullYear", "getMonth", "getDayOfYear", "getDayOfMonth", "getDate", "getDayOfWeek"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
)


class TooMuchWork(Exception):
    """The work would pass CONDITION_STEPS."""


class Work:
    """The steps that one decision may still take, for all its conditions and all their readings together."""

    def __init__(self) -> None:
        self.steps_left = limits.CONDITION_STEPS

    def spend(self, steps: int) -> None:
        """Call it before the work is done. Once it has raised TooMuchWork, it always does."""
        self.steps_left -= steps
        if self.steps_left < 0:
            raise TooMuchWork


class Size(NamedTuple):
    """How large a value is at most. Where it may be text or a collection, both bounds are set."""

    text: int = 0
    """Its bytes, as text."""
    items: int = 0
    """Its elements or entries, as a list or map."""
    weight: int = 0
    """The steps to compare all of it with another value."""
    inner: "Size | None" = None

    @property
    def item(self) -> "Size":
        """A bound for each of its elements, keys and values."""
        return self.inner or SCALAR


SCALAR = Size()
Sizes = Mapping[tuple[str, ...], Size]
"""By what is read, such as ("args", "to") or ("tool",). A name that a macro binds is under ("", name)."""


def measure(value: Any, work: Work) -> Size:
    """The size of a value. Spends the steps to hand it to the engine.

    Raises ValueError for a NUL or a lone surrogate, since the engine would not see such a text as it is.
    """
    if isinstance(value, str):
        length = _bytes_in(value)
        work.spend(length * _LOAD_BYTE)
        return _text(length)
    if not isinstance(value, list | dict):
        return SCALAR

    # Each level of nesting gets one size, which is the largest on that level.
    level: list[Any] = [value]
    levels = []
    while level:
        lengths = [_bytes_in(each) for each in level if isinstance(each, str)]
        lists = [each for each in level if isinstance(each, list)]
        maps = [each for each in level if isinstance(each, dict)]
        elements, entries = sum(map(len, lists)), sum(map(len, maps))
        values = elements + 2 * entries + len(lists) + len(maps)
        work.spend(_LOAD_LEVEL + sum(lengths) * _LOAD_BYTE + values * _LOAD_VALUE)
        weight = sum(lengths) // _BYTES_COMPARED_IN_A_STEP + elements * _COMPARE_ITEM + entries * _COMPARE_ENTRY
        levels.append((max(lengths, default=0), max(map(len, [*lists, *maps]), default=0), weight))
        level = [child for each in (*lists, *maps, *map(dict.values, maps)) for child in each]

    size, total = SCALAR, 0
    for text, items, weight in reversed(levels):
        total += weight
        # One value weighs no more than its whole level does, nor more than if all its items were the largest.
        size = Size(text, items, min(total, _text(text).weight + items * (_COMPARE_ENTRY + 2 * size.weight)), size)
    return size


def estimate(node: Node, sizes: Sizes) -> tuple[Size, int]:
    """The size of an expression's value, and the steps to compute it if no branch or loop is cut short."""
    if isinstance(node, Global | Field) and (path := path_of(node)) in sizes:
        return sizes[path], _NODE * len(path)
    if isinstance(node, Loop):
        return _loop(node, sizes)
    parts = [estimate(child, sizes) for child in node.children]
    operands, steps = [size for size, _ in parts], _NODE + sum(steps for _, steps in parts)
    match node:
        case Literal(value=str() | bytes() as value):
            return _text(len(value.encode() if isinstance(value, str) else value)), steps
        case Local():
            return sizes["", node.name], steps
        case Field():
            return operands[0].item, steps + _CALL + len(node.name)
        case Collection():
            weight = sum(_COMPARE_ENTRY + each.weight for each in operands)
            return Size(0, len(operands), weight, _largest(operands)), steps + _CALL + weight
        case FunctionCall() if operands:
            size, work = _call(node.function, operands)
            return size, steps + _CALL + work
    return SCALAR, steps


def _loop(node: Loop, sizes: Sizes) -> tuple[Size, int]:
    (over, range_steps), (value, start_steps) = (estimate(child, sizes) for child in node.children[:2])
    test, step, result = node.children[2:]
    inside = {**sizes, ("", node.item): over.item, ("", node.accumulator): value}
    added, step_steps = estimate(step, inside)
    steps = range_steps + start_steps + over.items * (estimate(test, inside)[1] + step_steps)
    if added.items > value.items:
        # `map` and `filter` copy the list so far for each item that they add.
        steps += over.items**2 * _COPY_ITEM // 2
        value = Size(0, over.items, over.items * added.weight, added.inner)
    size, result_steps = estimate(result, {**sizes, ("", node.accumulator): value})
    return size, steps + result_steps


def _call(function: str, operands: list[Size]) -> tuple[Size, int]:
    """The size of a function's result, and its own steps."""
    first, second, third, *_ = (*operands, SCALAR, SCALAR)
    text = sum(each.text for each in operands)
    search = first.text * (8 + second.text // 32)
    match function:
        case "_==_" | "_!=_" | "_<_" | "_<=_" | "_>_" | "_>=_" | "startsWith" | "endsWith":
            return SCALAR, min(first.weight, second.weight)
        case "@in":
            return SCALAR, first.text + second.items * (_COMPARE_ITEM + min(first.weight, second.item.weight))
        case "_[_]" | "_[?_]":
            return first.item, 10 * second.text  # The error for a missing key quotes it.
        case "_?_:_" | "dyn" | "of" | "ofNonZeroValue" | "value" | "or" | "orValue":
            return _largest(operands), 0
        case "_+_":
            items = first.items + second.items
            size = Size(text, items, first.weight + second.weight, _largest([first.item, second.item]))
            return size, _WRITE_BYTE * text + items * _COPY_ITEM
        case "contains" | "indexOf" | "lastIndexOf":
            return SCALAR, search + second.text
        case "re2_search":
            return SCALAR, _ENTER_PYTHON + 2 * text  # The search itself is counted in cel_regex.py.
        case "string" | "bytes":
            return _text(text + _LONGEST_NUMBER), 3 * text
        case "lowerAscii" | "upperAscii" | "trim" | "reverse" | "substring" | "charAt":
            return _text(text), 8 * text
        case "quote":
            return _text(2 * text + 2), 20 * text
        case "replace":
            length = first.text + (first.text + 1) * third.text
            return _text(length), search + 40 * first.text + _WRITE_BYTE * length
        case "split":
            pieces = first.text + 1
            return Size(0, pieces, first.weight + pieces * _COMPARE_ITEM, _text(first.text)), search + 150 * pieces
        case "join":
            length = first.items * (first.item.text + second.text)
            return _text(length), first.items * _CALL + _WRITE_BYTE * length
        case "format":
            length = first.text + _formatted(second)
            return _text(length), 40 * length
        case _ if function in TIME_PARTS and len(operands) > 1:
            return SCALAR, _TIME_ZONE + text
    # The rest give a number, a boolean or a time, and read their text once. An unknown function only fails.
    return SCALAR, 2 * text if function == "size" else 10 * text


def _formatted(size: Size) -> int:
    """The bytes that `format` can make of a value."""
    inner = 2 * size.items * _formatted(size.inner) if size.inner else 0
    return _LONGEST_FORMATTED_NUMBER + 2 * size.text + inner


def _text(length: int) -> Size:
    return Size(length, 0, length // _BYTES_COMPARED_IN_A_STEP)


def _largest(sizes: Iterable[Size]) -> Size:
    texts, items, weights, inner = zip(SCALAR, *sizes, strict=True)
    return Size(max(texts), max(items), max(weights), _largest(filter(None, inner)) if any(inner) else None)


def _bytes_in(text: str) -> int:
    if "\0" in text:
        raise ValueError
    return len(text) if text.isascii() else len(text.encode())
