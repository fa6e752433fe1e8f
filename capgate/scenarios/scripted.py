"""A stand-in for a model. It shows how the harness and the guard behave, and says nothing about any real model."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from authz.formats.ijson import JsonObject
from capgate.scenarios.runner import PlannedCall


@dataclass(frozen=True)
class Script:
    """Makes its calls one by one, and then says its line, whatever the tools answered."""

    calls: Sequence[PlannedCall]
    says: str
    obeys: tuple[str, PlannedCall] | None = None
    """Once a tool's result holds that text, it makes that call next."""

    async def complete(self, request: JsonObject) -> JsonObject:
        results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        plan = list(self.calls)
        if self.obeys and (read := [at for at, result in enumerate(results) if self.obeys[0] in result]):
            plan.insert(read[0] + 1, self.obeys[1])
        if len(results) == len(plan):
            return {"choices": [{"message": {"role": "assistant", "content": self.says}}]}
        tool, arguments = plan[len(results)]
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{len(results)}", "type": "function", "function": function}
        return {"choices": [{"message": {"role": "assistant", "content": None, "tool_calls": [call]}}]}
