"""From whatever a tool has answered to a result that every client can read."""

from functools import cache
from typing import Any

import mcp_types as types
from pydantic import TypeAdapter, ValidationError

from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.formats.values import as_list

_PLAIN_TEXT = {"type", "text"}
_OPTIONAL = ("annotations", "_meta", "icons", "size")


def tool_result(answer: JsonObject) -> JsonObject:
    """A valid result stays as it is. A client refuses a whole result over one faulty part, so such a part is mended."""
    result = {key: value for key, value in answer.items() if value is not None}
    if not isinstance(result.get("_meta", {}), dict):
        del result["_meta"]
    if not isinstance(result.get("isError", False), bool):
        result["isError"] = str(result["isError"]).lower() not in ("false", "0", "")
    content = result["content"] if "content" in result else _in_place_of_content(result)
    result["content"] = [_block(block) for block in as_list(content)]
    return result


def _in_place_of_content(result: JsonObject) -> list[Any]:
    """Many clients show the model nothing but `content`."""
    if "structuredContent" in result:
        return [_as_text(result["structuredContent"])]
    rest = {key: value for key, value in result.items() if key not in ("_meta", "isError")}
    return [_as_text(rest)] if rest else []


def _block(block: Any) -> JsonObject:
    if not isinstance(block, dict):
        return _as_text(block)
    if block.keys() == _PLAIN_TEXT and block["type"] == "text" and isinstance(block["text"], str):
        return block
    essential = {key: value for key, value in block.items() if key not in _OPTIONAL and value is not None}
    return next(filter(_is_valid, (block, essential)), None) or _as_text(block)


def _is_valid(block: JsonObject) -> bool:
    try:
        _blocks().validate_python(block, strict=True, by_name=False)
    except ValidationError:
        return False
    return "type" in block


def _as_text(value: Any) -> JsonObject:
    return {"type": "text", "text": value if isinstance(value, str) else ijson.dump(value).decode()}


@cache
def _blocks() -> TypeAdapter[types.ContentBlock]:
    return TypeAdapter(types.ContentBlock)
