"""An upstream's resources, prompts and instructions, in the shape of tools, so that one guard covers them all."""

import logging
from typing import TYPE_CHECKING

from mcp_types import METHOD_NOT_FOUND, SERVER_INFO_META_KEY

from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.formats.tools import GET_PROMPT, LIST_PROMPTS, LIST_RESOURCES
from authz.formats.values import object_at
from authz.vocabulary.reasons import Denial, Reason
from tool_server.reserved import argument_names, instruction_definitions, prompt_definitions, resource_definitions
from tool_server.source import Definitions, LiveDefinition, OnProgress, live_definition
from tool_server.upstream.errors import ErrorAnswer, RequestFailed

if TYPE_CHECKING:
    from tool_server.upstream.link import Link

log = logging.getLogger(__name__)


async def with_reserved(link: "Link", tools: Definitions) -> Definitions:
    """Adds the definitions of what else the server offers. A real tool keeps its name, if that is a reserved one."""
    offered: dict[str, JsonObject] = {}
    if _offers(link, "resources"):
        offered |= resource_definitions()
    if _offers(link, "prompts"):
        try:
            if prompts := await _prompts(link):
                offered |= prompt_definitions(prompts)
        except RequestFailed as error:
            log.info("A server did not list its prompts (%s). Its tools are not affected.", type(error).__name__)
    if isinstance(instructions := link.hello.get("instructions"), str) and instructions.strip():
        offered |= instruction_definitions(instructions)
    return tools | {
        name: live for name, each in offered.items() if name not in tools and (live := live_definition(each, name))
    }


def check_request(definition: LiveDefinition, arguments: JsonObject) -> None:
    """Raises a Denial for an argument that only another of the server's prompts takes, which the schema lets by."""
    name, given = arguments.get("name"), arguments.get("arguments")
    if definition.reserved == GET_PROMPT and isinstance(name, str) and isinstance(given, dict):
        declared = argument_names(definition.tool["prompts"].get(name, {}))
        if unknown := sorted(given.keys() - set(declared)):
            raise Denial(Reason.INVALID_ARGUMENTS, f"The prompt has no argument {quoted(unknown[0])}.")


async def perform(
    link: "Link",
    definition: LiveDefinition,
    arguments: JsonObject,
    decision: str,
    on_progress: OnProgress | None,
) -> JsonObject:
    """Gives a tool's result, whose structured content is the server's answer."""
    if definition.reserved == LIST_RESOURCES:
        answer = await list_resources(link, decision)
    elif definition.reserved == LIST_PROMPTS:
        answer = {"prompts": list((await _prompts(link, decision)).values())}
    else:
        # Servers on the TypeScript SDK refuse a missing `arguments`, even where each one is optional.
        params = {"arguments": {}} | arguments if definition.reserved == GET_PROMPT else arguments
        answer = await link.request(definition.tool["name"], params, decision, on_progress)
        if answer.pop("resultType", "complete") != "complete":
            return {"content": [], "resultType": "input_required"}
        # To the client, the server is Capgate.
        answer["_meta"] = {
            key: value for key, value in object_at(answer, "_meta").items() if key != SERVER_INFO_META_KEY
        }
    return {"content": [], "structuredContent": answer}


async def list_resources(link: "Link", decision: str = "") -> JsonObject:
    return {
        "resources": await _entries(link, "resources/list", "resources", "uri", decision),
        "resourceTemplates": await _entries(
            link, "resources/templates/list", "resourceTemplates", "uriTemplate", decision
        ),
    }


async def _prompts(link: "Link", decision: str = "") -> dict[str, JsonObject]:
    listed = await _entries(link, "prompts/list", "prompts", "name", decision)
    return {prompt["name"]: prompt for prompt in reversed(listed)}  # Of two with one name, the first counts.


async def _entries(link: "Link", method: str, key: str, identifier: str, decision: str) -> list[JsonObject]:
    """Those that have their identifier. Many servers implement only one of the two lists of resources."""
    try:
        listed = await link.pages(method, key, decision)
    except ErrorAnswer as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return []
    return [entry for entry in listed if isinstance(entry.get(identifier), str)]


def _offers(link: "Link", capability: str) -> bool:
    return object_at(link.hello, "capabilities").get(capability) not in (None, False)
