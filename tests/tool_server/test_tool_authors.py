"""`capgate.Guard`, on the example in the docs."""

import asyncio
import json
import re

import pytest
import yaml

from authz.client.wire import plain
from tests.support.programs import ROOT
from tests.tool_server.harness import decision, reason, text, wire, write_config
from tool_server.pinning import discover

PAGE = (ROOT / "docs" / "tool-authors.md").read_text(encoding="utf-8")
CODE, CONFIG = (re.search(rf"```{language}\n(.*?)```", PAGE, re.S)[1] for language in ("python", "yaml"))
MORE = """
@server.tool()
def state(tags: str | list[str] | None = None) -> str:
    return repr([tags, REFUNDED])

@server.tool()
def fragile() -> None:
    REFUNDED["fragile"] = 1

@server.tool(structured_output=False)
def file_name() -> str:
    return b"caf\\xe9".decode(errors="surrogateescape")

@guard.facts("fragile")
async def broken(arguments):
    raise RuntimeError("the database's password")
"""
LIFESPAN = """
import asyncio, contextlib

@contextlib.asynccontextmanager
async def lifespan(_):
    {}
    yield

guard = Guard(MCPServer("billing", lifespan=lifespan))
"""
MORE_TOOLS = ("state", "fragile", "file_name")
CONTEXT = {"customer": ["C-1001"]}


@pytest.fixture
async def site(make_site, tmp_path):
    (tmp_path / "billing.py").write_text(CODE + MORE)
    config = yaml.safe_load(CONFIG)
    grants = config["profiles"]["support"]["tools"] | {f"billing/{name}": {} for name in MORE_TOOLS}
    return await make_site(config["servers"], grants)


async def test_facts_decide_and_a_denial_changes_nothing(site):
    async with site.session(context=CONTEXT) as session:
        foreign, missing = [await session.call_tool("refund", {"invoice": id, "amount": 5}) for id in ("I-2", "I-9")]
        assert (reason(foreign), text(foreign)) == ("condition_failed", text(missing))
        for arguments in ({"invoice": "I-1", "amount": "5"}, {"amount": 5}):
            assert reason(await session.call_tool("refund", arguments)) == "invalid_arguments"
        broken = await session.call_tool("fragile")
        assert reason(broken) == "unavailable" and "password" not in json.dumps(broken)
        assert text(await session.call_tool("state")) == "[None, {}]"
        assert reason(await session.call_tool("refund", {"invoice": "I-1", "amount": 5})) == "allowed"
        assert text(await session.call_tool("state")) == "[None, {'I-1': 5}]"


async def test_an_approval_shows_the_preview_and_is_void_once_the_facts_change(site):
    large = {"invoice": "I-1", "amount": 200}
    async with site.session(context=CONTEXT) as session:
        approval = decision(await session.call_tool("refund", large))["approval"]
        assert plain(await site.authz.approve(approval))["preview"]["item"] == "Lamp"
        await session.call_tool("refund", {"invoice": "I-1", "amount": 1})
        assert reason(await session.call_tool("refund", large)) == "approval_required"
        assert plain(await site.authz.approval(approval))["state"] == "void"


async def test_invariant_checked_is_executed_though_the_sdk_would_parse_a_string_again(site):
    async with site.session() as session:
        assert text(await session.call_tool("state", {"tags": "a"})) == "['a', {}]"
        result = await session.call_tool("state", {"tags": '["a"]'})
        assert reason(result) == "invalid_arguments" or text(result) == repr(['["a"]', {}])


@pytest.mark.parametrize(
    ("target", "extra", "words"),
    [
        ("billing.py", "", "FILE.py:NAME"),
        ("other.py:guard", "", "no such file"),
        ("billing.py:server", "", "is not a capgate.Guard"),
        ("billing.py:guard", "1 / 0", "ZeroDivisionError"),
        ("billing.py:guard", "guard.facts('refnud')(dict)", 'Did you mean "refund"?'),
        ("billing.py:guard", "guard.facts('refund')(dict)", "already has"),
        ("billing.py:guard", LIFESPAN.format("raise OSError('no database')"), "no database"),
        ("billing.py:guard", LIFESPAN.format("await asyncio.Event().wait()"), "no answer within 1s"),
    ],
)
async def test_an_authors_mistake_disables_the_server_with_its_cause(tmp_path, target, extra, words):
    (tmp_path / "billing.py").write_text(CODE + extra)
    settings = {"python": target, "start_timeout": "1s" if "within" in words else "1m"}
    found = await discover(write_config(tmp_path, {"billing": settings}, {}), ["billing"])
    assert words in str(found.errors["billing"])


async def test_a_result_with_half_a_character_arrives_and_the_client_stays_connected(site):
    async with asyncio.timeout(20), site.session() as session, wire(session) as client:
        result = (await client.ask("tools/call", name="file_name"))["result"]
        assert text(result) == "caf\ufffd" and await site.outcome(session, result) == "done"
        assert reason((await client.ask("tools/call", name="state"))["result"]) == "allowed"
