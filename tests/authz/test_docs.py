"""The reference pages say what the code does."""

import json
import re

import pytest

from authz.core.call import Call, State
from authz.core.decide import decide
from authz.core.memory import Memory
from authz.core.provenance import typed_values
from authz.formats.times import parse_duration
from authz.lint.hazards import find_hazards
from authz.policy import model
from authz.policy.policy import Policy
from authz.v1 import decision_pb2
from authz.vocabulary import limits
from authz.vocabulary.reasons import Outcome, Reason, denial_text
from tests.authz.deciding import NOW, from_yaml, policy_of, scope_of, verdict_of
from tests.authz.sample import PINS
from tests.manual.pages import PAGES, rows

POLICY, LIMITS, AUTHORS, AUDIT = (PAGES[f"docs/{name}.md"] for name in ("policy", "limits", "tool-authors", "audit"))
EXAMPLES = re.findall(r"```yaml\n(.*?)```", POLICY, re.DOTALL)


def names(page, heading):
    return {row[0].partition(":")[0] for row in rows(page, heading)}


def number_of(name, text):
    if name.endswith("_SECONDS"):
        return parse_duration(text)
    digits, _, unit = text.partition(" ")
    return int(digits.replace(",", "")) * {"": 1, "KiB": limits.KIB, "MiB": limits.MIB}[unit]


def test_the_table_of_limits_is_the_module():
    constants = {name: value for name, value in vars(limits).items() if name.isupper() and "_" in name}
    assert {name: number_of(name, text) for name, text, *_ in rows(LIMITS, "name")} == constants


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_each_example_is_a_sound_policy(example):
    policy = Policy(from_yaml(example), {"desk": PINS["desk"]})
    assert list(find_hazards(policy)) == []


def test_the_denial_that_is_shown_is_what_the_first_example_gives():
    policy, call = Policy(from_yaml(EXAMPLES[0]), PINS), Call("desk/read_document", {"path": "private/a"})
    verdict = decide(policy, [scope_of(profile="support", tools=(call.tool,))], call, State(), NOW)
    assert denial_text(verdict.reason, verdict.cause) in POLICY


@pytest.mark.parametrize("kind", [model.Profile, model.Grant, model.Budget, model.Limit])
def test_every_key_has_its_row(kind):
    assert names(POLICY, f"{kind.__name__.lower()} key") == set(kind.model_fields)


def test_every_constraint_reason_rpc_and_outcome_has_its_row():
    constraints = {name.lstrip("{") for name in names(POLICY, "constraint") | names(POLICY, "modifier")}
    assert constraints == set(model.Constraint.model_fields)
    assert names(POLICY, "reason") == set(Reason)
    assert names(AUTHORS, "RPC") == set(decision_pb2.DESCRIPTOR.services_by_name["DecisionService"].methods_by_name)
    assert names(AUDIT, "outcome") == set(Outcome)


@pytest.mark.parametrize("row", rows(POLICY, "constraint"), ids=lambda row: row[0])
def test_each_constraint_passes_and_fails_what_it_is_said_to(row):
    constraint, _, passes, fails = row
    policy = policy_of(f"args: {{a: {constraint}}}")
    for value, effect in ((passes, "allow"), (fails, "deny")):
        assert not value or verdict_of(policy, {"a": json.loads(value)}).effect == effect


@pytest.mark.parametrize("row", rows(POLICY, "under none_of"), ids=lambda row: row[0])
def test_none_of_withholds_the_spellings_that_it_is_said_to(row):
    policy = policy_of({"args": {"a": {"none_of": [json.loads(row[0])]}}})
    for values, effect in zip(row[1:], ("deny", "allow"), strict=True):
        assert {verdict_of(policy, {"a": json.loads(value)}).effect for value in values.split("`, `")} == {effect}


@pytest.mark.parametrize("row", rows(POLICY, "glob"), ids=lambda row: row[0])
def test_each_glob_matches_what_it_is_said_to(row):
    policy = policy_of({"args": {"a": {"path": row[:1]}}})
    for paths, effect in zip(row[1:], ("allow", "deny"), strict=True):
        assert {verdict_of(policy, {"a": path}).effect for path in paths.split("`, `")} == {effect}


@pytest.mark.parametrize("row", rows(POLICY, "in the text"), ids=lambda row: row[0])
def test_values_stand_in_a_text_as_they_are_said_to(row):
    memory = Memory({})
    memory.note_typed(scope_of().session, typed_values(row[0]))
    policy = policy_of("args: {a: typed}")
    for values, effect in zip(row[1:], ("allow", "deny"), strict=True):
        for value in values.split("`, `"):
            assert verdict_of(policy, {"a": json.loads(value)}, memory=memory.changes).effect == effect, value
