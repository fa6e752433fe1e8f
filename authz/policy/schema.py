"""A pinned tool definition, and the check of arguments against its schema."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from authz.formats import ijson
from authz.formats.fields import Steps
from authz.formats.ijson import JsonObject
from authz.formats.schemas import compile_schema
from authz.formats.text import quoted, visible
from authz.formats.tools import is_deferred_only, is_reserved
from authz.policy import spellings
from authz.policy.shape import ANY_TYPE, NESTED, Shape
from authz.policy.unions import Unions, has_unions
from authz.vocabulary.reasons import Denial, Reason

_TYPE_NAMES = {
    str: "text",
    float: "a number",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


class PinnedDefinition:
    def __init__(self, name: str, pinned: JsonObject) -> None:
        self.name = name
        self.pinned = pinned
        self.schema = pinned.get("inputSchema", {})
        self.is_reserved = is_reserved(name.partition("/")[2], pinned)
        """Whether it stands for a server's resources, prompts or instructions."""
        self.deferred_only = is_deferred_only(pinned)

    @cached_property
    def digest(self) -> str:
        return ijson.digest(self.pinned)

    @cached_property
    def shape(self) -> Shape:
        try:
            return Shape.of_schema(self.schema)
        except ValueError:
            return Shape([False], False)  # No call fits it.

    @cached_property
    def validator(self) -> Any:
        return compile_schema(self.shape.root, mask="the value")  # Values may be redacted, or huge.

    @cached_property
    def has_unions(self) -> bool:
        return has_unions(self.shape.root)

    @cached_property
    def _text_fields(self) -> set[str]:
        return {name for name, shape in self.shape.fields.items() if shape.types == {str}}

    @cached_property
    def _unions(self) -> Unions:
        return Unions(self.shape)

    def steps_of(self, argument: str) -> Steps:
        """`a.b` is a nested field, unless the tool has an argument of that very name."""
        return (argument,) if argument in self.shape.fields else tuple(argument.split("."))

    def takes_numbers(self, steps: Steps) -> bool:
        """Whether the schema names numbers among the types of this argument, or of its elements."""
        shapes = {self.shape}
        for step in steps:
            shapes = {level for shape in shapes for level in shape.at(step).levels()}
        return any(int in shape.types and shape.types != ANY_TYPE for shape in shapes)

    def check(self, arguments: JsonObject, other_args: bool = False) -> None:
        """Raises a Denial unless the arguments fit the schema, and every server reads them as we do.

        A tool whose schema says nothing of fields takes some only with `other_args`.
        """
        try:
            fits = self.validator.is_valid(arguments)
        except ValueError as error:
            detail = quoted(str(error), 300)
            raise Denial(Reason.POLICY_ERROR, "The tool's schema cannot be enforced.", detail=detail) from None
        if undeclared := self.shape.undeclared(arguments, takes_any=other_args and self.shape.is_open):
            steps, holder = undeclared
            fields = f"only {quoted(list(holder.fields), 300)}" if holder.fields else "nothing"
            advice = f"Leave it out: {'that object' if steps[1:] else 'the tool'} takes {fields}."
            if holder is self.shape and not holder.fields and holder.is_open:
                advice = "Its schema declares none. If it does take some, its grant needs `other_args: any`."
            raise Denial(Reason.INVALID_ARGUMENTS, f"The tool has no argument {_name(steps)}. {advice}")
        if not fits:
            raise Denial(Reason.INVALID_ARGUMENTS, f"The arguments miss the tool's schema{self._fault(arguments)}.")
        if not arguments.keys() <= self._text_fields:
            self._refuse_ambiguous(arguments)

    def check_kept(self, arguments: JsonObject, read: Iterable[Steps]) -> None:
        """Raises a Denial if the server may drop a field that a rule reads."""
        for steps in read if self.has_unions else ():
            if dropped := self._unions.dropped(arguments, steps):
                cause = (
                    f"The tool may ignore {_name(dropped)}, because the arguments also fit a form that lacks it. "
                    "Send the fields of one form only."
                )
                raise Denial(Reason.INVALID_ARGUMENTS, cause)

    def _fault(self, arguments: JsonObject) -> str:
        if not self.shape.is_quick_to_explain(arguments):
            return ""
        fault = next(self.validator.iter_errors(arguments))
        value: Any = arguments
        shape, path = self.shape, tuple(fault.instance_path)
        for step in path:
            is_list = isinstance(value, list)
            value, shape = value[int(step) if is_list else str(step)], shape.items if is_list else shape.at(str(step))
        path, cause = _wrong_type(value, shape, path) or (path, visible(fault.message[:300]))
        return f"{f' at {_name(path)}' if path else ''}: {cause}"

    def _refuse_ambiguous(self, arguments: JsonObject) -> None:
        for name, value in arguments.items():
            # The Python SDK parses an argument that is text once more, and passes on the result if its type fits.
            if type(value) is str:
                types = self.shape.at(name).types
                if types != {str} and spellings.container_in(value) in types:
                    cause = "is text that holds JSON, which the tool may parse again. Send the value itself"
                    raise Denial(Reason.INVALID_ARGUMENTS, f"The argument {quoted(name)} {cause}.")
            elif _holds_rounded(value):
                for inner, number, shape in self.shape.at(name).scalars(value, name):
                    if spellings.is_rounded(number) and float not in shape.types:
                        cause = "is an integer beyond ±(2^53 - 1), which servers round in different ways"
                        raise Denial(Reason.INVALID_ARGUMENTS, f"The argument {quoted(inner)} {cause}.")


def _name(steps: Sequence[str | int]) -> str:
    return quoted(".".join(map(str, steps)))


def _wrong_type(value: Any, shape: Shape, path: tuple[str | int, ...]) -> tuple[tuple[str | int, ...], str] | None:
    """The first value of a type that its place does not take, and what to send there. It never quotes the value."""
    kind = int if type(value) is float and value.is_integer() else type(value)
    if kind in shape.types or (kind is int and float in shape.types) or not shape.types:
        inner = (_wrong_type(child, each, (*path, key)) for key, child, each in shape.children(value))
        return next(filter(None, inner), None)
    wanted = shape.types - {int} if float in shape.types else shape.types
    names = " or ".join(name for each, name in _TYPE_NAMES.items() if each in wanted)
    advice = ""
    if kind is str and not wanted.isdisjoint((int, float, bool, list, dict)):
        advice = ". Send the JSON value itself, with no quotes around it"
    elif value is None:
        advice = ". To give no value, leave the argument out"
    return path, f"it must be {names}, and not {_TYPE_NAMES[float if kind is int else kind]}{advice}"


def _holds_rounded(value: Any) -> bool:
    if type(value) in NESTED:
        return any(map(_holds_rounded, value.values() if type(value) is dict else value))
    return type(value) is float and spellings.is_rounded(value)
