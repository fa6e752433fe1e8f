"""Exchanging a stock MCP client's access token for a capability token, at the launcher. Both stay opaque to us."""

import asyncio
import hashlib
import logging
import math
import ssl
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote_plus

import httpx2

from authz.formats.text import quoted
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, NotPermitted, Unavailable
from authz.vocabulary.reasons import Reason
from tool_server.granted_tools import TokenRefused
from tool_server.http.settings import SignInSettings
from tool_server.tasks import Tasks

log = logging.getLogger(__name__)

_WAIT_SECONDS = 3 * limits.PROVIDER_WAIT_SECONDS
"""Long enough for the launcher to give up on the provider, and say so."""
_RETRY_SECONDS = 1


@dataclass
class Exchanged:
    token: str = field(repr=False)
    session: str
    renew_at: float
    expires: float


Failure = TokenRefused | NotPermitted | Unavailable


class TokenExchange:
    """Keeps each capability token under the digest of the access token that it was given for."""

    def __init__(self, settings: SignInSettings) -> None:
        try:
            tls = ssl.create_default_context(cafile=settings.ca)
        except OSError as error:
            raise ConfigError(f"{settings.ca}: {error.strerror}. Check `http.oauth.ca`.") from None
        credentials = (quote_plus(settings.client_id), quote_plus(settings.client_secret))
        self._http = httpx2.AsyncClient(auth=credentials, verify=tls, trust_env=False, timeout=_WAIT_SECONDS)
        self._settings = settings
        self._kept: OrderedDict[bytes, Exchanged] = OrderedDict()
        self._asking: dict[bytes, asyncio.Task[Exchanged | Failure]] = {}
        self._tasks = Tasks()

    def knows(self, access_token: str) -> bool:
        return _digest(access_token) in self._kept

    def forget(self, access_token: str) -> None:
        self._kept.pop(_digest(access_token), None)

    async def current(self, access_token: str) -> Exchanged:
        """Raises TokenRefused if a new token would help, NotPermitted if it would not, or Unavailable.

        Halfway through its life a token is renewed in the background, so a launcher that is briefly away fails no one.
        """
        key, now = _digest(access_token), time.time()
        if (kept := self._kept.get(key)) and now < kept.expires:
            if now >= kept.renew_at:
                kept.renew_at = now + _RETRY_SECONDS
                self._start_asking(key, access_token)
            return kept
        answer = await asyncio.shield(self._start_asking(key, access_token))
        if isinstance(answer, Exchanged):
            return answer
        raise answer

    async def close(self) -> None:
        await self._tasks.close()
        await self._http.aclose()

    def _start_asking(self, key: bytes, access_token: str) -> asyncio.Task[Exchanged | Failure]:
        if key not in self._asking:
            self._asking[key] = self._tasks.start(self._ask_and_keep(key, access_token))
        return self._asking[key]

    async def _ask_and_keep(self, key: bytes, access_token: str) -> Exchanged | Failure:
        try:
            answer = await self._ask(access_token)
        finally:
            del self._asking[key]
        if not isinstance(answer, Unavailable):
            self._kept.pop(key, None)
        if isinstance(answer, Exchanged):
            self._kept[key] = answer
            if len(self._kept) > limits.CACHED_TOKENS:
                self._kept.popitem(last=False)
        return answer

    async def _ask(self, access_token: str) -> Exchanged | Failure:
        form = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": access_token,
            "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "subject_audience": self._settings.audience or self._settings.resource,
            "profile": self._settings.profile,
            "resume": "true",
        }
        asked = math.floor(time.time())  # A token's life is counted from a whole second.
        try:
            response = await self._http.post(f"{self._settings.launcher.rstrip('/')}/token", data=form)
            answer = response.json()
            if response.status_code != 200:
                return _failure(answer)
            life = float(answer["expires_in"])
            return Exchanged(answer["access_token"], answer["session"], asked + life / 2, asked + life)
        except (httpx2.HTTPError, ValueError, KeyError, TypeError) as error:
            return _unavailable(f"gave no usable answer ({type(error).__name__}: {error})")


def _failure(answer: dict[str, Any]) -> Failure:
    """An answer with no `reason` is about this server's own request, so it is for the log and not the agent."""
    description = answer["error_description"]
    if (reason := answer.get("reason")) in (Reason.TOKEN_INVALID, Reason.TOKEN_EXPIRED):
        return TokenRefused(Reason(reason), description)
    return NotPermitted(description) if reason else _unavailable(f"answered {quoted(description, 500)}")


def _unavailable(what: str) -> Unavailable:
    log.warning("The launcher %s. If this lasts, check `http.oauth`.", what)
    return Unavailable("The token could not be exchanged: the launcher or the identity provider cannot be used now.")


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
