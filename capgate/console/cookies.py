"""Cookies that any replica can read, and that no one else can read or make."""

import base64
import hmac
import json
import time
import zlib
from itertools import count, takewhile
from urllib.parse import urlsplit

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from starlette.requests import Request
from starlette.responses import Response

from authz.formats.ijson import JsonObject

_PART_CHARACTERS = 3800
"""A browser drops a cookie of over 4,096 bytes, and an ID token with many groups is larger."""


class SealedCookies:
    """Each value is compressed, encrypted, and split over the cookies NAME.0, NAME.1 and so on."""

    def __init__(self, secret: str, url: str) -> None:
        keys = HKDF(SHA256(), 64, salt=None, info=f"capgate console cookies 1 {url}".encode()).derive(secret.encode())
        self._fernet, self._signing_key = Fernet(base64.urlsafe_b64encode(keys[:32])), keys[32:]
        parts = urlsplit(url)
        self._path, self._secure = parts.path or "/", parts.scheme == "https"
        # No other subdomain can set a `__Host-` cookie, but such a cookie cannot be confined to a path.
        self._prefix = f"{('__Secure-' if parts.path else '__Host-') if self._secure else ''}capgate-"

    def read(self, request: Request, name: str) -> JsonObject | None:
        """None if it is missing, expired or not ours."""
        parts = takewhile(bool, (request.cookies.get(f"{self._prefix}{name}.{index}", "") for index in count()))
        try:
            sealed_as, expires, value = json.loads(zlib.decompress(self._fernet.decrypt("".join(parts))))
        except (InvalidToken, ValueError):
            return None
        return dict(value) if sealed_as == name and time.time() < expires else None

    def write(self, request: Request, response: Response, name: str, value: JsonObject, expires: float) -> None:
        sealed = self._fernet.encrypt(zlib.compress(json.dumps([name, expires, value]).encode())).decode()
        parts = {
            f"{self._prefix}{name}.{index}": sealed[start : start + _PART_CHARACTERS]
            for index, start in enumerate(range(0, len(sealed), _PART_CHARACTERS))
        }
        for cookie, part in parts.items():
            self._set(response, cookie, part, int(expires - time.time()) + 1)
        for cookie in self._parts_held(request, name) - parts.keys():
            self._set(response, cookie, "", 0)

    def delete(self, request: Request, response: Response, name: str) -> None:
        for cookie in self._parts_held(request, name):
            self._set(response, cookie, "", 0)

    def names(self, request: Request) -> list[str]:
        """Browsers send the oldest first."""
        ours = (cookie.removeprefix(self._prefix) for cookie in request.cookies if cookie.startswith(self._prefix))
        return [name.removesuffix(".0") for name in ours if name.endswith(".0")]

    def signature(self, text: str) -> str:
        return hmac.new(self._signing_key, text.encode(), "sha256").hexdigest()

    def _parts_held(self, request: Request, name: str) -> set[str]:
        return set(takewhile(request.cookies.__contains__, (f"{self._prefix}{name}.{index}" for index in count())))

    def _set(self, response: Response, cookie: str, value: str, seconds: int) -> None:
        # With `Strict`, a link from a chat message and the provider's redirect would both arrive without it.
        response.set_cookie(cookie, value, seconds, path=self._path, secure=self._secure, httponly=True, samesite="lax")
