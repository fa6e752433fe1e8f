"""The relay's endpoint."""

import asyncio
import hmac
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from socket import AddressFamily, create_server

import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from authz.system.asgi import read_body, serving
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, Refused
from launcher.relay.provider import Provider
from launcher.relay.requests import REQUEST_BYTES, Checked, NotRelayed, checked, route_of

log = logging.getLogger(__name__)

Spend = Callable[[], Awaitable[None]]
"""Spends one model request. Raises Refused when the budget is gone, or the session is over."""

SANDBOX_PORT = 18080
CONNECTIONS = 64
REQUESTS_AT_ONCE = 8
RESPONSE_BYTES = 256 * limits.MIB
_ERROR_BYTES = 64 * limits.KIB
_READ_SECONDS = 60
_LINGER_SECONDS = 2
_RESPONSE_HEADERS = (b"content-type", b"retry-after", b"request-id", b"x-request-id", b"x-should-retry")


@dataclass(frozen=True)
class Relay:
    provider: Provider
    port: int
    socket: Path | None
    """Set for a sandbox, where `port` on its loopback is forwarded to this socket."""
    password: str = field(repr=False)
    """The agent's "API key". It keeps this machine's other users out, and is worthless anywhere else."""

    @property
    def url(self) -> str:
        """The base URL, in the form that the provider's SDK takes."""
        return f"http://127.0.0.1:{self.port}{'/v1' if self.provider.api == 'openai' else ''}"

    @property
    def env(self) -> dict[str, str]:
        prefix = self.provider.api.upper()
        names = {"BASE_URL": self.url, "API_BASE": self.url, "API_KEY": self.password, "MODEL": self.provider.name}
        return {f"{prefix}_{name}": value for name, value in names.items()}


@asynccontextmanager
async def relay(provider: Provider, spend: Spend, socket: Path | None = None) -> AsyncIterator[Relay]:
    """Listens on `socket` for a sandbox, or else on a free port of loopback."""
    async with provider.client() as client:
        app = _RelayApp(provider, spend, client)
        listener = (
            create_server(str(socket), family=AddressFamily["AF_UNIX"]) if socket else create_server(("127.0.0.1", 0))
        )
        async with serving(app, listener, max_connections=CONNECTIONS, head_seconds=_READ_SECONDS):
            yield Relay(provider, SANDBOX_PORT if socket else listener.getsockname()[1], socket, app.password)


class _RelayApp:
    def __init__(self, provider: Provider, spend: Spend, client: httpx2.AsyncClient) -> None:
        self.password = f"capgate-{secrets.token_hex(16)}"
        self._provider, self._spend, self._client = provider, spend, client
        self._places = asyncio.Semaphore(REQUESTS_AT_ONCE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            await self._answer(request, send)
        except NotRelayed as refusal:
            await _send_error(request, send, refusal)
        except (ClientDisconnect, TimeoutError):
            await _break_off(request)

    async def _answer(self, request: Request, send: Send) -> None:
        offered = (value for name, value in request.headers.raw if name in (b"authorization", b"x-api-key"))
        if not any(hmac.compare_digest(value.removeprefix(b"Bearer "), self.password.encode()) for value in offered):
            variable = f"{self._provider.api.upper()}_API_KEY"
            raise NotRelayed(401, "wrong_key", f"Send the value of {variable} that this session set.")
        path, query = (request.scope[part].decode("latin-1") for part in ("raw_path", "query_string"))
        route = route_of(self._provider, request.method, path)
        async with self._places:
            if (body := await asyncio.wait_for(read_body(request, REQUEST_BYTES), _READ_SECONDS)) is None:
                raise NotRelayed(413, "too_large", f"A request may take {REQUEST_BYTES:,} bytes. Send less.")
            outgoing = checked(self._provider, route, query, request.headers.items(), body)
            try:
                await self._spend()
            except Refused as error:
                raise NotRelayed(403, "session_refused", str(error)) from None
            except CapgateError as error:
                raise NotRelayed(503, "unavailable", str(error)) from None
            forwarding = asyncio.create_task(self._forward(outgoing, request, send))
            hung_up = asyncio.create_task(_hung_up(request))
            try:
                done, _ = await asyncio.wait((forwarding, hung_up), return_when=asyncio.FIRST_COMPLETED)
            finally:
                forwarding.cancel()
                hung_up.cancel()
                await asyncio.gather(forwarding, hung_up, return_exceptions=True)
            if forwarding in done:
                forwarding.result()
                await _write(send, b"", last=True)

    async def _forward(self, outgoing: Checked, request: Request, send: Send) -> None:
        provider = self._provider
        try:
            async with self._client.stream(
                "POST", outgoing.url, headers=outgoing.headers, content=outgoing.body
            ) as response:
                status = response.status_code
                if status in (401, 403) or response.is_redirect:
                    raise NotRelayed(
                        502 if status < 400 else status, "provider_refused", str(provider.refusal(status, ""))
                    )
                kept = [(name, value) for name, value in response.headers.raw if name.lower() in _RESPONSE_HEADERS]
                await _begin(request, send, status, kept)
                if response.is_success:
                    async for chunk in _at_most(RESPONSE_BYTES, response):
                        await _write(send, chunk)
                else:
                    text = b"".join([chunk async for chunk in _at_most(_ERROR_BYTES, response)])
                    await _write(send, provider.without_key(text.decode(errors="replace")).encode())
        except httpx2.HTTPError as error:
            raise NotRelayed(502, "provider_unreachable", str(provider.unreachable(error))) from None


async def _at_most(max_bytes: int, response: httpx2.Response) -> AsyncIterator[bytes]:
    async for chunk in response.aiter_bytes():
        if (max_bytes := max_bytes - len(chunk)) < 0:
            raise NotRelayed(502, "too_large", "The provider's answer is too large.")
        yield chunk


async def _send_error(request: Request, send: Send, refusal: NotRelayed) -> None:
    """Sends an error that both OpenAI's and Anthropic's SDKs can read."""
    if getattr(request.state, "answered", False):
        # Once an answer has begun, breaking it off is the only way to say that it is not whole.
        await _break_off(request)
        return
    log.info("The relay answered %s: %s", refusal.status, refusal)
    error = {"type": refusal.code, "code": refusal.code, "message": f"Capgate: {refusal}"}
    response = JSONResponse({"type": "error", "error": error})
    await _begin(request, send, refusal.status, response.raw_headers)
    await _write(send, bytes(response.body))
    # Closing on a client that is still sending would reset the connection, and lose the answer.
    with suppress(TimeoutError):
        await asyncio.wait_for(_hung_up(request), _LINGER_SECONDS)
    await _write(send, b"", last=True)


async def _begin(request: Request, send: Send, status: int, headers: list[tuple[bytes, bytes]]) -> None:
    request.state.answered = True
    await send({"type": "http.response.start", "status": status, "headers": [*headers, (b"connection", b"close")]})


async def _write(send: Send, data: bytes, last: bool = False) -> None:
    await send({"type": "http.response.body", "body": data, "more_body": not last})


async def _hung_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _break_off(request: Request) -> None:
    request.state.transport.close()
    await _hung_up(request)
