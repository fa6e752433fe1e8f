import time

import pytest

from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import NotFound, Refused
from authz.vocabulary.ids import new_id
from tests.authz.conformance.steps import end, opened, renewed, revoke, session, sid, state_of
from tests.authz.sample import DRAFT, EXPORT, HANDBOOK
from tests.support.tokens import SigningKey, claims_of


def value_of(target, token, key):
    claims = claims_of(token)
    return {
        "session": claims["sid"],
        "principal": claims["sub"],
        "ticket": claims["tickets"][-1],
        "issuer": claims["iss"],
        "key": key.kid,
    }[target]


@pytest.mark.parametrize("target", ["session", "principal", "ticket", "issuer", "key"])
async def test_invariant_revoked_means_now(authz, second, target):
    token = await authz.mint(sub=new_id("user"), tickets=["T-100", new_id("T")])
    await authz.trust(bystander := SigningKey(new_id("issuer")))
    allowed = await second.check(token, *HANDBOOK)
    waiting = [(await authz.check(token, *call)).approval for call in (DRAFT, EXPORT)]

    report = await revoke(authz, target, value_of(target, token, authz.key))

    for each in (token, token + "==", renewed(authz, token, auth_time=int(time.time()) + 3)):
        assert (await second.check(each, *HANDBOOK)).reason in ("revoked", "token_invalid")
    assert (await second.check(token, *HANDBOOK)).reason == "revoked"
    assert (await second.check(token, *HANDBOOK, id=allowed.id)).reason == "revoked"
    assert (await second.check(bystander.mint(tools=[HANDBOOK[0]]), *HANDBOOK)).reason == "allowed"
    assert [(s.id, s.pending, dict(s.calls)) for s in report.sessions] == [(sid(token), 2, {HANDBOOK[0]: 1})]
    assert sorted(report.voided_approvals) == sorted(waiting)
    with pytest.raises(Refused, match="revoked"):
        await authz.approve(waiting[1])
    assert await state_of(authz, waiting[1]) == "void"


async def test_a_session_that_was_never_seen_is_revoked_too_even_on_a_fast_clock(authz):
    user = new_id("user")
    unseen = await authz.mint(sub=user, **dict.fromkeys(("iat", "nbf", "auth_time"), int(time.time()) + 2))
    await revoke(authz, "principal", user)
    assert (await authz.check(unseen, *HANDBOOK)).reason == "revoked"
    assert (await authz.check(await opened(authz, sub=user), *HANDBOOK)).reason == "allowed"


async def test_a_block_refuses_new_sessions_until_it_is_lifted(authz):
    user = new_id("user")
    unblock = pb.UnblockRequest(target=pb.TARGET_PRINCIPAL, value=user)
    await revoke(authz, "principal", user, block=True)
    await revoke(authz, "principal", user)
    during = await authz.mint(sub=user)
    with pytest.raises(Refused, match="revoked"):
        await opened(authz, sub=user)
    await authz.operator.Unblock(unblock)
    assert (await authz.check(await opened(authz, sub=user), *HANDBOOK)).reason == "allowed"
    assert (await authz.check(during, *HANDBOOK)).reason == "revoked"
    with pytest.raises(NotFound):
        await authz.operator.Unblock(unblock)


async def test_a_blocked_issuer_can_publish_no_key(authz):
    await revoke(authz, "issuer", authz.key.issuer, block=True)
    with pytest.raises(Refused, match="blocked"):
        await authz.operator.PublishKey(pb.PublishKeyRequest(issuer=authz.key.issuer, x=SigningKey().x))
    assert len((await authz.operator.ListKeys(pb.ListKeysRequest(issuer=authz.key.issuer))).keys) == 1


async def test_ending_a_session_kills_its_token_and_permits_but_not_its_deferred_calls(authz, second):
    token = await opened(authz)
    permit, deferred = [(await authz.check(token, *call)).approval for call in (DRAFT, EXPORT)]
    assert (await end(authz, token))["state"] == "ended"
    assert (await second.check(renewed(authz, token), *HANDBOOK)).reason == "revoked"
    assert [await state_of(authz, id) for id in (permit, deferred)] == ["void", "pending"]
    await revoke(authz, "session", sid(token))
    assert await state_of(authz, deferred) == "void"
    assert (await session(authz, token))["state"] == "revoked"
