"""`seen_in` over a result's text, `typed`, and what a session stores for them."""

import json

import pytest

from authz.core.call import Call
from authz.core.memory import Memory, session_key
from authz.core.provenance import seen_values, typed_values
from authz.formats.fields import fingerprint
from authz.policy.globs import Files
from authz.policy.policy import Policy
from authz.vocabulary import limits
from capgate.policy.simulator import Simulator
from tests.authz.deciding import NOW, OPEN_SCHEMA, from_yaml, policy_of, scope_of, verdict_of


class Mail:
    def __init__(self, constraint):
        tools = {"s/read": {}, "s/send": {"args": {"a": from_yaml(constraint)}}}
        pins = {"s": {name: {"name": name, "inputSchema": OPEN_SCHEMA} for name in ("read", "send")}}
        self.policy, self.simulator = Policy({"profiles": {"p": {"tools": tools}}}, pins), Simulator()
        self.simulator.admit(scope_of(tools=tuple(tools)))
        self.simulator.admit(scope_of(session="child", tools=tuple(tools)), "s-1")

    def verdict(self, tool, arguments, session="s-1"):
        return self.simulator.situation(self.policy, session, Call(tool, arguments), NOW).judge().verdict

    def read(self, result, **arguments):
        verdict = self.verdict("s/read", arguments)
        assert verdict.effect == "allow"
        self.simulator.see("s-1", "s/read", seen_values(json.dumps(result).encode(), verdict.watched))

    def passing(self, *values, session="s-1"):
        return [each for each in values if self.verdict("s/send", {"a": each}, session).effect == "allow"]


def test_only_the_results_of_calls_that_meet_the_condition_count():
    mail = Mail("""{seen_in: {tool: s/read, when: 'args.a == "team"'}}""")
    mail.read([{"from": {"name": "(Bob)", "id": 7}}, "Ask carol@a.example."], a="team")
    mail.read("Ask eve@b.example.", a="spam")
    mail.read("Ask max@b.example.")
    trusted = ["(Bob)", 7, "carol@a.example"]
    assert mail.passing(*trusted, "eve@b.example", "max@b.example", "", True) == trusted
    assert "carol" not in str(mail.simulator.memory)


def test_prompts_add_up_and_a_sub_agents_never_count():
    mail = Mail("typed")
    for session, prompt in (("s-1", "Mail bob@a.example"), ("s-1", "Thanks"), ("child", "Mail eve@b.example")):
        mail.simulator.start_turn(mail.policy, session, [], NOW, typed_values(prompt))
    assert mail.passing("bob@a.example", "eve@b.example", session="child") == ["bob@a.example"]
    assert "bob" not in str(mail.simulator.memory)


def test_a_full_memory_writes_little_and_keeps_what_it_saw_last():
    mail, most = Mail("{seen_in: {tool: s/read, field: id}}"), limits.SEEN_VALUES_PER_FIELD
    mail.read({"id": list(range(most))})
    memory = Memory(mail.simulator.memory)
    memory.see("s-1", "s/read", {"id": [fingerprint("new")]})
    assert len(str(memory.changes)) < len(str(mail.simulator.memory)) / 20
    mail.read({"id": [0, *range(most, most + most // 2)]})
    assert mail.passing(0, 1, most - 1, most) == [0, most - 1, most]


def test_values_that_an_earlier_release_stored_still_count():
    mail = Mail("{seen_in: {tool: s/read, field: id}}")
    mail.simulator.memory[session_key("s-1", "seen session s/read id")] = [fingerprint(1), fingerprint(2)]
    mail.read({"id": 3})
    assert mail.passing(1, 2, 3, 4) == [1, 2, 3]


@pytest.mark.parametrize(
    ("url", "effect"),
    [
        *((url, "allow") for url in ("www.a.example/b", "www.a.example:8080", "https://www.a.example")),
        *((url, "deny") for url in ("www.a.example@b.example", "//www.a.example", "ftp://www.a.example")),
        *((url, "deny") for url in ("b.example/www.a.example", "www.a.example://b.example", "www.a.example\\.b")),
    ],
)
def test_a_host_may_come_with_no_scheme(url, effect):
    assert verdict_of(policy_of("args: {a: {host: [www.a.example], scheme: optional}}"), {"a": url}).effect == effect


def test_a_denied_path_is_given_its_real_cause():
    assert "`paths`" in verdict_of(policy_of("args: {a: {not_path: ['**/.env']}}"), {"a": "/r/a"}).cause
    in_second_root = verdict_of(policy_of("args: {a: {path: ['**']}}"), {"a": "/second/a"}, files=Files("/r", ("a",)))
    assert "outside the first root" in in_second_root.cause


def test_a_long_result_is_cut_between_words():
    mail = Mail("{seen_in: {tool: s/read}}")
    mail.read("first " + "a" * limits.REPORTED_RESULT_BYTES + " last")
    assert mail.passing("first", "last") == ["first"]


def typed(prompt, value, constraint="typed", **call):
    memory = Memory({})
    memory.note_typed("s-1", typed_values(prompt))
    memory.choose("s-1", [fingerprint(prompt)])
    return verdict_of(policy_of(f"args: {{a: {constraint}}}"), {"a": value}, memory=memory.changes, **call).effect


URL = "https://docs.example/guide"
AROUND_A_URL = ["%s…", "%s—it", "url:%s", "URL=%s", "%s👍", "<%s|text>", "请看%s。", "看\uff08%s\uff09", "[x](%s)."]


@pytest.mark.parametrize(
    ("prompt", "value"),
    [
        *((form % URL, URL) for form in AROUND_A_URL),
        ("Https://Docs.example/guide", URL),
        ("See www.a.example/guide.", "https://www.a.example/guide"),
        ("Open https://docs.example.", "https://docs.example/"),
        ("run `git add .`", "git add ."),
        *((prompt, "src/calc.py") for prompt in ("@src/calc.py", "at src/calc.py:12:3,", "src/calc.py's bug")),
        *(("issue #42.", value) for value in ("42", 42)),
        *((prompt, "bob@a.example") for prompt in ("to:bob@a.example", "mailto:bob@a.example", "Bob@A.example")),
    ],
)
def test_a_value_stands_in_a_prompt_as_people_type_it(prompt, value):
    assert typed(prompt, value) == "allow"


@pytest.mark.parametrize(
    ("prompt", "value"),
    [
        (f"https://b.example/?to={URL}", URL),
        (f"b.example/?to={URL}", URL),
        ("https://docs.example/Guide", URL),
        ("docs.example/guide", "http://docs.example/guide"),
        ("Edit setup.py", "https://setup.py"),
        ("https://docs.example:8080", "https://docs.example"),
        ("Run git add. Then stop", "git add ."),
        ("fix my.app/Contents", "https://my.app/Contents"),
        ('rm -r "/srv/my old files"', 'rm -r "/srv/my"'),
        *((prompt, "/srv/") for prompt in ("/srv/…/tmp", "/srv/📁old")),
        ("pay 1\uff0c000", 1),
        ("P@ssW0rd", "p@ssw0rd"),
        ("\u212aim@a.example", "kim@a.example"),
        ("at 10:30", "10"),
        ("https://bob@a.example", "bob@a.example"),
    ],
)
def test_a_part_or_a_variant_that_means_something_else_does_not_stand(prompt, value):
    assert typed(prompt, value) == "deny"


@pytest.mark.parametrize("constraint", ["typed", "chosen"])
def test_a_file_may_be_named_from_the_root(constraint):
    files = Files("/r", ("a",))
    for name in ("src/a.py", "./src/a.py", "/r/src/a.py"):
        assert typed(name, "/r/src/a.py", constraint, files=files) == "allow"
    for other in ("/second/src/a.py", "/r/lib/src/a.py", "/src/a.py"):
        assert typed("src/a.py", other, constraint, files=files) == "deny"
    assert typed("src/a.py", "/r/src/a.py", constraint) == "deny"


def test_a_word_of_prose_names_no_file():
    assert typed("check the credentials", "/r/credentials", files=Files("/r", ("a",))) == "deny"
