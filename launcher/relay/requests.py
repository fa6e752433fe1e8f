"""Which requests the relay passes on: those for the configured model in which everything is known to be harmless."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from authz.formats import ijson
from authz.formats.text import quoted
from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial
from launcher.relay.harmless import HARMLESS, Allowlist
from launcher.relay.provider import CHAT_ROUTES, Provider

REQUEST_BYTES = 32 * limits.MIB
_NAMES_SHOWN = 10
_LONG_NUMBER = re.compile(rb"(\d{15})\d+")


class NotRelayed(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Checked(NamedTuple):
    """A request rebuilt from the checked values, so that the provider cannot parse it differently."""

    url: str
    headers: dict[str, str]
    body: bytes


def route_of(provider: Provider, method: str, path: str) -> str:
    """The part of the path after /v1, if that route is listed or allowed."""
    paths = [f"/v1{route}" for route in HARMLESS["routes"][provider.api]]
    paths += [name.removeprefix("route=") for name in provider.allow if name.startswith("route=")]
    if method == "POST" and path in paths:
        return path.removeprefix("/v1")
    message = f"The relay serves only POST to {', '.join(paths)}."
    if method == "POST" and path.startswith("/v1/"):
        message += f" To pass this on, add {quoted(f'route={path}')} to model.allow in Capgate's config."
    raise NotRelayed(404, "route_not_relayed", message)


def checked(provider: Provider, route: str, query: str, headers: Iterable[tuple[str, str]], body: bytes) -> Checked:
    """Raises NotRelayed. The names of the headers are in lower case."""
    passed_headers = _passed_headers(provider, headers)
    parameters = dict(parse_qsl(query, keep_blank_values=True))
    request = _parse(body)
    models = (provider.name, *provider.other_names)
    if request.get("model") not in models:
        asked = quoted(request.get("model"))
        message = f"The model {asked} is not configured. Ask for {' or '.join(models)}, or add it to model.other_names."
        raise NotRelayed(403, "model_not_relayed", message)

    formats = HARMLESS["routes"][provider.api]
    allowlist = Allowlist(formats.get(route, formats[CHAT_ROUTES[provider.api]]), provider.allow)
    unknown = chain(
        allowlist.unknown_fields("query", parameters, _rules(provider, "query", HARMLESS["query"])),
        allowlist.unknown_fields("header", passed_headers, _rules(provider, "header", HARMLESS["headers"])),
        allowlist.unknown("request", request, "request"),
    )
    if names := ", ".join(map(quoted, islice(dict.fromkeys(unknown), _NAMES_SHOWN))):
        message = (
            f"Not known to be harmless: {names}. The provider might act outside the session. "
            "Leave that out, or add it to model.allow in Capgate's config."
        )
        raise NotRelayed(403, "hosted_feature", message)
    url = provider.address(route) + (f"?{urlencode(parameters)}" if parameters else "")
    return Checked(url, {name: ",".join(values) for name, values in passed_headers.items()}, ijson.dump(request))


def _rules(provider: Provider, place: str, listed: ijson.JsonObject) -> ijson.JsonObject:
    """`listed`, and the headers or parameters that only model.allow names, of which no value is harmless."""
    allowed = (name.partition("=")[0].partition(".") for name in provider.allow)
    return {field: [] for shape, _, field in allowed if shape == place} | listed


def _passed_headers(provider: Provider, headers: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """The headers to pass on, each with its values, whether those came in one line or in several."""
    known = _rules(provider, "header", HARMLESS["headers"])
    passed: dict[str, list[str]] = {}
    for name, line in headers:
        if name == "content-encoding" and line.lower() != "identity":
            raise NotRelayed(
                400, "invalid_request", "The relay cannot check a compressed request. Send it uncompressed."
            )
        if name in known:
            if not (line.isascii() and line.isprintable()):
                raise NotRelayed(400, "invalid_request", f"The header {name} must be printable ASCII.")
            passed.setdefault(name, []).extend(value.strip() for value in line.split(",") if value.strip())
    return passed


def _parse(body: bytes) -> ijson.JsonObject:
    """I-JSON, except that an integer may be long: real schemas have bounds such as 2^63."""
    what = "The request's contents"
    with suppress(Denial):
        return ijson.parse_object(body, REQUEST_BYTES, what)
    try:
        # A copy with its numbers cut short has to meet every other rule of I-JSON.
        ijson.parse_object(_LONG_NUMBER.sub(rb"\1", body), REQUEST_BYTES, what)
        request: ijson.JsonObject = json.loads(body)
        json.dumps(request, allow_nan=False)
    except Denial as denial:
        raise NotRelayed(400, "invalid_request", str(denial)) from None
    except ValueError:
        raise NotRelayed(400, "invalid_request", f"{what} hold a number that is too large.") from None
    return request
