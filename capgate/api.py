"""Sessions, for Python programs that host an agent."""

import json
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from typing import IO, Any, Literal

from authz.client.wire import plain
from authz.config.file import Config
from capgate.hosting import hosted_session
from launcher import session as core
from launcher.agents.invocation import AgentCommand
from launcher.enforcement import Ability
from launcher.opening import Hosting
from launcher.scope_request import Context, ScopeRequest
from tool_server.results import DECISION_KEY

_USE = Hosting("capgate.session", Ability.ALL)


@dataclass(frozen=True)
class ToolSpec:
    """A tool, as a model's API wants it described."""

    name: str
    description: str
    input_schema: dict[str, Any]
    definition: dict[str, Any] = field(repr=False)
    """The whole MCP Tool object."""


@dataclass(frozen=True)
class Observation:
    """What came of a call, allowed or not. `text` is what to give the model."""

    text: str
    is_error: bool
    effect: Literal["allow", "deny", "pending"]
    reason: str
    id: str
    """The decision's id in the audit log."""
    approval: str | None
    structured: Any = field(repr=False)
    """The result's `structuredContent`, or None."""
    result: dict[str, Any] = field(repr=False)
    """The whole MCP result, images included."""


@dataclass(frozen=True)
class BudgetUse:
    used: Decimal
    max: Decimal


@dataclass(frozen=True)
class Summary:
    session: str
    state: Literal["open", "ended", "revoked", "expired"]
    allowed: int
    denied: int
    pending: int
    budgets: dict[str, BudgetUse]


@dataclass(frozen=True)
class ApprovalStatus:
    """What became of a request for approval."""

    id: str
    state: Literal["pending", "approved", "rejected", "expired", "void", "spent"]
    outcome: Literal["done", "failed", "unknown", "not_run"] | None
    """What became of the call, once the approval is spent and the tool server has reported."""
    reason: str
    """Why it was rejected or is void."""


class Session:
    """The host's handle on a session, from `capgate.session`. Never let a model's code reach it."""

    def __init__(self, live: core.LiveSession) -> None:
        self._live = live

    @property
    def id(self) -> str:
        return self._live.id

    async def list_tools(self) -> list[ToolSpec]:
        """The tools that the session may call now, under the names that `call_tool` takes."""
        self._live.require("Session.list_tools")
        return [
            ToolSpec(tool["name"], tool.get("description") or "", tool["inputSchema"], tool)
            for tool in await self._live.server.list_tools()
        ]

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None) -> Observation:
        """Has the call decided and, if it is allowed, run. A denial is an Observation, not an exception."""
        self._live.require("Session.call_tool", ~Ability.SANDBOX)
        given = dict(arguments) if isinstance(arguments, Mapping) else arguments
        return _observation(await self._live.server.call_tool(name, {} if given is None else given))

    async def approval(self, id: str) -> ApprovalStatus:
        """What became of a request of this session, by an Observation's `approval`. It works after the end too."""
        found = plain(await self._live.approval(id))
        return ApprovalStatus(found["id"], found["state"], found["outcome"], found["reason"])

    async def start_turn(self, chosen: Sequence[Any] = (), *, prompt: str = "") -> None:
        """Refills the per-turn budgets, and says what the user chose and typed. Raises BudgetExhausted past `turns`."""
        self._live.require("Session.start_turn")
        await self._live.start_turn(chosen, prompt)

    async def count_model_request(self) -> None:
        """Call it before each request to the model. Raises BudgetExhausted if there should be none."""
        self._live.require("Session.count_model_request")
        await self._live.spend_model_request()

    async def run(
        self,
        command: Sequence[str],
        *,
        sandbox: bool = False,
        agent: Literal["pi"] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        stdin: IO[Any] | int | None = None,
        stdout: IO[Any] | int | None = None,
        stderr: IO[Any] | int | None = None,
        chosen: Sequence[Any] = (),
    ) -> int:
        """Runs an agent as `capgate run` does, and gives its exit status. Raises BudgetExhausted at `duration`."""
        from launcher.running import run_agent

        started = AgentCommand(command, agent, sandbox, env or {}, cwd, stdin, stdout, stderr, chosen)
        return await run_agent(self._live, started)

    @asynccontextmanager
    async def delegate(
        self,
        *,
        profile: str | None = None,
        tickets: Sequence[str] | None = None,
        tools: Sequence[str] | None = None,
        context: Context | None = None,
    ) -> AsyncIterator["Session"]:
        """A sub-agent's session. What is left out is as in this one; asking for more raises Refused."""
        self._live.require("Session.delegate")
        asked = ScopeRequest(profile, None, tickets, tools, context or {})
        async with core.open_session(self._live.launcher, asked, _USE, self._live) as child:
            yield Session(child)

    async def token(self) -> str:
        """The current token, for a shared tool server or `token mint --parent`. Ask again for each use."""
        self._live.require("Session.token", ~Ability.SANDBOX)
        return await self._live.tokens.checked()

    async def summary(self) -> Summary:
        """What the session has done so far. It also works after the session has ended."""
        record = await self._live.record()
        budgets = {budget.name: BudgetUse(Decimal(budget.used), Decimal(budget.max)) for budget in record.budgets}
        return Summary(record.id, plain(record)["state"], record.allowed, record.denied, record.pending, budgets)


@asynccontextmanager
async def session(
    *,
    profile: str,
    principal: str | None = None,
    tickets: Sequence[str] = (),
    tools: Sequence[str] | None = None,
    context: Context | None = None,
    attributes: Context | None = None,
    config: str | os.PathLike[str] | None = None,
) -> AsyncIterator[Session]:
    """Starts a session. When the block is left its token is dead, and nothing that it started is running.

    `tools` narrows the profile's tools, by their "server/tool" names. `context` is signed into the token.
    So are `attributes`, which say what the host has verified about the principal, such as `groups`.
    `config` defaults to $CAPGATE_CONFIG, else ./capgate.yaml.
    """
    asked = ScopeRequest(profile, principal, tickets, tools, context or {}, attributes or {})
    async with hosted_session(Config(config), asked, _USE, serves_mcp=False) as live:
        yield Session(live)


def _observation(result: dict[str, Any]) -> Observation:
    decision, structured = result["_meta"][DECISION_KEY], result.get("structuredContent")
    text = "\n".join(map(_text_of, result.get("content", ())))
    if not text and structured is not None:
        text = json.dumps(structured, ensure_ascii=False)
    effect, reason, approval = decision["effect"], decision["reason"], decision.get("approval")
    is_error = bool(result.get("isError"))
    return Observation(text, is_error, effect, reason, decision["id"], approval, structured, result)


def _text_of(block: dict[str, Any]) -> str:
    """What is not text is named, so that the model knows that there was more."""
    inner = block.get("resource", block)
    if "text" in inner:
        return str(inner["text"])
    return f"[{' '.join(filter(None, (block.get('type'), inner.get('mimeType'), inner.get('uri'))))}]"
