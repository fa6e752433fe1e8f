"""The inbox, and the page on which a request is decided."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from authz.client.wire import APPROVAL_STATES, plain
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.errors import NotFound, Refused
from capgate.console.access import Visitor
from capgate.console.rendering import Renderer
from capgate.operator import approving
from capgate.operator.edits import edits_in
from capgate.operator.summaries import summaries

RunCall = Callable[[str], Awaitable[approving.ApprovalResult]]
"""Runs the approved deferred call of the request with this id."""

_RECENT_REQUESTS = 20
_RECENTLY_DECIDED = pb.ListApprovalsRequest(
    states=[APPROVAL_STATES.to_wire[state] for state in ApprovalState if state != ApprovalState.PENDING],
    limit=_RECENT_REQUESTS,
    by_decision=True,
)


class ApprovalPages:
    def __init__(self, renderer: Renderer, run_call: RunCall | None) -> None:
        self._renderer, self._run_call = renderer, run_call

    async def inbox(self, request: Request, me: Visitor) -> Response:
        waiting = plain(await me.operator.ListApprovals(approving.PENDING_REQUESTS))["approvals"]
        recent = plain(await me.operator.ListApprovals(_RECENTLY_DECIDED))["approvals"][::-1]
        return self._renderer.page(
            request,
            "inbox",
            waiting=waiting,
            recent=recent,
            summaries=summaries([*waiting, *recent]),
            is_cut=len(waiting) == limits.LISTED_ITEMS,
        )

    async def approval(self, request: Request, me: Visitor) -> Response:
        id = request.path_params["id"]
        try:
            shown = await approving.get_approval(me.operator, id)
        except NotFound:
            raise NotFound(f"There is no request {quoted(id)}, or it is not yours to decide.") from None
        has_decided = "decided" in request.query_params
        return self._renderer.page(
            request,
            "approval",
            **shown._asdict(),
            edits=list(edits_in(shown.approval["arguments"])),
            may_run=bool(self._run_call) and approving.waits_to_run(shown.approval),
            has_decided=has_decided,
            up_next=await _up_next(me, shown.approval) if has_decided else [],
        )

    async def decide(self, request: Request, me: Visitor) -> Response:
        id, form = request.path_params["id"], request.state.form
        action = form.get("action")
        # A browser may send a form twice if the connection drops. The request's page then shows how it stands.
        with suppress(approving.AlreadyDecided):
            if action in ("approve", "approve-for-session"):
                approved = await approving.approve(me.operator, id, form.get("digest", ""), action != "approve")
                if approving.waits_to_run(approved):
                    await self._run(id)
            elif action == "reject":
                await approving.reject(me.operator, id, form.get("reason", ""))
            elif action == "run" and self._run_call:
                await self._run(id)
            else:
                raise HTTPException(400)
        return self._renderer.redirect("approvals", id, decided=1)

    async def _run(self, id: str) -> None:
        if self._run_call:
            result = await self._run_call(id)
            if result.text and not result.succeeded:
                raise Refused(result.text)


async def _up_next(me: Visitor, decided: JsonObject) -> list[str]:
    """The ids of the requests that this person may approve: those after the one just decided, then those before it."""
    waiting = [
        plain(each)
        for each in (await me.operator.ListApprovals(approving.PENDING_REQUESTS)).approvals
        if each.may_approve
    ]
    return [each["id"] for each in sorted(waiting, key=lambda each: each["created"] < decided["created"])]
