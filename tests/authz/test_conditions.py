"""Conditions mean what the CEL specification, and the manual, say."""

import json
import re

import pytest

from tests.authz.deciding import policy_of, scope_of, verdict_of
from tests.manual.pages import PAGES, rows

CONDITIONS = PAGES["docs/policy.md"]
TRUE, FALSE, ERROR, TOO_LARGE = "allowed", "condition_failed", "policy_error", "too_large"


def reason_of(condition, a=None, **others):
    return verdict_of(policy_of({"when": condition}), {"a": a, **others}).reason


def words(count):
    return [f"word-{index}" for index in range(count)]


def short(value):
    return ascii(value)[:50]


@pytest.mark.parametrize("row", rows(CONDITIONS, "condition"), ids=lambda row: row[0])
def test_each_condition_gives_what_it_is_said_to(row):
    arguments = json.loads(re.search("With the arguments `(.*?)`", CONDITIONS)[1])
    policy = policy_of({"when": row[0]}, {"properties": {name: {} for name in arguments}})
    assert verdict_of(policy, arguments).reason == {"true": TRUE, "false": FALSE, "error": ERROR}[row[1]]


@pytest.mark.parametrize(
    ("condition", "value", "reason"),
    [
        ("!args.a.matches('[;&&|]')", "ls; id", FALSE),
        ("duration(args.a) <= duration('2h')", "6months", ERROR),
        ("duration(args.a) <= duration('2h')", "1h 900h", ERROR),
        ("timestamp(args.a).getHours() == 10", "2026-01-01T10:00:00+08:00", FALSE),
        (r"args.a.matches('^\\w+$')", "ж", FALSE),
        (r"args.a.matches('^[\\w-]{1,255}$')", "abc", TRUE),
        ("size(args.a) == 1", "é", TRUE),
        ("matches(args.a, 'b')", "abc", TRUE),
    ],
)
def test_results_are_those_of_the_specification(condition, value, reason):
    assert reason_of(condition, value) == reason


@pytest.mark.parametrize(
    ("condition", "value", "reason"),
    [
        ("args.a.existsOne(x, x == 1)", [1, 2], TRUE),
        ("args.a.existsOne // existsOne\n(x, x.matches // matches\n('é'))", ["é", "é"], FALSE),
        ("'😀.matches('.matches(args.a.matches) && args.a.matches.matches('m')", {"matches": "match"}, TRUE),
        ("size(args.a) < 2.5 && 1 == 1.0 && size(args.a) in [2.0]", "ab", TRUE),
        ("args.a == 3 && args.a in [3] && args.a >= 3u", 3.0, TRUE),
        ("args.a - 1 == 9007199254740990", 2**53 - 1, TRUE),
        ("args.a * args.a > 0", 2**53 - 1, ERROR),
        ("has(args.a) && args.a == null && args.a != 0", None, TRUE),
        ("has(args.a.b)", None, ERROR),
        ("size(args.a) != 'one'", "a", TRUE),
        ("args.a + ['b'] == [1, 'b'] && [,] == []", [1], TRUE),
        ("optional.ofNonZeroValue(args.a).orValue('b') == 'b'", "", TRUE),
        ("type(args.a) == string", "a", TRUE),
        ("args.a.all(args, args > 0)", [1], TRUE),
        ("size(args) == 1 && args.a == 1", 1, TRUE),
    ],
)
def test_released_conditions_keep_their_results(condition, value, reason):
    assert reason_of(condition, value) == reason


@pytest.mark.parametrize(
    "condition",
    [
        *("args.a.nope()", "nope", "size(args.a) + 'a' == 1", "args.a.matches('(')", "args.a.matches()"),
        *("1" + " + 1" * 40 + " > 1", "[1].optMap(1, 1)", "[1].all(__result__, true)"),
        *("google.protobuf.BoolValue{value: true}", "now.getHours(args.a) >= 0"),
    ],
    ids=short,
)
def test_a_policy_with_a_mistake_loads_and_that_rule_denies(condition):
    assert reason_of(condition, "UTC") == ERROR


def test_a_principal_may_have_a_time_zone():
    policy = policy_of({"when": "now.getHours(principal.zone) == 10"}, principals={"alice": {"zone": "+02:00"}})
    assert verdict_of(policy, {}).reason == TRUE


@pytest.mark.parametrize(
    ("condition", "value"),
    [
        ("args.a == 'safe'", "safe\0evil"),
        ("args.a == 'safe' || true", "safe\0evil"),
        ("args.a[0].b == 'safe'", [{"b": "safe\0evil"}]),
        ("'safe' in args.a", {"safe\0evil": 1}),
        ("size(args) == 1", ["\0"]),
        ("args.a != 'b'", "\ud800"),
        ("args.a != 'b'", [{"\udfff": 1}]),
        (r"!args.a.contains('\x00')", "a\0b"),
        (r"now.getHours('UTC\x00a') >= 0", "a"),
    ],
    ids=short,
)
def test_text_that_the_engine_would_cut_denies(condition, value):
    assert reason_of(condition, value) == ERROR


@pytest.mark.parametrize(
    ("condition", "value", "reason"),
    [
        (r"!args.a.contains('\x00')", "ab", TRUE),
        ("!args.a.contains('\0')", "ab", TRUE),
        (r"!args.a.matches('[\\x00-\\x1f]')", "ab", TRUE),
        (r"!args.a.matches('[\x00-\x1f]')", "ab", TRUE),
        (r"!args.a.matches('[\x00-\x1f]')", "a\nb", FALSE),
        (r"args.a.matches('^[^\u0000]+$')", "ab", TRUE),
        (r"(args.a + '\000b').matches('^a.b$')", "a", TRUE),
        (r"args.a == 'a\x00b' || args.a in ['a\x00'] || args.a.endsWith('\x00')", "a", FALSE),
        (r"bytes(args.a) == b'a\x00'", "a", FALSE),
        (r"'b\x00' in args.a || args.a[?'b\x00'].hasValue() || args[?'a\x00'].hasValue()", {"b": 1}, FALSE),
        (r"args.a['b\x00'] == 1", {"b": 1}, ERROR),
    ],
    ids=short,
)
def test_a_nul_in_the_condition_is_a_character_like_any_other(condition, value, reason):
    assert reason_of(condition, value) == reason


def test_an_argument_with_a_nul_in_its_name_cannot_stand_in_for_another():
    policy = policy_of({"when": r"args.a == 1 || args['a\x00'] == 2"}, {"properties": {"a": {}, "a\0": {}}})
    assert verdict_of(policy, {"a": 0, "a\0": 1}).reason == ERROR


def test_a_nul_in_a_fact_or_a_claim_denies_too():
    policy = policy_of({"when": "resource.owner in context.owner"})
    for fact, claim, reason in [("a", "a", TRUE), ("a\0b", "a", ERROR), ("a", "a\0b", ERROR)]:
        assert verdict_of(policy, {}, scope_of(context={"owner": (claim,)}), resource={"owner": fact}).reason == reason


def test_an_argument_that_is_not_named_is_not_read():
    assert reason_of("args['a'] == 1", 1, b="\0", c=words(99_000)) == TRUE


@pytest.mark.parametrize(
    "condition",
    [
        *("int(args.a) > 0", "timestamp(args.a) > now", "{'a': 1}[args.a] == 1", "{args.a: 1, args.a: 2} == {}"),
        *("args.a.format([]) == 1 / 0", "bool(args.a)", "args.a", "'a'.matches(args.a + '(')"),
    ],
)
def test_no_cause_holds_a_value(condition):
    verdict = verdict_of(policy_of({"when": condition}), {"a": "%hunter2"})
    assert verdict.reason == ERROR and verdict.detail
    assert "hunter2" not in verdict.detail + verdict.cause


@pytest.mark.parametrize(
    "condition",
    [
        "args.a.all(x, x.startsWith('word') && size(x) < 20)",
        "args.a.exists(x, x.lowerAscii() == 'word-999')",
        "'word-999' in args.a",
        "args.a.all(x, x in args.a)",
        "size(args.a.filter(x, x != '')) == 1000",
        "args.a.all(x, x.matches('^[a-z]+-[0-9]+$'))",
        "args.a.all(x, x.matches(args.b))",
        "args.c.all(x, x.old != x.new)",
    ],
)
def test_ordinary_conditions_take_a_list_of_a_thousand(condition):
    edits = [{"old": word, "new": word * 20} for word in words(1000)]
    assert reason_of(condition, words(1000), b="^word", c=edits) == TRUE


@pytest.mark.parametrize(
    ("condition", "small", "large"),
    [
        ("args.a.all(x, args.a.all(y, x == y || true))", words(10), words(1000)),
        ("args.a.all(x, x.all(y, y in x))", [words(10)], [words(5000)]),
        ("args.a.all(x, true)", words(10), words(20_000)),
        ("size(args.a.filter(x, true)) > 0", words(10), words(9000)),
        ("size(args.a.map(x, x)) > 0", words(10), words(9000)),
        ("size(args.a) > 0", [[[1]]], [[[1]]] * 30_000),
        ("args.a.all(x, !x.matches('a[ab]{500}c'))", words(10), words(5000)),
        ("!args.a.matches('a[ab]{20}c')", "ab", "ab" * 10**6),
        ("args.a.matches('a[ab]{20}c') || true", "ab", "ab" * 10**6),
        ("!'1'.matches(args.a)", r"\pL", r"\pL" * 1000),
        ("!args.a.contains(args.a + 'b')", "a", "a" * 10**6),
        ("args.a.replace('', args.a) != ''", "ab", "ab" * 10_000),
        ("args.a.split('') != []", "ab", "ab" * 10**6),
        ("args.a.join(args.a.join()) != ''", words(10), words(5000)),
        ("'%s'.format([args.a]) != ''", [1e300], [1e300] * 50_000),
        ("[args.a]" + ".map(x, x + x)" * 12 + " != []", "a", "a" * 100_000),
    ],
    ids=short,
)
def test_too_much_work_is_denied(condition, small, large):
    assert (reason_of(condition, small), reason_of(condition, large)) == (TRUE, TOO_LARGE)


@pytest.mark.parametrize("items", [{"type": "string"}, {}], ids=["text", "untyped"])
@pytest.mark.parametrize("values", [words(1000), [str(number) for number in range(2, 1002)]], ids=["words", "ids"])
def test_three_ordinary_conditions_take_a_list_of_a_thousand(items, values):
    grant = {"when": "args.a.all(x, x.matches('^[a-z0-9-]+$'))", "approval": {"when": "'root' in args.a"}}
    forbid = [{"name": "f", "when": "args.a.exists(x, x.startsWith('.'))"}]
    policy = policy_of(grant, {"properties": {"a": {"type": "array", "items": items}}}, forbid=forbid)
    assert verdict_of(policy, {"a": values}).reason == TRUE


def test_the_conditions_of_a_call_share_one_budget_and_the_next_call_has_its_own():
    rules = [{"name": f"f{index}", "when": "args.a.exists(x, !(x in args.a))"} for index in range(20)]
    assert verdict_of(policy_of({}, forbid=rules), {"a": words(1000)}).reason == TOO_LARGE
    one = policy_of({}, forbid=rules[:1])
    assert {verdict_of(one, {"a": words(1000)}).reason for _ in rules} == {TRUE}


def test_the_readings_of_a_call_share_that_budget():
    condition = "args.a.all(x, x in args.a) && args.b != args.c"
    assert reason_of(condition, words(1000), b="p", c="q") == TRUE
    assert reason_of(condition, words(10), b=" 07", c=" 08") == TRUE
    assert reason_of(condition, words(1000), b=" 07", c=" 08") == TOO_LARGE


def test_too_much_work_in_a_forbid_rule_denies_and_names_the_rule():
    policy = policy_of({}, forbid=[{"name": "f", "when": "args.a.matches('secret')"}])
    verdict = verdict_of(policy, {"a": "a" * 10**6})
    assert (verdict.reason, verdict.rule) == (TOO_LARGE, "forbid.0.when")
