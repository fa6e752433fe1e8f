"""The way into `serve console`: people sign in at the identity provider, and a cookie keeps their ID token.

The console stores nothing. With each call it sends that token to authz, which verifies it and finds the person's roles.
"""

import logging
import time
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from authz.client import Connection
from authz.identity.provider import IdentityProvider
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, NotPermitted, Unavailable
from capgate.console.access import Visitor, check_csrf, read_form
from capgate.console.app import console_app
from capgate.console.code_flow import CodeFlow, SignInAttempt
from capgate.console.cookies import SealedCookies
from capgate.console.rendering import PageLink, Renderer, path_and_query
from capgate.console.settings import ConsoleSettings

log = logging.getLogger("capgate.console")

_SESSION = "session"
_ATTEMPT = "attempt-"
_ATTEMPT_SECONDS = 30 * limits.MINUTE
_MOST_ATTEMPTS = 5
"""Each tab has its own. Without a bound, their cookies would grow past what a proxy lets through."""
_LONGEST_DESTINATION = 1000
_NO_ROLE = "None of your groups has a role here. Ask an admin to add one of them to `identity.roles`."
_NO_GROUPS = (
    "The identity provider named no groups of yours, and roles come from groups. If you are in some, ask an admin to "
    "check `identity.attributes.groups`, and whether the provider needs a scope for them in `console.scopes`."
)


class SignIn:
    def __init__(
        self, authz: Connection, provider: IdentityProvider, settings: ConsoleSettings, hosts: list[str]
    ) -> None:
        url = urlsplit(settings.url)
        self.prefix, self._origin = url.path, f"{url.scheme}://{url.netloc}"
        self._renderer = Renderer(self.prefix, can_sign_out=True)
        self._authz, self._client_id = authz, settings.client_id
        self._hosts = {_without_port(host) for host in hosts}
        self._flow = CodeFlow(provider, settings)
        self._cookies = SealedCookies(str(settings.cookie_secret), settings.url)

    def app(self) -> ASGIApp:
        routes = [
            Route(f"{self.prefix}/callback", self._finish, name="callback"),
            Route(f"{self.prefix}/sign-out", self._sign_out, methods=["POST"], name="sign_out"),
            Route(f"{self.prefix}/signed-out", self._signed_out, name="signed_out"),
        ]
        return console_app(self, self._renderer, routes)

    def refuse_host(self, host: str) -> str | None:
        if _without_port(host) in self._hosts:
            return None
        return "The console does not answer under this name. If it is one of yours, list it under `console.hosts`."

    def origin(self, request: Request) -> str:
        return self._origin

    async def admit(self, request: Request) -> Visitor | Response:
        if (session := self._cookies.read(request, _SESSION)) is None:
            return await self._ask_to_sign_in(request)
        operator = self._authz.operator_for(session["token"])
        try:
            caller = await operator.GetCaller(pb.GetCallerRequest())
        except NotPermitted as error:
            # Going straight to the provider could loop for ever, since it may issue the same kind of token again.
            response = self._refused(request, 401, str(error), self._here(request))
            self._cookies.delete(request, response, _SESSION)
            return response
        if not caller.signed_in:
            raise Unavailable("This release of authz does not know people who sign in. Upgrade it.")
        visitor = request.state.visitor = Visitor(operator, caller, self._csrf(session["principal"]))
        if not visitor.may:
            message = _NO_ROLE if session["has_groups"] else _NO_GROUPS
            return self._renderer.problem(request, 403, "You have no role", message, link=None)
        return visitor

    async def _ask_to_sign_in(self, request: Request) -> Response:
        here = self._here(request)
        # Neither a form nor a page's script can follow a redirect to the provider, so they are given a link.
        if request.method == "POST" or "capgate-refresh" in request.headers:
            message = "Your sign-in has expired" + (", so nothing was done." if request.method == "POST" else ".")
            return self._renderer.problem(request, 401, "Sign in again", message, PageLink("Sign in again", here))
        attempt = SignInAttempt.begin(here)
        try:
            response = RedirectResponse(await self._flow.authorization_url(attempt), 303)
        except Unavailable as error:
            return self._refused(request, 503, str(error), here)
        earlier = [name for name in self._cookies.names(request) if name.startswith(_ATTEMPT)]
        for name in earlier[: 1 - _MOST_ATTEMPTS]:
            self._cookies.delete(request, response, name)
        expires = time.time() + _ATTEMPT_SECONDS
        self._cookies.write(request, response, _ATTEMPT + attempt.state, attempt._asdict(), expires)
        return response

    async def _finish(self, request: Request) -> Response:
        # Only the browser that began a sign-in has a cookie that is named after its state.
        name, home = _ATTEMPT + request.query_params.get("state", ""), f"{self.prefix}/"
        if (kept := self._cookies.read(request, name)) is None:
            if self._cookies.read(request, _SESSION):
                return RedirectResponse(home, 303)
            message = "This sign-in took too long, or began in another browser. The console also needs cookies."
            return self._refused(request, 400, message, home)
        attempt = SignInAttempt(**kept)
        try:
            response = await self._start_session(request, attempt)
        except NotPermitted as error:
            await self._record_refusal(request, str(error))
            response = self._refused(request, 403, str(error), attempt.destination)
        except Unavailable as error:
            response = self._refused(request, 503, str(error), attempt.destination)
        self._cookies.delete(request, response, name)
        return response

    async def _start_session(self, request: Request, attempt: SignInAttempt) -> Response:
        token, person = await self._flow.finish(attempt, dict(request.query_params))
        if (expires := float(person.claims["exp"])) <= time.time():
            raise NotPermitted("The identity provider's token has already expired. Check both clocks.")
        log.info("signed in", extra={"fields": {"principal": person.principal}})
        response = RedirectResponse(self._origin + attempt.destination, 303)
        session = {"token": token, "principal": person.principal, "has_groups": bool(person.groups)}
        self._cookies.write(request, response, _SESSION, session, expires)
        return response

    async def _sign_out(self, request: Request) -> Response:
        await read_form(self, request)
        response = RedirectResponse(f"{self.prefix}/signed-out", 303)
        if session := self._cookies.read(request, _SESSION):
            check_csrf(request, self._csrf(session["principal"]))
            log.info("signed out", extra={"fields": {"principal": session["principal"]}})
        self._cookies.delete(request, response, _SESSION)
        return response

    async def _signed_out(self, request: Request) -> Response:
        if self._cookies.read(request, _SESSION):
            return RedirectResponse(f"{self.prefix}/", 303)
        return self._renderer.page(request, "signed_out", provider_url=await self._flow.provider_sign_out_url())

    async def _record_refusal(self, request: Request, why: str) -> None:
        log.warning("sign-in refused", extra={"fields": {"detail": why}})
        address = request.client.host if request.client else ""
        refusal = pb.RecordRefusalRequest(reason="sign_in_refused", detail=why, client=self._client_id, address=address)
        with suppress(CapgateError):
            await self._authz.operator.RecordRefusal(refusal)

    def _refused(self, request: Request, status: int, why: str, destination: str) -> Response:
        heading = "Sign-in is unavailable" if status == 503 else "You are not signed in"
        return self._renderer.problem(request, status, heading, why, PageLink("Try again", destination))

    def _csrf(self, principal: str) -> str:
        """It depends on the person alone, so a form in one tab still works after they sign in again in another."""
        return self._cookies.signature(principal)

    def _here(self, request: Request) -> str:
        """The path and query of a request that has matched one of the pages."""
        here = path_and_query(request)
        return here if len(here) <= _LONGEST_DESTINATION else f"{self.prefix}/"


def _without_port(host: str) -> str:
    name, _, port = host.lower().rpartition(":")
    has_port = port.isdigit() and (":" not in name or name.endswith("]"))
    return (name if name and has_port else host.lower()).strip("[]")
