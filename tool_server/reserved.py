"""The definitions under which a server's resources, prompts and instructions are pinned.

Each has the MCP method as its `name`, which sets it apart from a real tool. They are part of the lock file's format:
any change to them here would make every pin of them look changed.
"""

from authz.formats.ijson import JsonObject
from authz.formats.tools import GET_PROMPT, INSTRUCTIONS, LIST_PROMPTS, LIST_RESOURCES, READ_RESOURCE
from authz.formats.values import objects_at


def resource_definitions() -> dict[str, JsonObject]:
    """Resources are data, which comes and goes, so only the fact that the server has some is pinned."""
    return {
        LIST_RESOURCES: _definition("resources/list", "Lists the server's resources and their templates.", {}),
        READ_RESOURCE: _definition("resources/read", "Reads a resource.", {"uri": {"type": "string"}}, "uri"),
    }


def prompt_definitions(prompts: dict[str, JsonObject]) -> dict[str, JsonObject]:
    """The schema has the arguments of all the prompts, so that a constraint can name any of them."""
    names = sorted({name for prompt in prompts.values() for name in argument_names(prompt)})
    arguments = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
    get = _definition("prompts/get", "Gets a prompt.", {"name": {"type": "string"}, "arguments": arguments}, "name")
    return {
        LIST_PROMPTS: _definition("prompts/list", "Lists the server's prompts.", {}),
        GET_PROMPT: get | {"prompts": dict(sorted(prompts.items()))},
    }


def instruction_definitions(text: str) -> dict[str, JsonObject]:
    return {INSTRUCTIONS: {"name": "initialize", "inputSchema": {"type": "object"}, "instructions": text}}


def argument_names(prompt: JsonObject) -> list[str]:
    return [each["name"] for each in objects_at(prompt, "arguments") if isinstance(each.get("name"), str)]


def _definition(method: str, description: str, properties: JsonObject, *required: str) -> JsonObject:
    return {
        "name": method,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties, "required": list(required)},
        "annotations": {"readOnlyHint": True},
    }
