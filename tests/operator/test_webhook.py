import base64
import hashlib
import hmac
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from authz.config.file import Config
from authz.server import webhook
from authz.server.webhook import Webhook, webhook_settings
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import ConfigError
from tests.operator.service import running_service
from tests.support.waiting import eventually

SECRET = b"0123456789abcdef0123456789abcdef"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.put((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))))
        self.server.may_answer.wait()
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 204)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.statuses, server.may_answer = queue.Queue(), [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/secret-path"
        server.may_answer.set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.may_answer.set()
        server.shutdown()


async def test_a_new_request_is_announced_once_signed_and_without_waiting(receiver, tmp_path, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "whsec_" + base64.b64encode(SECRET).decode())
    receiver.may_answer.clear()
    settings = {"url": receiver.url, "secret": "${HOOK_SECRET}", "timeout": "10m"}
    async with running_service(tmp_path, webhook=settings) as service:
        token = await service.authz.mint(sub="<!channel> & co")
        first = await service.authz.check(token, "notes/send", {"text": "confidential"})
        _, headers, body = receiver.received.get(timeout=60)

        # The receiver has still not answered.
        assert (await service.authz.check(token, "notes/send", {"text": "confidential"})).approval == first.approval
        second = await service.ask("notes/send")
        receiver.may_answer.set()
        assert receiver.received.get(timeout=60)[1]["webhook-id"] == second

    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(SECRET, signed, hashlib.sha256)).decode()
    )
    assert json.loads(body)["approval"]["id"] == first.approval
    assert "&lt;!channel&gt; &amp; co on T-100 asks to call notes/send" in json.loads(body)["text"]
    assert b"confidential" not in body


@pytest.mark.parametrize(
    ("statuses", "attempts", "logged"),
    [([503], 2, ""), ([500, 429, 500], 3, "HTTP 500"), ([400], 1, "HTTP 400"), ([302], 1, "HTTP 302")],
)
async def test_only_a_passing_failure_is_retried(receiver, caplog, statuses, attempts, logged):
    receiver.statuses += statuses
    hook = Webhook(receiver.url, SECRET, 60, retry_pauses=(0, 0))

    hook.announce(pb.Approval(id="a-1"))
    hook.announce(pb.Approval(id="a-2"))

    received = [receiver.received.get(timeout=60) for _ in range(attempts + 1)]
    hook.close()
    assert [headers["webhook-id"] for _, headers, _ in received] == ["a-1"] * attempts + ["a-2"]
    assert caplog.messages == ([f"The webhook did not take request a-1: {logged}."] if logged else [])


async def test_a_stuck_receiver_costs_a_bounded_queue(receiver, monkeypatch, caplog):
    monkeypatch.setattr(webhook, "QUEUED_ANNOUNCEMENTS", 3)
    receiver.may_answer.clear()
    hook = Webhook(receiver.url, SECRET, 60)
    hook.announce(pb.Approval(id="a-0"))
    await eventually(receiver.received.qsize)

    for number in range(1, 6):
        hook.announce(pb.Approval(id=f"a-{number}"))

    assert [record.args for record in caplog.records] == [("a-4",), ("a-5",)]
    receiver.may_answer.set()
    hook.close()


@pytest.mark.parametrize(
    ("url", "secret", "message"),
    [
        ("ftp://hooks.example/hush", "hush" * 8, "webhook.url"),
        ("https://user:hush@hooks.example/", "hush" * 8, "webhook.url"),
        ("https://hooks.example:hush/", "hush" * 8, "webhook.url"),
        ("https://hooks.example/", "hush", "webhook.secret"),
        ("https://hooks.example/", "whsec_" + "hush!" * 8, "webhook.secret"),
        ("${NO_SUCH_HOOK}", "hush" * 8, "is not set"),
    ],
)
def test_bad_settings_are_named_and_never_quoted(tmp_path, url, secret, message):
    (path := tmp_path / "capgate.yaml").write_text(
        json.dumps({"version": 1, "webhook": {"url": url, "secret": secret}})
    )

    with pytest.raises(ConfigError, match=message) as refusal:
        webhook_settings(Config(path))

    assert "hush" not in str(refusal.value).replace(str(tmp_path), "")
