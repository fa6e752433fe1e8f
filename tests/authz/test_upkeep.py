"""What the service does by the clock, and what it syncs. It runs in this process, so that both can be watched."""

import os
import time

import pytest

from authz.decision import unit_of_work
from authz.server.cleanup import clean_up
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import Refused
from tests.authz.conformance.steps import opened, renewed, revoke
from tests.authz.in_process import in_process
from tests.authz.sample import DRAFT, HANDBOOK
from tests.support.tokens import SigningKey


class Clock:
    """Stands in for `time` where authz reads it."""

    ahead = 0

    def time(self):
        return time.time() + self.ahead


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(unit_of_work, "time", clock := Clock())
    return clock


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("u")  # Short enough for a socket's path.


@pytest.fixture(params=["sqlite", "postgres"])
async def service(request, folder):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else "sqlite:authz.db"
    async with in_process(folder, f"store: {url}\n") as (authz, service):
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
