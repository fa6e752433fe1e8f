"""Approving or rejecting a request, and seeing a deferred call through."""

import asyncio
import time
from typing import NamedTuple

from authz.client.connection import Connection
from authz.client.policy import policy_sections
from authz.client.settings import configured_endpoint
from authz.client.wire import plain
from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.approval_states import OPEN_STATES, ApprovalState
from authz.vocabulary.errors import ConfigError
from authz.vocabulary.reasons import Effect, Outcome

_POLL_SECONDS = 0.2
_PATIENCE_SECONDS = 60
"""How long to wait for another tool server that has the call."""


class ApprovalResult(NamedTuple):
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
        return not self.stuck and self.approval["state"] in OPEN_STATES


async def get_approval(connection: Connection, id: str) -> tuple[JsonObject, list[pb.AuditRecord]]:
    """The whole request, and what its session did before."""
    response = await connection.operator.GetApproval(pb.GetApprovalRequest(id=id))
    return plain(response.approval), list(response.history)


async def approve(config: Config, connection: Connection, id: str, digest: str) -> ApprovalResult:
    """`digest` is that of the request as it was shown. Embedded, no tool server may be up, so this runs the call."""
    approval = plain((await connection.operator.Approve(pb.ApproveRequest(id=id, digest=digest))).approval)
    if waits_to_run(approval) and configured_endpoint(config) is None:
        return await see_through(config, connection, id)
    return ApprovalResult(approval)


async def reject(connection: Connection, id: str, reason: str) -> JsonObject:
    return plain((await connection.operator.Reject(pb.RejectRequest(id=id, reason=reason))).approval)


def waits_to_run(approval: JsonObject) -> bool:
    return bool(approval["deferred"] and approval["state"] == ApprovalState.APPROVED)


async def see_through(config: Config, connection: Connection, id: str) -> ApprovalResult:
    """With embedded authz: runs an approved deferred call, or waits for the tool server that got to it first."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    said = None
    while True:
        approval, _ = await get_approval(connection, id)
        to_run = said is None and waits_to_run(approval)
        running = approval["state"] == ApprovalState.SPENT and approval["outcome"] is None
        if not (to_run or running) or time.monotonic() > give_up:
            return ApprovalResult(approval, said or "", stuck=waits_to_run(approval))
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
