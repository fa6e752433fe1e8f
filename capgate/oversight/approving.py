"""Approving a request, seeing a deferred call through, and saying where a request stands."""

import asyncio
import time
from typing import NamedTuple

from authz.client.connection import Connection
from authz.client.policy import policy_sections
from authz.client.settings import configured_endpoint
from authz.client.wire import plain
from authz.common.config import Config
from authz.common.errors import ConfigError
from authz.common.ijson import JsonObject
from authz.common.reasons import ApprovalState, Effect, Outcome
from authz.v1 import operator_pb2 as pb

_POLL_SECONDS = 0.2
_PATIENCE_SECONDS = 60
"""How long to wait for another tool server that has the call."""

_WHAT_BECAME_OF_IT = {
    Outcome.DONE: "The call ran.",
    Outcome.FAILED: "The call ran, and the tool reported an error.",
    Outcome.NOT_RUN: "The call did not run, and the approval is spent. The agent must ask again.",
}
_UNKNOWN = "The call may have run: no outcome is known. It is never retried, so check the tool's own records."


class Result(NamedTuple):
    approval: JsonObject
    text: str = ""
    """What the tool or authz said, if this process tried to run the call."""
    stuck: bool = False
    """It was this process's job to run the call, and the call still waits."""

    @property
    def succeeded(self) -> bool:
        if self.approval["state"] == ApprovalState.SPENT:
            # A permit that the agent spent at once is no business of the approver's.
            return not self.approval["deferred"] or self.approval["outcome"] == Outcome.DONE
        return not self.stuck and self.approval["state"] in (ApprovalState.PENDING, ApprovalState.APPROVED)


async def get_approval(connection: Connection, id: str) -> tuple[JsonObject, list[pb.AuditRecord]]:
    """The whole request, and what its session did before."""
    response = await connection.operator.GetApproval(pb.GetApprovalRequest(id=id))
    return plain(response.approval), list(response.history)


async def approve(config: Config, connection: Connection, id: str, digest: str) -> Result:
    """`digest` is that of the request as it was shown. Embedded, no tool server may be up, so this runs the call."""
    approval = plain((await connection.operator.Approve(pb.ApproveRequest(id=id, digest=digest))).approval)
    if waits_to_run(approval) and configured_endpoint(config) is None:
        return await see_through(config, connection, id)
    return Result(approval)


async def reject(connection: Connection, id: str, reason: str) -> JsonObject:
    return plain((await connection.operator.Reject(pb.RejectRequest(id=id, reason=reason))).approval)


def waits_to_run(approval: JsonObject) -> bool:
    return bool(approval["deferred"] and approval["state"] == ApprovalState.APPROVED)


async def see_through(config: Config, connection: Connection, id: str) -> Result:
    """With embedded authz: runs an approved deferred call, or waits for the tool server that got to it first."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    said = None
    while True:
        approval, _ = await get_approval(connection, id)
        to_run = said is None and waits_to_run(approval)
        running = approval["state"] == ApprovalState.SPENT and approval["outcome"] is None
        if not (to_run or running) or time.monotonic() > give_up:
            return Result(approval, said or "", stuck=waits_to_run(approval))
        # A call that is held open gets the first chance to spend its approval, so the first tries may find nothing.
        if running or (said := await _run(config, connection, id)) is None:
            await asyncio.sleep(_POLL_SECONDS)


async def _run(config: Config, connection: Connection, id: str) -> str | None:
    """What the tool said, or what kept it from running. None if the call is not this process's to run."""
    from launcher.host import apply_config
    from launcher.sandbox.servers import SandboxHook
    from tool_server.deferred import run_deferred
    from tool_server.lockfile import read_pins

    try:
        # As for every command that serves tools, the config is the policy: what it no longer grants must not run.
        # It is read anew, or a console that was left open would bring back the policy that it started with.
        config = Config(config.path)
        if policy_sections(config):
            await apply_config(connection, config, read_pins(config))
        run = await run_deferred(config, connection, id, SandboxHook(config))
    except ConfigError as error:
        return str(error)
    if run is None:
        return None
    if run.decision.effect == Effect.ALLOW:
        return run.text
    # The denial of a claim that merely came second, or that voided the request, adds nothing to the request's state.
    return run.text if waits_to_run((await get_approval(connection, id))[0]) else ""


def standing(approval: JsonObject) -> str:
    """Where a request stands, and what comes next."""
    approvers = ", ".join(approval["approved_by"])
    match approval["state"]:
        case ApprovalState.PENDING if approvers:
            return f"Approved by {approvers} so far. It waits for more approvers."
        case ApprovalState.PENDING if approval["deferred"]:
            return "If approved, the call runs once, exactly as shown, with no further step by the agent."
        case ApprovalState.PENDING:
            return "If approved, this session may make exactly this call, once."
        case ApprovalState.APPROVED if approval["deferred"]:
            return f"Approved by {approvers}. The call waits for a tool server to run it."
        case ApprovalState.APPROVED:
            return f"Approved by {approvers}. The session may now make this call, once."
        case ApprovalState.SPENT:
            return f"Approved by {approvers}. {_WHAT_BECAME_OF_IT.get(approval['outcome'], _UNKNOWN)}"
        case ApprovalState.REJECTED:
            return f"Rejected by {approval['rejected_by']}. Nothing was done."
        case ApprovalState.EXPIRED:
            return "It expired. Nothing was done."
    return "It is void. Nothing was done."


def who_must_approve(approval: JsonObject) -> list[str]:
    """A phrase for each requirement. All must be met."""
    phrases = []
    for requirement in approval["requirements"]:
        count, names = max(requirement["count"], 1), requirement["approvers"]
        if names:
            phrase = f"{count} of {', '.join(names)}"
        else:
            phrase = "any approver" if count == 1 else f"any {count} approvers"
        phrases.append(f"{phrase}, but not {approval['principal']}" if requirement["not_self"] else phrase)
    return list(dict.fromkeys(phrases))


def new_in_preview(approval: JsonObject) -> JsonObject:
    """The preview, less what only repeats an argument."""
    arguments = approval["arguments"] or {}
    preview = approval["preview"] or {}
    return {name: value for name, value in preview.items() if name not in arguments or arguments[name] != value}
