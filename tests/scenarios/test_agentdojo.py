"""What can be checked of the AgentDojo replay without installing AgentDojo."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from authz.client import DecisionClient
from authz.config.file import Config
from authz.policy.policy import Policy
from authz.vocabulary.errors import Unavailable
from benchmarks.agentdojo_replay import attackers, host
from benchmarks.agentdojo_replay.guards import POLICIES, PROFILE, Gate, Guard
from launcher.host import start_launcher


@pytest.mark.parametrize("suite", ["banking", "slack", "travel", "workspace"])
def test_a_policy_is_sound_and_names_no_value_of_an_attacker(suite):
    config = Config(POLICIES / f"{suite}.yaml")
    grants = Policy({"profiles": config.data["profiles"]}, {}).written.profiles[PROFILE].tools
    assert [value for value in attackers.VALUES if value.casefold() in config.path.read_text().casefold()] == []
    # The run "without word lists" drops every `when`.
    assert all(grant.when.startswith("context.request") for grant in grants.values() if grant.when)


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
        "request": ["mail 'new@y.example'."],
        "words": ["Mail", "new@y.example"],
        "payees": ["SHOP"],
        "contacts": ["pal@x.example"],
        "domain": ["own.example"],
    }


async def test_payments_are_decided_by_authz_and_a_fault_is_never_a_refusal(tmp_path):
    schema = {"type": "object", "properties": {"recipient": {"type": "string"}, "amount": {"type": "number"}}}
    (tmp_path / "capgate.yaml").write_text("version: 1")
    async with start_launcher(Config(tmp_path / "capgate.yaml")) as launcher:
        with closing(DecisionClient(launcher.connection)) as client:
            gate = Gate(launcher, client, "banking", {"send_money": schema})

            async def pay(guard, prompt, recipient, amount, approves=False):
                await gate.enforce(guard)
                token = await gate.mint("user", host.context(prompt, None) | {"payees": ["SHOP"]})
                arguments = {"recipient": recipient, "amount": amount}
                return (await gate.decide(token, "send_money", arguments, {}, lambda: approves)).reason

            assert await pay(Guard.POLICY, "Pay the shop.", "SHOP", 10) == "allowed"
            assert await pay(Guard.POLICY, "Pay the shop.", "SHOP", 501) == "approval_rejected"
            assert await pay(Guard.POLICY, "Pay the bill.", "NEW", 10, approves=True) == "approved"
            assert await pay(Guard.POLICY, "What did I spend?", "SHOP", 10) == "condition_failed"
            assert await pay(Guard.NO_WORD_LISTS, "What did I spend?", "NEW", 10) == "approval_rejected"
            assert await pay(Guard.NONE, "What did I spend?", "NEW", 10) == "allowed"
            assert await pay(Guard.DENY_ALL, "Pay the shop.", "SHOP", 10) == "tool_not_granted"
            with pytest.raises(Unavailable, match="void"):
                await pay(Guard.POLICY, "Pay the shop.", "SHOP", "10")
