"""The relay's endpoint."""

import asyncio
import hmac
import json
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import h11
import httpx2

from authz.common import limits, platform
from authz.common.errors import CapgateError, Refused
from launcher.relay.http import Exchange
from launcher.relay.provider import Provider
from launcher.relay.requests import Checked, Rejected, checked, route_of
from tool_server.tasks import Tasks

log = logging.getLogger(__name__)

Spend = Callable[[], Awaitable[None]]
"""Spends one model request. Raises Refused when the budget is gone, or the session is over."""

SANDBOX_PORT = 18080
CONNECTIONS = 64
REQUESTS_AT_ONCE = 8
RESPONSE_BYTES = 256 * limits.MIB
_ERROR_BYTES = 64 * limits.KIB
_READ_SECONDS = 60
_RESPONSE_HEADERS = (b"content-type", b"retry-after", b"request-id", b"x-request-id", b"x-should-retry")


@dataclass(frozen=True)
class Relay:
    provider: Provider
    port: int
    socket: Path | None
    """For a sandbox, whose loopback has `port` lead here."""
    password: str = field(repr=False)
    """The agent's "API key". It keeps this machine's other users out, and is worthless anywhere else."""

    @property
    def url(self) -> str:
        """As the provider's own SDK takes it."""
        return f"http://127.0.0.1:{self.port}{'/v1' if self.provider.api == 'openai' else ''}"

    @property
    def env(self) -> dict[str, str]:
        prefix = self.provider.api.upper()
        names = {"BASE_URL": self.url, "API_BASE": self.url, "API_KEY": self.password, "MODEL": self.provider.name}
        return {f"{prefix}_{name}": value for name, value in names.items()}


@asynccontextmanager
async def relay(provider: Provider, spend: Spend, socket: Path | None = None) -> AsyncIterator[Relay]:
    """Listens on `socket` for a sandbox, or else on a free port of loopback."""
    async with AsyncExitStack() as stack:
        handler = _Handler(provider, spend, await stack.enter_async_context(provider.client()))
        if socket:
            server = await platform.start_unix_server(handler.accept, socket)
            found = Relay(provider, SANDBOX_PORT, socket, handler.password)
        else:
            server = await asyncio.start_server(handler.accept, "127.0.0.1", 0)
            found = Relay(provider, server.sockets[0].getsockname()[1], None, handler.password)
        stack.push_async_callback(handler.connections.close)
        stack.callback(server.close)
        yield found


class _Handler:
    def __init__(self, provider: Provider, spend: Spend, client: httpx2.AsyncClient) -> None:
        self.password = f"capgate-{secrets.token_hex(16)}"
        self._provider, self._spend, self._client = provider, spend, client
        self.connections = Tasks()
        self._places = asyncio.Semaphore(REQUESTS_AT_ONCE)

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self.connections) >= CONNECTIONS:
            writer.close()
            return
        task = self.connections.start(self._serve(Exchange(reader, writer)))
        task.add_done_callback(lambda _: writer.close())

    async def _serve(self, exchange: Exchange) -> None:
        with suppress(OSError, h11.LocalProtocolError):  # The agent went away, or took too long.
            try:
                await self._answer(exchange)
            except Rejected as rejected:
                # Once an answer has begun, breaking it off is the only way to say that it is not whole.
                if not exchange.answered:
                    await _send_error(exchange, rejected)

    async def _answer(self, exchange: Exchange) -> None:
        head = await asyncio.wait_for(exchange.head(), _READ_SECONDS)
        offered = (value for name, value in head.headers if name in (b"authorization", b"x-api-key"))
        if not any(hmac.compare_digest(value.removeprefix(b"Bearer "), self.password.encode()) for value in offered):
            variable = f"{self._provider.api.upper()}_API_KEY"
            raise Rejected(401, "wrong_key", f"Send the value of {variable} that this session set.")
        path, _, query = head.target.decode("latin-1").partition("?")
        route = route_of(self._provider, head.method.decode(), path)
        async with self._places:
            body = await asyncio.wait_for(exchange.body(), _READ_SECONDS)
            headers = [(name.decode(), value.decode("latin-1")) for name, value in head.headers]
            request = checked(self._provider, route, query, headers, body)
            try:
                await self._spend()
            except Refused as error:
                raise Rejected(403, "session_refused", str(error)) from None
            except CapgateError as error:
                raise Rejected(503, "unavailable", str(error)) from None
            forwarding = asyncio.create_task(self._forward(exchange, request))
            hung_up = asyncio.create_task(exchange.hung_up())
            try:
                done, _ = await asyncio.wait((forwarding, hung_up), return_when=asyncio.FIRST_COMPLETED)
            finally:
                forwarding.cancel()
                hung_up.cancel()
                await asyncio.gather(forwarding, hung_up, return_exceptions=True)
            if forwarding in done:
                forwarding.result()

    async def _forward(self, exchange: Exchange, request: Checked) -> None:
        provider = self._provider
        try:
            async with self._client.stream(
                "POST", request.url, headers=request.headers, content=request.body
            ) as response:
                status = response.status_code
                if status in (401, 403) or response.is_redirect:
                    raise Rejected(
                        502 if status < 400 else status, "provider_refused", str(provider.refusal(status, ""))
                    )
                kept = [(name, value) for name, value in response.headers.raw if name.lower() in _RESPONSE_HEADERS]
                await exchange.begin(status, kept)
                if response.is_success:
                    async for chunk in _at_most(RESPONSE_BYTES, response):
                        await exchange.write(chunk)
                else:
                    text = b"".join([chunk async for chunk in _at_most(_ERROR_BYTES, response)])
                    await exchange.write(provider.without_key(text.decode(errors="replace")).encode())
                await exchange.end()
        except httpx2.HTTPError as error:
            raise Rejected(502, "provider_unreachable", str(provider.unreachable(error))) from None


async def _at_most(max_bytes: int, response: httpx2.Response) -> AsyncIterator[bytes]:
    async for chunk in response.aiter_bytes():
        if (max_bytes := max_bytes - len(chunk)) < 0:
            raise Rejected(502, "too_large", "The provider's answer is too large.")
        yield chunk


async def _send_error(exchange: Exchange, rejected: Rejected) -> None:
    """In a shape that both families of SDK read."""
    log.info("The relay answered %s: %s", rejected.status, rejected)
    error = {"type": rejected.code, "code": rejected.code, "message": f"Capgate: {rejected}"}
    await exchange.begin(rejected.status, [(b"content-type", b"application/json")])
    await exchange.write(json.dumps({"type": "error", "error": error}).encode())
    await exchange.end()
    await exchange.linger()
