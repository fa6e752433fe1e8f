"""`decide` against a naive evaluator, and the laws that it must keep."""

import copy
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from authz.core.call import Call, State
from authz.core.decide import decide
from authz.policy.policy import Policy
from tests.authz import naive
from tests.authz.deciding import NOW, OPEN_SCHEMA, TOOL, scope_of

PINS = {"s": {"t": {"name": "t", "inputSchema": OPEN_SCHEMA}}}

words = st.sampled_from(
    ["x", "X", "y", "1", "T-1", "x/y", "x/Y/x", "x/../y", "https://h.test/", "u@h.test", "u@i.test"]
)
respelt = st.sampled_from([" x", "%78", "x/%2e%2e", "7", " 0_7", "0x7", "2.50", "yes", "off", "true", '["x"]', "null"])
scalars = words | respelt | st.sampled_from([0, 1, 1.0, 2.5, 7, 1e18, True, False])
values = scalars | st.none() | st.lists(scalars | st.none() | st.lists(scalars, max_size=1), max_size=2)
globs = st.lists(
    st.lists(st.sampled_from(["x", "y", "*", "**", "x*"]), min_size=1, max_size=3).map("/".join), max_size=2
)
BOUNDS = {
    "ticket": st.just(True),
    "equals": scalars,
    "one_of": st.lists(scalars, max_size=4),
    "none_of": st.lists(scalars, max_size=2),
    "min": st.integers(0, 2),
    "max": st.integers(0, 7),
    "max_length": st.integers(0, 5),
    "pattern": st.sampled_from(["x.*", "[a-z]", ".*"]),
    "not_pattern": st.sampled_from(["y", "^x"]),
    "path": globs,
    "not_path": globs,
    "host": st.just(["h.test"]),
    "email_domain": st.just(["h.test"]),
}
single = st.one_of([st.fixed_dictionaries({name: bound}) for name, bound in BOUNDS.items()])
whole = st.fixed_dictionaries({"any_of": st.lists(single, min_size=1, max_size=2)}) | st.just({"max_items": 1})
modifiers = st.fixed_dictionaries({}, optional={"optional": st.just(True), "otherwise": st.just("ask")})
constraints = st.builds(dict.__or__, single | whole, modifiers)
conditions = st.sampled_from(list(naive.CONDITIONS))
grants = st.fixed_dictionaries(
    {},
    optional={
        "args": st.fixed_dictionaries({"a": st.lists(constraints, min_size=1, max_size=2)}),
        "other_args": st.just("any"),
        "when": conditions,
        "approval": st.fixed_dictionaries({}, optional={"when": conditions}),
    },
)
profiles = st.fixed_dictionaries({"tools": st.fixed_dictionaries({TOOL: grants}, optional={"s/*": grants})})
forbids = st.fixed_dictionaries({"name": st.just("f"), "when": conditions})
policies = st.fixed_dictionaries(
    {"profiles": st.fixed_dictionaries({"p": profiles, "q": profiles}), "forbid": st.lists(forbids, max_size=1)}
)
calls = st.lists(
    st.fixed_dictionaries({"a": values}, optional={"b": words | respelt}) | st.just({}), min_size=4, max_size=4
)

OWN = scope_of()
PARENT = scope_of(session="s-0", profile="q", tickets=("7",))


def effects_of(sections, many_arguments, lineage=(OWN,)):
    policy = Policy(sections, PINS)
    return [decide(policy, lineage, Call(TOOL, arguments), State(), NOW).effect for arguments in many_arguments]


def allows_no_more(narrower, wider):
    return all(naive.worst(pair) == pair[0] for pair in zip(narrower, wider, strict=True))


def test_decide_agrees_with_the_naive_evaluator_on_each_constraint():
    seen = Counter()

    @settings(max_examples=600)
    @given(constraints, st.lists(values, min_size=6, max_size=6))
    def agree(constraint, many):
        sections = {"profiles": {"p": {"tools": {TOOL: {"args": {"a": [constraint]}}}}}, "forbid": []}
        effects = effects_of(sections, [{"a": value} for value in many])
        assert effects == [naive.judge(sections, [OWN], TOOL, {"a": value}) for value in many]
        seen.update(effects)

    agree()
    assert min(seen[effect] for effect in ("allow", "pending", "deny")) >= 50


def test_decide_agrees_with_the_naive_evaluator_on_every_pair_of_spellings():
    pool = [0, 1, 7, 2.5, True, False, "", "x", " x", "./x", "X", "7", "07", "0_7", "0x7", "2.5", "2.50", "on", "true"]
    for listed in pool:
        sections = {"profiles": {"p": {"tools": {TOOL: {"args": {"a": [{"none_of": [listed]}]}}}}}, "forbid": []}
        many = [{"a": value} for value in pool]
        assert effects_of(sections, many) == [naive.judge(sections, [OWN], TOOL, each) for each in many], listed


def test_decide_agrees_with_the_naive_evaluator_on_whole_policies():
    seen = Counter()

    @settings(max_examples=250)
    @given(policies, calls, st.sampled_from([(OWN,), (OWN, PARENT)]))
    def agree(sections, many, lineage):
        effects = effects_of(sections, many, lineage)
        assert effects == [naive.judge(sections, lineage, TOOL, arguments) for arguments in many]
        seen.update(effects)

    agree()
    assert min(seen[effect] for effect in ("allow", "pending", "deny")) >= 20


@given(grants, constraints, constraints, calls)
def test_invariant_authority_only_narrows_when_a_constraint_is_added(grant, first, added, many):
    grant.setdefault("args", {"a": [first]})
    narrower = copy.deepcopy(grant)
    narrower["args"]["a"].append(added)
    before, after = ({"profiles": {"p": {"tools": {TOOL: each}}}} for each in (grant, narrower))
    assert allows_no_more(effects_of(after, many), effects_of(before, many))


@given(policies, forbids, calls)
def test_invariant_authority_only_narrows_with_an_ancestor_or_a_forbid(sections, forbid, many):
    alone = effects_of(sections, many)
    assert allows_no_more(effects_of(sections, many, (OWN, PARENT)), alone)
    assert allows_no_more(effects_of(sections | {"forbid": [*sections["forbid"], forbid]}, many), alone)


@given(policies, calls)
def test_the_order_of_the_rules_changes_no_effect(sections, many):
    def backwards(node):
        if isinstance(node, dict):
            return {key: backwards(node[key]) for key in reversed(node)}
        return [backwards(item) for item in reversed(node)] if isinstance(node, list) else node

    assert effects_of(backwards(sections), many) == effects_of(sections, many)
