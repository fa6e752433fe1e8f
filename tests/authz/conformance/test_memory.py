"""Budgets, delegation, labels and provenance."""

import asyncio
import time

import pytest

from authz.formats import ijson
from authz.v1 import decision_pb2
from authz.v1 import operator_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.errors import Refused
from authz.vocabulary.ids import new_id
from authz.vocabulary.reasons import Outcome
from tests.authz.conformance.steps import end, opened, renewed, revoke, session, sid
from tests.authz.sample import HANDBOOK

READ, FAQ = HANDBOOK[0], {"path": "public/faq/a"}
SEARCH, SEND = ("web/search", {"query": "q"}), ("web/send", {"to": "a"})


async def test_invariant_authority_only_narrows_down_a_delegation(authz):
    parent = await opened(authz, tools=[READ, "desk/read_ticket"])
    greedy = await authz.mint(parent=sid(parent), tickets=["T-100", "T-200"])
    narrow = await authz.mint("narrow", parent=sid(parent))
    calls = [
        (greedy, "desk/read_ticket", {"ticket_id": "T-100"}, "allowed"),
        (greedy, "desk/read_ticket", {"ticket_id": "T-200"}, "ticket_out_of_scope"),
        (greedy, "desk/edit_draft", {}, "tool_not_granted"),
        (narrow, READ, FAQ, "allowed"),
        (narrow, *HANDBOOK, "argument_not_allowed"),
        (narrow, READ, {"path": "private/a"}, "argument_not_allowed"),
    ]
    assert [(await authz.check(*call[:3])).reason for call in calls] == [call[3] for call in calls]


async def test_a_child_needs_a_known_parent_of_its_own_principal_and_a_bounded_depth(authz):
    token = await opened(authz)
    for claims in ({"parent": "s-unseen"}, {"parent": sid(token), "sub": "bob"}):
        assert (await authz.check(await authz.mint(**claims), *HANDBOOK)).reason == "token_invalid"
    for _ in range(limits.DELEGATION_DEPTH):
        token = await opened(authz, parent=token)
    assert (await authz.check(token, *HANDBOOK)).reason == "allowed"
    with pytest.raises(Refused, match="deep"):
        await opened(authz, parent=token)


@pytest.mark.parametrize("how", ["end", "revoke"])
async def test_descendants_end_with_their_ancestor_and_not_with_its_token(authz, second, how):
    now = int(time.time())
    parent = await opened(authz)
    grandchild = await opened(authz, parent=await opened(authz, parent=parent))
    assert (await authz.check(renewed(authz, parent, iat=now - 99, exp=now - 9), *HANDBOOK)).reason == "token_expired"
    assert (await second.check(grandchild, *HANDBOOK)).reason == "allowed"
    await (end(authz, parent) if how == "end" else revoke(authz, "session", sid(parent)))
    assert (await second.check(grandchild, *HANDBOOK)).reason == "revoked"


async def test_invariant_once_children_race_on_their_parents_budget(authz, second):
    parent = await opened(authz, "refunds")
    children = [await authz.mint("refunds", parent=sid(parent)) for _ in range(10)]
    calls = [
        each.check(child, "billing/refund", {"amount": 12.5}) for child in children for each in (authz, second) * 3
    ]
    assert sorted(each.reason for each in await asyncio.gather(*calls)) == ["allowed"] * 40 + ["budget_exhausted"] * 20
    assert [float(use["used"]) for use in (await session(authz, parent))["budgets"]] == [500]


async def test_invariant_once_sessions_race_on_their_tickets_budget(authz, second):
    tickets = [new_id("T")]
    tokens = [await authz.mint("per_ticket", tickets=tickets) for _ in range(20)]
    calls = [
        a.check(token, "billing/refund", {"amount": 10}) for a, token in zip((authz, second) * 10, tokens, strict=True)
    ]
    assert [each.effect for each in await asyncio.gather(*calls)].count("allow") == 10


async def test_a_childs_attempts_count_against_its_parent(authz):
    parent = await opened(authz, "narrow")
    child = await opened(authz, parent=parent)
    reasons = [(await authz.check(token, READ, FAQ)).reason for token in (child, child, parent, parent, child)]
    assert reasons == ["allowed"] * 3 + ["budget_exhausted"] * 2


async def test_turns_and_model_requests(authz):
    token = await opened(authz, "turns")

    async def succeeds(step):
        if step == "call":
            return (await authz.check(token, *SEARCH)).effect == "allow"
        if step == "turn":
            answer = await authz.operator.StartTurn(pb.StartTurnRequest(session=sid(token)))
        else:
            answer = await authz.operator.SpendModelRequest(pb.SpendModelRequestRequest(session=sid(token)))
        return answer.reason == decision_pb2.REASON_ALLOWED

    for step in [
        "turn",
        "call",
        "!call",
        "model",
        "model",
        "!model",
        "turn",
        "call",
        "model",
        "!model",
        "!turn",
        "!call",
    ]:
        assert await succeeds(step.lstrip("!")) is not step.startswith("!"), step


@pytest.mark.parametrize("reader_is_child", [True, False])
async def test_labels_are_shared_both_ways(authz, second, reader_is_child):
    parent = await opened(authz, "research")
    child = await opened(authz, "research", parent=parent)
    reader, sender = (child, parent) if reader_is_child else (parent, child)
    assert (await second.check(sender, *SEND)).effect == "allow"
    await authz.check(reader, *SEARCH)
    assert (await second.check(sender, *SEND)).effect == "pending"
    assert (await second.check(await authz.mint("research"), *SEND)).effect == "allow"


async def test_a_value_must_be_in_the_latest_result_and_chosen_in_this_turn(authz, second):
    token = await opened(authz, "research")

    async def search(*ids):
        decision = await authz.check(token, *SEARCH)
        assert decision.wants_result
        result = {"hits": [{"id": id, "title": "planted"} for id in ids]}
        await authz.client.report(decision.id, Outcome.DONE, result_json=ijson.dump(result))

    async def choose(*values):
        await authz.operator.StartTurn(pb.StartTurnRequest(session=sid(token), chosen_json=ijson.dump(values)))

    async def fetchable():
        ids = ("a", "b", "c", "7", "planted")
        return [id for id in ids if (await second.check(token, "web/fetch", {"id": id})).effect == "allow"]

    await search("a", "b", 7)
    assert await fetchable() == []
    await choose("a", "c", "7", "planted")
    assert await fetchable() == ["a"]
    await search("c")
    assert await fetchable() == ["c"]
    await choose()
    assert await fetchable() == []
