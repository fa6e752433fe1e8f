"""The base of every model that is read from a file, and the wording of its errors."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from authz.formats.text import quoted
from authz.formats.times import parse_duration
from authz.vocabulary.errors import Problem, did_you_mean

Duration = Annotated[
    int,
    BeforeValidator(parse_duration),
    WithJsonSchema({"type": "string", "pattern": "^([0-9]+d ?)?([0-9]+h ?)?([0-9]+m ?)?([0-9]+s)?$"}),
]
"""Written as `5m`, held as seconds."""
Text = Annotated[str, Field(min_length=1)]
ONE_OR_MANY = BeforeValidator(
    lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]
)
"""Lets a list of one text be written without its brackets."""

_EXPECTED = {
    "string_type": "text (put it in quotes)",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list, such as [a, b]",
    "dict_type": "a map, such as {key: value}",
    "model_type": "a map, such as {key: value}",
}


class Model(BaseModel):
    """Converts no types, and takes no unknown key and no key without a value."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="wrap")
    @classmethod
    def _check_keys(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(data, dict):
            return handler(data)
        known = [field.alias or name for name, field in cls.model_fields.items()]
        # `approval:` with nothing after it must not read as "no approval".
        found = [
            Problem((key,), "This key has no value. Give it one, or remove it.")
            if key in known
            else Problem(
                (key,),
                "Unknown key." + (did_you_mean(key, known) or f" The keys here are: {', '.join(known)}."),
            )
            for key, value in data.items()
            if key not in known or value is None
        ]
        if not found:
            return handler(data)
        faulty = {problem.location for problem in found}
        try:
            handler({key: value for key, value in data.items() if (key,) not in faulty})
        except ValidationError as error:
            found += [problem for problem in problems_of(error) if problem.location and problem.location not in faulty]
        raise ValidationError.from_exception_data(cls.__name__, [_as_error(problem) for problem in found])


def true_means_defaults(value: Any) -> Any:
    """Lets a section that has no required key be written as `true`, or turned off with `false`."""
    return ({} if value else None) if isinstance(value, bool) else value


def text_means(key: str, model: type[Model]) -> BeforeValidator:
    """Lets a map be written as the text of its one required key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value, model | str)


def problems_of(error: ValidationError) -> Iterator[Problem]:
    for details in error.errors(include_url=False):
        yield Problem(details["loc"], _describe(details))


def _describe(details: ErrorDetails) -> str:
    kind, message = details["type"], details["msg"]
    if kind == "missing":
        return f'"{details["loc"][-1]}" is required. Add it.'
    if kind in _EXPECTED:
        given = "nothing" if details["input"] is None else quoted(details["input"])
        return f"Expected {_EXPECTED[kind]}, but found {given}."
    message = message.removeprefix("Value error, ").replace("Input should", "The value should")
    return message if message.endswith((".", "?")) else f"{message}."


def _as_error(problem: Problem) -> InitErrorDetails:
    kind = PydanticCustomError("problem", "{message}", {"message": problem.message})
    return InitErrorDetails(type=kind, loc=problem.location, input=None)
