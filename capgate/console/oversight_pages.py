"""The pages for those who may read the log: sessions, activity, the audit log and the keys."""

import re
import time
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from authz.client.wire import plain, timestamp
from authz.formats.times import format_time, instant
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import NotPermitted, Unavailable
from authz.vocabulary.reasons import Effect
from capgate.console import chart
from capgate.console.access import Visitor
from capgate.console.rendering import Renderer
from capgate.operator.records import KINDS, TIMELINE_KINDS, audit_request, read_page

_RECORDS_SHOWN = 200
_SESSIONS_SHOWN = 200
_DENIALS_SHOWN = 10
_SEARCH_FIELDS = ("session", "principal", "ticket", "tool", "effect", "kind", "since", "until")
_POSITION = re.compile(r"([0-9]{1,9})-([0-9]{1,18})")


class OversightPages:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer

    async def sessions(self, request: Request, me: Visitor) -> Response:
        search = _search(request, "principal", "ticket")
        wanted = pb.ListSessionsRequest(principal=search["principal"], ticket=search["ticket"], limit=_SESSIONS_SHOWN)
        listed = plain(await me.operator.ListSessions(wanted))["sessions"]
        return self._renderer.page(request, "sessions", sessions=listed, search=search, most=_SESSIONS_SHOWN)

    async def session(self, request: Request, me: Visitor) -> Response:
        id = request.path_params["id"]
        session = plain((await me.operator.GetSession(pb.GetSessionRequest(session=id))).session)
        try:
            timeline = await read_page(me.operator, audit_request(TIMELINE_KINDS, session=id, last=_RECORDS_SHOWN))
        except NotPermitted:
            timeline = None
        return self._renderer.page(request, "session", session=session, timeline=timeline)

    async def revoke(self, request: Request, me: Visitor) -> Response:
        id = request.path_params["id"]
        try:
            await me.operator.Revoke(pb.RevokeRequest(target=pb.TARGET_SESSION, value=id))
        except Unavailable as error:
            raise Unavailable(f"It is not known whether the session was revoked. {error}") from None
        return self._renderer.redirect("sessions", id)

    async def activity(self, request: Request, me: Visitor) -> Response:
        chosen = name if (name := request.query_params.get("span", "")) in chart.SPANS else "24h"
        span, now = chart.SPANS[chosen], round(time.time(), 3)
        start = span.start(now)
        counted = await me.operator.CountDecisions(
            pb.CountDecisionsRequest(since=timestamp(start), until=timestamp(now), bucket_seconds=span.bucket_seconds)
        )
        denials = await read_page(
            me.operator, audit_request(["decision"], Effect.DENY, start, now, last=_DENIALS_SHOWN)
        )
        return self._renderer.page(
            request,
            "activity",
            chart=chart.chart_of(span, start, counted.buckets),
            series=chart.SERIES,
            spans=chart.SPANS,
            chosen=chosen,
            period={"since": format_time(start), "until": format_time(now)},
            denials=denials.entries[::-1],
        )

    async def audit(self, request: Request, me: Visitor) -> Response:
        search = _search(request, *_SEARCH_FIELDS)
        shown: dict[str, Any] = {"search": search, "kinds": KINDS, "effects": list(Effect)}
        filters: dict[str, Any] = {name: value for name, value in search.items() if value}
        try:
            filters |= {name: instant(filters[name]) for name in ("since", "until") if name in filters}
            wanted = audit_request([filters.pop("kind", "decision")], last=_RECORDS_SHOWN, **filters)
        except ValueError as error:
            return self._renderer.page(request, "audit", 400, page=None, notice=str(error), **shown)
        if position := _POSITION.fullmatch(request.query_params.get("before", "")):
            wanted.before.chain, wanted.before.seq = map(int, position.groups())
        # An age such as `2h` would mean a later time on each page, so the next pages get the time itself.
        pinned = search | {name: format_time(filters[name]) for name in ("since", "until") if name in filters}
        page = await read_page(me.operator, wanted)
        return self._renderer.page(request, "audit", page=page, pinned=pinned, **shown)

    async def keys(self, request: Request, me: Visitor) -> Response:
        keys = plain(await me.operator.ListKeys(pb.ListKeysRequest()))["keys"]
        revocations = plain(await me.operator.ListRevocations(pb.ListRevocationsRequest()))["revocations"]
        return self._renderer.page(request, "keys", keys=keys[::-1], revocations=revocations)


def _search(request: Request, *names: str) -> dict[str, str]:
    return {name: request.query_params.get(name, "").strip() for name in names}
