"""OAuth's forms and errors (RFC 6749)."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import JSONResponse

from authz.formats.ijson import JsonObject
from authz.system.asgi import read_body
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError
from authz.vocabulary.reasons import Reason

_FORM_TYPE = "application/x-www-form-urlencoded"
_FORM_BYTES = 4 * limits.TOKEN_BYTES
_OUTSIDE_DESCRIPTIONS = re.compile(r"[^ !#-\[\]-~]")
_HEADERS = {
    401: {"WWW-Authenticate": 'Basic realm="capgate", error="invalid_client"'},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


class OAuthError(Exception):
    """`reason` is set when a person or their token is refused, as opposed to the client or the form of its request."""

    def __init__(
        self, code: str, description: str, status: int = 400, *, reason: Reason | None = None, principal: str = ""
    ) -> None:
        super().__init__(description)
        self.code = code
        self.status = status
        self.reason = reason
        self.principal = principal

    def response(self) -> JSONResponse:
        # OAuth allows only printable ASCII in a description, and no double quote or backslash.
        description = _OUTSIDE_DESCRIPTIONS.sub("?", str(self).replace('"', "'"))
        body = {"error": self.code, "error_description": description} | ({"reason": self.reason} if self.reason else {})
        return json_response(body, self.status)


def json_response(body: JsonObject, status: int = 200) -> JSONResponse:
    return JSONResponse(body, status, {"Cache-Control": "no-store", "Pragma": "no-cache"} | _HEADERS.get(status, {}))


@contextmanager
def answered_as(code: str, kind: type[CapgateError], reason: Reason | None = None) -> Iterator[None]:
    """Within the block, an error of that kind is the client's fault and not the service's."""
    try:
        yield
    except kind as error:
        raise OAuthError(code, str(error), reason=reason) from None


class OAuthForm:
    def __init__(self, fields: dict[str, list[str]]) -> None:
        self._fields = fields

    @classmethod
    async def read(cls, request: Request) -> Self:
        if request.scope["query_string"]:
            raise OAuthError("invalid_request", "Send the parameters in the body, not in the URL.")
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _FORM_TYPE:
            raise OAuthError("invalid_request", f"Send a form, with `Content-Type: {_FORM_TYPE}`.")
        if (body := await read_body(request, _FORM_BYTES)) is None:
            raise OAuthError("invalid_request", f"The form is over the limit of {_FORM_BYTES:,} bytes.", 413)
        try:
            return cls(parse_qs(body.decode(), keep_blank_values=True, errors="strict"))
        except ValueError:
            raise OAuthError("invalid_request", "The form is not in UTF-8.") from None

    def all(self, name: str) -> list[str]:
        """Empty values stay, to be refused: if an empty `tool` were dropped, the session would get every tool."""
        return self._fields.get(name, [])

    def optional(self, name: str) -> str:
        if len(values := self.all(name)) > 1:
            raise OAuthError("invalid_request", f"Give `{name}` only once.")
        return values[0] if values else ""

    def required(self, name: str) -> str:
        if not (value := self.optional(name)):
            raise OAuthError("invalid_request", f"`{name}` is missing.")
        return value

    def forbid(self, *names: str, advice: str) -> None:
        """Refuses these parameters. If they were ignored, the sender would get more than they meant to ask for."""
        for name in names:
            if any(self.all(name)):
                raise OAuthError("invalid_request", f"`{name}` is not taken here. {advice}")
