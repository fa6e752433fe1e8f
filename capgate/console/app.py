"""The console's pages. Each is a few operator calls and a template; authz judges every one by the credential."""

import time
from http import HTTPStatus
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from authz.client.connection import Connection
from authz.client.settings import configured_endpoint
from authz.client.wire import plain, timestamp
from authz.config.file import Config
from authz.formats.times import format_time, instant
from authz.v1 import decision_pb2
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import CapgateError, ConfigError, NotFound, NotPermitted, Refused
from authz.vocabulary.reasons import Effect
from capgate.console import chart
from capgate.console.access import Access, AccessMiddleware
from capgate.console.rendering import environment, url_under
from capgate.operator import approving
from capgate.operator.records import KINDS, TIMELINE_KINDS, audit_request, entry_of, read_entries

ROLES = {
    "local": {"read", "decide", "revoke"},
    "admin": {"read", "decide", "revoke"},
    "auditor": {"read"},
    "approver": {"decide"},
}
"""Which links and buttons a role is offered. It grants nothing."""

_RECORDS_SHOWN = 200
_SESSIONS_SHOWN = 200
_RECENT_REQUESTS = 10
_SEARCH_FIELDS = ("session", "principal", "ticket", "tool", "effect", "kind", "since", "until")
_STATUSES = {NotFound: 404, NotPermitted: 403, Refused: 409, ConfigError: 400}


class Console:
    def __init__(self, config: Config, connection: Connection, caller: pb.GetCallerResponse, access: Access) -> None:
        self._config, self._connection, self._operator = config, connection, connection.operator
        self._access = access
        self._embedded = configured_endpoint(config) is None
        self._templates = environment(access.prefix)
        self._templates.globals.update(me=caller, may=ROLES[caller.role], csrf=access.csrf, embedded=self._embedded)

    def app(self) -> ASGIApp:
        routes = [
            Route("/", self.inbox),
            Route("/approvals/{id}", self.approval),
            Route("/approvals/{id}", self.decide, methods=["POST"]),
            Route("/sessions", self.sessions),
            # A session's id is its launcher's choice, and may hold a slash.
            Route("/sessions/{id:path}", self.session),
            Route("/sessions/{id:path}", self.revoke, methods=["POST"]),
            Route("/activity", self.activity),
            Route("/audit", self.audit),
            Route("/keys", self.keys),
            Mount("/static", StaticFiles(packages=[("capgate.console", "static")])),
        ]
        handlers = dict.fromkeys((CapgateError, HTTPException), self.problem)
        return AccessMiddleware(
            Starlette(routes=[Mount(self._access.prefix, routes=routes)], exception_handlers=handlers), self._access
        )

    async def inbox(self, request: Request) -> Response:
        pending = decision_pb2.APPROVAL_STATE_PENDING
        others = [state for state in decision_pb2.ApprovalState.values() if state and state != pending]
        waiting = await self._operator.ListApprovals(pb.ListApprovalsRequest(states=[pending]))
        recent = await self._operator.ListApprovals(pb.ListApprovalsRequest(states=others, limit=_RECENT_REQUESTS))
        return self._page("inbox", waiting=plain(waiting)["approvals"], recent=plain(recent)["approvals"][::-1])

    async def approval(self, request: Request, notice: str = "", status: int = 200) -> Response:
        approval, history = await approving.get_approval(self._connection, request.path_params["id"])
        return self._page("approval", status, approval=approval, history=[*map(entry_of, history)], notice=notice)

    async def decide(self, request: Request) -> Response:
        id, form = request.path_params["id"], request.state.form
        try:
            match form.get("action"):
                case "approve":
                    result = await approving.approve(self._config, self._connection, id, form.get("digest", ""))
                case "run" if self._embedded:
                    result = await approving.see_through(self._config, self._connection, id)
                case "reject":
                    result = approving.ApprovalResult(
                        await approving.reject(self._connection, id, form.get("reason", ""))
                    )
                case _:
                    raise HTTPException(400)
        except (Refused, ConfigError) as error:
            return await self.approval(request, str(error), _status_of(error))
        if result.text and not result.succeeded:
            return await self.approval(request, result.text, 409)
        return self._back_to("approvals", id)

    async def sessions(self, request: Request) -> Response:
        search = _search(request, "principal", "ticket")
        wanted = pb.ListSessionsRequest(principal=search["principal"], ticket=search["ticket"], limit=_SESSIONS_SHOWN)
        listed = plain(await self._operator.ListSessions(wanted))["sessions"]
        return self._page("sessions", sessions=listed, search=search, most=_SESSIONS_SHOWN)

    async def session(self, request: Request) -> Response:
        id = request.path_params["id"]
        session = plain((await self._operator.GetSession(pb.GetSessionRequest(session=id))).session)
        try:
            wanted = audit_request(TIMELINE_KINDS, session=id, last=_RECORDS_SHOWN)
            timeline = await read_entries(self._connection, wanted)
        except NotPermitted:
            timeline = None
        return self._page("session", session=session, timeline=timeline, most=_RECORDS_SHOWN)

    async def revoke(self, request: Request) -> Response:
        await self._operator.Revoke(pb.RevokeRequest(target=pb.TARGET_SESSION, value=request.path_params["id"]))
        return self._back_to("sessions", request.path_params["id"])

    async def activity(self, request: Request) -> Response:
        chosen = name if (name := request.query_params.get("span", "")) in chart.SPANS else "24h"
        span = chart.SPANS[chosen]
        start = span.start(time.time())
        counted = await self._operator.CountDecisions(
            pb.CountDecisionsRequest(since=timestamp(start), bucket_seconds=span.bucket_seconds)
        )
        denials = await read_entries(self._connection, audit_request(["decision"], Effect.DENY, start, last=10))
        drawn = chart.chart_of(span, start, counted.buckets)
        return self._page(
            "activity", chart=drawn, series=chart.SERIES, spans=chart.SPANS, chosen=chosen, denials=denials[::-1]
        )

    async def audit(self, request: Request) -> Response:
        search = _search(request, *_SEARCH_FIELDS)
        shown = {"search": search, "kinds": KINDS, "effects": list(Effect), "most": _RECORDS_SHOWN}
        filters: dict[str, Any] = {name: value for name, value in search.items() if value}
        try:
            filters |= {name: instant(filters[name]) for name in ("since", "until") if name in filters}
            wanted = audit_request([filters.pop("kind", "decision")], last=_RECORDS_SHOWN, **filters)
        except ValueError as error:
            return self._page("audit", 400, entries=[], notice=str(error), **shown)
        entries = (await read_entries(self._connection, wanted))[::-1]
        # The next page overlaps this one, since records of one millisecond may lie on both sides of the cut.
        older = format_time(instant(entries[-1]["time"]) + 0.0015) if len(entries) == _RECORDS_SHOWN else None
        return self._page("audit", 200, entries=entries, older=older, **shown)

    async def keys(self, request: Request) -> Response:
        keys = plain(await self._operator.ListKeys(pb.ListKeysRequest()))["keys"]
        revocations = plain(await self._operator.ListRevocations(pb.ListRevocationsRequest()))["revocations"]
        return self._page("keys", keys=keys[::-1], revocations=revocations)

    async def problem(self, request: Request, error: Exception) -> Response:
        if isinstance(error, HTTPException):
            status, message = error.status_code, "The console has no such page or action."
        else:
            status, message = _status_of(error), str(error)
        return self._page("problem", status, heading=HTTPStatus(status).phrase.capitalize(), message=message)

    def _page(self, name: str, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(self._templates.get_template(f"{name}.html").render(values), status)

    def _back_to(self, *segments: str) -> Response:
        return RedirectResponse(url_under(self._access.prefix, *segments), 303)


def _search(request: Request, *names: str) -> dict[str, str]:
    return {name: request.query_params.get(name, "").strip() for name in names}


def _status_of(error: Exception) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)
