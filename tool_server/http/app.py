"""The ASGI application: the health routes, the metadata, and the gate before /mcp."""

from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Message, Receive, Scope, Send

from authz.config.listener import Listener
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, NotPermitted
from tool_server.call import AgentClient
from tool_server.front import CALLER, refusal_of
from tool_server.granted_tools import TokenRefused
from tool_server.http.bearers import Bearer, verify_bearer
from tool_server.http.exchange import TokenExchange
from tool_server.http.resource import ProtectedResource
from tool_server.http.sessions import HttpSession, HttpSessions, Outlasting
from tool_server.http.settings import HttpSettings
from tool_server.lines import EDGE_BYTES, Unreadable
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
        request = Request(scope)
        entry = await self._admit(request) if scope["path"] in ("/mcp", "/mcp/") else self._open_route(scope["path"])
        if isinstance(entry, Response):
            await entry(scope, receive, send)
            return
        is_call = request.method == "POST" and request.headers.get("mcp-method") != "subscriptions/listen"
        self.calls_in_flight += is_call
        try:
            await _AdmittedRequest(*entry, receive, send).serve(scope)
        finally:
            self.calls_in_flight -= is_call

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

    async def _admit(self, request: Request) -> tuple[HttpSession, Bearer] | Response:
        if refusal := await self._security.validate_request(request):
            advice = "http.hosts" if refusal.status_code == 421 else "http.origins"
            text = f"{bytes(refusal.body).decode()}. If it is one of yours, list it under {advice}.\n"
            return PlainTextResponse(text, refusal.status_code)
        credentials = request.headers.getlist("authorization")
        scheme, _, token = credentials[0].partition(" ") if len(credentials) == 1 else ("", "", "")
        if scheme.lower() != "bearer" or not (token := token.strip()):
            what = "the identity provider's access token, or a Capgate token," if self._resource else "a Capgate token"
            return self._unauthorized(f"Send {what} as `Authorization: Bearer TOKEN`.")
        try:
            bearer, listing = await verify_bearer(
                self._service.connection, self._tokens, token[: limits.TOKEN_BYTES + 1]
            )
            if self.draining:
                return _busy("This tool server is shutting down.")
            return await self.sessions.enter(bearer, listing), bearer
        except TokenRefused as error:
            return self._unauthorized(str(error), "invalid_token")
        except NotPermitted as error:
            # A 401 would send the client to the provider for another token, which would be refused as well.
            return JSONResponse({"error": "access_denied", "error_description": str(error)}, 403)
        except CapgateError as error:
            return _busy(str(error))

    def _unauthorized(self, description: str, error: str = "") -> Response:
        """RFC 6750: a request that brought no credential gets no error code."""
        parameters = {"realm": "capgate", "error": error} | (self._resource.challenge if self._resource else {})
        challenge = ", ".join(f'{name}="{value}"' for name, value in parameters.items() if value)
        body = {"error": error or "unauthorized", "error_description": description}
        return JSONResponse(body, 401, {"WWW-Authenticate": f"Bearer {challenge}"})


class _AdmittedRequest:
    """One admitted request, as the session's MCP server gets it."""

    def __init__(self, session: HttpSession, bearer: Bearer, receive: Receive, send: Send) -> None:
        self._session = session
        self._caller = AgentClient(bearer, lambda: self._connected, Outlasting(bearer, session))
        self._receive = receive
        self._send = send
        self._connected = True
        self._head = self._tail = b""

    async def serve(self, scope: Scope) -> None:
        scope[CALLER] = self._caller
        try:
            await self._session.mcp.handle_request(scope, self.receive, self.send)
        finally:
            self._connected = False

    async def receive(self) -> Message:
        message = await self._receive()
        body = message.get("body", b"")
        self._head += body[: EDGE_BYTES - len(self._head)]
        self._tail = (self._tail + body[-EDGE_BYTES:])[-EDGE_BYTES:]
        self._connected = self._connected and message["type"] != "http.disconnect"
        return message

    async def send(self, message: Message) -> None:
        if message.get("status") in (400, 413) and self._connected:
            await self._audit_turned_away(too_large=message["status"] == 413)
        await self._send(message)

    async def _audit_turned_away(self, too_large: bool) -> None:
        """A call that the transport could not take never reached the guard, but was attempted all the same."""
        if too_large and not self._head:
            await self.receive()
        call = Unreadable(self._head, self._tail, too_large)
        if call.field("method") == "tools/call":
            await self._session.toolbox.refuse_call(self._caller, str(call.field("name") or ""), refusal_of(call))


def _busy(description: str) -> Response:
    body = {"error": "unavailable", "error_description": f"{description} Nothing was done."}
    return JSONResponse(body, 503, {"Retry-After": "1"})
