"""The provider's metadata and public keys. They are kept in memory, so known keys work while the provider is away."""

import asyncio
import json
import logging
import math
import ssl
import time
from contextlib import suppress

import httpx2
import jwt

from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.identity.settings import IdentitySettings, is_secure_url
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, Unavailable

log = logging.getLogger("capgate.identity")

_PAUSE_SECONDS = 1
"""The least time between two fetches, so that tokens with made-up key ids cannot flood the provider."""


class IdentityProvider:
    """Use it from one event loop. It fetches nothing until it is first needed."""

    def __init__(self, settings: IdentitySettings) -> None:
        self.settings = settings
        try:
            self.tls = ssl.create_default_context(cafile=settings.ca)
        except OSError as error:
            raise ConfigError(f"{settings.ca}: {error.strerror}. Check `identity.ca`.") from None
        self._metadata: JsonObject = {}
        self._keys: list[jwt.PyJWK] = []
        self._fetched = self._attempted = -math.inf
        self._fault = ""
        self._fetching: asyncio.Task[None] | None = None

    async def metadata(self) -> JsonObject:
        """The discovery document. Raises Unavailable if it has never been fetched."""
        if not self._metadata:
            await self._fetch_again()
        return self._metadata

    async def keys_for(self, kid: str | None) -> list[jwt.PyJWK]:
        """Raises Unavailable if the key is unknown and the provider cannot be asked for it."""
        if not self._matching(kid):
            await self._fetch_again()  # The provider may have rotated its key.
        elif time.monotonic() > self._attempted + limits.PROVIDER_KEYS_SECONDS:
            self._start_fetch()  # This drops the keys that the provider has withdrawn. No one waits for it.
        return self._matching(kid)

    async def check_reachable(self) -> None:
        """Raises Unavailable unless the provider answers now, or did so a moment ago."""
        if time.monotonic() > self._fetched + _PAUSE_SECONDS:
            await self._fetch_again()

    def _matching(self, kid: str | None) -> list[jwt.PyJWK]:
        return [key for key in self._keys if kid is None or key.key_id == kid]

    async def _fetch_again(self) -> None:
        """Waits for a fetch that began after this call, since an earlier one may have missed a new key."""
        asked = time.monotonic()
        while self._fetched < asked:
            await asyncio.shield(self._start_fetch())
            if self._fault:
                raise Unavailable(f"The identity provider at {self.settings.issuer} {self._fault}")

    def _start_fetch(self) -> asyncio.Task[None]:
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        await asyncio.sleep(max(0, self._attempted + _PAUSE_SECONDS - time.monotonic()))
        self._attempted = time.monotonic()
        try:
            async with asyncio.timeout(limits.PROVIDER_WAIT_SECONDS), httpx2.AsyncClient(verify=self.tls) as client:
                metadata = await _get(client, f"{self.settings.issuer.rstrip('/')}/.well-known/openid-configuration")
                if metadata.get("issuer") != self.settings.issuer:
                    raise ValueError(f"it calls itself {quoted(metadata.get('issuer'))}")
                keys = _signing_keys(await _get(client, str(metadata.get("jwks_uri"))))
        except (TimeoutError, httpx2.TransportError) as error:
            self._fault = f"gave no answer ({str(error) or 'timed out'}). Try again in a moment."
        except (ValueError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            self._fault = f"cannot be used: {error}. Check `identity.issuer`."
        else:
            self._metadata, self._keys, self._fetched, self._fault = metadata, keys, self._attempted, ""
            return
        log.warning("The identity provider %s", self._fault)


async def _get(client: httpx2.AsyncClient, url: str) -> JsonObject:
    if not is_secure_url(url):
        raise ValueError(f"{quoted(url)} is not an https URL")
    response = await client.get(url)
    if response.status_code == 200:
        with suppress(ValueError):
            if isinstance(document := json.loads(response.content), dict):
                return document
    raise ValueError(f"{url} answered HTTP {response.status_code} with no JSON document of the kind expected")


def _signing_keys(jwks: JsonObject) -> list[jwt.PyJWK]:
    try:
        return [key for key in jwt.PyJWKSet.from_dict(jwks).keys if key.public_key_use in (None, "sig")]
    except jwt.PyJWTError:
        raise ValueError("it publishes no usable key") from None
