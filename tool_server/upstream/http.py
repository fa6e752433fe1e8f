"""An upstream on Streamable HTTP. It gets the headers of its settings, and none of the agent's."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
from mcp.client.session import ClientSession, MessageHandlerFnT
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import MCPError, SessionNotFoundError

from authz.config.file import Config
from authz.formats.text import quoted, visible
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError
from tool_server.settings import ServerSettings
from tool_server.upstream.transport import CLIENT, Opened, Transport

_CONNECT_SECONDS = 10
_NEVER_PROXIED = ("all://localhost", "all://127.0.0.1", "all://[::1]")
_STAND_INS = (
    *("Server returned an error response", "server answered a request with 202"),
    *("Redirect to ", "Unexpected content type"),
)
"""How the errors begin that the SDK makes up for a response that is not MCP. Only their words set them apart."""

# These log each URL, which may hold a key, and each MCP session's id.
for _logger in ("httpx2", "mcp.client.streamable_http"):
    logging.getLogger(_logger).setLevel(logging.CRITICAL)


class HttpTransport(Transport):
    def __init__(self, config: Config, settings: ServerSettings) -> None:
        super().__init__(config, settings)
        self._status = 0

    @asynccontextmanager
    async def open(self, hear: MessageHandlerFnT) -> AsyncIterator[Opened]:
        self._status = 0
        url = self._url()
        async with (
            httpx2.AsyncClient(
                headers={"accept-encoding": "identity"} | self._headers(),
                timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
                limits=httpx2.Limits(max_connections=None),
                mounts=dict.fromkeys(_NEVER_PROXIED),
                event_hooks={"response": [self._note_status, _limit_size]},
            ) as client,
            streamable_http_client(
                url, http_client=client, max_sse_event_size=limits.RESULT_BYTES, keep_open_on_network_error=True
            ) as (incoming, outgoing),
            ClientSession(incoming, outgoing, message_handler=hear, client_info=CLIENT) as session,
        ):
            yield Opened(session, asyncio.Event())

    def diagnosis(self, error: BaseException) -> str:
        if self._status in (401, 403):
            return f"It answered HTTP {self._status}. Check `headers`; a login by OAuth is not supported."
        if self._status >= 300:
            return f"It answered HTTP {self._status}. Check that `url` is its Streamable HTTP endpoint."
        cause = f" ({visible(str(error.__cause__))})" if isinstance(error.__cause__, httpx2.ConnectError) else ""
        return f"Check `url`, and that the server runs{cause}."

    def _url(self) -> str:
        url = self._config.expand(self._settings.url or "")
        try:
            if (parsed := httpx2.URL(url)).scheme in ("http", "https") and parsed.host:
                return url
        except httpx2.InvalidURL:
            pass
        raise ConfigError("Its `url` is not an http(s) URL. Write it as https://HOST/PATH.")

    def _headers(self) -> dict[str, str]:
        headers = {name: self._config.expand(value).strip() for name, value in self._settings.headers.items()}
        for name, value in headers.items():
            if not (re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) and re.fullmatch("[ -~]*", value)):
                raise ConfigError(f"Its header {quoted(name)} cannot be sent. Keep it to one line of ASCII.")
        return headers

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code


def never_arrived(error: MCPError) -> bool:
    """A GET that cannot connect proves nothing: it resumes the answer to a call that the server has taken."""
    cause = error.__cause__
    unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST"
    return unsent or isinstance(error, SessionNotFoundError)


def is_stand_in(error: Exception) -> bool:
    """Such an error says nothing of whether the tool ran, and may quote the URL."""
    return isinstance(error, MCPError) and error.message.startswith(_STAND_INS)


async def _limit_size(response: httpx2.Response) -> None:
    """The SDK limits each event of a stream, but reads any other body whole."""
    is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
    if not is_stream and isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _Limited(response.stream)


class _Limited(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            if (size := size + len(chunk)) > limits.RESULT_BYTES:
                raise httpx2.StreamError(f"The answer is larger than {limits.RESULT_BYTES:,} bytes.")
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()
