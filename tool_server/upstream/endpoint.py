"""HTTP requests to an upstream: their headers and credentials, and what a failure says about whether one has run."""

import logging
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from http.client import responses
from typing import Any

import httpx2

from authz.formats.ijson import JsonObject
from authz.formats.values import object_at
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, ConfigError
from tool_server.upstream.connection import MALFORMED, outcome_of
from tool_server.upstream.credentials import Credentials
from tool_server.upstream.errors import (
    AnswerLost,
    ErrorAnswer,
    LoginNeeded,
    NotRun,
    Rejected,
    RequestFailed,
    Unreachable,
)
from tool_server.upstream.headers import Headers
from tool_server.upstream.messages import parse
from tool_server.upstream.secrets import Secrets

EVENT_STREAM = "text/event-stream"
_CONNECT_SECONDS = 10
_NEVER_PROXIED = ("all://localhost", "all://127.0.0.1", "all://[::1]")
_REDIRECTS = 5
_TURNED_AWAY = (401, 402, 405, 406, 407, 411, 413, 414, 415, 421, 426, 429, 431)
"""With these statuses a server refuses the request itself, before any tool sees it."""
_TURNED_AWAY_UNLESS_ANSWERED = (400, 403, 404, 410, 422)
"""Servers also send a tool's own JSON-RPC error with these."""
_QUOTED_CHARACTERS = 500

logging.getLogger("httpx2").setLevel(logging.CRITICAL)  # It logs each URL, which may hold a key.


def http_client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        limits=httpx2.Limits(max_connections=None),
        mounts=dict.fromkeys(_NEVER_PROXIED),
    )


def checked_url(url: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL):
        if (parsed := httpx2.URL(url)).scheme in ("http", "https") and parsed.host:
            return parsed
    raise ConfigError("Its `url` is not an http(s) URL. Write it as https://HOST/PATH.")


class HttpEndpoint:
    def __init__(self, url: httpx2.URL, headers: Headers, credentials: Credentials | None, secrets: Secrets) -> None:
        self.url = url
        self.headers = headers
        self.credentials = credentials
        self.client = http_client()
        self.offers_oauth = False
        """Whether the server's last 401 has pointed to an authorization server."""
        self._secrets = secrets

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        decision: str = "",
        url: httpx2.URL | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        """Raises RequestFailed, also for a failure while the response is read."""

        async def send(credentials: dict[str, str]) -> httpx2.Response:
            self._secrets.add(credentials)
            merged = httpx2.Headers({"accept-encoding": "identity"})
            for layer in (self.headers.filled(decision), credentials, headers):
                merged.update(layer)
            return await self._follow(self.client.build_request(method, url or self.url, headers=merged, content=body))

        response = None
        try:
            try:
                response = await send(sent := await self.credentials.current() if self.credentials else {})
                if self.credentials and response.status_code in (401, 403):
                    renewed = await self.credentials.renewed(sent, response)
                    if renewed != sent:
                        await response.aclose()
                        response = await send(renewed)
            except CapgateError as error:
                status = f"answered HTTP {response.status_code}" if response else "has no credentials"
                advice = error if isinstance(error, LoginNeeded) else "The tool server's log says why"
                raise NotRun(f"{status}. {advice}") from error
            if response.status_code == 401:
                self.offers_oauth = "resource_metadata" in response.headers.get("www-authenticate", "")
            yield response
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise Unreachable("could not be reached") from error
        except httpx2.SSEError:
            raise AnswerLost(MALFORMED) from None
        except (httpx2.RequestError, httpx2.InvalidURL):
            raise AnswerLost("closed the connection before it answered") from None
        finally:
            if response:
                await response.aclose()

    async def failure(self, response: httpx2.Response, id: Any = None) -> JsonObject | RequestFailed:
        """What a response that is not a success means. A few servers send a good result with a bad status."""
        status, body, message = response.status_code, b"", {}
        with suppress(AnswerLost, httpx2.RequestError, ValueError):
            message = object_at(parse(body := await read_body(response)))
        said = outcome_of(message)
        is_answer = id is not None and str(message.get("id")) == str(id) and not isinstance(said, AnswerLost)
        if is_answer and (isinstance(said, dict) or status not in _TURNED_AWAY):
            return said
        text = f"answered HTTP {status} {responses.get(status, '')}".rstrip()
        if re.fullmatch(r"[\w ,:]{1,40}", wait := response.headers.get("retry-after", ""), re.ASCII):
            text += f" (Retry-After: {wait})"
        if status >= 400 and "html" not in response.headers.get("content-type", ""):
            words = said.message if isinstance(said, ErrorAnswer) else body.decode(errors="replace")
            if words := " ".join(self._secrets.hidden_in(words).split())[:_QUOTED_CHARACTERS]:
                text += f": {words}"
        return Rejected(status, text) if status in _TURNED_AWAY + _TURNED_AWAY_UNLESS_ANSWERED else AnswerLost(text)

    async def _follow(self, request: httpx2.Request) -> httpx2.Response:
        """Only redirects that keep the method and the origin, so that credentials go nowhere else."""
        response = await self.client.send(request, stream=True)
        for _ in range(_REDIRECTS):
            following = response.next_request
            if not (following and following.method == request.method and same_origin(self.url, following.url)):
                break
            await response.aclose()
            response = await self.client.send(following, stream=True)
        return response


def same_origin(ours: httpx2.URL, other: httpx2.URL) -> bool:
    """The step from http up to https counts as the same."""
    schemes = (ours.scheme, "https") if ours.port is None else (ours.scheme,)
    same_place = (ours.host, ours.port) == (other.host, other.port)
    return same_place and other.scheme in schemes and other.userinfo in (b"", ours.userinfo)


def is_event_stream(response: httpx2.Response) -> bool:
    return response.is_success and response.headers.get("content-type", "").lower().startswith(EVENT_STREAM)


def events_of(response: httpx2.Response) -> httpx2.EventSource:
    response.encoding = "utf-8-sig"  # An event stream is UTF-8 whatever its header says, and may begin with a BOM.
    return httpx2.EventSource(response, max_event_size=limits.RESULT_BYTES)


async def read_body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > limits.RESULT_BYTES:
            raise AnswerLost(MALFORMED)
    return bytes(body)
