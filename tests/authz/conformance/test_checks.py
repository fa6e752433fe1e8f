import asyncio
import hashlib
import json

import pytest

from authz.v1 import decision_pb2, operator_pb2
from authz.vocabulary import limits
from authz.vocabulary.errors import Refused
from authz.vocabulary.ids import new_decision_id
from authz.vocabulary.reasons import Outcome
from tests.authz.conformance.steps import change_policy, sid
from tests.authz.sample import DRAFT, HANDBOOK
from tests.support.authz import check_request

READ = HANDBOOK[0]


async def test_invariant_recorded_before_it_runs(authz, second):
    token = await authz.mint()
    decision = await authz.check(token, *HANDBOOK)
    [record] = await second.audit(id=decision.id)
    assert (record["effect"], record["outcome"], record["arguments"]) == ("allow", "unknown", HANDBOOK[1])
    assert record["rule"] == "profiles.support.tools.desk/read_document"
    assert (record["session"], record["principal"], record["kid"]) == (sid(token), "alice", authz.key.kid)


async def test_the_first_outcome_stands(authz, second):
    decision = await authz.check(await authz.mint(), *HANDBOOK)
    await asyncio.gather(*(each.client.report(decision.id, Outcome.DONE) for each in (authz, second) * 3))
    await authz.client.report(decision.id, Outcome.FAILED)
    assert [record["outcome"] for record in await authz.audit((), id=decision.id)] == ["done", "done"]


async def test_only_an_allowed_call_has_an_outcome(authz):
    denied = await authz.check(await authz.mint(), READ, {"path": "private/a"})
    for id in (denied.id, "d-never", "\0"):
        with pytest.raises(Refused):
            await authz.client.report(id, Outcome.DONE)
    assert (await authz.audit(id=denied.id))[0]["outcome"] == "not_run"


async def test_invariant_once_a_check_sent_again_is_not_spent_twice(authz, second):
    token, id = await authz.mint("refunds"), new_decision_id()
    again = await asyncio.gather(
        *(a.check(token, "billing/refund", {"amount": 300}, id=id) for a in (authz, second) * 4)
    )
    assert {decision.reason for decision in again} == {"allowed"}
    assert len(await authz.audit(session=sid(token))) == 1
    assert (await authz.check(token, "billing/refund", {"amount": 200})).reason == "allowed"


async def test_any_other_reuse_of_an_id_is_refused_and_audited(authz):
    token = await authz.mint()
    first = await authz.check(token, *HANDBOOK)
    for id in (first.id, "no spaces", "x" * 65):
        assert (await authz.check(token, READ, {"path": "public/b"}, id=id)).reason == "invalid_arguments"
    assert [record["effect"] for record in await authz.audit(session=sid(token))] == ["allow", "deny", "deny", "deny"]


MALFORMED = [
    (b'{"path": "public/a", "path": "private/b"}', "invalid_arguments"),
    (b'{"path": NaN}', "invalid_arguments"),
    (b'{"path": 1e999}', "invalid_arguments"),
    (b'{"path": 9007199254740992}', "invalid_arguments"),
    (b'{"path": "public/\\ud800"}', "invalid_arguments"),
    (b'{"path": "public/\xff"}', "invalid_arguments"),
    (b'["public/a"]', "invalid_arguments"),
    (b"{\0", "invalid_arguments"),
    (b'{"path":' + b"[" * 64 + b"]" * 64 + b"}", "too_large"),
    (b"[" * 50_000, "too_large"),
    (b'{"path": [' + b"1," * limits.ARGUMENT_VALUES + b"1]}", "too_large"),
    (b'{"path": "' + b'\\\\\\",' * limits.ARGUMENT_VALUES * 2 + b'"}', "argument_not_allowed"),
    (b'{"path": "' + b"a" * limits.ARGUMENTS_BYTES + b'"}', "too_large"),
    (b" " * (limits.GRPC_MESSAGE_BYTES + 1), "too_large"),
]


async def test_malformed_calls_are_denied_and_audited_and_spare_their_batch(authz):
    token = await authz.mint()
    calls = [*((READ, arguments) for arguments, _ in MALFORMED), ("desk/\0\n" + "x" * 999, {}), HANDBOOK]
    expected = [*(reason for _, reason in MALFORMED), "tool_not_granted", "allowed"]
    decisions = [await authz.check(token, *call) for call in calls[-4:-2]]
    decisions[:0] = await asyncio.gather(*(authz.check(token, *call) for call in calls[:-4]))
    decisions += await asyncio.gather(*(authz.check(token, *call) for call in calls[-2:]))
    assert [decision.reason for decision in decisions] == expected
    assert {record["id"] for record in await authz.audit(session=sid(token))} == {each.id for each in decisions}


async def test_the_unary_call_decides_the_same(authz):
    token = await authz.mint()
    for arguments, reason in [(HANDBOOK[1], "ALLOWED"), (MALFORMED[0][0], "INVALID_ARGUMENTS")]:
        answer = await authz.connection.decisions.Check(check_request(token, READ, arguments))
        assert len(await authz.audit(id=answer.id)) == 1
        assert answer.reason == decision_pb2.Reason.Value(f"REASON_{reason}")


async def test_invariant_fail_closed_on_a_refusal_of_unknown_kind(authz):
    token = await authz.mint()
    for reason in (0, 999, decision_pb2.REASON_ALLOWED):
        assert (await authz.check(token, *HANDBOOK, refusal={"reason": reason, "message": "No."})).effect == "deny"


async def test_invariant_fail_closed_on_an_unknown_field(authz):
    request = check_request(await authz.mint(), *HANDBOOK)
    request.MergeFromString(b"\xf8\x06\x01")
    assert (await authz.client.check(request)).effect == "deny"


async def test_a_denials_message_gives_no_redacted_value_away(authz):
    def redact_card(sections, pins):
        pins["billing"]["refund"]["inputSchema"]["properties"]["card"] = {"properties": {"number": {}}}
        sections["profiles"]["refunds"]["tools"]["billing/refund"]["redact"] = ["card", "amount"]

    await change_policy(authz, redact_card)
    token = await authz.mint("refunds")
    for arguments in ({"amount": 31337.25}, {"amount": 1, "card": {"31337.25": 1}}):
        assert (await authz.check(token, "billing/refund", arguments)).effect == "deny"
    assert "31337.25" not in json.dumps(await authz.audit(session=sid(token)))


async def test_redacted_and_very_large_values_are_kept_as_salted_digests(authz):
    token, huge = await authz.mint(), "public/" + "x" * limits.MIB
    await authz.check(token, *DRAFT)
    await authz.check(token, DRAFT[0], DRAFT[1] | {"path": huge})
    await authz.check(token, DRAFT[0], b'{"content": "Dear customer",}')
    await authz.check("not a token", *DRAFT, id=(unsigned := new_decision_id()))
    records = [*await authz.audit(session=sid(token)), *await authz.audit(id=unsigned)]
    assert [record["redacted"] for record in records] == [["content"], ["content", "path"], ["*"], ["content"]]
    assert "Dear" not in json.dumps(records) and len(json.dumps(records)) < 10_000
    kept = records[0]["arguments"]["content"]
    assert kept["sha256"] == hashlib.sha256(bytes.fromhex(kept["salt"]) + b'"Dear customer"').hexdigest()
    assert kept["sha256"] != records[1]["arguments"]["content"]["sha256"]


async def test_a_tool_that_is_not_granted_is_redacted_as_any_profile_would_have_it(authz):
    token = await authz.mint("narrow")
    assert (await authz.check(token, *DRAFT)).reason == "tool_not_granted"
    [record] = await authz.audit(session=sid(token))
    assert record["redacted"] == ["content"] and "Dear" not in json.dumps(record)


async def test_the_token_never_reaches_the_log(authz):
    token = await authz.mint()
    await authz.check(token, READ, {"path": f"public/{token}"})
    await authz.check(token, READ, {token: 1})
    await authz.check(token, token, {})
    await authz.check(token, *HANDBOOK, {"echo": token})
    await authz.client.report((await authz.check(token, *HANDBOOK)).id, Outcome.FAILED, f"No file {token}")
    assert (await authz.check(token, DRAFT[0], {"path": token})).reason == "invalid_arguments"
    assert token.split(".")[2] not in json.dumps(await authz.audit((), session=sid(token)))


async def test_a_token_sees_only_what_is_granted_and_pinned(authz):
    token = await authz.mint(tools=[READ, "billing/refund", "desk/no_such_tool"])
    listed = await authz.connection.decisions.ListTools(decision_pb2.ListToolsRequest(token=token))
    assert ([tool.name for tool in listed.tools], listed.servers) == ([READ], ["desk"])
    refused = await authz.connection.decisions.ListTools(decision_pb2.ListToolsRequest(token=token[:-4]))
    assert (refused.reason, list(refused.tools)) == (decision_pb2.REASON_TOKEN_INVALID, [])


async def test_a_new_policy_reaches_live_sessions_on_every_replica(authz, second):
    token = await authz.mint()
    assert (await second.check(token, *HANDBOOK)).effect == "allow"
    applied = await change_policy(authz, lambda sections, _: sections.update(forbid=[{"name": "freeze"}]))
    [record] = await authz.audit(id=(await second.check(token, *HANDBOOK)).id)
    assert (record["reason"], record["rule"], record["policy"]) == ("forbidden", "forbid.freeze", applied.version)


async def test_a_broken_policy_leaves_the_one_in_force(authz):
    broken = await change_policy(authz, lambda sections, _: sections.update(forbid=[{"name": "f", "when": "a =="}]))
    assert (broken.changed, broken.problems[0].path) == (False, ["forbid", "0", "when"])
    assert (await authz.check(await authz.mint(), *HANDBOOK)).effect == "allow"
    with pytest.raises(Refused, match="meanwhile"):
        await authz.operator.ApplyPolicy(operator_pb2.ApplyPolicyRequest(replaces=broken.version + 1))
