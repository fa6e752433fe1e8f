"""Who may use the console: the one browser that opened the one-time link, and only from the console's own pages."""

import secrets
from urllib.parse import parse_qsl

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from authz.vocabulary import limits

HOST = "127.0.0.1"
_COOKIE = "capgate"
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
_START_AGAIN = "Run `capgate console` again, and open the link that it prints."


class Access:
    """The secrets of one run of the console."""

    def __init__(self, port: int) -> None:
        # A browser sends a cookie to every port of a host. Under a secret path, it sends it to no other program.
        self.prefix = f"/{secrets.token_urlsafe(12)}"
        self.csrf = secrets.token_urlsafe(32)
        self.cookie = secrets.token_urlsafe(32)
        self.hosts = (f"{HOST}:{port}", f"localhost:{port}")
        self._code = secrets.token_urlsafe(24)
        self._code_is_spent = False
        self.link = f"http://{self.hosts[0]}/enter?code={self._code}"

    def spend(self, code: str) -> bool:
        if self._code_is_spent or not _same(code, self._code):
            return False
        self._code_is_spent = True
        return True


class AccessMiddleware:
    """Stands before every route. It leaves a POST's checked fields in `request.state.form`."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = await self._answer(Request(scope, receive)) or self._app
        await answer(scope, receive, send_with_headers)

    async def _answer(self, request: Request) -> Response | None:
        """None lets the request through."""
        access, host = self._access, request.headers.get("host")
        if host not in access.hosts:
            return PlainTextResponse(f"The console answers only as {' or '.join(access.hosts)}.", 400)
        if request.scope["path"] == "/enter" and request.method == "GET":
            return self._enter(request.query_params.get("code", ""))
        if not _same(request.cookies.get(_COOKIE, ""), access.cookie):
            return PlainTextResponse(f"This browser has not opened the console's link. {_START_AGAIN}", 403)
        if request.method in ("GET", "HEAD"):
            return None
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _FORM_BYTES:
                return PlainTextResponse("The form is too large, so nothing was done. Go back and write less.", 413)
        request.state.form = form = dict(parse_qsl(body.decode(errors="replace")))
        own_origin = f"http://{host}"
        if request.headers.get("origin", own_origin) != own_origin or not _same(form.get("csrf", ""), access.csrf):
            return PlainTextResponse("This form is not from the console's own page, so nothing was done.", 403)
        return None

    def _enter(self, code: str) -> Response:
        if not self._access.spend(code):
            return PlainTextResponse(f"This link is wrong, or has been used. {_START_AGAIN}", 403)
        home = f"{self._access.prefix}/"
        response = RedirectResponse(home, 303)
        response.set_cookie(_COOKIE, self._access.cookie, path=home, httponly=True, samesite="strict")
        return response


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
