"""The checks before every page: who is asking, and whether a form came from the console's own page."""

import secrets
from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol
from urllib.parse import parse_qsl

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from authz.client.connection import Operator
from authz.system.asgi import read_body
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits

ROLES = {
    "local": {"read", "decide", "revoke"},
    "admin": {"read", "decide", "revoke"},
    "auditor": {"read"},
    "approver": {"decide"},
}
"""Which links and buttons a role is offered. It grants nothing."""

_FORM_BYTES = 64 * limits.KIB
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Visitor(NamedTuple):
    """The person at the browser, as authz sees them."""

    operator: Operator
    """Its calls are made in their name."""
    caller: pb.GetCallerResponse
    csrf: str

    @property
    def roles(self) -> list[str]:
        return list(filter(None, self.caller.roles or [self.caller.role]))

    @property
    def may(self) -> set[str]:
        return {action for role in self.roles for action in ROLES.get(role, ())}


Page = Callable[[Request, Visitor], Awaitable[Response]]


class Gate(Protocol):
    """A way in: the one-time link of `capgate console`, or the sign-in of `serve console`."""

    prefix: str
    """The path under which the pages are."""

    def refuse_host(self, host: str) -> str | None:
        """Why the console does not answer under this name. None if it does."""

    def origin(self, request: Request) -> str:
        """The origin that the console's own pages have."""

    async def admit(self, request: Request) -> Visitor | Response:
        """The visitor, or the answer for someone who is not let in."""


def for_visitors(gate: Gate, page: Page) -> Callable[[Request], Awaitable[Response]]:
    """An endpoint for the page. It leaves a POST's checked fields in `request.state.form`."""

    async def endpoint(request: Request) -> Response:
        if is_post := request.method == "POST":
            await read_form(gate, request)
        visitor = await gate.admit(request)
        if isinstance(visitor, Response):
            return visitor
        request.state.visitor = visitor
        if is_post:
            check_csrf(request, visitor.csrf)
        return await page(request, visitor)

    return endpoint


async def read_form(gate: Gate, request: Request) -> None:
    if request.headers.get("origin") not in (None, gate.origin(request)):
        raise HTTPException(403, "This form is not from the console's own page, so nothing was done.")
    if (body := await read_body(request, _FORM_BYTES)) is None:
        raise HTTPException(413, "The form is too large, so nothing was done. Write less.")
    request.state.form = dict(parse_qsl(body.decode(errors="replace")))


def check_csrf(request: Request, expected: str) -> None:
    if not is_same(request.state.form.get("csrf", ""), expected):
        raise HTTPException(403, "This form is not from your own page, so nothing was done. Load the page again.")


def is_same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def protected(app: ASGIApp, gate: Gate) -> ASGIApp:
    """Checks the Host header, and adds the security headers to every answer."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal = gate.refuse_host(Request(scope).headers.get("host", ""))
        await (PlainTextResponse(refusal, 400) if refusal else app)(scope, receive, send_with_headers)

    return serve
