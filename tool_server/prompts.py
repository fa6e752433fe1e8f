"""One session's prompts. The agent sees their pinned definitions, under names that lead to one server each."""

import json
from collections import Counter
from typing import NamedTuple

from authz.formats.ijson import JsonObject
from authz.formats.tools import GET_PROMPT, LIST_PROMPTS
from authz.vocabulary.reasons import Denial, Reason
from tool_server.call import AgentClient
from tool_server.sameness import are_same
from tool_server.source import OnProgress
from tool_server.toolbox import Toolbox


class _Prompt(NamedTuple):
    server: str
    pinned: JsonObject


class Prompts:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox

    async def entries(self, caller: AgentClient) -> list[JsonObject]:
        """Without those that have changed since they were pinned. Raises NotServed if no server gave its list."""
        servers = await self._toolbox.servers_granting(caller, GET_PROMPT)
        prompts = self._by_name(servers)
        listings = await self._toolbox.call_each(caller, servers, LIST_PROMPTS)
        live = {(server, each["name"]): each for server, listing in listings.items() for each in listing["prompts"]}
        return [
            pinned | {"name": name}
            for name, (server, pinned) in prompts.items()
            if (now := live.get((server, pinned["name"])))
            and (are_same(now, pinned) or self._toolbox.target(server).settings.on_change == "keep")
        ]

    async def get(
        self, caller: AgentClient, name: str, arguments: JsonObject | None, on_progress: OnProgress | None
    ) -> JsonObject:
        """An MCP GetPromptResult. Raises NotServed."""
        prompt = self._by_name(await self._toolbox.servers_granting(caller, GET_PROMPT)).get(name)
        given = {"arguments": arguments} if arguments else {}
        if prompt is None:
            refusal = Denial(Reason.TOOL_NOT_GRANTED, "This session has no such prompt.")
            raise await self._toolbox.refuse_reserved(caller, GET_PROMPT, {"name": name} | given, refusal)
        request = {"name": prompt.pinned["name"]} | given
        return await self._toolbox.call_reserved(caller, prompt.server, GET_PROMPT, request, on_progress)

    def _by_name(self, servers: list[str]) -> dict[str, _Prompt]:
        """A name has its server's `prefix`. Where two servers would still share it, it is SERVER.NAME."""
        reserved = self._toolbox.granted.reserved
        prompts = [
            _Prompt(server, pinned)
            for server in servers
            for pinned in json.loads(reserved[f"{server}/{GET_PROMPT}"].definition_json)["prompts"].values()
        ]
        plain = [self._toolbox.target(server).settings.prefix + pinned["name"] for server, pinned in prompts]
        uses = Counter(plain)
        names = [
            name if uses[name] == 1 else f"{prompt.server}.{prompt.pinned['name']}"
            for name, prompt in zip(plain, prompts, strict=True)
        ]
        uses = Counter(names)
        return {name: prompt for name, prompt in zip(names, prompts, strict=True) if uses[name] == 1}
