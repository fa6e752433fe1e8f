"""The ASGI application: the health routes, the metadata, and the gate before /mcp."""

from contextlib import suppress

import mcp_types as types
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from authz.client import Decision
from authz.config.listener import Listener
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, NotPermitted, Unavailable
from authz.vocabulary.reasons import Denial, Effect, Reason
from tool_server.granted_tools import TOKEN_REFUSED, TokenRefused
from tool_server.http.bearers import verify_bearer
from tool_server.http.budgets import OverBudget
from tool_server.http.exchange import TokenExchange
from tool_server.http.plain_calls import PlainCall, plain_call
from tool_server.http.resource import ProtectedResource
from tool_server.http.sdk_route import is_costly, record_refusal, serve_by_sdk
from tool_server.http.sessions import Admitted, HttpSession, HttpSessions
from tool_server.http.settings import HttpSettings
from tool_server.http.short_route import ShortRoute
from tool_server.http.transfer import BODY_BYTES, BodyTooLarge, Transfer
from tool_server.pace import OverShare, Pace
from tool_server.service import ToolService


class App:
    def __init__(
        self, service: ToolService, settings: HttpSettings, listener: Listener, resource: ProtectedResource | None
    ) -> None:
        self.sessions = HttpSessions(service, settings)
        self.draining = False
        self.calls_in_flight = 0
        self._service = service
        self._resource = resource
        self._discarding = Pace(is_shared=lambda: True)
        self._tokens = TokenExchange(resource.settings) if resource else None
        local, port = listener.loopback_hosts, listener.address.port
        self._security = TransportSecurityMiddleware(
            TransportSecuritySettings(
                allowed_hosts=[form for host in listener.allowed_hosts for form in (host, f"{host}:*")],
                allowed_origins=[origin.rstrip("/") for origin in settings.origins]
                + [f"{scheme}://{host}:{port}" for scheme in ("http", "https") for host in local],
            )
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with Transfer(scope, receive, send) as transfer, suppress(ClientDisconnect):
            is_mcp = scope["path"] in ("/mcp", "/mcp/")
            if response := await self._serve_mcp(transfer) if is_mcp else self._open_route(scope["path"]):
                transfer.close()  # A refused request no longer counts against its session.
                await transfer.answer_unread(response, self._discarding)

    async def close(self) -> None:
        await self.sessions.close()
        if self._tokens:
            await self._tokens.close()

    def _open_route(self, path: str) -> Response:
        if self._resource and path in self._resource.metadata_paths:
            return JSONResponse(self._resource.metadata)
        if path == "/healthz":
            return PlainTextResponse("ok\n")
        if path != "/readyz":
            return PlainTextResponse("Not found. MCP is served at /mcp.\n", 404)
        if self.draining or self._service.policy_version is None:
            return PlainTextResponse("draining\n" if self.draining else "authz gives no answer\n", 503)
        return PlainTextResponse("ok\n")

    async def _serve_mcp(self, transfer: Transfer) -> Response | None:
        """Gives the refusal that is still to be sent, if there is one."""
        is_call = transfer.scope["method"] == "POST" and transfer.headers.get("mcp-method") != "subscriptions/listen"
        self.calls_in_flight += is_call
        try:
            return await self._admit_and_serve(transfer)
        finally:
            self.calls_in_flight -= is_call

    async def _admit_and_serve(self, transfer: Transfer) -> Response | None:
        if refusal := await self._security.validate_request(Request(transfer.scope)):
            advice = "http.hosts" if refusal.status_code == 421 else "http.origins"
            text = f"{bytes(refusal.body).decode()}. If it is one of yours, list it under {advice}.\n"
            return PlainTextResponse(text, refusal.status_code)
        credentials = transfer.headers.getlist("authorization")
        scheme, _, token = credentials[0].partition(" ") if len(credentials) == 1 else ("", "", "")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            what = "the identity provider's access token, or a Capgate token," if self._resource else "a Capgate token"
            return self._unauthorized(f"Send {what} as `Authorization: Bearer TOKEN`.")
        try:
            return await self._serve(transfer, token[: limits.TOKEN_BYTES + 1])
        except TokenRefused as error:
            return self._unauthorized(str(error), "invalid_token")
        except NotPermitted as error:
            # A 401 would send the client to the provider for another token, which would be refused as well.
            return JSONResponse({"error": "access_denied", "error_description": str(error)}, 403)
        except CapgateError as error:
            return _busy(str(error))

    async def _serve(self, transfer: Transfer, token: str) -> Response | None:
        """authz verifies the token of every request. For a call with a token that we know, the check itself does."""
        known = None if self.draining else await self._recall(token)
        admitted = known or await self._verify(token)
        session = admitted.session
        try:
            await transfer.read_body(session.requests, session.answers)
            if call := plain_call(transfer, session):
                session.answers.check(limits.LARGE_BYTES)
                await self._serve_call(transfer, token, admitted, call)
            else:
                is_paced = is_costly(transfer)
                if is_paced:
                    await session.pace.admit(len(transfer.body))
                await serve_by_sdk(transfer, await self._verify(token) if known or is_paced else admitted)
        except BodyTooLarge:
            cause = f"A request may take {BODY_BYTES:,} bytes and hold {limits.ARGUMENT_VALUES:,} values."
            return await self._turn_away(transfer, token, session, 413, Denial(Reason.TOO_LARGE, cause))
        except (OverBudget, OverShare) as error:
            cause = f"{error} Then send this call again."
            return await self._turn_away(transfer, token, session, 429, Denial(Reason.UNAVAILABLE, cause))
        return None

    async def _serve_call(self, transfer: Transfer, token: str, admitted: Admitted, call: PlainCall) -> None:
        route = ShortRoute(transfer, admitted.session, call)
        decision = await route.run(admitted.caller(transfer))
        if decision and decision.effect is Effect.DENY and not decision.approval and not transfer.has_answered:
            if decision == Decision.unavailable(decision.id):
                raise Unavailable("The authorization service gave no answer.")
            if decision.reason in TOKEN_REFUSED:
                # This raises the refusal, unless the provider's token can be exchanged for a better one.
                renewed = await self._verify(token)
                if renewed.session is admitted.session and renewed.bearer.token != admitted.bearer.token:
                    await route.run(renewed.caller(transfer))
                elif renewed.session is not admitted.session:
                    await serve_by_sdk(transfer, renewed)
                    return
        await route.respond()

    async def _turn_away(
        self, transfer: Transfer, token: str, session: HttpSession, status: int, refusal: Denial
    ) -> Response:
        message = transfer.edges(too_large=True)
        async with session.refusing:
            await record_refusal(transfer, await self._verify(token), message, refusal)
        error = {"code": types.INVALID_REQUEST, "message": f"Nothing was done. {refusal.cause}"}
        body = {"jsonrpc": "2.0", "id": message.field("id"), "error": error}
        return JSONResponse(body, status, {"Retry-After": "1"} if status == 429 else None)

    async def _recall(self, token: str) -> Admitted | None:
        if self._tokens and self._tokens.knows(token):
            token = (await self._tokens.current(token)).token
        return self.sessions.recall(token)

    async def _verify(self, token: str) -> Admitted:
        try:
            bearer, listing = await verify_bearer(self._service.connection, self._tokens, token)
        except TokenRefused:
            self.sessions.forget(token)
            raise
        if self.draining:
            raise Unavailable("This tool server is shutting down.")
        return await self.sessions.enter(bearer, listing)

    def _unauthorized(self, description: str, error: str = "") -> Response:
        """RFC 6750: a request that brought no credential gets no error code."""
        parameters = {"realm": "capgate", "error": error} | (self._resource.challenge if self._resource else {})
        challenge = ", ".join(f'{name}="{value}"' for name, value in parameters.items() if value)
        body = {"error": error or "unauthorized", "error_description": description}
        return JSONResponse(body, 401, {"WWW-Authenticate": f"Bearer {challenge}"})


def _busy(description: str) -> Response:
    body = {"error": "unavailable", "error_description": f"{description} Nothing was done."}
    return JSONResponse(body, 503, {"Retry-After": "1"})
