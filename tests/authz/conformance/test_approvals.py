import asyncio
import json
from collections import Counter

import pytest

from authz.v1 import decision_pb2
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import Refused
from tests.authz.conformance.steps import change_policy, end, opened, renewed, sid, state_of
from tests.authz.sample import DRAFT, EXPORT
from tests.support.waiting import eventually

V1, V2 = {"version": 1}, {"version": 2}


async def approved(authz, token, call):
    id = (await authz.check(token, *call, V1)).approval
    await authz.approve(id)
    return id


async def test_repeating_a_pending_call_gives_the_same_request(authz, second):
    token = await authz.mint()
    respelt = json.dumps(dict(reversed(DRAFT[1].items())), indent=1).encode()
    calls = [each.check(token, DRAFT[0], arguments) for each in (authz, second) for arguments in (DRAFT[1], respelt)]
    [(effect, id, message)] = {(each.effect, each.approval, each.message) for each in await asyncio.gather(*calls)}
    assert effect == "pending" and id in message and "nothing was done" in message and "capgate" not in message


async def test_invariant_once_a_permit_is_spent_by_one_of_fifty(authz, second):
    token = await authz.mint()
    id = await approved(authz, token, DRAFT)
    decisions = await asyncio.gather(*(each.check(renewed(authz, token), *DRAFT, V1) for each in (authz, second) * 25))
    assert Counter(each.reason for each in decisions) == {"approved": 1, "approval_required": 49}
    assert len({each.approval for each in decisions if each.effect == "pending"} - {id}) == 1
    assert (await authz.check(token, *DRAFT, V1)).effect == "pending"
    assert await state_of(authz, id) == "spent"


async def test_invariant_once_a_deferred_call_is_approved_and_claimed_by_one_of_fifty(authz, second):
    token = await opened(authz)
    id = (await authz.check(token, *EXPORT, V1)).approval
    assert (await authz.check("", *EXPORT, V1, claim=id)).effect == "deny"
    await end(authz, token)
    votes = await asyncio.gather(*(each.approve(id) for each in (authz, second) * 25), return_exceptions=True)
    assert Counter(type(vote) for vote in votes) == {pb.Approval: 1, Refused: 49}
    listed = await second.connection.decisions.ListDeferred(decision_pb2.ListDeferredRequest(servers=["desk"]))
    assert [json.loads(call.arguments_json) for call in listed.calls if call.approval == id] == [EXPORT[1]]
    claims = await asyncio.gather(*(each.check("", *EXPORT, V1, claim=id) for each in (authz, second) * 25))
    assert Counter(claim.effect for claim in claims) == {"allow": 1, "deny": 49}


async def test_other_arguments_or_another_session_leave_a_permit_unspent(authz):
    token = await authz.mint()
    id = await approved(authz, token, DRAFT)
    others = [
        await authz.check(token, DRAFT[0], DRAFT[1] | {"content": "Dear thief"}, V1),
        await authz.check(await authz.mint(), *DRAFT, V1),
    ]
    assert [(each.effect, each.approval == id) for each in others] == [("pending", False)] * 2
    assert (await authz.check("", *DRAFT, V1, claim=id)).effect == "deny"
    assert (await authz.check(token, *DRAFT, V1)).approval == id


async def test_the_agent_cannot_spend_a_deferred_approval_but_a_held_call_can(authz):
    token = await authz.mint()
    id = await approved(authz, token, EXPORT)
    again = await authz.check(token, *EXPORT, V1)
    assert (again.effect, again.approval) == ("pending", id)
    assert (await authz.check(await authz.mint(), *EXPORT, V1, resume=id)).effect == "deny"
    assert [(await authz.check(token, *EXPORT, V1, resume=id)).effect for _ in range(2)] == ["allow", "deny"]
    assert (await authz.check("", *EXPORT, V1, claim=id)).effect == "deny"


def reword(_, pins):
    for definition in pins["desk"].values():
        definition["description"] = "Now it also does something else."


def want_two(sections, _):
    for tool in (DRAFT[0], EXPORT[0]):
        sections["profiles"]["support"]["tools"][tool]["approval"] = {"deferred": tool == EXPORT[0], "count": 2}


@pytest.mark.parametrize(
    ("change", "facts", "why"),
    [(None, V2, '"version" was 1 and is 2'), (reword, V1, "definition changed"), (want_two, V1, "other approvers")],
)
async def test_an_approval_is_void_once_what_it_was_bound_to_changes(authz, change, facts, why):
    token = await authz.mint()
    permit, deferred = await approved(authz, token, DRAFT), await approved(authz, token, EXPORT)
    if change:
        await change_policy(authz, change)
    retry, claim = await authz.check(token, *DRAFT, facts), await authz.check("", *EXPORT, facts, claim=deferred)
    assert (retry.effect, claim.effect) == ("pending", "deny")
    assert retry.approval != permit and why in retry.message
    for id in (permit, deferred):
        assert await state_of(authz, id) == "void" and why in (await authz.approval(id)).reason


async def test_a_claim_is_checked_against_the_stored_call_and_the_current_policy(authz):
    first, other = [await approved(authz, await authz.mint(), EXPORT) for _ in range(2)]
    down = await authz.check("", *EXPORT, V1, claim=first, refusal={"reason": "REASON_UNAVAILABLE"})
    assert (await authz.check("", *EXPORT, V1, claim=first, id=down.id)).reason == "invalid_arguments"
    assert (down.effect, await state_of(authz, first)) == ("deny", "approved")
    assert (await authz.check("", EXPORT[0], EXPORT[1] | {"path": "private/a"}, V1, claim=first)).effect == "deny"
    await change_policy(authz, lambda sections, _: sections.update(forbid=[{"name": "freeze"}]))
    assert (await authz.check("", *EXPORT, V1, claim=other)).reason == "forbidden"
    assert [await state_of(authz, id) for id in (first, other)] == ["void", "void"]


async def test_a_rejections_reason_reaches_the_agent(authz):
    token = await authz.mint()
    id = (await authz.check(token, *DRAFT)).approval
    await authz.operator.Reject(pb.RejectRequest(id=id, reason="Wrong customer."))
    decision = await authz.check(token, *DRAFT)
    assert decision.reason == "approval_rejected" and "Wrong customer." in decision.message
    with pytest.raises(Refused, match="already rejected"):
        await authz.approve(id)
    assert [record["action"] for record in await authz.audit(["approval"], session=sid(token))] == ["rejected"]


async def test_only_what_was_shown_can_be_approved(authz):
    id = (await authz.check(await authz.mint(), *DRAFT)).approval
    with pytest.raises(Refused, match="Look at it again"):
        await authz.operator.Approve(pb.ApproveRequest(id=id))
    assert await state_of(authz, id) == "pending"


async def test_requests_expire(authz):
    token, call = await authz.mint("hasty"), ("billing/close_account", {"name": "a"})
    id = (await authz.check(token, *call)).approval

    async def has_expired():
        return await state_of(authz, id) == "expired"

    await eventually(has_expired)
    with pytest.raises(Refused, match="expired"):
        await authz.approve(id)
    assert (await authz.check(token, *call)).approval not in (id, "")


async def test_a_session_may_have_only_so_many_open(authz):
    token = await authz.mint()
    calls = [authz.check(token, DRAFT[0], {"path": str(n)}) for n in range(limits.OPEN_APPROVALS_PER_SESSION + 1)]
    reasons = Counter(each.reason for each in await asyncio.gather(*calls))
    assert reasons == {"approval_required": limits.OPEN_APPROVALS_PER_SESSION, "budget_exhausted": 1}
