"""The kinds of single value that a policy is written with."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, WithJsonSchema

from authz.formats.text import quoted


def _number(value: Any) -> Any:
    if type(value) not in (int, float):
        raise ValueError(f"Expected a number, but found {quoted(value)}.")
    return value


def _tool_pattern(name: str) -> str:
    server, _, tool = name.partition("/")
    if not server or not tool:
        raise ValueError(f'{quoted(name)} is not a tool\'s full name. Write "server/tool".')
    return name


Number = Annotated[Any, AfterValidator(_number), WithJsonSchema({"type": "number"})]
Count = Annotated[int, Field(ge=0)]
ToolPattern = Annotated[str, AfterValidator(_tool_pattern)]
