from xml.etree import ElementTree

import pytest

from tests.policy_tools.support import SERVERS, policy, policy_json, with_tools, write_project
from tests.support.cli import capgate

POLICY = """
principals:
  alice: {department: support}
profiles:
  support:
    budget: {duration: 60d}
    tools:
      desk/read_ticket:
        args: {ticket_id: ticket}
        when: resource.department == principal.department
      desk/request_export:
        approval: {deferred: true, approvers: [bob, carol], count: 2}
      files/read_file:
        args: {path: {path: ["public/**"]}}
      billing/refund:
        args: {amount: {max: 100, otherwise: ask}, customer: {equals: "{context.customer}", optional: true}}
        limits: [{sum: amount, max: 300, per: ticket, window: 30d}]
      web/search: {marks: [untrusted]}
      web/fetch:
        args: {id: [{seen_in: {tool: web/search, field: hits.id, scope: latest}}, chosen]}
      web/send:
        approval: {when: "'untrusted' in session.labels"}
  reader:
    budget: {turns: 1, calls_per_turn: 2}
    tools:
      web/*: {}
forbid:
  - {name: weekends, tools: [web/send], when: "now.getDayOfWeek() == 0"}
"""
HEAD = """\
version: 1
grant: {profile: support, principal: alice, tickets: [T-100], context: {customer: c1}}
cases:
"""
CASES = """\
  - {name: own ticket, call: desk/read_ticket, args: {ticket_id: T-100}, facts: {department: support}, expect: allow}
  - {name: other ticket, call: desk/read_ticket, args: {ticket_id: T-200}, expect: deny, reason: ticket_out_of_scope}
  - name: other department
    grant: {tickets: [T-200]}
    call: desk/read_ticket
    args: {ticket_id: T-200}
    facts: {department: finance}
    expect: deny
    rule: profiles.support.tools.desk/read_ticket
  - name: paths are resolved
    steps:
      - {call: files/read_file, args: {path: ./private/../public/a}, expect: allow}
      - {call: files/read_file, args: {path: public/../private/a}, expect: deny}
      - {call: files/read_file, args: {path: ../capgate.yaml}, expect: deny}
      - {call: files/read_file, args: {path: public/link/a}, expect: deny}
  - name: a deferred call needs two people, and runs once
    steps:
      - &export {call: desk/request_export, args: {path: a, destination: b}, expect: pending}
      - {approve: mallory, expect: deny}
      - approve: bob
      - *export
      - approve: carol
      - {<<: *export, expect: allow, reason: approved}
      - *export
      - reject: bob
      - {<<: *export, expect: deny, reason: approval_rejected}
  - name: a limit spans the sessions of a ticket, for its window
    sessions: {later: {principal: bob}}
    steps:
      - {call: billing/refund, args: {amount: 1, customer: c2}, expect: deny}
      - {call: billing/refund, args: {amount: 150}, expect: pending}
      - {call: billing/refund, args: {amount: 100, customer: c1}, repeat: 3, expect: allow}
      - {call: billing/refund, args: {amount: 1}, session: later, expect: deny, reason: budget_exhausted}
      - wait: 31d
      - {call: billing/refund, args: {amount: 1}, session: later, expect: allow}
      - wait: 30d
      - {call: billing/refund, args: {amount: 1}, expect: deny, rule: profiles.support.budget.duration}
  - name: seen and chosen
    steps:
      - {call: web/search, args: {query: q}, result: {hits: [{id: a}, {id: b}]}, expect: allow}
      - {call: web/fetch, args: {id: a}, expect: deny}
      - turn: [a, c]
      - {call: web/fetch, args: {id: c}, expect: deny}
      - {call: web/fetch, args: {id: a}, expect: allow}
      - {call: web/search, args: {query: q}, expect: allow}
      - {call: web/fetch, args: {id: a}, expect: deny}
  - name: a sub-agent marks its parent, and has its own budget
    time: 2026-03-02T09:00Z
    sessions: {helper: {parent: main, profile: reader}}
    steps:
      - {call: web/send, args: {to: a}, expect: allow}
      - {turn: [], session: helper}
      - {call: web/search, args: {query: q}, session: helper, repeat: 2, expect: allow}
      - {call: web/search, args: {query: q}, session: helper, expect: deny, reason: budget_exhausted}
      - {turn: [], session: helper, expect: deny}
      - {call: web/send, args: {to: a}, expect: pending}
  - {name: on a Sunday, time: 2026-03-01, call: web/send, args: {to: a}, expect: deny, rule: forbid.weekends}
"""


@pytest.fixture
def project(tmp_path):
    write_project(tmp_path, POLICY)
    (tmp_path / "project/public").mkdir(parents=True)
    (tmp_path / "project/public/link").symlink_to("../private")
    return tmp_path


def write_cases(project, cases):
    (project / "capgate.test.yaml").write_text(HEAD + cases)


def test_cases_with_memory_pass_and_cover_the_policy(project):
    write_cases(project, CASES)
    output = capgate(project, "policy", "test", "--strict").stdout
    assert output.endswith("9 cases, 0 failed; 22 of 22 grants and rules covered.\n")
    assert not (project / ".capgate").exists()


def test_uncovered_grants_and_rules_are_listed(project):
    write_cases(project, "".join(CASES.splitlines(keepends=True)[:2]))
    uncovered = {each["path"] for each in policy_json(project, "test")["uncovered"]}
    ticket = "profiles.support.tools.desk/read_ticket"
    assert {f"{ticket}.when", "profiles.reader.tools.web/*", "forbid.0"} <= uncovered
    assert not {ticket, f"{ticket}.args.ticket_id"} & uncovered
    policy(project, "test", "--strict", status=1)


@pytest.mark.parametrize(
    ("case", "failure"),
    [
        ("call: billing/refund, args: {amount: 101}, expect: allow", "Expected allow, but got pending"),
        ("call: web/fetch, args: {id: a}, expect: deny, reason: forbidden", "but got deny (argument_not_allowed)"),
        ("call: web/fetch, args: {id: a}, expect: deny, rule: profiles.sup", "Expected deny at profiles.sup,"),
        ("call: billing/refund, args: {amount: 100}, repeat: 5, expect: allow", "In round 4:"),
        ("call: web/fetsh, expect: deny", 'Did you mean "web/fetch"? If that is meant, add `reason: tool_not_granted`'),
        ("call: web/fetch, args: {ib: a}, expect: deny", "add `reason: invalid_arguments`"),
        ("call: desk/read_ticket, args: {ticket_id: T-100}, expect: deny", "give the call its `facts`"),
        ("approve: bob", "has made no request"),
        ("grant: {profile: suport}, turn: []", 'Did you mean "support"?'),
        ("sessions: {c: {parent: main, tickets: [T-2]}}, turn: [], session: c", "cannot pass it on"),
    ],
)
def test_a_failure_says_what_happened(project, case, failure):
    write_cases(project, f"  - {{name: it, {case}}}\n")
    [result] = policy_json(project, "test", status=1)["cases"]
    assert (result["passed"], result["line"]) == (False, 4)
    assert failure in result["failure"]


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("call: web/search", "Say what should happen"),
        ("call: web/search, expect: allowed", "should be 'allow', 'deny' or 'pending'"),
        ("call: web/search, expect: deny, reason: forbiden", 'Did you mean "forbidden"?'),
        ("call: web/search, turn: [], expect: deny", "exactly one of"),
        ("wait: 1h, args: {}", "`args` does not go with `wait`"),
        ("expect: deny, steps: [{wait: 1h}]", "`expect` belongs to a step"),
        ("steps: [{turn: [], session: mian}]", 'Did you mean "main"?'),
        ("turn: [], sessions: {a: {parent: a}}", "is not `main` or a session above"),
        ("turn: [], time: tomorrow", "is not a time"),
        ("grant: {}", "A case has a `call`, or `steps`"),
    ],
)
def test_a_malformed_case_is_an_error_with_its_line(project, case, message):
    write_cases(project, f"  - {{name: it, {case}}}\n")
    error = policy(project, "test", status=2).stderr
    assert "capgate.test.yaml:4: cases.0" in error
    assert message in error


def test_a_root_whose_variable_is_unset_fails_the_case(project):
    write_project(project, POLICY, SERVERS.replace("./project", '"${UNSET_ROOT}"'))
    write_cases(project, "  - {name: it, call: files/read_file, args: {path: private/a}, expect: deny}\n")
    assert "${UNSET_ROOT} is not set" in policy(project, "test", status=1).stdout


def test_a_fault_in_the_config_is_one_error_and_no_failed_case(project):
    write_project(project, POLICY, SERVERS.replace("builtin: desk", "builtin: Desk"))
    write_cases(project, CASES)
    assert "servers.desk.builtin" in policy(project, "test", status=2).stderr


def test_junit_holds_each_case_and_keeps_text_as_text(project):
    write_cases(project, '  - {name: "<a> & \\x1b", turn: []}\n  - {name: b, call: web/fetch, expect: allow}\n')
    assert "\x1b" not in policy(project, "test", "--junit", project / "report.xml", status=1).stdout
    root = ElementTree.parse(project / "report.xml").getroot()
    assert root.attrib == {"tests": "2", "failures": "1"}
    assert [(case.get("name"), len(case)) for case in root.iter("testcase")] == [("<a> & \\u001b", 0), ("b", 1)]


def test_cases_take_attributes_groups_and_prompts(tmp_path):
    approval = "{when: 'false', approvers: ['group:{principal.team}']}"
    grant = f"web/send: {{args: {{to: {{typed: true, otherwise: ask}}}}, approval: {approval}}}"
    write_project(tmp_path, with_tools(grant))
    (tmp_path / "capgate.test.yaml").write_text("""
version: 1
grant: {profile: p, attributes: {team: north}}
cases:
  - name: typed, or approved by the team
    steps:
      - {turn: [], prompt: Write to a@b.example.}
      - {call: web/send, args: {to: a@b.example}, expect: allow}
      - {call: web/send, args: {to: c@b.example}, expect: pending}
      - {approve: bob, groups: [south], expect: deny}
      - {approve: bob, groups: [north]}
      - {call: web/send, args: {to: c@b.example}, expect: allow, reason: approved}
""")
    policy(tmp_path, "test")
    explained = policy_json(
        tmp_path, "explain", "web/send", '{"to": "c"}', "--profile", "p", "--attributes", '{"team": "x"}'
    )
    assert explained["approvers"] == ["group:x"]


def test_cases_approve_for_the_session_and_see_what_is_observed(tmp_path):
    write_project(
        tmp_path,
        with_tools(
            "web/search: {approval: {reuse: session}}",
            "  q: {mode: observe, tools: {web/search: {approval: required}}}",
        ),
    )
    (tmp_path / "capgate.test.yaml").write_text("""
version: 1
grant: {profile: p}
cases:
  - name: for the session
    steps:
      - {call: web/search, args: {query: a}, expect: pending}
      - {approve: bob, for_session: true}
      - {call: web/search, args: {query: b}, expect: allow, reason: approved}
      - {reject: bob}
      - {call: web/search, args: {query: c}, expect: pending}
  - {name: held, grant: {profile: q}, call: web/search, args: {query: a}, expect: allow, would: pending}
  - {name: denied, grant: {profile: q}, call: web/search, args: {query: a}, expect: allow, would: deny}
  - {name: enforced, grant: {profile: q}, call: web/search, args: {query: a}, expect: pending}
""")
    for options, passed in (([], [True, True, False, False]), (["--enforce"], [True, False, False, True])):
        assert [case["passed"] for case in policy_json(tmp_path, "test", *options, status=1)["cases"]] == passed
