"""Conditions mean what the CEL specification, and the manual, say."""

import json
import re

import pytest

from tests.authz.deciding import policy_of, verdict_of
from tests.manual.pages import PAGES, rows

CONDITIONS = PAGES["docs/conditions.md"]


@pytest.mark.parametrize("row", rows(CONDITIONS, "condition"), ids=lambda row: row[0])
def test_each_condition_gives_what_it_is_said_to(row):
    arguments = json.loads(re.search("With the arguments `(.*?)`", CONDITIONS)[1])
    policy = policy_of({"when": row[0]}, {"properties": {name: {} for name in arguments}})
    expected = {"true": "allowed", "false": "condition_failed", "error": "policy_error"}[row[1]]
    assert verdict_of(policy, arguments).reason == expected
