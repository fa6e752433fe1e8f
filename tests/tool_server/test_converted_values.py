"""No spelling gets a withheld value to a real server on the Python or the TypeScript SDK."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.programs import NODE_PEERS, node_package
from tests.tool_server.harness import Site, reason

HERE = Path(__file__).parent
ACCOUNT = "0000000a-0000-4000-8000-00000000000b"


def value_is(constraint):
    return {"args": {"value": constraint}}


GRANTS = {
    "branches": value_is({"none_of": ["main"]}),
    "anything": {},
    "options": {"when": "type(args.value) == string || !args.value.force"},
    "maybe": value_is({"max_length": 20}),
    "content": value_is({"none_of": ["main"]}),
    "optional_content": {},
    "nested": {},
    "port": value_is({"none_of": [22]}),
    "guarded_port": {"when": "args.value != 22"},
    "forbidden_port": {},
    "short": value_is({"max_length": 3}),
    "force": value_is({"none_of": [True]}),
    "amount": value_is({"none_of": [0]}),
    "account": value_is({"none_of": [ACCOUNT]}),
    "branch": value_is({"none_of": ["main"]}),
    "command": value_is({"not_pattern": "^rm "}),
    "key": value_is({"not_path": ["secret/**"]}),
    "delete": value_is({"seen_in": {"tool": "s/search", "field": "ids"}}),
    "search": {},
}
FORBID = [{"name": "no-ssh", "tools": ["s/forbidden_port"], "when": "args.value == 22"}]

# The tool, and what is sent.
REFUSED = [
    ("branches", '["main"]'),
    ("branches", ' [ "\\u006dain" ]\n'),
    ("anything", '{"a": 1}'),
    ("options", '{"force": true}'),
    ("maybe", "null"),
    *(("port", value) for value in ("22", " 22 ", "2_2", "22.0", "+022", "0x16", "2.2e1")),
    ("guarded_port", "22"),
    ("forbidden_port", " 22"),
    ("short", "9e9"),
    *(("force", value) for value in ("true", "yes", "1", "ON")),
    ("amount", "0.00"),
    ("account", ACCOUNT.upper().replace("-", "")),
    ("branch", " main\n"),
    ("command", " rm -r x"),
    ("key", " secret/a"),
    ("delete", 1.2345678901234568e18),
]
# The tool, what is sent, and what the tool gets.
HONEST = [
    ("branches", "dev", "dev"),
    ("branches", ["dev"], ["dev"]),
    ("branches", "[draft] fix [x]", "[draft] fix [x]"),
    ("content", '["main"]', '["main"]'),
    ("content", "null", "null"),
    ("optional_content", '{"a": 1}', '{"a": 1}'),
    ("nested", {"body": '{"a": 1}'}, {"body": '{"a": 1}'}),
    ("port", "8080", 8080),
    ("port", "http", "http"),
    ("guarded_port", "8080", 8080),
    ("forbidden_port", 8080, 8080),
    ("force", "no", False),
    ("branch", " dev", "dev"),
    ("delete", 7, 7),
]


def server_on(sdk, folder):
    if sdk == "typescript":
        node_package("zod")
        return {"command": ["node", str(HERE / "converting_server.mjs"), str(NODE_PEERS), str(folder / "got.jsonl")]}
    return {"command": [sys.executable, str(shutil.copy(HERE / "converting_server.py", folder))]}


@pytest.fixture(scope="module", params=["python", "typescript"])
async def send(request, authz, tmp_path_factory):
    """Calls a tool, and gives the decision's reason with all that reached the tool."""
    folder = tmp_path_factory.mktemp(request.param)
    log = folder / "got.jsonl"
    grants = {f"s/{name}": grant for name, grant in GRANTS.items()}
    site = await Site.create(authz, folder, {"s": server_on(request.param, folder)}, grants, forbid=FORBID)
    async with site.session() as session:

        async def call(tool, value):
            log.write_text("")
            result = await session.call_tool(tool, {"value": value})
            return reason(result), [json.loads(line) for line in log.read_text().splitlines()]

        assert reason(await session.call_tool("search")) == "allowed"
        yield call


@pytest.mark.parametrize(("tool", "value"), REFUSED)
async def test_invariant_checked_is_executed_so_another_spelling_reaches_no_tool(send, tool, value):
    why, got = await send(tool, value)
    assert got == []
    assert why in ("invalid_arguments", "argument_not_allowed", "condition_failed", "forbidden")


@pytest.mark.parametrize(("tool", "value", "arrives"), HONEST)
async def test_an_honest_call_still_arrives(send, tool, value, arrives):
    assert await send(tool, value) == ("allowed", [arrives])
