"""`policy explain` for a call that is typed in."""

import json

import pytest

from authz.config.file import Config
from capgate.policy.edits import edited
from capgate.yamltext import block
from tests.policy_tools.support import SERVERS, policy, policy_json, with_tools, write_project

SEND, REFUND, READ = "web/send", "billing/refund", "files/read_file"


def to(constraint):
    return f"web/send: {{args: {{to: {constraint}}}}}"


def explain(folder, tool, arguments, *options):
    return policy_json(folder, "explain", tool, json.dumps(arguments), "--profile", "p", *options)


# The grants, the call, the end of the path that changes, and a neighbouring call that must stay stopped.
REMEDIES = [
    (to("{one_of: [a]}"), SEND, {"to": "b"}, "to.one_of", {"to": "c"}),
    (to("[{equals: a}]"), SEND, {"to": "b"}, "to.0.one_of", {"to": "c"}),
    (to("{one_of: [a]}"), SEND, {"to": "{principal}"}, "to.any_of", {"to": "user"}),
    (to("{none_of: [a, b]}"), SEND, {"to": "a"}, "to.any_of", {"to": "b"}),
    (to("{max_length: 1}"), SEND, {"to": "abc"}, "to.max_length", {"to": "abcd"}),
    (to("{pattern: a+}"), SEND, {"to": "b.*"}, "to.any_of", {"to": "bb"}),
    (to("{path: [a/b]}"), SEND, {"to": "a/*"}, "to.any_of", {"to": "a/c"}),
    (to("{email_domain: [a.example]}"), SEND, {"to": "x@b.example"}, "to.email_domain", {"to": "x@c.example"}),
    (to("{host: [a.example]}"), SEND, {"to": "https://b.example/"}, "to.host", {"to": "https://c.example/"}),
    (to("chosen"), SEND, {"to": "a"}, "args.to", {"to": "b"}),
    (to("any"), SEND, {"to": "a", "body": "b"}, "args.body", {"to": "a", "body": "c"}),
    ("web/send: {args: {to: any, body: {max_length: 1}}}", SEND, {"to": "a"}, "optional", {"to": "a", "body": "bb"}),
    ("web/send: {when: 'args.to == \"a\" // only'}", SEND, {"to": 'b"\n\U000e0041'}, "when", {"to": "b"}),
    ("web/send: {approval: required}", SEND, {"to": "a"}, "approval", {"to": "b"}),
    ("web/search: {}", SEND, {"to": "a"}, "tools.web/send", {"to": "b"}),
    ("billing/refund: {args: {amount: {max: 5, otherwise: ask}}}", REFUND, {"amount": 6.5}, "max", {"amount": 7}),
    ("billing/refund: {limits: [{sum: amount, max: 5}]}", REFUND, {"amount": 6}, "limits.0.max", {"amount": 7}),
    ("files/read_file: {args: {path: {path: ['a/**']}}}", READ, {"path": "b/c"}, "path.path", {"path": "b/d"}),
    ("files/read_file: {args: {path: {not_path: ['b/*']}}}", READ, {"path": "b/c"}, "any_of", {"path": "b/d"}),
    (
        "files/read_many: {args: {paths: {max_items: 1, path: [a]}}}",
        "files/read_many",
        {"paths": ["b", "c"]},
        "paths.path",
        {"paths": ["d"]},
    ),
]


@pytest.mark.parametrize(("grants", "tool", "arguments", "changed", "neighbour"), REMEDIES)
def test_the_remedy_allows_the_call_and_not_its_neighbour(tmp_path, grants, tool, arguments, changed, neighbour):
    path = write_project(tmp_path, with_tools(grants))
    report = explain(tmp_path, tool, arguments)
    assert report["effect"] != "allow"
    assert report["remedy"]["effect"] == "allow"
    assert any(change["path"].endswith(changed) for change in report["remedy"]["changes"])

    edits = [
        (tuple(int(step) if step.isdecimal() else step for step in change["path"].split(".")), change["after"])
        for change in report["remedy"]["changes"]
    ]
    path.write_text("\n".join(block(edited(Config(path).data, edits))), encoding="utf-8")
    assert explain(tmp_path, tool, arguments)["effect"] == "allow"
    assert explain(tmp_path, tool, neighbour)["effect"] != "allow"


def test_each_check_is_shown_in_order_with_its_line_and_value(tmp_path):
    grants = "desk/read_ticket: {args: {ticket_id: ticket}}"
    write_project(tmp_path, with_tools(grants, "forbid: [{name: f, when: \"resource.department == 'finance'\"}]"))
    options = ("--ticket", "T-1", "--facts", '{"department": "finance"}')
    report = explain(tmp_path, "desk/read_ticket", {"ticket_id": "T-1"}, *options)
    assert [(each["check"], each["result"], each["line"], each["value"]) for each in report["checks"]] == [
        ("budget", "pass", None, None),
        ("granted", "pass", 9, "desk/read_ticket"),
        ("schema", "pass", None, None),
        ("ticket", "pass", 9, "T-1"),
        ("forbid", "fail", 10, {"resource": {"department": "finance"}}),
    ]
    assert [change["path"] for change in report["remedy"]["changes"]] == ["forbid.0.when"]
    assert not (tmp_path / ".capgate").exists()


def test_where_the_session_is_too_narrow_the_policy_is_left_alone(tmp_path):
    write_project(tmp_path, with_tools("desk/read_ticket: {args: {ticket_id: ticket}}, web/send: {}"))
    remedy = explain(tmp_path, "desk/read_ticket", {"ticket_id": "T-2"}, "--tool", SEND)["remedy"]
    assert remedy == {"effect": "allow", "changes": [], "tickets": ["T-2"], "tools": ["desk/read_ticket"]}


@pytest.mark.parametrize(
    ("rest", "path", "after"),
    [("    budget: {calls: 0}", "profiles.p.budget.calls", 1), ("issuers: {}", "issuers.capgate", {"profiles": ["p"]})],
)
def test_a_budget_and_an_issuer_have_remedies_too(tmp_path, rest, path, after):
    write_project(tmp_path, with_tools(to("any"), rest))
    [change] = explain(tmp_path, SEND, {"to": "a"})["remedy"]["changes"]
    assert (change["path"], change["after"]) == (path, after)


def test_no_remedy_takes_away_an_approval_that_a_tool_needs_or_mends_a_malformed_call(tmp_path):
    export = ("desk/request_export", {"path": "a", "destination": "b"})
    write_project(tmp_path, with_tools(f"{SEND}: {{}}"))
    assert explain(tmp_path, *export)["remedy"]["effect"] == "pending"
    assert explain(tmp_path, SEND, {"to": 1})["remedy"] is None
    write_project(tmp_path, with_tools("desk/request_export: {approval: {deferred: true}}"))
    assert explain(tmp_path, *export)["remedy"] is None


def test_an_agents_text_is_shown_escaped(tmp_path):
    write_project(tmp_path, with_tools(to("{one_of: [a]}")))
    shown = policy(tmp_path, "explain", SEND, json.dumps({"to": "\x1b[2J\u202e\n"}), "--profile", "p").stdout
    assert '+ [a, "\\u001b[2J\\u202e\\n"]' in shown
    assert not {"\x1b", "\u202e"} & set(shown)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([SEND], "either --profile"),
        ([SEND, "{to: a}", "--profile", "p"], "Write one JSON object"),
        (["send", "{}", "--profile", "p"], "SERVER/TOOL"),
        ([SEND, "--profile", "q"], 'no profile "q"'),
        ([SEND, "--profile", "p", "--context", "x"], "KEY=VALUE"),
        ([SEND, "--profile", "p", "--profile", "q"], "Give it once"),
    ],
)
def test_wrong_usage_names_the_next_step(tmp_path, arguments, message):
    write_project(tmp_path, with_tools(to("any")))
    assert message in policy(tmp_path, "explain", *arguments, status=2).stderr


def test_a_path_that_the_server_denies_is_traced_to_its_glob(tmp_path):
    servers = SERVERS.replace("args: [path, paths]", "args: [path, paths], deny: ['*.pem', '**/.env*']")
    write_project(tmp_path, with_tools(f"{READ}: {{}}"), servers)
    shown = policy(tmp_path, "explain", READ, '{"path": "src/.env"}', "--profile", "p").stdout
    assert ':4: servers.files.paths.deny.1: "**/.env*" withholds a path.' in shown
    assert "No small change" not in shown


@pytest.mark.parametrize(("path", "advice"), [("src", "folders: true"), ("../a", "servers.files.paths.root")])
def test_the_operator_alone_is_told_which_setting_refuses_a_path(tmp_path, path, advice):
    (tmp_path / "project/src/a").mkdir(parents=True)
    write_project(tmp_path, with_tools(f"{READ}: {{}}"))
    report = policy_json(tmp_path, "explain", READ, json.dumps({"path": path}), "--profile", "p")
    assert advice in report["notes"][0]
    assert advice not in report["message"]
