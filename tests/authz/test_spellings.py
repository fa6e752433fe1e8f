"""Values that a server reads in another way than they were sent, as `decide` sees them."""

import itertools
import json
import subprocess
from decimal import Decimal

import pytest
from pydantic import TypeAdapter, ValidationError

from authz.core.memory import Memory
from authz.core.provenance import seen_values
from authz.formats.fields import fingerprint
from authz.policy.constraints import Constraint
from tests.authz.deciding import from_yaml, policy_of, scope_of, verdict_of
from tests.support.programs import program

TEXT, INTEGER, NUMBER = {"type": "string"}, {"type": "integer"}, {"type": "number"}
EITHER = {"type": ["integer", "string"]}
SWITCH = {"type": ["boolean", "string"]}
DEFINITIONS = {"text": TEXT, "tree": {"anyOf": [TEXT, {"type": "array", "items": {"$ref": "#/$defs/tree"}}]}}
PIECES = ["0", "1", "2", "_", ".", "+", "-", "e", "x", "b", " ", "\u0661", "\ufeff", "\x85"]
SHORT_TEXTS = ["".join(pieces) for length in range(5) for pieces in itertools.product(PIECES, repeat=length)]


def schema_of(**properties):
    return {"type": "object", "properties": properties, "$defs": DEFINITIONS}


@pytest.mark.parametrize(
    ("schema", "refused", "allowed"),
    [
        (TEXT, [], ["[1]", "{}", "null"]),
        ({"allOf": [{"$ref": "#/$defs/text"}, {"description": "Text."}]}, [], ["[1]", "null"]),
        ({"type": "string", "anyOf": [{"minLength": 1}, {"format": "uri"}]}, [], ["[1]"]),
        ({"enum": ["[]", "null"]}, [], ["[]", "null"]),
        ({"anyOf": [TEXT, {"type": "null"}]}, ["null", " null\n"], ["[1]", "{}", "NULL", None]),
        ({"$ref": "#/$defs/tree"}, ['["a"]', "[NaN]", "[" * 30_000 + "]" * 30_000], ["[a]", "{}", ['["a"]'], "1"]),
        ({"type": ["string", "object"]}, ['{"a": 1, "a": 2}', "{" + " " * 100_000 + "}"], ["{a}", "[]"]),
        ({}, ["[]", "{}", "null", f"[{'9' * 5000}]"], ['"a"', "true", {"b": "[]"}, 1e18]),
        (INTEGER, [1e18, -(2.0**53)], [1e15, 2**53 - 1]),
        ({"items": {"properties": {"id": INTEGER, "mass": NUMBER}}}, [[{"id": 1e18}]], [[{"id": 1, "mass": 6e23}]]),
    ],
)
def test_what_servers_would_read_differently_is_refused_under_any_grant(schema, refused, allowed):
    policy = policy_of({}, schema_of(a=schema))
    assert [value for value in refused if verdict_of(policy, {"a": value}).reason != "invalid_arguments"] == []
    assert [value for value in allowed if verdict_of(policy, {"a": value}).reason != "allowed"] == []


@pytest.mark.parametrize(
    ("constraint", "schema", "refused", "allowed"),
    [
        ("{none_of: ['{ticket}']}", EITHER, [7, "07", " T-1"], [8, "T-2"]),
        ("{none_of: ['{context.count}']}", EITHER, [3, "3"], ["4"]),
        ("{none_of: [main], ignore_case: true}", TEXT, [" MAIN"], ["mains"]),
        ("{none_of: ['no', '007']}", {}, ["no ", "007"], [False, "off", 7]),
        ("{none_of: [0]}", {}, ["-0", "0e99999999999999999999"], [6e23, "nan", "0x" + "f" * 5000, "9" * 5000]),
        (
            "{none_of: ['1234567890123456789']}",
            {},
            [1.2345678901234568e18, "1234567890123456789.0", "01234567890123456789"],
            ["1234567890123456790"],
        ),
        ("{one_of: [1.0e+18]}", NUMBER, [1e18], []),
        ("{not_pattern: '^22$'}", EITHER, ["022", "0x16", "22 "], ["220", ""]),
        ("{not_pattern: '^22$'}", TEXT, ["22 "], ["022"]),
        ("{max_length: 3}", EITHER, ["9e9"], ["999", "1e2", "abc"]),
        ("{max_length: 7}", TEXT, [], ["1234e56"]),
        ("{not_path: ['**/.env']}", TEXT, [" .env", "a/%2eenv", "a%2F.env"], ["100%", "a%20b"]),
        ("{path: ['a/**']}", TEXT, ["a/.. ", "a/%2e%2e/b", "a/..%2Fb"], ["a/b%2Fc", "a/https%3A%2F%2Fb%2F", "a/b "]),
        ("{path: ['**']}", TEXT, [" /etc/passwd", " ../a", "%2Fetc"], ["a"]),
    ],
)
def test_a_constraint_covers_other_spellings(constraint, schema, refused, allowed):
    policy = policy_of({"args": {"a": from_yaml(constraint)}}, schema_of(a=schema))
    assert [value for value in refused if verdict_of(policy, {"a": value}).reason != "argument_not_allowed"] == []
    assert [value for value in allowed if verdict_of(policy, {"a": value}).reason != "allowed"] == []


def assert_withheld(readings):
    """`readings` are pairs of a text and the number that some server makes of it."""
    policies = {number: policy_of({"args": {"a": {"none_of": [number]}}}) for number in {n for _, n in readings}}
    assert len(readings) > 100
    assert [text for text, number in readings if verdict_of(policies[number], {"a": text}).effect != "deny"] == []


@pytest.mark.parametrize("kind", [int, float, Decimal])
def test_none_of_withholds_every_short_text_that_pydantic_reads_as_the_number(kind):
    adapter, readings = TypeAdapter(kind), []
    for text in SHORT_TEXTS:
        try:
            readings.append((text, float(adapter.validate_python(text))))
        except ValidationError:
            continue
    assert_withheld(readings)


def test_none_of_withholds_every_short_text_that_javascript_reads_as_the_number():
    script = "console.log(JSON.stringify(JSON.parse(fs.readFileSync(0)).map(Number)))"
    output = subprocess.check_output([program("node"), "-e", script], input=json.dumps(SHORT_TEXTS), text=True)
    numbers = json.loads(output, parse_int=float)
    assert_withheld([pair for pair in zip(SHORT_TEXTS, numbers, strict=True) if pair[1] is not None])


@pytest.mark.parametrize(
    ("condition", "schema", "stopped", "passing"),
    [
        ("args.a != 22", EITHER, ["22", "0x16", " 22"], ["23", "ssh", 23]),
        ("args.a != 22", TEXT, [], ["22"]),
        ("args.a != '22'", EITHER, [22, "022"], [23, "23"]),
        ("args.a != true", SWITCH, ["yes", "1"], ["no", "auto", False]),
        ("args.a != 'main'", TEXT, ["main\n"], ["dev\n"]),
        ("!args.a.startsWith('-')", EITHER, [" -f"], ["7"]),
        ("type(args.a) == string || args.a < 100", EITHER, ["100"], ["99", "all"]),
        ("args.a.all(x, x.id != 22)", {"items": {"properties": {"id": EITHER}}}, [[{"id": "22"}]], [[{"id": "2"}]]),
        ("args.a in tickets", EITHER, ["8", 7], ["7"]),
        ("args.a == 1", {}, ["1"], [1]),
        ("args.a.endsWith('\\n')", TEXT, ["a"], ["a\n"]),
    ],
)
def test_a_condition_covers_what_a_server_may_convert(condition, schema, stopped, passing):
    schema, opposite = schema_of(a=schema), f"!({condition})"
    for policy, reason in [
        (policy_of({"when": condition}, schema), "condition_failed"),
        (policy_of({}, schema, forbid=[{"name": "f", "when": opposite}]), "forbidden"),
        (policy_of({"approval": {"when": opposite}}, schema), "approval_required"),
    ]:
        assert [value for value in stopped if verdict_of(policy, {"a": value}).reason != reason] == []
        assert [value for value in passing if verdict_of(policy, {"a": value}).reason != "allowed"] == []


def test_a_condition_covers_several_arguments_that_are_converted_at_once():
    grant = {"when": "args.id in tickets && !(args.port == 22 && args.force == true)"}
    policy = policy_of(grant, schema_of(id=EITHER, port=EITHER, force=SWITCH))
    effects = [verdict_of(policy, {"id": "7", "port": "22", "force": force}).effect for force in ("yes", "no")]
    assert effects == ["deny", "allow"]


def test_another_spelling_does_not_avoid_a_label():
    policy, memory = policy_of({"marks": [{"label": "legal", "when": "args.a == 'legal'"}]}, schema_of(a=TEXT)), {}
    assert verdict_of(policy, {"a": "legal "}, memory=memory).effect == "allow"
    assert list(memory.values()) == [["legal"]]


def test_a_call_with_too_many_readings_is_refused_but_a_long_list_is_not():
    names = [f"a{index}" for index in range(20)]
    policy = policy_of(
        {"when": " || ".join(f"has(args.{name})" for name in names)}, schema_of(**{name: {} for name in names})
    )
    assert verdict_of(policy, dict.fromkeys(names, "22")).reason == "too_large"
    assert verdict_of(policy, {"a0": [str(number) for number in range(1000)]}).reason == "allowed"


@pytest.mark.parametrize("constraint", ["{seen_in: {tool: s/t, field: id}}", "chosen"])
def test_a_rounded_id_is_not_the_one_that_was_seen_or_chosen(constraint):
    memory, session = Memory({}), scope_of().session
    ids = [1234567890123456789, "1234567890123456789", 2**53 - 1]
    memory.see(session, "s/t", seen_values(json.dumps({"id": ids}).encode(), ["id"]))
    memory.choose(session, map(fingerprint, ids))
    policy = policy_of(f"args: {{a: {constraint}}}")
    effects = [verdict_of(policy, {"a": id}, memory=memory.changes).effect for id in (float(ids[0]), *ids[1:])]
    assert effects == ["deny", "allow", "allow"]


def test_a_constraint_with_nothing_to_check_it_cannot_be_built():
    with pytest.raises(TypeError, match="Nothing checks `starts_with`"):

        class Extended(Constraint):
            starts_with: str | None = None
