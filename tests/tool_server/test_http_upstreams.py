"""In front of another MCP server, on Streamable HTTP."""

import json

import pytest

from authz.vocabulary import limits
from tests.support.programs import free_port
from tests.support.waiting import eventually
from tests.tool_server.gateway import ANSWERS, gateway
from tests.tool_server.harness import reason, text, write_config
from tests.tool_server.serving import UPSTREAM_KEY, http_upstream
from tool_server.pinning import discover


@pytest.fixture(scope="module")
async def upstream():
    async with http_upstream(free_port()) as url:
        yield url


@pytest.mark.parametrize(("path", "revision"), [("/mcp", "2025-11-25"), ("/stateless", "2026-07-28")])
async def test_it_gets_its_own_credentials_and_its_results_arrive(make_site, upstream, monkeypatch, path, revision):
    monkeypatch.setenv("WIKI_TOKEN", "the-upstream-key")
    server = {"url": upstream + path, "headers": {"Authorization": "Bearer ${WIKI_TOKEN}"}}
    site, progress = await make_site({"wiki": server}, {"wiki/*": {}}), []

    async def note(done, total, message):
        progress.append(done)

    async with site.session() as session:
        seen = text(await session.call_tool("headers", {"name": "a"}))
        assert len(text(await session.call_tool("large"))) == 5 * 2**20
        await session.call_tool("test_tool_with_progress", {}, note)
    assert json.loads(seen)["mcp-protocol-version"] == revision
    assert session.tokens.token not in seen
    assert progress == [0, 50, 100]


@pytest.mark.parametrize("path", ["/mcp", "/stateless"])
async def test_a_result_beyond_the_limit_is_not_called_undone(make_site, upstream, monkeypatch, path):
    monkeypatch.setattr(limits, "RESULT_BYTES", 2**20)
    site = await make_site({"wiki": {"url": upstream + path, "headers": UPSTREAM_KEY}}, {"wiki/*": {}})
    async with site.session() as session:
        assert "may have taken effect" in text(await session.call_tool("large"))
        assert text(await session.call_tool("test_simple_text")) == "Hello."


async def test_a_failure_to_connect_names_its_cause_and_no_secret(tmp_path, upstream):
    servers = {
        "login": {"url": f"{upstream}/mcp?key=SECRET", "headers": {"Authorization": "SECRET"}},
        "scheme": {"url": "SECRET.example/mcp"},
        "header": {"url": upstream, "headers": {"Authorization": "SECRET\r\nHost: other"}},
    }
    errors = (await discover(write_config(tmp_path, servers, {}), servers)).errors
    assert "HTTP 401" in str(errors["login"]) and "OAuth" in str(errors["login"])
    assert "not an http(s) URL" in str(errors["scheme"])
    assert "cannot be sent" in str(errors["header"])
    assert "SECRET" not in str(errors)


async def test_it_is_connected_anew_after_a_restart(make_site):
    port = free_port()
    first = http_upstream(port)
    url = await first.__aenter__()
    try:
        site = await make_site({"wiki": {"url": url, "headers": UPSTREAM_KEY}}, {"wiki/*": {}})
        async with site.session() as session:

            async def works():
                return not (await session.call_tool("test_simple_text")).get("isError")

            assert await works()
            await first.__aexit__(None, None, None)
            gone = await session.call_tool("test_simple_text")
            assert gone["isError"] and await site.outcome(session, gone) in ("not_run", "unknown")
            assert reason(await session.call_tool("test_simple_text")) == "unavailable"
            async with http_upstream(port):
                await eventually(works)
    finally:
        await first.__aexit__(None, None, None)


@pytest.mark.parametrize("tool", ANSWERS)
async def test_a_call_whose_answer_is_lost_is_neither_failed_nor_not_run(make_site, tool):
    with gateway() as url:
        site = await make_site({"wiki": {"url": url}}, {"wiki/*": {}})
        async with site.session() as session:
            result = await session.call_tool(tool)
            assert "may have taken effect" in text(result) and "the-upstream-key" not in text(result)
            assert await site.outcome(session, result) == "unknown"


async def test_a_key_that_an_upstream_quotes_in_an_error_is_hidden(make_site, tmp_path, monkeypatch):
    monkeypatch.setenv("WIKI_TOKEN", "the-upstream-key")
    with gateway() as url:
        server = {"url": url, "headers": {"Authorization": "Bearer ${WIKI_TOKEN}"}}
        site = await make_site({"wiki": server}, {"wiki/*": {}})
        async with site.session() as session:
            assert text(await session.call_tool("tells_key")).endswith("-32600: Wrong key: Bearer [hidden]")
        refusing = write_config(tmp_path, {"wiki": server | {"url": f"{url}/refusing"}}, {})
        assert "Wrong key: Bearer [hidden]" in str((await discover(refusing, ["wiki"])).errors["wiki"])
