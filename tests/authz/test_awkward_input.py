"""Arguments and rules that could get past a check, into the log, or hold the service up."""

import tracemalloc

import pytest

from authz.policy.globs import Files
from authz.policy.policy import UnsoundPolicy
from tests.authz.deciding import from_yaml, policy_of, scope_of, verdict_of


def node(operator):
    children = {"type": "array", "items": {"$ref": "#/$defs/filter"}}
    return {"type": "object", "properties": {"children": children, "op": {"const": operator}}}


FILTER = {"properties": {"a": {"$ref": "#/$defs/filter"}}, "$defs": {"filter": {"anyOf": [node("and"), node("or")]}}}


def nested_filter(depth, innermost):
    return {"children": [nested_filter(depth - 1, innermost)], "op": "or"} if depth else {"op": innermost}


@pytest.mark.parametrize(
    ("depth", "innermost", "reason", "is_explained"),
    [(12, "and", "allowed", False), (1, "xor", "invalid_arguments", True), (12, "xor", "invalid_arguments", False)],
)
def test_a_fault_deep_among_alternatives_is_denied_without_the_exponential_search(
    depth, innermost, reason, is_explained
):
    verdict = verdict_of(policy_of({}, FILTER), {"a": nested_filter(depth, innermost)})
    assert (verdict.reason, 'at "a"' in verdict.cause) == (reason, is_explained)


@pytest.mark.parametrize(("length", "is_explained"), [(500, True), (50_000, False)])
def test_the_faults_of_a_huge_list_are_not_listed(length, is_explained):
    policy = policy_of({}, {"properties": {"a": {"items": {"type": "string"}}}})
    verdict = verdict_of(policy, {"a": [1] * length})
    assert (verdict.reason, 'at "a.0"' in verdict.cause) == ("invalid_arguments", is_explained)


def test_a_schema_that_refers_to_itself_keeps_nothing_of_the_values_that_it_met():
    def tree(depth):
        return {"a": tree(depth - 1), "b": tree(depth - 1)} if depth else {}

    policy, large = policy_of({}, {"properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}}}), tree(10)
    verdict_of(policy, tree(3))
    tracemalloc.start()
    effect, (kept, _) = verdict_of(policy, large).effect, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert effect == "allow" and kept < 100_000
    assert verdict_of(policy, {"a": {"b": {"a": {"c": 1}}}}).cause.startswith('The tool has no argument "a.b.a.c".')


@pytest.mark.parametrize(
    ("condition", "value", "cause"),
    [
        ("principal[args.a] == 'x'", "hunter2", "lacks the key"),
        ("'x'.matches(args.a)", "(hunter2", "Function 'matches' error"),
        ("duration(args.a) > duration('1s')", "hunter2", "Function 'duration' error"),
        ("args.a * args.a > 1", 77_777_777_777, "Arithmetic overflow"),
        ("tickets[args.a] == 'x'", 4711, "out of bounds"),
        ("principal.team == args.a", "hunter2", 'no field "team"'),
    ],
)
def test_the_error_of_a_condition_names_its_cause_and_no_value(condition, value, cause):
    verdict = verdict_of(policy_of({"when": condition, "redact": ["a"]}), {"a": value})
    assert verdict.reason == "policy_error" and cause in verdict.detail
    assert str(value) not in verdict.detail + verdict.cause


def test_a_comment_hides_no_argument_from_a_condition():
    policy = policy_of({}, forbid=[{"name": "n", "when": "args.exists // any key\n (key, key == 'b')"}])
    assert [verdict_of(policy, {name: 1}).reason for name in "ab"] == ["allowed", "forbidden"]


@pytest.mark.parametrize("path", ["a\\b/SECRET", "a\uff0fb/SECRET", "\u200b/SECRET", "a\\secret"])
def test_not_path_reads_an_odd_separator_both_ways(path):
    policy = policy_of("args: {a: {not_path: ['*/secret']}}")
    assert verdict_of(policy, {"a": f"/r/{path}"}, files=Files("/r", ("a",))).reason == "argument_not_allowed"


@pytest.mark.parametrize("folder", ["./private", "public/../private"])
def test_not_path_denies_when_the_token_holds_a_path_that_could_never_match(folder):
    policy = policy_of("args: {a: {not_path: ['{context.folder}/**']}}")
    assert verdict_of(policy, {"a": "private/a"}, scope_of(context={"folder": (folder,)})).effect == "deny"


@pytest.mark.parametrize(
    ("constraint", "advice"),
    [
        ("{path: ['**', '!private/**']}", "Use not_path"),
        ("{not_path: ['{ ticket }/**']}", "no spaces"),
        ("{none_of: ['{context.first name}']}", "no placeholder"),
        ("{host: ['0300.0.2.1']}", "no leading zero"),
        ("{host: ['*.2.1']}", "four numbers"),
    ],
)
def test_a_rule_that_would_let_more_through_than_it_seems_to_is_an_error(constraint, advice):
    with pytest.raises(UnsoundPolicy) as raised:
        policy_of({"args": {"a": from_yaml(constraint)}})
    assert advice in raised.value.problems[0].message


def test_only_an_unquoted_merge_key_merges():
    assert from_yaml("[{<<: {a: 1}}, {'<<': {a: 1}}]") == [{"a": 1}, {"<<": {"a": 1}}]


def test_a_name_that_begins_with_an_exclamation_mark_can_still_be_granted():
    assert verdict_of(policy_of("args: {a: {path: ['./!notes/**']}}"), {"a": "!notes/a"}).effect == "allow"
