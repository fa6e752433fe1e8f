"""The webhook: its settings, its events, and one POST, signed as the Standard Webhooks specification has it."""

import asyncio
import base64
import binascii
import hmac
import json
import time
from typing import Annotated
from urllib.parse import urlsplit

import httpx2
from pydantic import Field

from authz.client.wire import plain
from authz.config.file import Config
from authz.config.model import ONE_OR_MANY, Duration, Model
from authz.formats.ijson import JsonObject
from authz.formats.text import visible
from authz.formats.values import value_at
from authz.store.announcements import REQUESTED, SETTLED, Event
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import Problem

_SECRET_BYTES = 16
_SECRET_ADVICE = f"Use whsec_ and at least {_SECRET_BYTES} bytes in base64: `echo whsec_$(openssl rand -base64 32)`."
_REQUEST_FIELDS = ("id", "tool", "principal", "session", "profile", "tickets", "deferred", "created", "expires")
_FIELDS = {
    REQUESTED: _REQUEST_FIELDS,
    SETTLED: (*_REQUEST_FIELDS, "state", "decided", "approved_by", "rejected_by", "decision", "outcome"),
}
"""None of these holds anything that an agent wrote."""


class WebhookSettings(Model):
    url: str
    """Gets a POST when a request for approval is made, and another when it is settled."""
    secret: str
    """The key of the signature: `whsec_` and base64, or any other text as it is. At least 16 bytes."""
    timeout: Duration = 5
    events: Annotated[list[Event], ONE_OR_MANY, Field(min_length=1)] = [REQUESTED, SETTLED]
    """The types of event to send."""


class NotTaken(Exception):
    def __init__(self, cause: str, may_pass: bool) -> None:
        super().__init__(cause)
        self.may_pass = may_pass


class Webhook:
    """Words, signs and sends events. A ConfigError never quotes the URL, since a chat service's URL is a secret."""

    def __init__(self, config: Config) -> None:
        settings = config.section("webhook", WebhookSettings)
        self.timeout, self.events = settings.timeout, frozenset(settings.events)
        self._url, self._secret = config.expand(settings.url).strip(), _secret_bytes(config.expand(settings.secret))
        problems = []
        if not _is_http_url(self._url):
            problems.append(Problem(("webhook", "url"), "Write an http(s) URL, in ASCII, with no user or password."))
        if len(self._secret) < _SECRET_BYTES:
            problems.append(Problem(("webhook", "secret"), _SECRET_ADVICE))
        if problems:
            raise config.error(problems)
        self._console_url = _console_url(config)

    def event(self, type: Event, approval: pb.Approval, approvers: list[str]) -> JsonObject:
        whole = plain(approval)
        url = f"{self._console_url}/approvals/{approval.id}" if self._console_url else None
        text = _text_of_request(whole, url) if type == REQUESTED else _text_of_settlement(whole)
        return {
            "type": type,
            "version": 1,
            # Slack reads <...> as a link or a mention.
            "text": visible(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
            "approval": {name: whole[name] for name in _FIELDS[type]},
            "approvers": approvers,
            "url": url,
        }

    async def send(self, event: JsonObject, client: httpx2.AsyncClient) -> None:
        """Raises NotTaken unless the receiver answers with success in time."""
        # A receiver drops an id that it has seen, so the two events of a request have different ones.
        id = event["approval"]["id"] + ("" if event["type"] == REQUESTED else "-settled")
        body = json.dumps(event)
        post = client.stream("POST", self._url, content=body, headers=self._signed_headers(id, body))
        try:
            async with asyncio.timeout(self.timeout), post as response:
                status = response.status_code
        except (httpx2.TransportError, TimeoutError) as error:
            raise NotTaken(str(error) or type(error).__name__, may_pass=True) from None
        if not response.is_success:
            raise NotTaken(f"HTTP {status}", may_pass=status in (408, 429) or response.is_server_error)

    def _signed_headers(self, id: str, body: str) -> dict[str, str]:
        now = str(int(time.time()))
        signature = hmac.digest(self._secret, f"{id}.{now}.{body}".encode(), "sha256")
        return {
            "Content-Type": "application/json",
            "User-Agent": "capgate",
            "webhook-id": id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }


def _text_of_request(request: JsonObject, url: str | None) -> str:
    review = f"at {url}" if url else f"with: capgate approvals show {request['id']}"
    return f"An agent acting for {_whom(request)} asks to call {request['tool']}. Review it {review}"


def _text_of_settlement(request: JsonObject) -> str:
    endings = {
        "spent": f"was approved by {', '.join(request['approved_by'])}. The call's outcome: {request['outcome']}.",
        "rejected": f"was rejected by {request['rejected_by']}. Nothing was done.",
        "expired": "has expired. Nothing was done.",
        "void": "is void. Nothing was done.",
    }
    return f"Request {request['id']}, to call {request['tool']} for {_whom(request)}, {endings[request['state']]}"


def _whom(request: JsonObject) -> str:
    return str(request["principal"]) + (f" on {', '.join(request['tickets'])}" if request["tickets"] else "")


def _console_url(config: Config) -> str:
    """Only this key is read, so that authz needs none of the console's secrets."""
    written = value_at(config.data, where := ("console", "url"))
    return "" if written is None else config.expand(config.validate(str, written, where)).strip().rstrip("/")


def _secret_bytes(secret: str) -> bytes:
    if not secret.startswith("whsec_"):
        return secret.encode()
    try:
        return base64.b64decode(secret.removeprefix("whsec_").encode(), validate=True)
    except binascii.Error:
        return b""


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        plain_host = bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and plain_host and url.isascii() and url.isprintable() and " " not in url
