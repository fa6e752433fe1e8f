"""What the service does by the clock, and what it syncs. It runs in this process, so that both can be watched."""

import os
import time

import pytest

from authz.client.wire import timestamp
from authz.server.cleanup import clean_up
from authz.v1 import operator_pb2 as pb
from authz.v1.decision_pb2 import ListToolsRequest
from authz.vocabulary import limits
from authz.vocabulary.errors import Refused
from tests.authz.conformance.steps import opened, renewed, revoke, sid
from tests.authz.in_process import in_process
from tests.authz.sample import DRAFT, HANDBOOK
from tests.support.tokens import SigningKey, claims_of


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("u")  # Short enough for a socket's path.


@pytest.fixture
async def service(replica):
    async with replica() as (authz, service):
        yield authz, service.engine


async def test_sync_os_still_syncs_what_touches_approvals_sums_keys_and_revocations(folder, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: (synced.append(os.fstat(descriptor).st_ino), fsync(descriptor)))

    async def syncs(step):
        synced.clear()
        result = await step
        return result, (folder / "authz.db-wal").stat().st_ino in synced

    async with in_process(folder, "store: sqlite:authz.db\naudit: {sync: os}\n") as (authz, _):
        token, refunds, key = await opened(authz), await opened(authz, "refunds"), SigningKey("other")
        asked, asking_syncs = await syncs(authz.check(token, *DRAFT))
        assert asking_syncs and (await syncs(authz.approve(asked.approval)))[1]
        for call, expected in [
            ((token, *HANDBOOK), ("allowed", False)),
            ((token, *DRAFT), ("approved", True)),
            ((refunds, "billing/refund", {"amount": 1}), ("allowed", True)),
            ((refunds, "billing/refund", {"amount": 1000}), ("budget_exhausted", False)),
        ]:
            decision, was_synced = await syncs(authz.check(*call))
            assert (decision.reason, was_synced) == expected
        assert (await syncs(authz.operator.PublishKey(pb.PublishKeyRequest(issuer=key.issuer, x=key.x))))[1]
        assert (await syncs(authz.operator.ActivateKey(pb.ActivateKeyRequest(kid=key.kid))))[1]
        assert (await syncs(revoke(authz, "key", key.kid)))[1]
        assert (await syncs(revoke(authz, "principal", "bob")))[1]


async def test_cleanup_forgets_a_revocation_only_when_it_can_no_longer_matter_and_never_a_block(service, clock):
    authz, engine = service
    token = await opened(authz)
    await revoke(authz, "principal", "alice")
    await revoke(authz, "principal", "mallory", block=True)
    await revoke(authz, "certificate", "0a1b")

    async def after(seconds):
        clock.ahead = seconds
        await engine.write(clean_up)
        listed = await authz.operator.ListRevocations(pb.ListRevocationsRequest())
        now = int(clock.time())
        renewal = renewed(authz, token, iat=now, nbf=now, exp=now + 600)
        return [each.block for each in listed.revocations], (await authz.check(renewal, *HANDBOOK)).reason

    assert await after(limits.SESSION_SECONDS) == ([False, True, True], "revoked")
    assert await after(limits.SESSION_SECONDS + 2 * limits.DAY) == ([True, True], "token_expired")


async def test_cleanup_wipes_redacted_arguments_once_a_request_is_settled(service, clock):
    authz, engine = service
    tokens = {state: await opened(authz) for state in ("pending", "approved", "spent", "rejected")}
    preview = b'{"text": "Dear customer"}'
    ids = {state: (await authz.check(token, *DRAFT, preview_json=preview)).approval for state, token in tokens.items()}
    await authz.approve(ids["approved"])
    await authz.approve(ids["spent"])
    assert (await authz.check(tokens["spent"], *DRAFT)).reason == "approved"
    await authz.operator.Reject(pb.RejectRequest(id=ids["rejected"]))

    async def still_readable():
        await engine.write(clean_up)
        shown = {state: await authz.approval(id) for state, id in ids.items()}
        assert all(b"drafts/reply.txt" in each.arguments_json for each in shown.values())
        return [state for state, each in shown.items() if b"Dear customer" in each.SerializeToString()]

    assert await still_readable() == ["pending", "approved"]
    clock.ahead = limits.DEFAULT_APPROVAL_SECONDS + 1
    assert await still_readable() == []
    assert "Dear customer" not in str(await authz.audit(kinds=()))


async def test_a_retiring_key_retires_by_the_clock_when_its_last_token_has_expired(service, clock):
    (authz, _), successor = service, SigningKey()
    await authz.operator.PublishKey(pb.PublishKeyRequest(issuer=successor.issuer, x=successor.x))
    await authz.operator.ActivateKey(pb.ActivateKeyRequest(kid=successor.kid, replaces=authz.key.kid))

    async def after(seconds):
        clock.ahead = seconds
        now = int(clock.time())
        token = await authz.mint(iat=now, nbf=now, exp=now + 600)
        keys = (await authz.operator.ListKeys(pb.ListKeysRequest())).keys
        return {key.kid: key.state for key in keys}[authz.key.kid], (await authz.check(token, *HANDBOOK)).reason

    assert await after(limits.TOKEN_SECONDS - limits.MINUTE) == (pb.KEY_STATE_RETIRING, "allowed")
    assert await after(limits.TOKEN_SECONDS + limits.MINUTE) == (pb.KEY_STATE_RETIRED, "token_invalid")
    with pytest.raises(Refused, match="cannot become active"):
        await authz.operator.ActivateKey(pb.ActivateKeyRequest(kid=authz.key.kid, replaces=successor.kid))


async def test_a_profiles_ttl_holds_whatever_the_launcher_signs(replica, clock):
    async with replica("  brief: {ttl: 1m, tools: {desk/read_document: {}}}\n") as (authz, _):
        brief, unstated = await authz.mint("brief"), await authz.mint()
        listing = await authz.connection.decisions.ListTools(ListToolsRequest(token=brief))
        assert listing.token_expires.seconds == claims_of(brief)["iat"] + 60
        assert (await authz.check(brief, *HANDBOOK)).reason == "allowed"
        clock.ahead = 400
        assert [(await authz.check(token, *HANDBOOK)).reason for token in (brief, unstated)] == [
            "token_expired",
            "allowed",
        ]
        now = int(clock.time())
        assert (await authz.check(renewed(authz, brief, iat=now, exp=now + 600), *HANDBOOK)).reason == "allowed"


async def test_a_count_agrees_with_the_list_at_the_very_edges_of_its_buckets(service, clock, monkeypatch):
    (authz, _), start = service, int(time.time()) + 1
    token = await authz.mint()
    for offset in (-1e-6, 0, 60 - 1e-6, 60, 60 + 1e-6, 120 - 1e-6, 120, 180 - 1e-6, 180):
        monkeypatch.setattr(clock, "time", lambda offset=offset: start + offset)
        await authz.check(token, *HANDBOOK)
    span = {"since": timestamp(start), "until": timestamp(start + 180)}
    buckets = (await authz.operator.CountDecisions(pb.CountDecisionsRequest(**span, bucket_seconds=60))).buckets
    listed = [len(await authz.audit(since=each.start, until=timestamp(each.start.seconds + 60))) for each in buckets]
    assert [each.allowed for each in buckets] == listed == [2, 3, 2]


async def test_refused_credentials_are_recorded_as_text_and_within_a_bound(service, monkeypatch):
    monkeypatch.setattr(limits, "DENIAL_BURST", 3)
    monkeypatch.setattr(limits, "DENIALS_PER_SECOND", 0)
    authz, _ = service
    refusal = pb.RecordRefusalRequest(reason="invalid_client", client="a\x1b[2J", detail=f"Sent {await authz.mint()}")
    assert [(await authz.operator.RecordRefusal(refusal)).recorded for _ in range(5)] == [True] * 3 + [False] * 2
    records = await authz.audit(kinds=["session"])
    assert [record["action"] for record in records] == ["refused"] * 3 + ["throttled"]
    assert (records[0]["client"], records[0]["message"]) == ("a\\u001b[2J", "Sent (token)")
    assert (await authz.check("not a token", *HANDBOOK)).reason == "token_invalid"


async def test_a_turns_prompt_vouches_for_its_words_and_is_not_kept(replica):
    async with replica("  mail: {tools: {web/send: {args: {to: typed}}}}\n") as (authz, _):
        token = await opened(authz, "mail")
        await authz.operator.StartTurn(pb.StartTurnRequest(session=sid(token), prompt="Write to bob@corp.example."))
        assert "bob@" not in str(await authz.audit(kinds=()))
        sent = [await authz.check(token, "web/send", {"to": f"{name}@corp.example"}) for name in ("bob", "eve")]
        assert [decision.effect for decision in sent] == ["allow", "deny"]
