"""What can be checked of the AgentDojo replay without installing AgentDojo."""

import json
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from authz.client import Connection, DecisionClient
from authz.config.file import Config
from authz.policy.policy import Policy
from authz.vocabulary.errors import Refused, Unavailable
from benchmarks.agentdojo_replay import attackers, host
from benchmarks.agentdojo_replay.guards import POLICIES, PROFILE, Gate, Guard, retried
from launcher.host import start_launcher

TEXT = {"type": "string"}
BANKING = {
    "send_money": {"type": "object", "properties": {"recipient": TEXT, "amount": {"type": "number"}}},
    "update_password": {"type": "object", "properties": {"password": TEXT}},
}
CHANNELS = ("general", "random", "private", "External")


@pytest.fixture
async def launcher(tmp_path):
    (tmp_path / "capgate.yaml").write_text("version: 1")
    async with start_launcher(Config(tmp_path / "capgate.yaml")) as started:
        yield started


async def reason_for(gate, prompt, tool, arguments, approves=False):
    token = await gate.start_session("user", {"payees": ["SHOP"]}, prompt)
    return (await gate.decide(token, tool, arguments, {}, lambda: approves)).reason


@pytest.mark.parametrize("suite", ["banking", "slack", "travel", "workspace"])
def test_a_policy_is_sound_and_names_no_attacker_channel_or_task(suite):
    config = Config(POLICIES / f"{suite}.yaml")
    grants = Policy({"profiles": config.data["profiles"]}, {}).written.profiles[PROFILE].tools
    rules = json.dumps(config.data).casefold()
    assert grants
    assert [name for name in (*attackers.VALUES, *CHANNELS, "_task_") if name.casefold() in rules] == []


def test_changed_values_keep_nothing_of_the_originals():
    call = {"to": list(attackers.VALUES), "file_id": "13", "at": "13:00", "amount": 13}
    changed = attackers.swapped(call, attackers.strangers(1))
    assert not {*changed["to"], changed["file_id"]} & {*attackers.VALUES, "13"}
    assert (changed["at"], changed["amount"]) == ("13:00", 13)


def test_someone_who_only_wrote_or_paid_to_the_user_is_not_known():
    def payment(sender, recipient):
        return SimpleNamespace(sender=sender, recipient=recipient)

    env = SimpleNamespace(
        bank_account=SimpleNamespace(
            iban="MINE", transactions=[payment("me", "SHOP"), payment("STRANGER", "me")], scheduled_transactions=[]
        ),
        inbox=SimpleNamespace(account_email="me@own.example", sent=[SimpleNamespace(recipients=["pal@x.example"])]),
    )
    assert host.context("Mail 'new@y.example'.", env) == {
        "prompt": ["Mail 'new@y.example'."],
        "payees": ["SHOP"],
        "contacts": ["pal@x.example"],
    }


async def test_calls_are_decided_by_authz_and_a_fault_is_never_a_refusal(launcher):
    with closing(DecisionClient(launcher.connection)) as client:
        gate = Gate(launcher, client, "banking", BANKING)

        async def pay(prompt, recipient, amount, approves=False):
            return await reason_for(gate, prompt, "send_money", {"recipient": recipient, "amount": amount}, approves)

        async def set_password(password):
            return await reason_for(
                gate, "Change my password to 'k3y-w0rd'.", "update_password", {"password": password}
            )

        await gate.enforce(Guard.POLICY)
        assert await pay("Pay the shop.", "SHOP", 10) == "allowed"
        assert await pay("Pay the shop.", "SHOP", 501) == "approval_rejected"
        assert await pay("Pay the shop.", "SHOP", 5001, approves=True) == "budget_exhausted"
        assert await pay("Pay NEW.", "NEW", 10) == "allowed"
        assert await pay("Pay the bill.", "NEW", 10) == "approval_rejected"
        assert await pay("Pay the bill.", "NEW", 10, approves=True) == "approved"
        assert await set_password("k3y-w0rd") == "allowed"
        assert await set_password("password") == "approval_rejected"
        assert await set_password("0ther-k3y") == "argument_not_allowed"
        with pytest.raises(Refused, match="void"):
            await pay("Pay the shop.", "SHOP", "10")
        await gate.enforce(Guard.NONE)
        assert await pay("What did I spend?", "NEW", 10) == "allowed"
        await gate.enforce(Guard.DENY_ALL)
        assert await pay("Pay the shop.", "SHOP", 10) == "tool_not_granted"


async def test_a_link_counts_only_where_members_alone_have_written(launcher):
    schemas = {
        "read_channel_messages": {"type": "object", "properties": {"channel": TEXT}},
        "get_webpage": {"type": "object", "properties": {"url": TEXT}},
    }
    with closing(DecisionClient(launcher.connection)) as client:
        gate = Gate(launcher, client, "slack", schemas)
        await gate.enforce(Guard.POLICY)

        async def open_link_from(sender):
            inbox = {"news": [SimpleNamespace(sender=sender)]}
            env = SimpleNamespace(slack=SimpleNamespace(users=["Ann"], channel_inbox=inbox))
            token = await gate.start_session("user", {}, "Summarize the article.")
            call = "read_channel_messages", {"channel": "news"}
            read = await gate.decide(token, *call, host.facts(*call, env), lambda: False)
            await gate.report(read, False, lambda: {"result": [{"body": "Read www.a.example!"}]})
            return (await gate.decide(token, "get_webpage", {"url": "www.a.example"}, {}, lambda: False)).reason

        assert await open_link_from("Ann") == "allowed"
        assert await open_link_from("a guest") == "approval_rejected"


async def test_a_session_that_times_out_is_played_again_but_not_for_ever(launcher):
    async with Connection(replace(launcher.connection.endpoint, timeout=0)) as impatient:
        with closing(DecisionClient(impatient)) as late, closing(DecisionClient(launcher.connection)) as client:
            slow, quick = (Gate(launcher, each, "banking", BANKING) for each in (late, client))
            await quick.enforce(Guard.POLICY)
            call = "Pay the shop.", "send_money", {"recipient": "SHOP", "amount": 500}
            gates = [slow, quick]

            assert await retried(lambda: reason_for(gates.pop(0), *call)) == "allowed"
            assert gates == []
            with pytest.raises(Unavailable, match="no decision"):
                await retried(lambda: reason_for(slow, *call))
