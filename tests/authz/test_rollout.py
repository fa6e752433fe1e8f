"""Approving for the session, and `mode: observe`, through a real service in this process."""

import copy
import sys
import time

import pytest

from authz.client.policy import apply_policy
from authz.client.wire import plain, timestamp
from authz.core.approvals import ApprovalRequest, Approver
from authz.server.metrics import Metrics
from authz.server.notifier import desktop_command
from authz.telemetry.monitor import Monitor
from authz.v1 import decision_pb2
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.errors import Refused
from capgate.policy.explain import explain_decision
from capgate.policy.observed import observed
from capgate.policy.recording import Recording, Selection
from capgate.policy.replay import replay
from capgate.policy.staging import Stage
from capgate.policy.suggest import suggest
from tests.authz.deciding import NOW, from_yaml, policy_of, scope_of, verdict_of
from tests.authz.in_process import in_process
from tests.authz.sample import EXPORT, PINS
from tests.support.authz import check_request
from tests.support.tokens import SigningKey
from tests.support.waiting import eventually

SECTIONS = from_yaml("""
profiles:
  coding:
    tools:
      billing/refund:
        args: {amount: [{max: 100}, {max: 50, otherwise: ask}]}
        approval: {reuse: session}
      web/search: {marks: [untrusted]}
      web/send: {approval: required}
  trial:
    mode: observe
    other_tools: observe
    budget: {calls: 100}
    tools:
      billing/refund:
        args: {amount: {max: 100}}
        limits: [{sum: amount, max: 1000}]
      web/send: {approval: required, marks: [sent]}
      desk/request_export: {approval: {deferred: true}}
  strict:
    tools:
      billing/refund: {args: {amount: {max: 200}}}
  secretive:
    tools:
      web/fetch: {redact: [id]}
forbid: [{name: closing, tools: [billing/close_account]}]
""")


@pytest.fixture
async def authz(tmp_path):
    async with in_process(tmp_path, "") as (authz, _):
        await apply(authz, SECTIONS)
        yield authz


async def apply(authz, sections, pins=PINS):
    await apply_policy(authz.connection, authz.config, pins, sections)


async def refund(authz, token, amount):
    return await authz.check(token, "billing/refund", {"amount": amount})


async def approve_for_session(authz, id):
    request = pb.ApproveRequest(id=id, digest=(await authz.approval(id)).digest, for_session=True)
    return (await authz.operator.Approve(request)).approval


async def session(authz, id):
    return plain((await authz.operator.GetSession(pb.GetSessionRequest(session=id))).session)


async def recorded(authz):
    return await Recording.open(authz.connection), Stage(authz.config)


async def assert_the_log_replays(authz):
    recording, stage = await recorded(authz)
    for record in await authz.audit():
        rerun = (await explain_decision(recording, stage, record["id"])).rerun
        assert (rerun.doubt, rerun.judgement.verdict.reason) == ("", record["reason"]), record


async def test_an_approval_for_the_session_lifts_that_approval_alone_until_it_is_taken_back(authz):
    token = await authz.mint("coding", sid="s-1")
    id, waiting = (await refund(authz, token, 1)).approval, (await refund(authz, token, 2)).approval
    assert (await approve_for_session(authz, id)).for_session
    assert [(await refund(authz, token, amount)).reason for amount in (1, 1, 2, 60, 101)] == [
        *("approved", "approved", "approved", "approval_required", "argument_not_allowed")
    ]
    allowed = await authz.audit(effect=decision_pb2.EFFECT_ALLOW)
    assert [(each["approval"], each.get("reused")) for each in allowed] == [(id, None), (id, id), (id, id)]
    assert plain(await authz.approval(waiting))["state"] == "void"
    assert (await session(authz, "s-1"))["approved_for_session"] == {id: "billing/refund"}
    for other in (await authz.mint("coding"), await authz.mint("coding", parent="s-1")):
        assert (await refund(authz, other, 3)).effect == "pending"

    taken_back = (await authz.operator.Reject(pb.RejectRequest(id=id))).approval
    assert not taken_back.for_session and "took it back" in taken_back.for_session_ended
    assert (await refund(authz, token, 3)).effect == "pending"
    assert (await session(authz, "s-1"))["approved_for_session"] == {}
    await assert_the_log_replays(authz)


async def test_a_request_that_no_reusable_approval_made_is_refused_for_the_session_and_stays_open(authz):
    id = (await authz.check(await authz.mint("coding"), "web/send", {"to": "a"})).approval
    with pytest.raises(Refused, match="reuse: session"):
        await approve_for_session(authz, id)
    request = await authz.approval(id)
    assert request.may_approve and not request.may_approve_for_session


@pytest.mark.parametrize("change", ["label", "grant", "pin", "another grant"])
async def test_what_ends_an_approval_for_the_session_ends_it_for_good(authz, change):
    token = await authz.mint("coding")
    await approve_for_session(authz, id := (await refund(authz, token, 1)).approval)
    sections, pins = copy.deepcopy(SECTIONS), copy.deepcopy(PINS)
    match change:
        case "label":
            await authz.check(token, "web/search", {"query": "q"})
        case "grant":
            sections["profiles"]["coding"]["tools"]["billing/refund"]["redact"] = ["amount"]
        case "pin":
            pins["billing"]["refund"]["description"] = "Now it does more."
        case _:
            del sections["profiles"]["coding"]["tools"]["web/send"]
    await apply(authz, sections, pins)
    await apply(authz, SECTIONS)
    holds = change == "another grant"
    assert (await authz.approval(id)).for_session == holds
    assert (await refund(authz, token, 2)).effect == ("allow" if holds else "pending")


async def test_an_approval_for_the_session_does_not_outlive_the_key_of_its_request(authz):
    await approve_for_session(authz, (await refund(authz, await authz.mint("coding", sid="s-1"), 1)).approval)
    await authz.operator.Revoke(pb.RevokeRequest(target=pb.TARGET_KEY, value=authz.key.kid))
    authz.key = SigningKey()
    await authz.trust(authz.key)
    assert (await refund(authz, await authz.mint("coding", sid="s-1"), 2)).effect == "pending"


async def test_pruning_a_request_ends_its_approval_for_the_session(authz):
    brief = {"billing/refund": {"approval": {"reuse": "session", "expires": "3s"}}}
    await apply(authz, {"profiles": {"coding": {"tools": brief}}})
    token = await authz.mint("coding")
    id = (await approve_for_session(authz, (await refund(authz, token, 1)).approval)).id

    async def has_expired():
        return (await authz.approval(id)).state == decision_pb2.APPROVAL_STATE_EXPIRED

    await eventually(has_expired)
    assert (await refund(authz, token, 2)).effect == "allow"
    await authz.operator.PruneAudit(pb.PruneAuditRequest(before=timestamp(time.time())))
    assert (await refund(authz, token, 2)).effect == "pending"


async def test_the_metric_counts_observed_calls_by_what_enforcing_would_answer(tmp_path, request):
    monitor = Monitor("127.0.0.1", 0)
    request.addfinalizer(monitor.stop)
    async with in_process(tmp_path, "") as (authz, service):
        await apply(authz, SECTIONS)
        Metrics(monitor, service)
        for amount in (5, 500):
            await refund(authz, await authz.mint("trial"), amount)
    labels = {"profile": "trial", "tool": "billing/refund", "effect": "deny", "reason": "argument_not_allowed"}
    assert monitor.registry.get_sample_value("capgate_observed_total", labels) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="notify-send is for Linux")
def test_a_desktop_notification_keeps_markup_and_escapes_as_text():
    *_, end_of_options, _, body = desktop_command("-u <a href=x>\\074")
    assert (end_of_options, body) == ("--", "-u &lt;a href=x&gt;\\\\074")


def test_someone_on_the_list_is_told_that_the_request_is_their_own():
    ask = verdict_of(policy_of("approval: {approvers: ['group:finance'], not_self: true}"), {}).ask
    request = ApprovalRequest(id="a-1", ask=ask, scope=scope_of(), root="", kid="", created=NOW, digest="")
    for groups, told in ((["finance"], "in their own name"), ([], "one of group:finance")):
        with pytest.raises(Refused, match=told):
            request.approve(Approver("alice", groups), NOW)


async def test_observing_runs_what_the_profile_would_stop_and_the_tools_read_it_back(authz):
    token = await authz.mint("trial", sid="s-1")
    calls = [
        ("billing/refund", {"amount": 5}, None),
        ("billing/refund", {"amount": 990}, {"effect": "deny", "reason": "argument_not_allowed"}),
        ("billing/refund", {"amount": 10}, {"effect": "deny", "reason": "budget_exhausted"}),
        ("web/send", {"to": "a"}, {"effect": "pending", "reason": "approval_required"}),
        ("web/fetch", {"id": "secret"}, {"effect": "deny", "reason": "tool_not_granted"}),
    ]
    for tool, arguments, _ in calls:
        # This is what a tool server of the first release must find, or it would not run the call.
        answer = await authz.connection.decisions.Check(check_request(token, tool, arguments))
        assert (answer.effect, answer.reason) == (decision_pb2.EFFECT_ALLOW, decision_pb2.REASON_ALLOWED)
    listed = await authz.connection.decisions.ListTools(decision_pb2.ListToolsRequest(token=token))
    assert "web/fetch" in {tool.name for tool in listed.tools}
    records = await authz.audit()
    assert [(each["reason"], each.get("would")) for each in records] == [
        ("observed" if would else "allowed", would) for _, _, would in calls
    ]
    assert records[-1]["redacted"] == ["id"]
    shown = await session(authz, "s-1")
    assert (shown["mode"], shown["labels"], shown["waiting"]) == ("observe", ["sent"], 0)
    assert [each["used"] for each in shown["budgets"]] == ["5", "1005"]

    await assert_the_log_replays(authz)
    recording, stage = await recorded(authz)
    assert [
        stop.rule.removeprefix("profiles.trial.tools.")
        for stop in (await observed(recording, stage, Selection())).stops
    ] == [*("billing/refund.args.amount.max", "billing/refund.limits.0", "web/send.approval", "web/fetch")]
    [edit] = (await explain_decision(recording, stage, records[1]["id"])).remedy().edits
    assert (edit.before, edit.after) == (100, 990)
    suggested = (await suggest(recording, stage, Selection())).policy()
    flips = (await replay(recording, stage, suggested, Selection())).flips
    assert {flip.reason for flip in flips} == {"budget_exhausted", "approval_required"}


async def test_the_policy_tools_read_from_the_start_of_the_sessions_that_matter(authz):
    await refund(authz, token := await authz.mint("strict", sid="s-long"), 1)
    await refund(authz, token, 2)
    _, last = await authz.audit()
    recording, _ = await recorded(authz)
    recording.versions.listed = recording.versions.listed[-1:]  # The sample policy before it has a shared limit.
    for since, expected in ((last["time"] - 0.001, 3), (last["time"] + 1, 0)):
        assert len([record async for record in recording.records(Selection(since=since))]) == expected


async def test_observing_softens_nothing_but_the_profiles_own_rules(authz):
    token, big = await authz.mint("trial", sid="s-1"), ("billing/refund", {"amount": 500})
    await refund(authz, await authz.mint("strict", sid="s-strict"), 1)
    outside = decision_pb2.Refusal(reason=decision_pb2.REASON_ARGUMENT_NOT_ALLOWED, message="Outside the root.")
    assert (await authz.check(token, *big)).effect == "allow"
    for expected, answer in [
        ("token_invalid", await authz.check(token[:-4], *big)),
        ("invalid_arguments", await refund(authz, token, "500")),
        ("tool_changed", await authz.check(token, *big, definition_digest="other")),
        ("forbidden", await authz.check(token, "billing/close_account", {"name": "a"})),
        ("argument_not_allowed", await authz.check(token, *big, refusal=outside)),
        ("argument_not_allowed", await authz.check(await authz.mint("trial", parent="s-strict"), *big)),
        ("argument_not_allowed", await authz.check(await authz.mint("strict", parent="s-1"), *big)),
        ("tool_not_granted", await authz.check(await authz.mint("trial", tools=["web/send"]), *big)),
        ("tool_not_granted", await authz.check(token, "web/unpinned", {})),
        ("approval_required", await authz.check(token, *EXPORT)),
    ]:
        assert answer.reason == expected
    await authz.operator.Revoke(pb.RevokeRequest(target=pb.TARGET_SESSION, value="s-1"))
    assert (await authz.check(token, *big)).reason == "revoked"
