"""The way into `capgate console`: one browser opens a link, and then acts with the credential of whoever started it."""

import secrets

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from authz.client import Connection
from authz.v1 import operator_pb2 as pb
from capgate.console.access import Visitor, is_same, protected
from capgate.console.app import console_app
from capgate.console.approval_pages import RunCall
from capgate.console.rendering import Renderer, static_files

HOST = "127.0.0.1"
_COOKIE = "capgate"
_START_AGAIN = "Run `capgate console` again, and open the link that it prints."


class OneTimeLink:
    def __init__(self, authz: Connection, caller: pb.GetCallerResponse, port: int, run_call: RunCall | None) -> None:
        self._authz, self._caller, self._run_call = authz, caller, run_call
        # A browser sends a cookie to every port of a host. Under a secret path, it sends it to no other program.
        self.prefix = f"/{secrets.token_urlsafe(12)}"
        self._csrf, self._cookie = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        self._hosts = (f"{HOST}:{port}", f"localhost:{port}")
        self._code = secrets.token_urlsafe(24)
        self._code_is_spent = False
        self.link = f"http://{self._hosts[0]}/enter?code={self._code}"
        self._outside = Renderer("")  # Its pages do not give the secret path away.

    def app(self) -> ASGIApp:
        """Every page of the console reveals the secret path, so only a request that already names it gets one."""
        inside = console_app(self, Renderer(self.prefix, remembers_home=True), run_call=self._run_call)
        routes = [
            Route("/enter", self._enter),
            Mount("/static", static_files()),
            Route("/{path:path}", self._elsewhere),
        ]
        outside = protected(Starlette(routes=routes), self)

        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            await (inside if scope["path"].startswith(f"{self.prefix}/") else outside)(scope, receive, send)

        return serve

    def refuse_host(self, host: str) -> str | None:
        return None if host in self._hosts else f"The console answers only as {' or '.join(self._hosts)}."

    def origin(self, request: Request) -> str:
        return f"http://{request.headers['host']}"

    async def admit(self, request: Request) -> Visitor | Response:
        if not is_same(request.cookies.get(_COOKIE, ""), self._cookie):
            return self._turn_away(request, "This browser has not opened the console's link.")
        return Visitor(self._authz.operator, self._caller, self._csrf)

    async def _enter(self, request: Request) -> Response:
        is_right = is_same(request.query_params.get("code", ""), self._code)
        if request.method != "GET" or self._code_is_spent or not is_right:
            return self._turn_away(request, "This link is wrong, or has been used.")
        self._code_is_spent = True
        home = f"{self.prefix}/"
        response = RedirectResponse(home, 303)
        # With `Strict`, a link that is clicked on another site's page would arrive without the cookie.
        response.set_cookie(_COOKIE, self._cookie, path=home, httponly=True, samesite="lax")
        return response

    async def _elsewhere(self, request: Request) -> Response:
        return self._turn_away(request, "This browser has not opened the console's link.")

    def _turn_away(self, request: Request, why: str) -> Response:
        """The cookie is not sent outside the secret path. In a browser that has it, the page's script leads back."""
        return self._outside.problem(request, 403, "Not signed in", f"{why} {_START_AGAIN}", link=None, seeks_home=True)
