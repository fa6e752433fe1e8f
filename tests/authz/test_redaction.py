"""What `redact` keeps out of the log."""

import copy
import json

import pytest

from authz.audit.redaction import redact


@pytest.mark.parametrize(
    "arguments",
    [
        {"a": {"b": "hunter2"}},
        {"a": [{"b": "hunter2"}, [{"b": ["hunter2"]}], None]},
        {"a.b": "hunter2", "a": {"b": "hunter2"}},
        {"a": '{"b": "hunter2"}'},
    ],
    ids=["nested", "in lists", "both readings", "sent as JSON text"],
)
def test_a_secret_is_hidden_in_every_form_and_the_call_is_left_as_it_was(arguments):
    given = arguments | {"c": "x"}
    before = copy.deepcopy(given)
    kept, names = redact(given, 100, ["a.b", "absent"])
    assert "hunter2" not in json.dumps(kept)
    assert (kept["c"], names, given) == ("x", ["a.b"], before)
