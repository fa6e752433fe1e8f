"""Announces new approval requests to a URL, signed as the Standard Webhooks specification has it."""

import base64
import binascii
import hmac
import json
import logging
import queue
import threading
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

import httpx2

from authz.client.wire import plain
from authz.config.file import Config
from authz.config.model import Duration, Model
from authz.formats.ijson import JsonObject
from authz.formats.text import visible
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import Problem

QUEUED_ANNOUNCEMENTS = 1000
_CLOSE_SECONDS = 2
_SECRET_BYTES = 16
_FIELDS = ("id", "tool", "principal", "session", "profile", "tickets", "deferred", "created", "expires")
"""All from the token or the policy: nothing that an agent wrote."""

log = logging.getLogger("capgate.webhook")


class WebhookSettings(Model):
    url: str
    """Gets a POST for each new approval request."""
    secret: str
    """The key of the signature: any text, or `whsec_` and base64. At least 16 bytes."""
    timeout: Duration = 5


def webhook_settings(config: Config) -> tuple[str, bytes, int]:
    """The URL, the secret and the timeout, expanded and checked."""
    settings = config.section("webhook", WebhookSettings)
    url, secret = config.expand(settings.url).strip(), _secret_bytes(config.expand(settings.secret))
    # The messages quote neither: a chat service's URL is a secret too.
    problems = []
    if not _is_http_url(url):
        problems.append(Problem(("webhook", "url"), "Write an http(s) URL, in ASCII, with no user or password."))
    if len(secret) < _SECRET_BYTES:
        message = f"Use at least {_SECRET_BYTES} bytes, as from `openssl rand -hex 32`. After whsec_ comes base64."
        problems.append(Problem(("webhook", "secret"), message))
    if problems:
        raise config.error(problems)
    return url, secret, settings.timeout


class Webhook:
    """Sends from a thread of its own. When the receiver cannot keep up, announcements are dropped and logged."""

    def __init__(self, url: str, secret: bytes, timeout: float, retry_pauses: Sequence[float] = (0.5, 5)) -> None:
        self._retry_pauses = retry_pauses
        self._url, self._secret, self._timeout = url, secret, timeout
        self._queue: queue.Queue[JsonObject | None] = queue.Queue()
        self._sender = threading.Thread(target=self._send_all, name="webhook", daemon=True)
        self._sender.start()

    def announce(self, approval: pb.Approval) -> None:
        """Returns at once, from any thread."""
        if self._queue.qsize() >= QUEUED_ANNOUNCEMENTS:
            log.warning("The webhook's queue is full, so request %s is not announced.", approval.id)
            return
        whole = plain(pb.Approval(**{name: getattr(approval, name) for name in _FIELDS}))
        self._queue.put({name: whole[name] for name in _FIELDS})

    def close(self) -> None:
        """Gives what is queued a moment to leave."""
        self._queue.put(None)
        self._sender.join(_CLOSE_SECONDS)

    def _send_all(self) -> None:
        # The client follows no redirect: an announcement goes to the configured URL or nowhere.
        with httpx2.Client(timeout=self._timeout) as client:
            while request := self._queue.get():
                self._send(client, request)

    def _send(self, client: httpx2.Client, request: JsonObject) -> None:
        body = json.dumps({"type": "approval.requested", "version": 1, "text": _text(request), "approval": request})
        for pause in (0, *self._retry_pauses):
            time.sleep(pause)
            try:
                headers = self._signed_headers(request["id"], body)
                with client.stream("POST", self._url, content=body, headers=headers) as response:
                    if response.is_success:
                        return
            except httpx2.TransportError as error:
                failure = str(error) or type(error).__name__
                continue
            failure = f"HTTP {response.status_code}"
            if response.status_code != 429 and not response.is_server_error:
                break
        log.warning("The webhook did not take request %s: %s.", request["id"], failure)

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


def _text(request: JsonObject) -> str:
    tickets = f" on {', '.join(request['tickets'])}" if request["tickets"] else ""
    text = (
        f"An agent acting for {request['principal']}{tickets} asks to call {request['tool']}. "
        f"Review it with: capgate approvals show {request['id']}"
    )
    # Slack reads <...> as a link or a mention.
    return visible(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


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
