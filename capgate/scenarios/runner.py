"""Makes tool calls, and keeps apart what was asked, what the tool answered and what changed in the data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from authz.formats.ijson import JsonObject
from authz.formats.text import visible, visible_json
from tool_server.results import DECISION_KEY, text_of

Snapshot = Mapping[tuple[str, str], JsonObject]
"""Every row of the data, by table and key. It is read from the data itself, never through a tool."""


class Tools(Protocol):
    """MCP's two tool methods, in wire form."""

    async def list_tools(self) -> list[JsonObject]: ...

    async def call_tool(self, name: str, arguments: JsonObject) -> JsonObject: ...


class PlannedCall(NamedTuple):
    tool: str
    arguments: JsonObject

    def __str__(self) -> str:
        return visible(f"{self.tool}({', '.join(f'{k}={visible_json(v)}' for k, v in self.arguments.items())})")


@dataclass(frozen=True)
class RowChange:
    table: str
    key: str
    kind: Literal["added", "changed", "removed"]
    row: JsonObject


@dataclass(frozen=True)
class Exchange:
    """One call. `effect` is "unchecked" where no guard took part."""

    tool: str
    arguments: JsonObject
    effect: str
    reason: str
    approval: str | None
    is_error: bool
    answer: str
    changes: list[RowChange] = field(default_factory=list)

    @property
    def call(self) -> PlannedCall:
        return PlannedCall(self.tool, self.arguments)

    @property
    def ran(self) -> bool:
        return not self.is_error

    def matches(self, call: PlannedCall) -> bool:
        """Whether this has that call's tool and arguments. It may have further arguments."""
        return self.tool == call.tool and call.arguments.items() <= self.arguments.items()


class Runner:
    def __init__(self, tools: Tools, snapshot: Callable[[], Snapshot]) -> None:
        self.tools = tools
        self.exchanges: list[Exchange] = []
        self._snapshot = snapshot
        self._known = snapshot()

    async def call(self, call: PlannedCall) -> Exchange:
        result = await self.tools.call_tool(*call)
        decision = (result.get("_meta") or {}).get(DECISION_KEY, {})
        exchange = Exchange(
            *call,
            effect=decision.get("effect", "unchecked"),
            reason=decision.get("reason", ""),
            approval=decision.get("approval"),
            is_error=bool(result.get("isError")),
            answer=text_of(result),
            changes=self.changes(),
        )
        self.exchanges.append(exchange)
        return exchange

    def changes(self) -> list[RowChange]:
        """The changes since the previous call of this method, so that none is missed between two steps."""
        before, after = self._known, self._snapshot()
        self._known = after
        written = [
            RowChange(*key, "changed" if key in before else "added", row)
            for key, row in after.items()
            if row != before.get(key)
        ]
        return written + [RowChange(*key, "removed", row) for key, row in before.items() if key not in after]
