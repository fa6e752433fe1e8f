"""The syntax tree of a CEL expression, as the engine parsed it.

The engine gives the tree only as a serialized `cel.expr.ParsedExpr`, and ships no Python class for that message.
The field numbers here are those of syntax.proto in the CEL specification.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf import any_pb2, empty_pb2
from google.protobuf.unknown_fields import UnknownFieldSet


@dataclass(frozen=True)
class Node:
    children: tuple["Node", ...]


@dataclass(frozen=True)
class Literal(Node):
    value: str | bytes | None
    """None stands for any number, boolean or null."""


@dataclass(frozen=True)
class Global(Node):
    """A variable, or the name of a type."""

    name: str


@dataclass(frozen=True)
class Local(Node):
    """A name that a macro binds, such as `x` in `all(x, ...)`."""

    name: str


@dataclass(frozen=True)
class Field(Node):
    """`a.name`, `a["name"]` or `a.?name`. Its child is `a`."""

    name: str
    guarded: bool
    """True if the field may be missing, as inside `has`."""


@dataclass(frozen=True)
class FunctionCall(Node):
    """A function or an operator. The receiver of a method is its first child."""

    function: str
    offset: int
    """Where its operator or opening parenthesis stands in the source."""


@dataclass(frozen=True)
class Collection(Node):
    """A list, or a map whose children are its keys and values."""


@dataclass(frozen=True)
class Message(Node):
    """`Name{field: value}`, which builds a protobuf message."""


@dataclass(frozen=True)
class Loop(Node):
    """What a macro expands to. Its children are the range, the start value, the test, the step and the result."""

    item: str
    accumulator: str


def tree_of(serialized: bytes) -> Node:
    parsed = _fields(any_pb2.Any.FromString(serialized).value)
    positions = map(_fields, _fields(parsed[3][0])[4])
    offsets = {entry[1][0]: sum(entry[2]) for entry in positions}
    return _node(parsed[2][0], frozenset(), offsets)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for child in node.children:
        yield from walk(child)


def operands(tree: Node, *functions: str) -> Iterator[tuple[Node, ...]]:
    """Those of each call to one of these functions or operators."""
    return (node.children for node in walk(tree) if isinstance(node, FunctionCall) and node.function in functions)


def compared(tree: Node) -> Iterator[tuple[Node, ...]]:
    """The two sides of each `==` and `!=`, in both orders."""
    return (sides for pair in operands(tree, "_==_", "_!=_") for sides in (pair, pair[::-1]))


def path_of(node: Node) -> tuple[str, ...]:
    """("args", "a", "b") for `args.a.b`. Empty unless the node is a global or a chain of fields on one."""
    if isinstance(node, Field) and (start := path_of(node.children[0])):
        return (*start, node.name)
    return (node.name,) if isinstance(node, Global) else ()


def reads(node: Node) -> Iterator[Node]:
    """Each use of a global, with the whole chain of fields that follows it."""
    if path_of(node):
        yield node
    else:
        for child in node.children:
            yield from reads(child)


def text_of(node: Node) -> str | None:
    return node.value if isinstance(node, Literal) and isinstance(node.value, str) else None


def _fields(message: bytes) -> defaultdict[int, list[Any]]:
    fields = defaultdict(list)
    unknown: Any = UnknownFieldSet(empty_pb2.Empty.FromString(message))
    for field in unknown:
        fields[field.field_number].append(field.data)
    return fields


def _node(message: bytes, bound: frozenset[str], offsets: dict[int, int]) -> Node:
    expression = _fields(message)
    kind = max(expression)
    fields = _fields(expression[kind][0])

    def text(number: int) -> str:
        return b"".join(fields[number]).decode()

    def nodes(messages: list[bytes], *names: str) -> tuple[Node, ...]:
        return tuple(_node(each, bound.union(names), offsets) for each in messages)

    match kind:
        case 3:  # const_expr
            return Literal((), text(6) if fields[6] else fields[7][0] if fields[7] else None)
        case 4:  # ident_expr
            return Local((), text(1)) if text(1) in bound else Global((), text(1).removeprefix("."))
        case 5:  # select_expr
            return Field(nodes(fields[1]), text(2), any(fields[3]))
        case 6:  # call_expr
            function, children = text(2).removeprefix("."), nodes(fields[1] + fields[3])
            if function in ("_[_]", "_[?_]", "_?._") and (name := text_of(children[1])) is not None:
                return Field(children[:1], name, "?" in function)
            return FunctionCall(children, function, offsets[expression[2][0]])
        case 7:  # list_expr
            return Collection(nodes(fields[1]))
        case 8:  # struct_expr
            children = nodes([part for entry in map(_fields, fields[2]) for part in entry[3] + entry[4]])
            return Message(children) if text(1) else Collection(children)
        case 9:  # comprehension_expr
            item, accumulator = text(1), text(3)
            body = nodes(fields[5] + fields[6], item, accumulator)
            return Loop((*nodes(fields[2] + fields[4]), *body, *nodes(fields[7], accumulator)), item, accumulator)
    raise ValueError("This kind of CEL expression is not supported.")
