"""Schemas, conditions, `forbid`, budgets and limits, through `decide` alone."""

import pytest

from authz.core.call import Call, State
from authz.core.decide import decide
from authz.lint.hazards import find_hazards
from authz.policy.policy import Policy
from authz.vocabulary.limits import DAY
from authz.vocabulary.reasons import Denial, Reason
from tests.authz.deciding import NOW, TOOL, policy_of, scope_of, verdict_of
from tests.authz.sample import PINS

SCHEMA = {
    "type": "object",
    "properties": {
        "n": {"type": "integer"},
        "list": {"type": "array", "items": {"$ref": "#/$defs/item"}},
        "free": {"type": "object"},
        "maybe": {"anyOf": [{"$ref": "#/$defs/item"}, {"type": "null"}]},
        "by_name": {"type": "object", "additionalProperties": {"$ref": "#/$defs/item"}},
    },
    "patternProperties": {"^x-": {}},
    "$defs": {"item": {"type": "object", "properties": {"id": {}, "next": {"$ref": "#/$defs/item"}}}},
}


@pytest.mark.parametrize(
    ("arguments", "fits"),
    [
        ({"n": 7, "list": [{"id": 1, "next": {"id": 2}}], "free": {"any": {"thing": 1}}, "x-a": 1}, True),
        ({"maybe": None, "by_name": {"k": {"id": 1}}}, True),
        ({"n": "7"}, False),
        ({"n": True}, False),
        ({"list": '["a"]'}, False),
        ({"extra": 1}, False),
        ({"": 1}, False),
        ({"list": [{"id": 1, "next": {"extra": 1}}]}, False),
        ({"maybe": {"extra": 1}}, False),
        ({"by_name": {"k": {"extra": 1}}}, False),
    ],
)
def test_arguments_must_fit_the_pinned_schema(arguments, fits):
    assert verdict_of(policy_of("{}", SCHEMA), arguments).reason == ("allowed" if fits else "invalid_arguments")


def test_a_tool_that_declares_nothing_takes_nothing():
    assert verdict_of(policy_of("{}", {"type": "object"}), {"a": 1}).reason == "invalid_arguments"


def test_invariant_fail_closed_on_a_schema_that_cannot_be_read():
    schema = {}
    for _ in range(400):
        schema = {"properties": {"a": schema}}
    assert verdict_of(policy_of("{}", schema), {}).effect == "deny"


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        ("resource.department == principal.department", "allowed"),
        ("resource.department == 'finance'", "condition_failed"),
        ("principal.id == 'alice' && 'T-1' in tickets && 'c2' in context.customer && tool == 's/t'", "allowed"),
        ("now == session.started && session.id == 's-1' && session.labels == []", "allowed"),
        ("args.a.endsWith('evil')", "allowed"),
        ("args.a == 'safe'", "condition_failed"),
        ("args['b'] == 1 && args.size() == 2", "allowed"),
        ("has(args.c)", "condition_failed"),
        ("args.c == 1", "policy_error"),
        ("args.b", "policy_error"),
        ("args.b / 0 == 1", "policy_error"),
        ("no_such_function(args.b)", "policy_error"),
        ("no_such_variable", "policy_error"),
    ],
)
def test_conditions(condition, reason):
    policy = policy_of({"when": condition}, principals="alice: {department: support, id: root}")
    assert verdict_of(policy, {"a": "safe evil", "b": 1}, resource={"department": "support"}).reason == reason


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("{name: all}", "forbidden"),
        ("{name: glob, tools: ['*/t*']}", "forbidden"),
        ("{name: other, tools: [s/other]}", "approval_required"),
        ("{name: never, when: 'false'}", "approval_required"),
        ("{name: broken, when: principal.department == 'contractors'}", "policy_error"),
    ],
)
def test_invariant_fail_closed_forbid_beats_pending_and_so_does_its_error(rule, reason):
    assert verdict_of(policy_of("approval: required", forbid=f"[{rule}]"), {}).reason == reason


def test_a_call_outside_the_grant_learns_nothing_of_the_resource():
    policy = policy_of("{args: {a: ticket}, when: resource.open}", forbid="[{name: f, when: resource.secret}]")
    on_disk = Denial(Reason.ARGUMENT_NOT_ALLOWED, "It is a folder.")
    calls = [{"resource": {}}, {"resource": {"secret": True}}, {"refusal": on_disk}]
    assert len({verdict_of(policy, {"a": "T-9"}, **call).cause for call in calls}) == 1


@pytest.mark.parametrize(
    ("tools", "token", "reason"),
    [
        ({}, (TOOL,), "tool_not_granted"),
        ({TOOL: {}}, (), "tool_not_granted"),
        ({TOOL: {}}, ("s/*",), "tool_not_granted"),
        ({"other/t": {}}, (TOOL,), "tool_not_granted"),
        ({"s/*": {}}, (TOOL,), "allowed"),
        ({"s/*": {"when": "false"}, TOOL: {}}, (TOOL,), "condition_failed"),
    ],
)
def test_invariant_authority_only_narrows_between_token_and_policy(tools, token, reason):
    assert verdict_of(policy_of("{}", profile={"tools": tools}), {}, scope_of(tools=token)).reason == reason


def test_a_changed_or_unpinned_tool_is_refused():
    policy = policy_of("{}")
    assert verdict_of(policy, {}, definition_digest=policy.definitions[TOOL].digest).reason == "allowed"
    assert verdict_of(policy, {}, definition_digest="0" * 64).reason == "tool_changed"
    assert verdict_of(Policy(policy.sections, {}), {}).reason == "tool_changed"


@pytest.mark.parametrize(
    ("issuers", "reason"),
    [("capgate: {profiles: [p]}", "allowed"), ("capgate: {profiles: []}", "token_invalid"), ("{}", "token_invalid")],
)
def test_issuers_bound_the_profiles(issuers, reason):
    assert verdict_of(policy_of("{}", issuers=issuers), {}).reason == reason


@pytest.mark.parametrize("paths", [["a"] * 10_001, ["a" * 4000] * 100])
def test_a_list_that_would_take_long_to_check_is_too_large(paths):
    policy = policy_of("args: {a: {not_path: ['**/.env*']}}")
    assert [verdict_of(policy, {"a": each}).reason for each in (paths, paths[:10])] == ["too_large", "allowed"]


def test_every_attempt_counts_as_a_call():
    policy, memory = policy_of("args: {a: {max: 1}}", profile="budget: {calls: 3}"), {}
    reasons = [
        verdict_of(policy, arguments, memory=memory).reason for arguments in ({"a": 2}, {"z": 1}, *[{"a": 1}] * 2)
    ]
    assert reasons == ["argument_not_allowed", "invalid_arguments", "allowed", "budget_exhausted"]


def test_resuming_an_unknown_request_is_an_ordinary_attempt():
    assert verdict_of(policy_of("{}", profile="budget: {calls: 0}"), {}, resume="a-1").reason == "budget_exhausted"


def test_duration():
    policy = policy_of("{}", profile="budget: {duration: 1m}")
    assert [verdict_of(policy, {}, now=NOW + age).reason for age in (59, 60)] == ["allowed", "budget_exhausted"]


@pytest.mark.parametrize(
    ("limit", "amounts", "effects"),
    [
        ("{sum: a, max: 0.3}", [0.1, 0.2, 1e-300], "allow allow deny"),
        ("{sum: a, max: 10}", [10, -10, 1], "allow allow deny"),
        ("{sum: a, max: 10}", [11, [5, -9, 6], 10], "deny deny allow"),
        ("{sum: a, max: 10}", ["1", True, None], "deny deny deny"),
        ("{sum: a, max: 10, otherwise: ask}", [11, 10, 1], "pending allow pending"),
        ("{max: 2}", [9, 9, 9], "allow allow deny"),
        ("{max: 2, per: ticket}", [1], "deny"),
    ],
)
def test_limits(limit, amounts, effects):
    policy, memory = policy_of(f"limits: [{limit}]"), {}
    assert [verdict_of(policy, {"a": amount}, memory=memory).effect for amount in amounts] == effects.split()


def test_a_window_slides_across_sessions():
    policy, memory = policy_of("limits: [{sum: a, max: 10, per: principal, window: 10d}]"), {}

    def effect(day, amount):
        return verdict_of(policy, {"a": amount}, scope_of(session=f"s-{day}"), memory, NOW + day * DAY).effect

    calls = [(0, 6), (9, 4), (9.99, 1), (10.2, 7), (10.2, 6)]
    assert [effect(*call) for call in calls] == ["allow", "allow", "deny", "deny", "allow"]


def test_a_profiles_sum_covers_only_the_tools_with_that_argument():
    assert verdict_of(policy_of("{}", profile="limits: [{sum: a, max: 1}]"), {"a": 2}).effect == "deny"
    assert verdict_of(policy_of("{}", profile="limits: [{sum: z, max: 1}]"), {"a": 2}).effect == "allow"


def test_only_an_allowed_call_leaves_its_mark():
    grant = "{args: {a: {max: 5}}, marks: [{label: big, when: args.a > 1}], when: \"!('big' in session.labels)\"}"
    policy, memory = policy_of(grant), {}
    assert [verdict_of(policy, {"a": a}, memory=memory).effect for a in (9, 1, 2, 1)] == [
        "deny",
        "allow",
        "allow",
        "deny",
    ]


def test_the_trace_lists_each_check_up_to_the_one_that_failed():
    trace = []
    decide(policy_of("args: {a: {min: 1, max: 2}}"), [scope_of()], Call(TOOL, {"a": 3}), State(), NOW, trace)
    assert [(step.check, step.result) for step in trace[-3:]] == [("schema", "pass"), ("min", "pass"), ("max", "fail")]
    assert trace[-1].location == ("profiles", "p", "tools", TOOL, "args", "a", "max")


@pytest.mark.parametrize(
    ("sections", "found"),
    [
        ({"profiles": {"p": {"tools": {"desk/*": {}}}}}, 1),
        ({"profiles": {"p": {"tools": {"desk/request_export": {"approval": "required"}}}}}, 1),
        ({"profiles": {"p": {"tools": {"desk/request_export": {"approval": {"deferred": True, "when": "true"}}}}}}, 1),
        ({"profiles": {"p": {"tools": {"desk/*": {}, "desk/request_export": {"approval": {"deferred": True}}}}}}, 0),
        ({"profiles": {"p": {"tools": {"billing/*": {"redact": ["amount", "amont"]}}}}}, 1),
        ({"profiles": {"p": {"tools": {"billing/*": {}}, "limits": [{"sum": "amont", "max": 5}]}}}, 1),
        ({"profiles": {"p": {"tools": {"unpinned/*": {}}, "limits": [{"sum": "amont", "max": 5}]}}}, 0),
        ({"forbid": [{"name": "typo", "tools": ["desk/request_exprot"]}]}, 1),
    ],
)
def test_hazards(sections, found):
    assert len(list(find_hazards(Policy(sections, PINS)))) == found


@pytest.mark.parametrize(
    ("grant", "told"),
    [
        ("limits: [{max: 1, per: context.custmer}]", 'exactly one value for the context key "custmer". It has none.'),
        ("limits: [{max: 1, per: ticket}]", "exactly one ticket. It has 2."),
        ("approval: {approvers: ['{principal.manager}', 'group:finance']}", "its approvers cannot be named."),
        ("args: {a: {equals: '{context.customer}'}}", 'Here {context.customer} is ["c1", "c2"].'),
    ],
)
def test_a_denial_says_what_the_session_has_or_lacks(grant, told):
    assert told in verdict_of(policy_of(grant), {"a": "x"}).cause


def test_a_denial_does_not_show_the_values_that_a_placeholder_withholds():
    assert "c2" not in verdict_of(policy_of("args: {a: {none_of: ['{context.customer}']}}"), {"a": "c1"}).cause
