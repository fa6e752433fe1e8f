import base64
import hashlib
import hmac
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from authz.config.file import Config
from authz.server.webhook import Webhook
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError
from authz.vocabulary.reasons import Outcome
from tests.authz.conformance.steps import revoke, sid
from tests.authz.sample import DRAFT, EXPORT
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


def hook(receiver, **settings):
    settings = {"url": receiver.url, "secret": "whsec_" + base64.b64encode(SECRET).decode(), "timeout": "1m"} | settings
    return f"webhook: {json.dumps(settings)}\n"


async def next_event(receiver):
    """With its `webhook-id`, once its signature has been checked."""
    await eventually(receiver.received.qsize)
    _, headers, body = receiver.received.get()
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    signature = base64.b64encode(hmac.digest(SECRET, signed, hashlib.sha256)).decode()
    assert headers["webhook-signature"] == f"v1,{signature}"
    return json.loads(body) | {"webhook-id": headers["webhook-id"]}


async def ask(authz, call=EXPORT, **claims):
    return (await authz.check(await authz.mint(**claims), *call)).approval


async def test_a_new_request_is_announced_once_with_its_approvers_and_page_and_without_waiting(receiver, replica):
    receiver.may_answer.clear()
    async with replica(hook(receiver) + "console: {url: 'https://capgate.example/'}\n") as (authz, _):
        token, call = await authz.mint("quorum", sub="<!channel> & co"), ("billing/close_account", {"name": "hush"})
        id = (await authz.check(token, *call)).approval
        event = await next_event(receiver)

        # The receiver has still not answered.
        assert (await authz.check(token, *call)).approval == id
        second = await ask(authz)
        receiver.may_answer.set()
        assert (await next_event(receiver))["webhook-id"] == second

    assert (event["type"], event["webhook-id"], event["approval"]["id"]) == ("approval.requested", id, id)
    assert (event["approvers"], event["url"]) == (["alice", "bob", "carol"], f"https://capgate.example/approvals/{id}")
    assert "&lt;!channel&gt; &amp; co on T-100 asks to call billing/close_account" in event["text"]
    assert "hush" not in str(event)


async def test_each_end_of_a_request_is_announced_once_whichever_replica_brings_it(receiver, replica, clock):
    settings = hook(receiver, events="approval.settled")
    async with replica(settings) as (authz, _), replica(settings, issuer="other") as (second, _):
        doomed = await authz.mint()
        ids = {name: await ask(authz) for name in ("rejected", "done", "unknown")}
        ids |= {"void": (await authz.check(doomed, *EXPORT)).approval, "expired": await ask(authz, DRAFT)}
        await second.operator.Reject(pb.RejectRequest(id=ids["rejected"]))
        await revoke(second, "session", sid(doomed))
        for name in ("unknown", "done"):
            await second.approve(ids[name])
            decision = await second.check("", *EXPORT, claim=ids[name])
        await authz.client.report(decision.id, Outcome.DONE)
        events = [await next_event(receiver) for _ in range(3)]
    clock.ahead = 2 * limits.HOUR
    async with replica(settings, issuer="third"), replica(settings, issuer="fourth"):
        events += [await next_event(receiver) for _ in range(2)]

    assert receiver.received.empty()
    assert {each["webhook-id"]: (each["approval"]["state"], each["approval"]["outcome"]) for each in events} == {
        f"{ids['rejected']}-settled": ("rejected", "not_run"),
        f"{ids['void']}-settled": ("void", "not_run"),
        f"{ids['expired']}-settled": ("expired", "not_run"),
        f"{ids['done']}-settled": ("spent", "done"),
        f"{ids['unknown']}-settled": ("spent", "unknown"),
    }


async def test_only_a_passing_failure_is_retried_and_a_restart_loses_no_event(receiver, replica, clock, caplog):
    settings = hook(receiver, events="approval.settled")
    async with replica(settings) as (authz, _):
        ids, tokens = {}, {status: await authz.mint() for status in (400, 302, 429, 503)}
        clock.ahead = 100
        for status in tokens:
            clock.ahead -= 10  # So that no earlier event's retry comes due.
            receiver.statuses.append(status)
            ids[status] = (await authz.check(tokens[status], *EXPORT)).approval
            await authz.operator.Reject(pb.RejectRequest(id=ids[status]))
            await eventually(lambda status=status: f"HTTP {status}" in caplog.text)
    clock.ahead = limits.HOUR
    async with replica(settings, issuer="other"):
        await eventually(lambda: receiver.received.qsize() == 6)

    sent = [(await next_event(receiver))["approval"]["id"] for _ in range(receiver.received.qsize())]
    assert {status: sent.count(id) for status, id in ids.items()} == {400: 1, 302: 1, 429: 2, 503: 2}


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
        Webhook(Config(path))

    assert "hush" not in str(refusal.value).replace(str(tmp_path), "")
