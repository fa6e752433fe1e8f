"""Schemas as real servers write them, and the grants of resources and prompts."""

import pytest

from authz.core.call import Call, State
from authz.core.decide import decide
from authz.policy.globs import Files
from authz.policy.policy import Policy
from tests.authz.deciding import NOW, from_yaml, policy_of, scope_of, verdict_of

TEXT, NUMBER = {"type": "string"}, {"type": "number"}
BLOCK = {"type": "object", "properties": {"kind": {"const": "text"}, "text": {"properties": {"words": TEXT}}}}
DEFINED = {"definitions": {"n": NUMBER | {"$id": "number.json"}, "t": TEXT | {"$anchor": "text"}}}

# The schema of one argument, a value that a server takes, and one that is still refused.
FIELDS = [
    (TEXT | {"pattern": r"^(?!\.)[a-z]+$"}, "abc", 1),
    (TEXT | {"pattern": r"^\w+$"}, "café", "a b"),
    (TEXT | {"format": "date-time"}, "2026-01-01 10:00", 1),
    (NUMBER | {"minimum": 0, "exclusiveMinimum": True}, 1, 0),
    (NUMBER | {"maximum": "9", "exclusiveMaximum": False, "multipleOf": 0.01}, 19.99, "1"),
    ({"type": "integer", "maximum": 9223372036854776000}, 1, 1.5),
    (TEXT | {"required": True, "minLength": -1, "enum": [], "description": None}, "a", 1),
    (TEXT | {"nullable": True, "enum": ["a"]}, None, "b"),
    ({"$ref": "#/definitions/n", "nullable": True}, None, "a"),
    ({"$ref": "number.json"}, 1, "a"),
    ({"$ref": "#text"}, "a", 1),
    ({"$ref": "#/components/schemas/Gone"}, {"b": 1}, '["a"]'),
    ({"$ref": "https://elsewhere.example/schema"}, 1, "null"),
    ({"$ref": "#/properties/a"}, 1, "{}"),
    ({"type": "STRING"}, "a", 1),
    ({"type": "int"}, 1, "[1]"),
    ("string", "a", "[1]"),
    ({"type": "array", "items": [TEXT, NUMBER], "additionalItems": False}, ["a", 1], ["a", 1, 2]),
    ({"type": "object", "properties": [], "required": ["b", "b"]}, {"b": 1}, {}),
    ({"properties": {"b": TEXT}, "required": ["c"]}, {"c": 1}, {"c": 1, "d": 1}),
    ({"properties": {"b": TEXT, "c": TEXT}, "dependencies": {"b": ["c"]}}, {"b": "", "c": ""}, {"b": ""}),
    ({"type": "object", "patternProperties": {"^(?!_)": TEXT}, "additionalProperties": False}, {"b": "a"}, 1),
    ({"oneOf": [NUMBER, {"type": "integer"}]}, 1, "a"),
    (TEXT | {"not": {"pattern": "(?=x)"}}, "a", 1),
    (TEXT | {"not": {"const": "x"}}, "a", "x"),
    ({"if": {"pattern": "(?=x)"}, "then": {"const": "x"}, "else": {"const": "a"}}, "a", "b"),
    (BLOCK | {"additionalProperties": True}, {"more": 1}, {"Kind": "other"}),
    (BLOCK | {"additionalProperties": NUMBER}, {"more": 1}, {"more": "a"}),
    ({"anyOf": [BLOCK, {"type": "object"}]}, {"heading": {}, "text": {"bold": True}}, 1),
    (BLOCK | {"anyOf": [{"required": ["kind"]}, {"required": ["text"]}]}, {"kind": "text"}, {"kind": "text", "x": 1}),
    ({"type": "object", "allOf": [BLOCK]}, {"kind": "text"}, {"more": 1}),
]


@pytest.mark.parametrize("dialect", ["http://json-schema.org/draft-04/schema#", "https://elsewhere.example/", 7])
@pytest.mark.parametrize(("field", "taken", "refused"), FIELDS)
def test_what_the_server_takes_is_callable_and_types_still_hold(field, taken, refused, dialect):
    policy = policy_of("other_args: any", {"$schema": dialect, "properties": {"a": field}} | DEFINED)
    assert verdict_of(policy, {"a": taken}).reason == "allowed"
    assert verdict_of(policy, {"a": refused}).reason == "invalid_arguments"


@pytest.mark.parametrize("schema", [None, [], {}, {"type": "object", "properties": []}])
def test_a_tool_with_no_usable_schema_takes_arguments_only_under_other_args(schema):
    assert verdict_of(policy_of("{}", schema), {}).reason == "allowed"
    assert verdict_of(policy_of("{}", schema), {"a": 1}).reason == "invalid_arguments"
    assert verdict_of(policy_of("other_args: any", schema), {"a": 1}).reason == "allowed"


def test_further_fields_escape_no_rule():
    schema = {"properties": {"dry_run": {}}, "additionalProperties": True}
    assert verdict_of(policy_of("args: {dry_run: any}", schema), {"a": 1}).reason == "argument_not_allowed"
    policy = policy_of("other_args: any", schema, "limits: [{sum: amount, max: 5}]")
    calls = [{"a": 1}, {"amount": 6}, {"dryRun": False}]
    assert [verdict_of(policy, each).reason for each in calls] == ["allowed", "budget_exhausted", "invalid_arguments"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ({"n": "5"}, 'at "n": it must be a number or null, and not text. Send the JSON value itself, with no quotes'),
        ({"list": [None]}, 'at "list.0": it must be text, and not null.'),
        ({"n": 5, "mine": 1}, 'no argument "mine". Leave it out: the tool takes only ["n", "list"].'),
    ],
)
def test_the_agent_is_told_what_to_send(arguments, advice):
    schema = {"properties": {"n": {"anyOf": [NUMBER, {"type": "null"}]}, "list": {"items": TEXT}}}
    assert advice in verdict_of(policy_of("{}", schema), arguments).cause


def wiki(tools, **sections):
    pins = {"resources.read": {"inputSchema": {"properties": {"uri": TEXT}}}, "server.instructions": {}}
    pins["prompts.get"] = {"name": "prompts.get"}  # A real tool that has a reserved name.
    return Policy({"profiles": {"p": {"tools": from_yaml(tools)}}} | sections, {"wiki": pins})


def read(policy, uri, **call):
    tool = "wiki/resources.read"
    return decide(policy, [scope_of(tools=(tool,))], Call(tool, {"uri": uri}, **call), State(), NOW).reason


def test_no_glob_grants_resources_but_globs_forbid_and_redact_them():
    globs = wiki("{'*/*': {}, wiki/resources.*: {}, '*/resources.read': {}, wiki/server.instructions: {}}")
    assert (globs.tools_of("p"), read(globs, "wiki://a")) == (["wiki/prompts.get"], "tool_not_granted")
    named = "{wiki/resources.read: {}, wiki/*: {redact: [uri], when: 'false'}}"
    assert read(wiki(named), "wiki://a") == "allowed"
    assert wiki(named).redacted("wiki/resources.read", ["p"]) == ["uri"]
    assert read(wiki(named, forbid=[{"name": "n", "tools": ["wiki/*"]}]), "wiki://a") == "forbidden"


def test_a_resources_uri_is_judged_by_where_it_leads():
    files = wiki("wiki/resources.read: {args: {uri: {path: ['my docs/**']}}}")
    for uri, reason in (("file:///r/my%20docs/a", "allowed"), ("file:///r/other/a", "argument_not_allowed")):
        assert read(files, uri, files=Files("/r", ("uri",))) == reason
    public = wiki("wiki/resources.read: {args: {uri: {pattern: 'wiki://public/.*'}}}")
    assert read(public, "wiki://public/a b/../c") == "allowed"
    for uri in ("wiki://public/../secret", "wiki://public/%2e%2e/secret", "wiki://public/a/..%2f..%2fsecret"):
        assert read(public, uri) == "argument_not_allowed"


@pytest.mark.parametrize("rule", ["args: {a.dry_run: {equals: true}}", "when: args.a.dry_run"])
def test_a_rule_cannot_rely_on_a_field_that_an_earlier_branch_would_drop(rule):
    short, full = (
        {"properties": each, "additionalProperties": False} for each in ({"id": TEXT}, {"id": TEXT, "dry_run": {}})
    )
    for branches, reason in (([short, full], "invalid_arguments"), ([full, short], "allowed")):
        policy = policy_of(f"{{{rule}, other_args: any}}", {"properties": {"a": {"anyOf": branches}}})
        assert verdict_of(policy, {"a": {"id": "x", "dry_run": True}}).reason == reason


def test_a_condition_does_not_pay_for_a_field_that_it_does_not_read():
    arguments = {"a": {"x": {"n": 1, "rows": [{"b": [1, " 2"]}] * 20_000}}}
    assert verdict_of(policy_of("when: args.a.x.n == 1"), arguments).reason == "allowed"
