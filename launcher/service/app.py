"""The service's routes."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable, Mapping

from opentelemetry import trace
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from authz.formats.ijson import JsonObject
from authz.vocabulary.errors import CapgateError, Unavailable
from launcher.keyring import jwk_set
from launcher.service.clients import Client, authenticated, presented_credentials
from launcher.service.grants import Grants
from launcher.service.oauth import OAuthError, OAuthForm, json_response
from launcher.service.refusals import Refusals
from launcher.service.sessions import ClientSessions

log = logging.getLogger("capgate.launcher")
_tracer = trace.get_tracer("capgate.launcher")

Handler = Callable[[Request], Awaitable[JsonObject]]
ClientHandler = Callable[[Client, OAuthForm, Request], Awaitable[JsonObject]]

_ANSWER_SECONDS = 20
_AUTH_METHODS = ["client_secret_basic", "client_secret_post"]


class PublicUrl:
    """Where clients reach the service: as configured, or else the `Host` that they asked for, if it is one of ours."""

    def __init__(self, configured: str | None, scheme: str, hosts: list[str]) -> None:
        self._configured = configured
        self._scheme = scheme
        self._host = re.compile(rf"({'|'.join(map(re.escape, hosts))})(:[0-9]{{1,5}})?", re.IGNORECASE)

    def of(self, request: Request) -> str:
        if self._configured:
            return self._configured.rstrip("/")
        if not self._host.fullmatch(host := request.headers.get("host", "")):
            raise OAuthError("invalid_request", "Unknown `Host`. If it is yours, list it under `launcher.hosts`.", 421)
        return f"{self._scheme}://{host}"


class LauncherApp:
    def __init__(self, clients: Mapping[str, Client], sessions: ClientSessions, grants: Grants, url: PublicUrl) -> None:
        self.reaches_authz = False
        self.listeners: list[Callable[[str, str, float], None]] = []
        """Each is called with the route, the result and the seconds taken, after every answer."""
        self._clients = clients
        self._sessions = sessions
        self._grants = grants
        self._url = url
        self._refusals = Refusals(sessions.connection)
        routes = [
            self._route("POST", "/token", self._for_clients(self._token)),
            self._route("POST", "/revoke", self._for_clients(self._revoke)),
            self._route("GET", "/approvals/{id}", self._for_clients(self._approval)),
            self._route("GET", "/jwks", self._jwks),
            self._route("GET", "/.well-known/oauth-authorization-server", self._metadata),
            # Most OAuth libraries look here unless they are told otherwise.
            self._route("GET", "/.well-known/openid-configuration", self._metadata),
            Route("/healthz", self._healthy),
            Route("/readyz", self._ready),
        ]
        self.asgi = Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})
        self.asgi.router.redirect_slashes = False

    async def _token(self, client: Client, form: OAuthForm, _: Request) -> JsonObject:
        answer = await self._grants.answer(client, form)
        fields = {"client": client.name, "grant": form.required("grant_type"), "session": answer["session"]}
        log.info("issued", extra={"fields": fields})
        return answer

    async def _revoke(self, client: Client, form: OAuthForm, _: Request) -> JsonObject:
        await self._sessions.end(client, form.required("token").strip())
        return {}

    async def _approval(self, client: Client, _: OAuthForm, request: Request) -> JsonObject:
        return await self._sessions.approval(client, request.path_params["id"])

    async def _jwks(self, _: Request) -> JsonObject:
        try:
            return await jwk_set(self._sessions.connection, self._sessions.keys.issuer)
        except CapgateError:
            # Anyone may ask for the keys, and the error names addresses of our own.
            raise OAuthError("temporarily_unavailable", "authz gives no answer. Try again in a moment.", 503) from None

    async def _metadata(self, request: Request) -> JsonObject:
        url = self._url.of(request)
        return {
            "issuer": url,
            "token_endpoint": f"{url}/token",
            "revocation_endpoint": f"{url}/revoke",
            "jwks_uri": f"{url}/jwks",
            "grant_types_supported": list(self._grants.types),
            "response_types_supported": [],
            "token_endpoint_auth_methods_supported": _AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": _AUTH_METHODS,
        }

    async def _healthy(self, _: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def _ready(self, _: Request) -> Response:
        return PlainTextResponse("ok\n") if self.reaches_authz else PlainTextResponse("authz gives no answer\n", 503)

    def _for_clients(self, handler: ClientHandler) -> Handler:
        """Lets only an authenticated client through, and records the credentials that are refused."""

        async def handle(request: Request) -> JsonObject:
            form = await OAuthForm.read(request) if request.method == "POST" else OAuthForm({})
            address = request.client.host if request.client else ""
            presented = presented_credentials(request.headers.getlist("authorization"), form)
            if (client := authenticated(self._clients, presented)) is None:
                wrong = OAuthError("invalid_client", "The client's name or secret is wrong, or is missing.", 401)
                # An unknown name is not recorded, since it may be a secret in the wrong place.
                name = next((each.name for each in presented if each.name in self._clients), "")
                if presented and not await self._refusals.record(wrong, address, name):
                    raise OAuthError("invalid_client", "Too many wrong credentials. Check the name and secret.", 429)
                raise wrong
            try:
                return await handler(client, form, request)
            except OAuthError as error:
                if error.reason or error.code == "invalid_scope":
                    await self._refusals.record(error, address, client.name)
                raise

        return handle

    def _route(self, method: str, path: str, handler: Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            began = time.monotonic()
            with _tracer.start_as_current_span(f"{method} {path}", kind=trace.SpanKind.SERVER) as span:
                try:
                    response, result = json_response(await _with_oauth_errors(handler, request)), "ok"
                except OAuthError as error:
                    response, result = error.response(), error.code
                span.set_attributes({"http.response.status_code": response.status_code, "capgate.result": result})
            for listener in self.listeners:
                listener(path, result, time.monotonic() - began)
            return response

        return Route(path, endpoint, methods=[method])


async def _with_oauth_errors(handler: Handler, request: Request) -> JsonObject:
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await handler(request)
    except ClientDisconnect:
        raise OAuthError("invalid_request", "The request broke off.") from None
    except TimeoutError:
        raise OAuthError("temporarily_unavailable", "The request took too long. Try again in a moment.", 503) from None
    except CapgateError as error:
        log.warning("%s", error)
        code, status = ("temporarily_unavailable", 503) if isinstance(error, Unavailable) else ("server_error", 500)
        raise OAuthError(code, str(error), status) from None


async def _no_such_route(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    routes = "POST /token, POST /revoke, GET /approvals/ID, GET /jwks and GET /.well-known/oauth-authorization-server"
    response = OAuthError("invalid_request", f"{error.detail}. The routes are {routes}.", error.status_code).response()
    response.headers.update(error.headers or {})
    return response
