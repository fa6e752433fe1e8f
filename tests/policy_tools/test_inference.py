"""What `suggest` writes must allow the calls that it saw, and read no value of theirs as syntax."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from authz.config.yamlparse import parse_yaml
from authz.core.call import Call, State
from authz.formats import ijson
from authz.policy.globs import Files
from authz.policy.policy import Policy
from authz.token.claims import Scope
from authz.vocabulary.reasons import Effect
from capgate.policy.inference import Sample, infer_args
from capgate.policy.simulator import Situation
from capgate.yamltext import block
from tests.policy_tools.support import PINS

TOOLS = Policy({}, PINS).definitions
SCOPE = Scope(
    session="s",
    issuer="capgate",
    principal="alice",
    profile="p",
    tickets=("T-1",),
    tools=tuple(TOOLS),
    context={"customer": ("c1",)},
    started=0,
)
FILES = Files("/root", ("path", "paths"))

AWKWARD = ["*", "**", "{ticket}", "{x}", "{a,b}", "\n", "\\", "'", '"', ": ", " #", "null", "007", "~", "\u202e", "\0"]
texts = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=2), max_size=3).map("".join)
scalars = st.none() | st.booleans() | st.integers(-9, 9) | st.floats(-1e15, 1e15) | texts
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2))
edits = st.lists(st.fixed_dictionaries({"old": texts, "new": texts}), max_size=2)
paths = texts.map(lambda name: f"/root/{name}x").filter(lambda path: not {"", ".", ".."} & set(path[1:].split("/")))


def suggested(tool, calls, with_room=False):
    """Whether a call is allowed under the grant for `calls`, once that has been written and read again."""
    args = infer_args(TOOLS[tool], [Sample(call, SCOPE, FILES) for call in calls], with_room)
    text = "\n".join(block({"profiles": {"p": {"tools": {tool: {"args": args}}}}}))
    assert text.replace("\n", "").isprintable()
    policy = Policy(parse_yaml(text, "suggested")[0], PINS)

    def allows(arguments):
        verdict = Situation(policy, [SCOPE], Call(tool, arguments, files=FILES), State(), 0).judge().verdict
        return verdict.effect is Effect.ALLOW

    return allows


@settings(max_examples=50)
@given(
    st.tuples(
        st.just("billing/tag"), st.lists(st.fixed_dictionaries({}, optional={"value": values}), min_size=1, max_size=3)
    )
    | st.tuples(
        st.just("files/edit_file"),
        st.lists(st.fixed_dictionaries({"path": paths, "edits": edits}), min_size=1, max_size=3),
    )
)
def test_every_call_that_was_seen_is_allowed(seen):
    tool, calls = seen
    assert all(map(suggested(tool, calls), calls))
    assert all(map(suggested(tool, calls, with_room=True), calls))


def test_tomorrows_work_passes_in_todays_folders():
    def edit(path, *texts):
        return {"path": f"/root/{path}", "edits": [{"old": text, "new": f"{text}!"} for text in texts]}

    allows = suggested("files/edit_file", [edit("src/a.py", "x"), edit("README.md", "y")], with_room=True)
    assert allows(edit("src/new/b.py", "other", "lines"))
    assert not any(allows(edit(path, "x")) for path in (".env", "private/a"))


@given(st.lists(scalars, max_size=4))
def test_yaml_reads_back_as_the_same_value(items):
    assert ijson.dump(parse_yaml("\n".join(block({"a": items})), "a")[0]) == ijson.dump({"a": items})


@pytest.mark.parametrize(
    ("seen", "like", "unlike"),
    [
        ([{"path": "/root/*"}], [], [{"path": "/root/a"}]),
        ([{"path": "/root/**"}, {"path": "/root/b"}], [], [{"path": "/root/a/b"}]),
        ([{"path": "/root/{ticket}"}], [], [{"path": "/root/T-1"}]),
        ([{"path": "/other/a"}], [], [{"path": "/root/other/a"}]),
        ([{"path": f"/root/a/{n}"} for n in range(30)], [{"path": "/root/a/b"}], [{"path": "/root/a/b/c"}]),
        ([{"value": "{principal}"}], [], [{"value": "alice"}]),
        ([{"value": "{a}.*\n"}], [], [{"value": "{a}b\n"}, {"value": "{a}.*"}]),
        ([{"value": 1}, {"value": 5}], [{"value": 3}], [{"value": 6}, {"value": True}, {}]),
        ([{"value": "a" * 200}], [{"value": "b"}], [{"value": "a" * 201}]),
        ([{"value": ["a"]}, {}], [], [{"value": ["a", "a"]}, {"value": ["b"]}, {"extra": {}}]),
    ],
)
def test_no_more_is_allowed_than_was_seen(seen, like, unlike):
    allows = suggested("files/read_file" if "path" in seen[0] else "billing/tag", seen)
    assert all(map(allows, seen + like))
    assert not any(map(allows, unlike))


@pytest.mark.parametrize(
    ("value", "constraint"),
    [("T-1", "ticket"), ("alice", {"equals": "{principal}"}), ("c1", {"equals": "{context.customer}"})],
)
def test_a_value_that_the_token_had_is_tied_to_the_token(value, constraint):
    assert infer_args(TOOLS["billing/tag"], [Sample({"value": value}, SCOPE, FILES)]) == {"value": constraint}
