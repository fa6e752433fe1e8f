"""Attributes, a profile's `when`, approvers, and counters that several profiles share."""

import msgspec
import pytest

from authz.core import budgets
from authz.core.approvals import ApprovalRequest, Approver
from authz.core.call import Call
from authz.core.session_validity import session_of
from authz.lint.hazards import find_hazards
from authz.policy.policy import Policy, UnsoundPolicy
from authz.token.verify import SignedToken
from authz.vocabulary.errors import Refused
from authz.vocabulary.reasons import Denial
from capgate.policy.simulator import Simulator
from tests.authz.deciding import NOW, OPEN_SCHEMA, TOOL, from_yaml, policy_of, scope_of, verdict_of

ALICE = {"groups": ("support",), "manager": "Mia@corp.example", "team": "north", "blank": "", "none": (), "yes": True}


class Office:
    """Sessions that share a memory."""

    def __init__(self, profiles):
        tools = {name: {"name": name, "inputSchema": OPEN_SCHEMA} for name in "tu"}
        self.policy, self.simulator = Policy({"profiles": from_yaml(profiles)}, {"s": tools}), Simulator()

    def start(self, session="s-1", parent="", **fields):
        usual = {"session": session, "tools": ("s/t", "s/u"), "attributes": ALICE}
        self.simulator.admit(scope_of(**usual | fields), parent)

    def call(self, session="s-1", tool=TOOL, **arguments):
        judgement = self.simulator.situation(self.policy, session, Call(tool, arguments), NOW).judge()
        self.simulator.commit(judgement)
        return judgement.verdict.reason

    @property
    def request(self):
        return list(self.simulator.requests.values())[-1]

    def approve(self, name, *groups):
        stored = msgspec.json.encode(self.request.approve(Approver(name, groups), NOW))
        self.simulator.put(msgspec.json.decode(stored, type=ApprovalRequest))
        return self.request.state


def asking(approval, **scope):
    office = Office(f"p: {{tools: {{s/t: {{approval: {approval}}}}}}}")
    office.start(**scope)
    return office


@pytest.mark.parametrize(
    ("grant", "value", "reason"),
    [
        ("when: principal.team == args.a", "south", "allowed"),
        ("when: principal.team == args.a", "north", "condition_failed"),
        ("when: args.a in principal.groups", "support", "allowed"),
        ("args: {a: {path: ['{principal.team}/**']}}", "south/a", "allowed"),
        ("args: {a: {path: ['{principal.team}/**']}}", "north/a", "argument_not_allowed"),
        ("args: {a: {one_of: ['{principal.groups}', '{principal.id}']}}", "support", "allowed"),
        ("args: {a: {none_of: ['{principal.lacking}']}}", "x", "argument_not_allowed"),
        ("args: {a: {none_of: ['{principal.nested}']}}", "x", "argument_not_allowed"),
    ],
)
def test_rules_read_the_tokens_attributes_and_the_policy_wins(grant, value, reason):
    policy = policy_of(grant, principals="alice: {team: south, nested: {a: 1}}")
    assert verdict_of(policy, {"a": value}, scope_of(attributes=ALICE)).reason == reason


def test_a_profiles_condition_binds_its_sub_agents_and_follows_a_renewal():
    office = Office("""{p: {when: '"support" in principal.groups', tools: {s/t: {}}}, q: {tools: {s/t: {}}}}""")
    office.start()
    office.start("child", "s-1", profile="q")
    office.start("no-groups", attributes={})
    assert [office.call(), office.call("child"), office.call("no-groups")] == ["allowed", "allowed", "condition_failed"]
    office.start(attributes={"groups": ()})
    assert [office.call(), office.call("child")] == ["condition_failed"] * 2
    assert office.simulator.lineage("child")[0].attributes == {"groups": ()}


@pytest.mark.parametrize("when", ["args.a == 1", "tool == 's/t'", "'x' in session.labels"])
def test_a_profiles_condition_cannot_read_the_call(when):
    with pytest.raises(UnsoundPolicy):
        policy_of("{}", profile={"when": when})


@pytest.mark.parametrize("session", ["child", "new-child"])
def test_a_child_cannot_bring_attributes_of_its_own(session):
    office = asking("{}")
    office.start("child", "s-1")
    token = SignedToken("k", scope_of(session=session, attributes={"groups": ("admin",)}), "s-1", NOW, NOW, NOW + 60)
    with pytest.raises(Denial):
        session_of(token, office.simulator.sessions, NOW)


@pytest.mark.parametrize(
    ("entry", "approver", "may"),
    [
        ("{principal.manager}", Approver("mia@CORP.example"), True),
        ("{principal.manager}", Approver("max@corp.example", ["Mia@corp.example"]), False),
        ("{context.customer}", Approver("c2"), True),
        ("{principal}", Approver("alice"), True),
        ("group:finance", Approver("bob", ["finance"]), True),
        ("group:finance", Approver("group:finance"), False),
        ("group:{principal.team}-leads", Approver("bob", ["north-leads"]), True),
        ("kim", Approver("\N{KELVIN SIGN}im"), False),
    ],
)
def test_who_may_decide(entry, approver, may):
    office = asking(f"{{approvers: ['{entry}']}}")
    assert office.call() == "approval_required"
    assert office.request.may_decide(approver) is may


@pytest.mark.parametrize(
    "approval",
    [
        *(f"{{approvers: [bob, '{{principal.{name}}}']}}" for name in ("lacking", "blank", "none", "yes")),
        "{approvers: ['{context.owner}']}",
        "{approvers: ['{unknown}']}",
        "{approvers: ['{principal}'], not_self: true}",
        "{approvers: ['{principal.manager}', mia@corp.example], count: 2}",
    ],
)
def test_a_request_that_would_name_no_one_is_denied(approval):
    office = asking(approval, context={"owner": ("group:everyone",)})
    assert (office.call(), office.simulator.requests) == ("policy_error", {})


def test_a_group_needs_that_many_different_people():
    office = asking("{approvers: ['group:finance', bob], count: 2}")
    office.call()
    assert office.approve("bob") == "pending"
    assert office.approve("BOB", "finance") == "pending"
    for vote in (("Bob", "finance"), ("eve", "sales")):
        with pytest.raises(Refused):
            office.approve(*vote)
    assert office.approve("carol", "finance", "private") == "approved"
    assert office.request.votes == [("bob", ("finance",)), ("carol", ("finance",))]
    assert office.call() == "approved"


def test_approvers_are_fixed_when_the_request_is_made():
    office = asking("{approvers: ['{context.owner}']}", context={"owner": ("bob",)})
    office.call()
    office.start(context={"owner": ("eve",)})
    assert office.call() == "approval_required"
    assert not office.request.may_decide(Approver("eve"))
    office.approve("bob")
    assert office.call() == "approved"


@pytest.mark.parametrize(
    "grant",
    [
        "args: {a: {pattern: '{principal}/.*'}}",
        "args: {path: {any_of: [{not_pattern: '{context.customer}'}]}}",
        "args: {a: {none_of: ['{ principal.team }']}}",
        "when: args.a != '{ticket}'",
        "marks: ['{principal.team}']",
        "limits: [{name: '{principal}', max: 1}]",
        *(f"approval: {{approvers: ['{entry}']}}" for entry in ("{manager}", "{ticket}", "{ principal }", "group: a")),
    ],
)
def test_a_placeholder_that_would_be_plain_text_loads_but_cannot_be_applied(grant):
    assert len(list(find_hazards(policy_of(grant)))) == 1


def test_a_named_limit_is_one_counter_across_profiles_and_tools():
    limit = "{name: refunds, sum: %s, max: 500, per: principal}"
    first = f"{{limits: [{limit % 'a'}], tools: {{s/t: {{limits: [{limit % 'a'}]}}}}}}"
    office = Office(f"{{p: {first}, q: {{tools: {{s/u: {{limits: [{limit % 'b'}]}}}}}}}}")
    office.start()
    office.start("other-team", profile="q")
    office.start("other-person", profile="q", principal="erin")
    assert [office.call(a=200), office.call(a=200)] == ["allowed"] * 2
    assert [office.call("other-team", "s/u", b=b) for b in (101, 100)] == ["budget_exhausted", "allowed"]
    assert office.call("other-person", "s/u", b=500) == "allowed"


@pytest.mark.parametrize("other", ["per: ticket", "window: 1d", "sum: a"])
def test_uses_of_a_name_must_count_alike(other):
    with pytest.raises(UnsoundPolicy):
        policy_of(f"limits: [{{name: n, max: 1}}, {{name: n, max: 1, {other}}}]")


def test_a_limit_per_context_key_counts_each_value_under_its_lock():
    office = Office("{p: {tools: {s/t: {limits: [{max: 1, per: context.customer}]}}}, q: {tools: {s/t: {}}}}")
    contexts = {"7": (7,), "7 again": ("7",), "8": (8,), "both": (8, 9), "none": ()}
    for session, values in contexts.items():
        office.start(session, principal=session, context={"customer": values})
    assert list(map(office.call, contexts)) == ["allowed", "budget_exhausted", "allowed", *["policy_error"] * 2]
    office.start("stray", "8", profile="q", context={"customer": (10,)})
    assert office.call("stray") == "budget_exhausted"
    before = set(office.simulator.memory)
    office.start("child", "both", profile="q", context={"customer": (9,)})
    assert office.call("child") == "allowed"
    [(scope, _)] = office.simulator.memory.keys() - before
    assert scope in budgets.scopes_of(office.policy, office.simulator.lineage("child"))
