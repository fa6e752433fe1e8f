"""What each constraint lets through. A row is a constraint, the values that pass, and those that do not."""

import pytest

from authz.policy.globs import Files
from authz.policy.policy import UnsoundPolicy
from tests.authz.deciding import from_yaml, policy_of, verdict_of

ABSENT = object()

CONSTRAINTS = [
    ("any", [1, None, ABSENT, {"x": [1]}], []),
    ("{equals: 1}", [1, 1.0, [1, [1]], []], ["1", True, 2, None, ABSENT, [1, 2], [1, None], {"x": 1}]),
    ("{equals: true}", [True], [1, "true"]),
    ("{equals: no}", ["no"], [False]),
    ("{equals: 1, optional: true}", [1, None, ABSENT], [2]),
    ("{one_of: []}", [], ["a", 1, ""]),
    ("{one_of: [help, faq]}", ["help", ["help", "faq"]], ["Help", "help ", "hel", ["help", "x"]]),
    ("{one_of: [help], ignore_case: true}", ["HELP"], ["helps"]),
    ("{none_of: [main]}", ["dev", "Main", 1], ["main", ["dev", "main"], ABSENT, {"x": "main"}]),
    ("{none_of: [main], ignore_case: true}", ["dev"], ["MAIN"]),
    ("{equals: '{context.customer}'}", ["c1", "c2"], ["c3", "{context.customer}"]),
    ("{equals: '{context.count}'}", [3], ["3"]),
    ("{equals: 'u-{principal}'}", ["u-alice"], ["alice"]),
    ("{one_of: [a, '{context.missing}']}", [], ["a", ""]),
    ("{none_of: ['{context.missing}']}", [], ["a"]),
    ("{min: 1, max: 5}", [1, 5, 2.5], [0, 5.01, "3", True, [1, 6]]),
    ("{max_length: 2}", ["", "éé", ["ab", "c"]], ["abc", 12]),
    ("{max_items: 2}", [[], [1, [1, 2, 3]]], [[1, 2, 3], "ab"]),
    ("{pattern: '[a-z]+'}", ["abc"], ["abc\n", "1abc", "", 5]),
    ("{pattern: 'a|b'}", ["a"], ["ab"]),
    ("{pattern: '(a+)+b'}", ["ab"], ["a" * 50_000]),
    ("{not_pattern: 'drop\\s', ignore_case: true}", ["select"], ["x\nDROP table", "\0drop x"]),
    ("{path: ['tenants/t1/**']}", ["tenants/t1", "tenants/t1/a/b"], ["tenants/t10/a", "Tenants/t1/a", "tenants"]),
    (
        "{path: ['public/**']}",
        ["public/a..b", "public/.a", "public/отчёт"],
        ["public/../private/a", "public/./a", "public//a", "public/", "/public/a", "public/a\\b", "public/\0", ""],
    ),
    ("{path: ['*.txt', 'a/**/z']}", ["b.txt", "a/z", "a/b/c/z"], ["d/b.txt", "b.txt.exe", "a/z/b"]),
    ("{path: ['[id]/?']}", ["[id]/?"], ["i/x"]),
    ("{path: ['notes/{ticket}/**']}", ["notes/T-1/a", "notes/7"], ["notes/T-10/a", "notes/{ticket}/a"]),
    ("{path: ['{ticket}/{ticket}']}", ["7/7"], ["7/T-1"]),
    ("{path: ['x/{context.star}']}", ["x/*"], ["x/a"]),
    ("{path: ['x/{context.blank}*']}", [], ["x/a"]),
    ("{path: ['{context.up}/**']}", [], ["a/../b", "b"]),
    ("{path: ['**', '{context.missing}']}", [], ["a"]),
    ("{path: ['**/a/**/a/**/a/**/a/**/b']}", ["a/a/a/a/b"], ["a/" * 2000 + "c"]),
    (
        "{not_path: ['**/.env*', 'secret/key']}",
        ["src/env", "secret/keys"],
        [
            *(".env", "src/.ENV", "src/.env.local", "src/.e\u200cnv", "src/\uff0eenv", "src/ENV~1"),
            *("secret/key.", "secret/key ", "secret./key", "secret/key::$DATA", "\u017fecret/\u212aey", "a/../.env"),
        ],
    ),
    ("{not_path: ['café/**']}", ["cafe/a"], ["cafe\u0301/a", "CAFÉ/a"]),
    (
        "{host: [example.com, '*.docs.example']}",
        ["https://example.com", "HTTP://Example.COM.:8080/a?b#c", "https://a.b.docs.example/@x"],
        [
            *("https://example.com.evil.test", "https://evilexample.com", "https://docs.example", "ftp://example.com"),
            *("https://example.com@evil.test", "https://evil.test\\@example.com", "https://evil.test#@example.com"),
            *("https://example.com\\.evil.test", "https://example%2ecom", " https://example.com", "example.com"),
            *("https://example.com\n", "https://exa\tmple.com", "https://a.doc\u017f.example", "https://u@example.com"),
        ],
    ),
    (
        "{email_domain: [partner.example]}",
        ["a@partner.example", "A.b+c@PARTNER.example"],
        [
            *("a@evil.test", "a@x.partner.example", "a@partner.example.evil.test", "a@evil.test@partner.example"),
            *("a@evil.test,b@partner.example", "A <a@partner.example>", '"a@evil.test"@partner.example'),
            *("a%evil.test@partner.example", "a@partner.example\nBcc: b@evil.test", "=?x?q?a?=@partner.example"),
        ],
    ),
    ("{any_of: [{equals: a}, [{min: 1}, {max: 2}]]}", ["a", 2, ["a", 1]], ["b", 3]),
    ("{any_of: [{equals: '{context.missing}'}, {equals: a}]}", ["a"], ["b"]),
    ("{any_of: []}", [], ["a"]),
    ("[{min: 1}, {max: 2}]", [1], [0, 3]),
]


def reason_for(constraint, value, **call):
    policy = policy_of({"args": {"a": from_yaml(constraint)}})
    return verdict_of(policy, {} if value is ABSENT else {"a": value}, **call).reason


@pytest.mark.parametrize(("constraint", "passing", "failing"), CONSTRAINTS, ids=[row[0] for row in CONSTRAINTS])
def test_constraint(constraint, passing, failing):
    assert [value for value in passing if reason_for(constraint, value) != "allowed"] == []
    assert [value for value in failing if reason_for(constraint, value) != "argument_not_allowed"] == []


@pytest.mark.parametrize(
    ("value", "reason"),
    [("T-1", "allowed"), (7, "allowed"), *((v, "ticket_out_of_scope") for v in ("T-10", "t-1", "07", 7.0, True))],
)
def test_ticket(value, reason):
    assert reason_for("ticket", value) == reason


@pytest.mark.parametrize(
    ("value", "effect"),
    [(100, "allow"), (101, "pending"), (5001, "deny"), ("101", "deny"), (ABSENT, "deny"), ([101, "x"], "deny")],
)
def test_otherwise_ask_asks_only_about_a_value_of_the_right_type(value, effect):
    policy = policy_of("args: {a: [{max: 100, otherwise: ask}, {min: 1, max: 5000}]}")
    assert verdict_of(policy, {} if value is ABSENT else {"a": value}).effect == effect


@pytest.mark.parametrize(
    ("constraint", "root", "path", "allowed"),
    [
        ("{path: ['public/**']}", "/srv/p", "/srv/p/public/a", True),
        ("{path: ['public/**']}", "/srv/p", "/srv/p2/public/a", False),
        ("{path: ['public/**']}", "/srv/p", "public/a", False),
        ("{path: ['public/**']}", "/srv/p", "/srv/p/public/../private", False),
        ("{path: ['.']}", "/srv/p", "/srv/p", True),
        ("{path: ['**']}", "/srv/p", "/other/a", False),
        ("{path: ['/other/**']}", "/srv/p", "/other/a", True),
        ("{not_path: ['**/.env*']}", "/srv/p", "/other/.env", False),
        ("{not_path: ['/srv/p/x']}", "/srv/p", "/srv/p/X", False),
        ("{path: ['public/**']}", "C:\\work", "c:\\work\\Public\\a", True),
        ("{path: ['D:/data/**']}", "C:\\work", "d:\\data\\a", True),
        ("{path: ['public/**']}", "C:\\work", "D:\\work\\public\\a", False),
    ],
)
def test_real_files(constraint, root, path, allowed):
    files = Files(root, ("a",), windows="\\" in root)
    assert (reason_for(constraint, path, files=files) == "allowed") is allowed


@pytest.mark.parametrize(
    ("grant", "arguments", "allowed"),
    [
        ("{}", {"a": 1, "b": 2}, True),
        ("args: {}", {"a": 1}, False),
        ("args: {a: any}", {"a": 1, "b": 2}, False),
        ("{args: {a: any}, other_args: any}", {"a": 1, "b": 2}, True),
        ("args: {a.x: {max: 1}}", {"a": {"x": 1}}, True),
        ("args: {a.x: {max: 1}}", {"a": [{"x": 1}, {"x": 2}]}, False),
        ("args: {a.x: {max: 1}}", {"a": [{"x": 1}, {}]}, False),
        ("args: {a.x: {max: 1}}", {"a": "text"}, False),
        ("args: {a.x: {max: 1}}", {"a": {"x": 1, "y": 1}}, False),
        ("args: {a.x: {max: 1, optional: true}}", {"a": "x=9"}, False),
        ("args: {a.x: {max: 1, optional: true}}", {"a": [{}, None]}, True),
        ("args: {a.x: {max: 1}, a.y: any}", {"a": {"x": 1, "y": {"z": 1}}}, True),
        ("args: {a.x.y: {max: 1}}", {"a": {"x.y": 1}}, False),
    ],
)
def test_named_and_nested_arguments(grant, arguments, allowed):
    assert verdict_of(policy_of(grant), arguments).reason == ("allowed" if allowed else "argument_not_allowed")


def test_an_argument_with_a_dot_in_its_name_is_constrained():
    policy = policy_of("{args: {a.b: {max: 1, optional: true}}, other_args: any}", {"properties": {"a.b": {}}})
    assert [verdict_of(policy, {"a.b": value}).effect for value in (1, 2)] == ["allow", "deny"]


@pytest.mark.parametrize(
    ("constraint", "advice"),
    [
        ("{not_path: ['private/']}", '"private/**"'),
        ("{not_path: ['*.{pem,key}']}", "List each glob"),
        ("{not_path: ['a\\b']}", "backslash"),
        ("{not_path: ['~/.ssh/**']}", "absolute path"),
        ("{path: ['**.txt']}", "stand alone"),
        ("{path: ['a/../b']}", "never match"),
        ("{equals: '{contxt.a}'}", "no placeholder"),
        ("{equals: [a]}", "List only"),
        ("{pattern: '(?=a)'}", "RE2"),
        ("{host: ['https://example.com']}", "not a host name"),
        ("{email_domain: ['@example.com']}", "not a host name"),
        ("{any_of: [{max_items: 1}]}", "beside any_of"),
        ("{max: '5'}", "Expected a number"),
        ("{one_of: }", "no value"),
        ("{}", "no constraint"),
        ("tickets", "not a constraint"),
    ],
)
def test_a_constraint_that_would_mislead_is_an_error(constraint, advice):
    with pytest.raises(UnsoundPolicy) as raised:
        policy_of({"args": {"a": from_yaml(constraint)}})
    assert advice in raised.value.problems[0].message


def test_a_denial_names_neither_the_value_nor_what_is_withheld():
    cause = verdict_of(policy_of("args: {a: {not_path: ['merger/**']}}"), {"a": "merger/plan"}).cause
    assert '"a"' in cause and "merger" not in cause
