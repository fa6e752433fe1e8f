"""No spelling gets a withheld value to a real server on the Python or the TypeScript SDK."""

import asyncio
import json
import shutil
import socket
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import pytest

from tests.support.authz import running_authz
from tests.support.programs import NODE_PEERS, free_port, node_package
from tests.support.waiting import eventually
from tests.tool_server.harness import Site, reason, write_config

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
    "forbidden_id": {},
    "moment": {"when": "args.value != '2026-01-01T00:00:00Z'"},
    "recipient": {"args": {"value.email": {"email_domain": ["a.example"]}}, "other_args": "any"},
    "push": {"args": {"value.branch": {"none_of": ["main"], "optional": True}}},
    "public_url": value_is({"pattern": r"https://a\.example/pub/.*"}),
    "other_url": value_is({"not_pattern": r"^https://a\.example/admin"}),
}
FORBID = [
    {"name": "no-ssh", "tools": ["s/forbidden_port"], "when": "args.value == 22"},
    {"name": "not-that", "tools": ["s/forbidden_id"], "when": f"args.value == '{ACCOUNT}'"},
]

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
    ("forbidden_id", ACCOUNT.upper()),
    ("moment", "1767225600"),
    ("moment", "2026-01-01T01:00:00+01:00"),
    ("recipient", {"email": "b@a.example", "channel": "public"}),
    ("push", {}),
    *(("public_url", f"https://a.example/pub/{up}admin") for up in ("../", "%2e%2E/", "..\\", ".\t./")),
    *(("other_url", url) for url in ("https://A.example:443/admin", "https://a.example/x/../admin")),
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
    ("forbidden_id", ACCOUNT.upper().replace("B", "C"), ACCOUNT.replace("b", "c")),
    ("recipient", {"email": "b@a.example"}, {"email": "b@a.example"}),
    ("push", {"branch": "dev"}, {"branch": "dev"}),
    ("public_url", "https://a.example/pub/a..b", "https://a.example/pub/a..b"),
    ("other_url", "https://A.example/pub", "https://a.example/pub"),
]


@asynccontextmanager
async def server_of(kind, folder):
    script = Path(shutil.copy(HERE / "converting_server.py", folder))
    if kind == "typescript":
        node_package("zod")
        yield {"command": ["node", str(HERE / "converting_server.mjs"), str(NODE_PEERS), str(folder / "got.jsonl")]}
    elif kind == "python-stdio":
        yield {"command": [sys.executable, str(script)]}
    elif kind == "python-hosted":
        script.write_text(f"{script.read_text()}\nfrom capgate import Guard\nguard = Guard(server)\n")
        yield {"python": f"{script.name}:guard"}
    else:
        port = free_port()
        process = await asyncio.create_subprocess_exec(sys.executable, script, str(port))

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            await eventually(listens)
            yield {"url": f"http://127.0.0.1:{port}/mcp"}
        finally:
            process.kill()
            await process.wait()


@pytest.fixture(scope="module", params=["python-stdio", "python-http", "python-hosted", "typescript"])
async def send(request, authz, tmp_path_factory):
    """Calls a tool, and gives the decision's reason with all that reached the tool."""
    folder = tmp_path_factory.mktemp(request.param)
    log = folder / "got.jsonl"
    grants = {f"s/{name}": grant for name, grant in GRANTS.items()}
    async with AsyncExitStack() as stack:
        server = await stack.enter_async_context(server_of(request.param, folder))
        site = await Site.create(authz, folder, {"s": server}, grants, forbid=FORBID)
        session = await stack.enter_async_context(site.session())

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


async def test_a_tool_server_that_asks_over_grpc_gets_the_same_answers(tmp_path):
    schema = {"type": "object", "properties": {"value": {"type": ["string", "integer", "array"]}}}
    config = write_config(tmp_path, {}, {"s/t": value_is({"none_of": ["main", 22]})})
    async with running_authz(config.path, {"s": {"t": {"name": "t", "inputSchema": schema}}}) as service:
        token = await service.mint()
        reasons = [(await service.check(token, "s/t", {"value": value})).reason for value in ('["main"]', "22", "dev")]
    assert reasons == ["invalid_arguments", "argument_not_allowed", "allowed"]
