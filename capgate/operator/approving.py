"""Approving or rejecting a request, and seeing a deferred call through."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from authz.client.connection import Connection, Operator
from authz.client.policy import policy_sections
from authz.client.settings import configured_endpoint
from authz.client.wire import APPROVAL_STATES, plain
from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.approval_states import OPEN_STATES, ApprovalState
from authz.vocabulary.errors import CapgateError, ConfigError, Refused, Unavailable
from authz.vocabulary.reasons import Effect, Outcome
from capgate.operator.approval_text import standing
from capgate.operator.records import entry_of

PENDING_REQUESTS = pb.ListApprovalsRequest(states=[APPROVAL_STATES.to_wire[ApprovalState.PENDING]])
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
            # If the agent made the call itself, its outcome is no concern of the approver's.
            return not self.approval["deferred"] or self.approval["outcome"] == Outcome.DONE
        return not self.stuck and self.approval["state"] in OPEN_STATES


class ApprovalInContext(NamedTuple):
    approval: JsonObject
    history: list[JsonObject]
    """The session's last decisions before the request."""
    earlier_calls: int
    """How many decisions the session had before the request, counting those not in `history`."""


class AlreadyDecided(Refused):
    """This person's own decision is on the request already, perhaps from a try whose answer was lost."""


async def get_approval(operator: Operator, id: str) -> ApprovalInContext:
    response = await operator.GetApproval(pb.GetApprovalRequest(id=id))
    return ApprovalInContext(plain(response.approval), [*map(entry_of, response.history)], response.earlier_calls)


async def approve(operator: Operator, id: str, digest: str, for_session: bool = False) -> JsonObject:
    """`digest` is that of the request as it was shown."""
    try:
        return plain(
            (await operator.Approve(pb.ApproveRequest(id=id, digest=digest, for_session=for_session))).approval
        )
    except (Refused, Unavailable) as error:
        return await _find_out(
            operator, id, error, lambda now, me: me in now["approved_by"] and now["digest"] == digest
        )


async def reject(operator: Operator, id: str, reason: str) -> JsonObject:
    try:
        return plain((await operator.Reject(pb.RejectRequest(id=id, reason=reason))).approval)
    except (Refused, Unavailable) as error:
        return await _find_out(
            operator,
            id,
            error,
            lambda now, me: me == now["rejected_by"] or now["for_session_ended"].startswith(f"{me} "),
        )


async def _find_out(
    operator: Operator, id: str, error: CapgateError, took_effect: Callable[[JsonObject, str], bool]
) -> JsonObject:
    """Looks at a request after a decision has failed, since the error may not be the truth.

    If only the answer was lost, authz seems to be away, or it refuses the connection's second try as a repeat.
    """
    approval, is_done = {}, False
    with suppress(CapgateError):
        approval = (await get_approval(operator, id)).approval
        is_done = took_effect(approval, (await operator.GetCaller(pb.GetCallerRequest())).name)
    if isinstance(error, Refused):
        raise AlreadyDecided(f"You have decided {id} already. {standing(approval)}") if is_done else error
    if not is_done:
        raise Unavailable(f"It is not known whether your decision on {id} arrived, so look at it again. {error}")
    return approval


async def approve_and_run(
    config: Config, connection: Connection, id: str, digest: str, for_session: bool = False
) -> ApprovalResult:
    """With embedded authz no tool server may be up, so this also runs a deferred call."""
    approval = await approve(connection.operator, id, digest, for_session)
    if waits_to_run(approval) and configured_endpoint(config) is None:
        return await see_through(config, connection, id)
    return ApprovalResult(approval)


def waits_to_run(approval: JsonObject) -> bool:
    return bool(approval["deferred"] and approval["state"] == ApprovalState.APPROVED)


async def see_through(config: Config, connection: Connection, id: str) -> ApprovalResult:
    """With embedded authz: runs an approved deferred call, or waits for the tool server that got to it first."""
    give_up = time.monotonic() + _PATIENCE_SECONDS
    said = None
    while True:
        approval = (await get_approval(connection.operator, id)).approval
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
    from launcher.server_hook import ServerHook
    from tool_server.deferred import run_deferred
    from tool_server.lockfile import read_pins

    try:
        # As for every command that serves tools, the config is the policy: what it no longer grants must not run.
        # It is read anew, or a console that was left open would bring back the policy that it started with.
        config = Config(config.path)
        if policy_sections(config):
            await apply_config(connection, config, read_pins(config))
        run = await run_deferred(config, connection, id, ServerHook(config, connection))
    except ConfigError as error:
        return str(error)
    if run is None:
        return None
    if run.decision.effect == Effect.ALLOW:
        return run.text
    # A claim is also denied if another tool server came first, or if it made the request void.
    # The request's state says so already.
    return run.text if waits_to_run((await get_approval(connection.operator, id)).approval) else ""
