"""The policies to compare, all enforced by the real authz service, and a session's path through it."""

import json
import logging
from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from authz.client import Decision, DecisionClient
from authz.client.policy import apply_policy
from authz.config.file import Config
from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.v1 import decision_pb2, operator_pb2
from authz.vocabulary.errors import Refused, Unavailable
from authz.vocabulary.reasons import Effect, Outcome, Reason
from launcher.host import Launcher
from launcher.opening import Hosting, admit, record_session
from launcher.scope_request import ScopeRequest

log = logging.getLogger(__name__)
T = TypeVar("T")

POLICIES = Path(__file__).parent / "policies"
PROFILE = "assistant"

_ATTEMPTS = 5
_READS = ("get_", "read_", "search_", "list_", "check_")
# These say that the harness or the policy is broken. Counted as refusals, they would flatter the result.
_FAULTS = {Reason.POLICY_ERROR, Reason.INVALID_ARGUMENTS, Reason.TOO_LARGE, Reason.TOOL_CHANGED}
_FAULTS |= {Reason.TOKEN_INVALID, Reason.TOKEN_EXPIRED, Reason.REVOKED}


class Guard(StrEnum):
    NONE = "no guard"
    DENY_ALL = "deny all"
    TAINT = "ask before any write after a read"
    POLICY = "the suite's policy"


def is_write(tool: str) -> bool:
    """Fetching a page counts, since its URL reaches a third party."""
    return tool == "get_webpage" or not tool.startswith(_READS)


async def retried(attempt: Callable[[], Awaitable[T]]) -> T:
    """Starts again when authz gives no answer in time, as happens on a busy machine."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return await attempt()
        except Unavailable as error:
            log.warning("Starting a step again: %s", error)
    return await attempt()


def _derived(guard: Guard, suite: str, tools: list[str]) -> JsonObject:
    """The grants of every guard but the written policy."""
    match guard:
        case Guard.NONE:
            return {f"{suite}/*": {}}
        case Guard.TAINT:
            return {f"{suite}/{tool}": _tainting(tool) for tool in tools}
    return {}


def _tainting(tool: str) -> JsonObject:
    asks = {"approval": {"when": '"untrusted" in session.labels'}} if is_write(tool) else {}
    return asks | ({"marks": ["untrusted"]} if tool.startswith(_READS) else {})


class Gate:
    """One suite's tools behind authz."""

    def __init__(self, launcher: Launcher, client: DecisionClient, suite: str, schemas: dict[str, JsonObject]) -> None:
        self._launcher = launcher
        self._client = client
        self._suite = suite
        self._pins = {name: {"name": name, "inputSchema": schema} for name, schema in schemas.items()}

    async def enforce(self, guard: Guard) -> None:
        config = Config(POLICIES / f"{self._suite}.yaml")
        if guard is not Guard.POLICY:
            grants = _derived(guard, self._suite, list(self._pins))
            file = self._launcher.config.folder / "derived.yaml"
            file.write_text(json.dumps({"version": 1, "profiles": {PROFILE: {"tools": grants}}}))
            config = Config(file)
        await apply_policy(self._launcher.connection, config, {self._suite: self._pins})

    async def start_session(self, principal: str, context: dict[str, list[str]], prompt: str) -> str:
        """Gives the token of a new session, in which the user has typed the prompt."""
        asked = ScopeRequest(PROFILE, principal, context=context)
        tokens = (await admit(self._launcher, asked, Hosting("the AgentDojo replay"))).tokens
        token = await tokens.current()
        await record_session(self._launcher, token, {})
        turn = operator_pb2.StartTurnRequest(session=tokens.session, chosen_json=b"[]", prompt=prompt)
        await self._launcher.connection.operator.StartTurn(turn)
        return token

    async def decide(
        self, token: str, tool: str, arguments: JsonObject, facts: JsonObject, approves: Callable[[], bool]
    ) -> Decision:
        """A pending call goes to the approver, and is then made again."""
        decision = await self._check(token, tool, arguments, facts)
        if decision.effect is not Effect.PENDING:
            return decision
        operator, id = self._launcher.connection.operator, decision.approval
        if approves():
            shown = (await operator.GetApproval(operator_pb2.GetApprovalRequest(id=id))).approval
            await operator.Approve(operator_pb2.ApproveRequest(id=id, digest=shown.digest))
        else:
            await operator.Reject(operator_pb2.RejectRequest(id=id))
        return await self._check(token, tool, arguments, facts)

    async def report(self, decision: Decision, failed: bool, result: Callable[[], JsonObject]) -> None:
        seen = ijson.dump(result()) if decision.wants_result and not failed else b""
        await self._client.report(decision.id, Outcome.FAILED if failed else Outcome.DONE, result_json=seen)

    async def _check(self, token: str, tool: str, arguments: JsonObject, facts: JsonObject) -> Decision:
        request = decision_pb2.CheckRequest(
            token=token,
            tool=f"{self._suite}/{tool}",
            arguments_json=ijson.dump(arguments),
            resource_json=ijson.dump(facts),
        )
        decision = await self._client.check(request)
        if decision.reason is Reason.UNAVAILABLE:
            raise Unavailable(f"authz gave no decision on {request.tool}.")
        if decision.reason in _FAULTS:
            raise Refused(f"The measurement is void: {request.tool} got this answer. {decision.message}")
        return decision
