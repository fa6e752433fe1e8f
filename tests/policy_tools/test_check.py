import json
from datetime import UTC, datetime
from pathlib import Path

import jsonschema_rs
import pytest

from authz.config.file import SECTIONS, Config
from authz.config.yamlparse import parse_yaml
from authz.lint.conditions import FUNCTIONS
from authz.policy.conditions import Condition, ConditionError
from capgate.config import ConfigDocument, json_schema
from capgate.policy.check import policy_notices
from tests.policy_tools.support import PINS, SERVERS, TEXT, policy, policy_json, record, server, with_tools
from tests.policy_tools.support import write_project as write
from tests.support.cli import capgate
from tool_server.desk.definitions import DEFINITIONS

SOUND = """
principals:
  alice: {department: support}
profiles:
  support:
    ttl: 5m
    budget: {calls: 50, duration: 30m}
    sandbox: true
    limits: [{sum: amount, max: 100}]
    tools:
      desk/read_ticket:
        args: {ticket_id: ticket}
        when: resource.department == principal.department && principal.id != "args.nothing" // nor.this
      desk/request_export: {approval: {deferred: true, expires: 24h}}
      files/edit_file:
        args: {path: {path: ["notes/{ticket}/**"]}, edits.old: any, edits.new: {max_length: 9}, edits: {max_items: 3}}
        when: args.edits.all(edit, edit.old != edit.new) && type(args.path) == string && args.path.matches("^/.*x")
        approval: {when: "size(args.path) > 2.5 || size(args.edits) in [1.0] || args.edits.existsOne(e, e.new == '')"}
        redact: [edits.new]
      files/read_*:
        args: {head: {max: 5, optional: true}}
        other_args: any
        marks: [untrusted]
      billing/refund:
        args:
          customer: {equals: "{context.customer}"}
          amount: [{min: 1, max: 5000}, {max: 100, otherwise: ask}]
          currency: {one_of: [EUR]}
        when: args.customer in context.customer && context.customer[0] != "x" && size(tickets) == 1
        approval: {when: "'untrusted' in session.labels"}
      billing/tag: {args: {value: {max: 3}, extra.anything: {max_length: 3}}}
      web/search: {}
      web/fetch: {args: {id: [{seen_in: {tool: web/search, field: hits.id}}, chosen]}, approval: required}
forbid:
  - {name: big, when: "has(args.amount) && args.amount > 10"}
issuers:
  capgate: {profiles: [support]}
"""


def when(condition, tool="web/send"):
    return with_tools(f"{tool}: {{when: {json.dumps(condition)}}}")


ERRORS = [
    (
        with_tools("web/search: {}, web/fetch: {args: {id: {seen_in: {tool: web/search, when: args.qery == 'a'}}}}"),
        '"query"',
    ),
    ("profiles: {p: {when: principal.group == 'a', tools: {}}}\n", "identity.attributes"),
    (with_tools("web/send: {approval: {approvers: ['{manager}']}}"), "is no placeholder"),
    (with_tools("desk/read_docment: {}"), 'is not a tool of server "desk". Did you mean "desk/read_document"?'),
    (with_tools("desk/delete_*: {}"), 'matches no tool of server "desk"'),
    (with_tools("dsk/read_document: {}"), '"dsk" is not a server. Did you mean "desk"?'),
    (with_tools("read_document: {}"), "is not a tool's full name"),
    (with_tools("desk/read_ticket: {aproval: required}"), 'Did you mean "approval"?'),
    (with_tools("desk/request_export: {}"), "runs only after a deferred approval"),
    (with_tools("web/send: {args: {to: any, bdy: any}}"), 'not an argument of "web/send". Did you mean "body"?'),
    (with_tools("web/send: {args: {to.name: any}}"), '"to.name" is not an argument'),
    (with_tools("files/edit_file: {args: {edits.nw: any}, other_args: any}"), 'Did you mean "edits.new"?'),
    (with_tools("files/write_file: {args: {path: any}}"), 'requires "content"'),
    (with_tools("files/edit_file: {args: {path: any, edits.old: any}}"), 'requires "edits.new"'),
    (with_tools("web/send: {args: {to: {max: 3}}}"), '`max` is for a number, but "to" of "web/send" is text'),
    (with_tools("web/fetch: {args: {id: {any_of: [{min: 3}]}}}"), "`min` is for a number"),
    (with_tools("web/send: {args: {to: {max_items: 3}}}"), "`max_items` is for a list"),
    (with_tools("files/read_many: {args: {paths: {min: 3}}}"), "`min` is for a number"),
    (with_tools('billing/refund: {args: {amount: {none_of: ["7"]}}}'), '"7" is text'),
    (with_tools("billing/refund: {args: {amount: {min: 9, max: 1}}}"), "`min` is above `max`"),
    (with_tools("billing/refund: {args: {amount: any, currency: {equals: EURO}}}"), 'Did you mean "EUR"?'),
    (with_tools("files/read_file: {args: {path: {none_of: [.env]}}}"), "Use `not_path`."),
    (with_tools('web/send: {args: {to: {pattern: "("}}}'), "Not an RE2 pattern"),
    (with_tools("web/send: {redact: [bod]}"), 'Did you mean "body"?'),
    (with_tools("billing/refund: {limits: [{sum: amout, max: 1}]}"), 'Did you mean "amount"?'),
    (with_tools("billing/refund: {limits: [{sum: customer, max: 1}]}"), "Name a number to sum."),
    (with_tools("billing/refund: {}", "    limits: [{sum: amout, max: 1}]"), 'Did you mean "amount"?'),
    (with_tools("web/fetch: {args: {id: {seen_in: {tool: web/serch, field: id}}}}"), 'Did you mean "web/search"?'),
    (with_tools("web/search: {args: {query: {seen_in: {tool: web/search, field: hits.ib}}}}"), '"hits.id"?'),
    (with_tools("", "issuers: {ci: {profiles: [q]}}"), '"q" is not a profile.'),
    (with_tools("", "forbid: [{name: f, tools: [web/sent]}]"), "so this forbids nothing"),
    (with_tools("", "forbid: [{name: f, tools: [wbe/send]}]"), '"wbe" is not a server'),
    (with_tools("", "forbid: [{name: f, when: args.amout > 1}]"), 'The condition reads "amout"'),
    (when("arg.to == 'a'"), '"arg" is not a variable. Did you mean "args"?'),
    (when("args.to.startswith('a')"), 'Did you mean "startsWith"?'),
    (when("args.too == 'a'"), 'Did you mean "to"?'),
    (when("has(args.too)"), 'Did you mean "to"?'),
    (when("args['too'] == 'a'"), 'Did you mean "to"?'),
    (when("principal.team == 'a'"), 'principal has no field "team" under `principals`'),
    (when("size(session.label) == 0"), 'Did you mean "labels"?'),
    (when("resource.departmnt == 'a'", "desk/read_ticket"), 'Did you mean "department"?'),
    (when("!('untrusted' in session.labels)"), 'No grant marks a session "untrusted"'),
    (when("session.labels.exists(l, l == 'x')"), 'No grant marks a session "x"'),
    (when("context.customer != 'c1'"), "context.customer is a list"),
    (when("args.to.lower() == 'a'"), '"lower" is not a function'),
    (when("size(args.to) == '3'"), "`==` does not take (int, string)"),
    (when("now > '2026-01-01'"), "`>` does not take"),
    (when("tickets.contains('a')"), "`contains` does not take"),
    (when("size(args.to)"), "it gives int, not true or false"),
    (when("args.to.matches('(?=a)')"), "is not an RE2 pattern"),
    (when(r"now.getHours('UTC\x00') < 9"), "holds a NUL"),
    (when("now.getHours(args.to) < 9"), "A time zone must be"),
    (when("1" + " + 1" * 40 + " > 1"), "It nests too deeply"),
    (when("args.to =="), "Not a CEL expression"),
    ("profiles: {p: {}}", '"tools" is required'),
    ("profiles: [p]", "Expected a map"),
    ("forbid: {name: f}", "Expected a list"),
    ("principals: {alice: 3}", "Expected a map"),
    ("authz: {address: nowhere}", "is not an address"),
    ("store: mysql://db", "Write sqlite:PATH"),
    ("webhook: {url: hooks.example, secret: 0123456789abcdefg}", "Write an http(s) URL"),
    ("audit: {snyc: os}", 'Did you mean "sync"?'),
]
WARNINGS = [
    (with_tools("files/read_*: {args: {path: {max_length: 9}}, other_args: any}"), 'of "files/read_many"'),
    (with_tools("", "forbid: [{name: f, when: args.amount > 1}]"), "The same goes for"),
    (with_tools("", "forbid: [{name: f, tools: ['*/drop_*']}]"), "matches no pinned tool"),
    (with_tools("web/fetch: {args: {id: {seen_in: {tool: web/search, field: hits.id}}}}"), "does not grant"),
    (with_tools("web/search: {}, web/fetch: {args: {id: {seen_in: {tool: web/search}}}}"), "Add a `when`"),
    (with_tools("files/*e_file: {args: {path: {not_path: ['**/.env']}}, other_args: any}"), "`paths.deny`"),
    *(
        (when(condition, "files/read_file"), "resolved to an absolute path")
        for condition in (
            *('args.path != ".env"', '"src/a" == args.path', '!(args.path in ["/a", ".env"])'),
            *('args.path.startsWith("src/")', '!args.path.matches("^[.]env")'),
        )
    ),
    (when('args.paths.all(p, p != ".env")', "files/read_many"), "resolved to an absolute path"),
    (with_tools("files/read_file: {args: {path: {not_pattern: '^[.]env'}}}"), "Use `not_path`"),
    (with_tools("files/read_file: {args: {path: {pattern: 'src/.*'}}}"), "Use `path`"),
    (with_tools("files/read_many: {args: {paths: {shell: [{run: ls}]}}}"), "write `argv`"),
    (with_tools("web/search: {approval: {approvers: [principal.manager]}}"), "is taken as a name"),
    (
        with_tools("web/search: {approval: {approvers: ['{principal.manger}']}}", "principals: {ann: {manager: bo}}"),
        'Did you mean "manager"?',
    ),
    (
        with_tools(
            "web/search: {when: '\"a\" in context.customer', limits: [{max: 1, per: context.custmer}], "
            "approval: {approvers: ['{context.customer}']}}"
        ),
        'Is it "customer"?',
    ),
]


def test_a_sound_config_has_no_findings_and_fits_the_json_schema(tmp_path):
    config = Config(write(tmp_path, SOUND))
    assert policy(tmp_path, "check", "--strict").stdout == "0 errors, 0 warnings.\n"
    assert policy_notices(config) == []
    assert not (tmp_path / ".capgate").exists()
    jsonschema_rs.validate(json_schema(), config.data)


@pytest.mark.parametrize(
    ("severity", "text", "message"), [*(("error", *row) for row in ERRORS), *(("warning", *row) for row in WARNINGS)]
)
def test_one_mistake_gives_one_finding(tmp_path, severity, text, message):
    write(tmp_path, text)
    [finding] = policy_json(tmp_path, "check", status=int(severity == "error"))
    assert finding["severity"] == severity
    assert message in finding["message"]


def test_every_error_comes_at_once_with_its_line(tmp_path):
    text = """\
    signer: {isuer: me}
    profils: {}
    profiles:
      p:
        ttl: 5
        tools:
          desk/read_docment: {}
          web/send:
            aproval: required
            args: {to: {pattern: "("}, bdy: any}
    forbid:
      - {tools: [web/send]}
      - {name: second, tools: [web/sent]}
    """
    write(tmp_path, text, SERVERS.replace("billing-mcp]", "billing-mcp], prefx: b"))
    lines = capgate(tmp_path, "policy", "check", status=1).stdout.splitlines()
    assert [int(line.split(":")[1]) for line in lines[:-1]] == [5, 7, 8, 11, 13, 15, 16, 16, 18, 19]
    assert lines[4].startswith('capgate.yaml:13: profiles.p.tools.desk/read_docment: "desk/read_docment" is not')
    assert lines[-1] == "10 errors, 0 warnings."


def test_a_path_in_a_remote_store_is_not_taken_for_a_file(tmp_path):
    pins = {"hub": server(get=record("path", owner=TEXT, repo=TEXT, path=TEXT))}
    write(tmp_path, with_tools("hub/get: {}"), "version: 1\nservers: {hub: {command: [hub-mcp]}}\n", pins)
    assert policy_json(tmp_path, "check") == []


def test_paths_entries_are_held_against_the_tools(tmp_path):
    write(tmp_path, with_tools("files/read_*: {}"), SERVERS.replace("[path, paths]", "[path, pahts]"))
    error, warning = policy_json(tmp_path, "check", status=1)
    assert (error["path"], error["line"]) == ("servers.files.paths.args.1", 4)
    assert 'Did you mean "paths"?' in error["message"]
    assert '"paths" of "files/read_many" looks like a path' in warning["message"]


def test_a_source_looks_like_a_path_only_in_a_tool_that_may_move_files(tmp_path):
    more = server(diff=record(source=TEXT, target=TEXT), move=record(source=TEXT, destination=TEXT))
    write(tmp_path, with_tools("files/diff: {}, files/move: {}"), pins=PINS | {"files": PINS["files"] | more})
    found = [finding["message"].partition(" looks")[0] for finding in policy_json(tmp_path, "check")]
    assert found == ['"source" of "files/move"', '"destination" of "files/move"']


def test_servers_that_are_not_pinned_or_clash_or_have_odd_schemas(tmp_path):
    write(tmp_path, with_tools("web/send: {}, web/other: {}, desk/read_ticket: {}"), pins=None)
    [finding] = policy_json(tmp_path, "check")
    assert 'Server "web" is not pinned' in finding["message"]
    policy(tmp_path, "check", "--strict", status=1)

    odd = server(send=record(to=TEXT), tag=record(value={"$ref": "https://elsewhere.example/schema"}))
    write(tmp_path, with_tools("billing/tag: {args: {value.x: any}}"), pins=PINS | {"billing": odd})
    [clash] = policy_json(tmp_path, "check", status=1)
    assert "prefix" in clash["message"]


@pytest.mark.parametrize(
    "text",
    [
        SOUND,
        "authz: {listen: '0.0.0.0:7443', ca: ca.pem, cert: a.pem, key: a.key}\nstore: ${UNSET_STORE}\nprofiles:\n",
        "authz: {address: '${UNSET_ADDRESS}'}\nservers: {desk: {builtin: desk}}\nhttp: {listen: '127.0.0.1:8080'}\n",
    ],
)
def test_a_file_with_only_some_sections_checks_cleanly(tmp_path, text):
    write(tmp_path, text, servers="version: 1\n", pins=PINS | {"desk": DEFINITIONS})
    assert policy_json(tmp_path, "check") == []


@pytest.mark.parametrize("text", ["version: 2\nnovel: 1", "- a list", "version: 1\nversion: 1", ""])
def test_a_file_that_cannot_be_judged_is_one_error(tmp_path, text):
    write(tmp_path, text, servers="")
    assert len(policy(tmp_path, "check", status=2).stderr.splitlines()) == 1


def test_notices_name_the_rules_that_cannot_work(tmp_path):
    [notice] = policy_notices(Config(write(tmp_path, with_tools("desk/read_docment: {}, web/send: {}"), pins=None)))
    assert ":9: profiles.p.tools.desk/read_docment:" in notice


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_engine_has_every_function_that_check_accepts(name):
    def runs(call):
        try:
            return Condition(f"[{call}].size() == 1").holds({"now": datetime.now(UTC)})
        except ConditionError:
            return False

    values = ("'1'", "'1s'", "now", "optional.of(1)", "0", "[]")
    forms = ("{f}({v})", "{v}.{f}()", "{v}.{f}({v})", "optional.{f}()", "optional.{f}({v})")
    forms += ("'1'.{f}({v})", "'1'.{f}({v}, {v})")
    assert any(runs(form.format(f=name, v=value)) for form in forms for value in values)


def test_the_published_schema_is_current_and_has_every_section(tmp_path):
    published = json.loads((Path(__file__).parents[2] / "capgate.schema.json").read_text())
    assert published == policy_json(tmp_path, "schema"), "Run: capgate policy schema > capgate.schema.json"
    assert set(ConfigDocument.model_fields) == set(SECTIONS)


@pytest.mark.parametrize(
    "grant", ["{aproval: required}", "{approval: null}", "{approval: {expires: 5}}", "{args: {a: anything}}"]
)
def test_the_json_schema_refuses_what_the_loader_refuses(grant):
    data, _ = parse_yaml(SERVERS + with_tools(f"web/send: {grant}"), "capgate.yaml")
    assert not jsonschema_rs.is_valid(json_schema(), data)


@pytest.mark.parametrize(
    ("condition", "more", "expected"),
    [
        ("args.count > 100", "", "denied as policy_error"),
        ("args.count > 100", ", args: {count: {min: 1, optional: true}}, other_args: any", "denied as policy_error"),
        ("args.count > 100", ", args: {count: {min: 1}}, other_args: any", None),
        ("'count' in args && args.count > 100", "", None),
        ("has(args.count) && args.count > 100", "", None),
        ("has(args.count) && args.count > 100 && args.repo == 'a'", "", None),
        ("args.?count.orValue(10) > 5", "", None),
        ("has(args.count) && args.count > 5", "", "takes 10"),
        ("has(args.count) && args.count > 5 && args.repo == 'a'", "", "takes 10"),
        ("has(args.count) && args.count > 5 && has(args.repo)", "", "takes 10"),
    ],
)
def test_a_condition_on_an_optional_argument(tmp_path, condition, more, expected):
    pins = PINS | {"billing": server(log=record("repo", repo=TEXT, count={"type": "integer", "default": 10}))}
    write(tmp_path, with_tools(f"billing/log: {{approval: {{when: {json.dumps(condition)}}}{more}}}"), pins=pins)
    messages = [finding["message"] for finding in policy_json(tmp_path, "check")]
    assert [expected in message for message in messages] == ([True] if expected else [])
