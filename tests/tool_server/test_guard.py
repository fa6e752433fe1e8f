"""The guard, as a client on the wire meets it."""

import asyncio
import json

import pytest

from authz.client import DecisionClient
from authz.v1 import operator_pb2
from tests.support.authz import running_authz
from tests.support.tokens import claims_of
from tests.support.waiting import eventually
from tests.tool_server.harness import DESK, DESK_GRANTS, STUB, Site, decision, desk_rows, reason, received, text, wire
from tool_server import lines

SERVERS = DESK | {"stub": {"command": STUB}}
GRANTS = DESK_GRANTS | {"stub/echo": {}, "stub/until": {}, "stub/ask": {}, "stub/reply": {}}


@pytest.fixture
async def site(make_site):
    return await make_site(SERVERS, GRANTS)


def raw_call(arguments, name=b"echo"):
    return b'{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{"name":"%s","arguments":%s}}' % (name, arguments)


async def test_only_granted_tools_are_listed_and_only_their_servers_start(site):
    (site.folder / "received.jsonl").unlink()
    async with site.session(tools=["desk/read_ticket"]) as session:
        assert [tool["name"] for tool in await session.list_tools()] == ["read_ticket"]
        assert reason(await session.call_tool("echo")) == "tool_not_granted"
    assert not (site.folder / "received.jsonl").exists()


async def test_an_unlisted_tool_is_answered_like_one_that_does_not_exist_and_both_are_audited(site):
    async with site.session() as session:
        hidden, invented = await session.call_tool("crash"), await session.call_tool("no\x1bsuch\ud800")
    assert reason(hidden) == reason(invented) == "tool_not_granted"
    assert text(hidden) == text(invented)
    assert "nothing was done" in text(hidden) and hidden["isError"] and "structuredContent" not in hidden
    assert [record["tool"] for record in await site.audit(session)] == ["stub/crash", "?/no\\u001bsuch\\ud800"]
    assert received(site.folder) == []


async def test_invariant_checked_is_executed_to_the_last_type(site):
    value = {"n": [1, 1.0, -0.0, 2**53 - 1, 1e300, None, True], "s": ["7", '["a"]', "a\0b", "é😀"], "none": None}
    async with site.session() as session:
        arguments = {"value": value, "path": None}
        call = asyncio.create_task(session.call_tool("echo", arguments))
        await asyncio.sleep(0)
        arguments["value"] = "changed while it was checked"
        await call
    (sent,), (record,) = received(site.folder), await site.audit(session)
    assert json.dumps(sent["arguments"]) == json.dumps({"value": value, "path": None})
    assert record["arguments"] == sent["arguments"]
    assert record["outcome"] == "done"


async def test_invariant_recorded_before_it_runs(site):
    async with site.session() as session:
        call = asyncio.create_task(session.call_tool("until", {"value": "go"}))
        await eventually(lambda: received(site.folder))
        (record,) = await site.audit(session)
        assert (record["effect"], record["outcome"] in (None, "unknown")) == ("allow", True)
        (site.folder / "go").touch()
        assert decision(await call)["id"] == record["id"]


async def test_malformed_calls_are_denied_and_audited_and_the_server_lives_on(site, monkeypatch):
    monkeypatch.setattr(lines, "MESSAGE_BYTES", 10 * 2**20)
    cases = [
        (raw_call(b'{"value": NaN}'), "invalid_arguments"),
        (raw_call(b'{"value": 1e999}'), "invalid_arguments"),
        (raw_call(b'{"value": 9007199254740992}'), "invalid_arguments"),
        (raw_call(b'{"value": "\\ud800"}'), "invalid_arguments"),
        (raw_call(b'{"value": "\xff"}'), "invalid_arguments"),
        (raw_call(b'{"value": tru}'), "invalid_arguments"),
        (raw_call(b'["a"]'), "invalid_arguments"),
        (raw_call(b'"{}"'), "invalid_arguments"),
        (raw_call(b'{"undeclared": 1}'), "invalid_arguments"),
        (raw_call(b'{"value": %s}' % (b"[" * 100 + b"]" * 100)), "too_large"),
        (raw_call(b'{"value": %s}' % (b"[" * 100_000 + b"]" * 100_000)), "too_large"),
        (raw_call(b'{"value": "%s"}' % (b"x" * 9 * 2**20)), "too_large"),
        (raw_call(b'{"value": "%s"}' % (b"x" * 12 * 2**20)), "too_large"),
        # As the TypeScript client orders it.
        (
            b'{"method":"tools/call","params":{"name":"echo","arguments":{"id":3,"value":"%s"}},"jsonrpc":"2.0","id":7}'
            % (b"x" * 12 * 2**20),
            "too_large",
        ),
        (b'{"jsonrpc":"2.0","id":7,"method":"tools/call"}', "tool_not_granted"),
        (raw_call(b'{"value": NaN}', name=b"crash"), "tool_not_granted"),
    ]
    async with site.session() as session, wire(session) as client:
        for line, expected in cases:
            client.send(line)
            answer = await client.answer()
            assert (answer["id"], reason(answer["result"])) == (7, expected), line[:120]
        assert received(site.folder) == []
        large = await client.ask("tools/call", name="echo", arguments={"value": "x" * 2**20})
        assert reason(large["result"]) == "allowed"
    assert [record["reason"] for record in await site.audit(session)] == [want for _, want in cases] + ["allowed"]


async def test_types_are_never_converted_and_a_nul_does_not_pass_a_condition(make_site, tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "list": {"type": "array"}}}
    (tmp_path / "tools.json").write_text(json.dumps({"typed": {"inputSchema": schema}}))
    site = await make_site(SERVERS, {"stub/typed": {}, "stub/echo": {"when": 'args.value == "a"'}})
    async with site.session() as session:
        for arguments in ({"list": '["a"]'}, {"n": "7"}, {"n": True}):
            assert reason(await session.call_tool("typed", arguments)) == "invalid_arguments"
        assert reason(await session.call_tool("echo", {"value": "a\0b"})) == "policy_error"
    assert received(site.folder) == []


async def test_a_key_given_twice_is_decided_and_run_on_one_value(site):
    public, private = b'"path": "public/handbook.txt"', b'"path": "private/customer-secrets.txt"'
    async with site.session() as session, wire(session) as client:
        client.send(raw_call(b"{%s, %s}" % (public, private), b"read_document"))
        assert reason((await client.answer())["result"]) == "argument_not_allowed"
        client.send(raw_call(b"{%s, %s}" % (private, public), b"read_document"))
        assert (await client.answer())["result"]["structuredContent"]["path"] == "public/handbook.txt"


async def test_nothing_but_what_is_granted_is_offered_or_passed_on(site):
    async with site.session() as session, wire(session, {"roots": {"listChanged": True}, "sampling": {}}) as client:
        assert {k: v for k, v in client.hello["result"]["capabilities"].items() if v} == {
            "tools": {"listChanged": True}
        }
        for method in ("resources/subscribe", "nobody/knows"):
            assert (await client.ask(method, uri="file:///a", name="a"))["error"]["code"] == -32601
        client.tell("notifications/roots/list_changed")
        client.send(b"[%s]" % raw_call(b"{}"))
        assert "no batch" in (await client.answer())["error"]["message"]
        await client.ask("tools/call", name="ask", arguments={"value": "roots/list"}, _meta={"unchecked": "input"})
        log = site.folder / "received.jsonl"
        await eventually(lambda: '"id":"asked","error"' in log.read_text())
    assert client.notifications == []
    assert all(params["capabilities"] == {} for params in received(site.folder, "initialize"))
    assert received(site.folder) == [{"name": "ask", "arguments": {"value": "roots/list"}}]
    assert not any(word in log.read_text() for word in ("resources/", "prompts/", "nobody/", "roots/list_changed"))


async def test_parallel_calls_run_in_parallel(site):
    async with site.session() as session:
        calls = [asyncio.create_task(session.call_tool("until", {"value": "go"})) for _ in range(10)]
        await eventually(lambda: len(received(site.folder)) == 10)
        (site.folder / "go").touch()
        assert {reason(result) for result in await asyncio.gather(*calls)} == {"allowed"}


async def test_a_refused_token_is_refreshed_and_the_check_is_made_once_more(site):
    async with site.session() as session:
        fresh, claims = session.tokens.token, claims_of(session.tokens.token)
        stale = site.authz.key.mint(**claims | dict.fromkeys(("iat", "nbf", "auth_time", "exp"), claims["iat"] - 100))
        session.tokens.token = stale
        assert reason(await session.call_tool("echo")) in ("token_expired", "token_invalid")
        assert received(site.folder) == []
        session.tokens.next = fresh
        assert reason(await session.call_tool("echo")) == "allowed"
        await site.authz.operator.Revoke(operator_pb2.RevokeRequest(target="TARGET_SESSION", value=session.sid))
        assert reason(await session.call_tool("echo")) == "revoked"
    assert len(received(site.folder)) == 1
    assert fresh not in (site.folder / "received.jsonl").read_text()


async def test_the_trace_goes_from_the_call_through_authz_to_the_upstream(site, monkeypatch):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    async with site.session() as session, wire(session) as client:
        checks, check = [], DecisionClient.check
        monkeypatch.setattr(
            DecisionClient, "check", lambda self, sent: checks.append(sent.traceparent) or check(self, sent)
        )
        await client.ask("tools/call", name="echo", _meta={"traceparent": f"00-{trace}-00f067aa0ba902b7-01"})
    assert checks[0].split("-")[1] == received(site.folder)[0]["_meta"]["traceparent"].split("-")[1] == trace


async def test_a_call_cancelled_during_its_check_does_not_run(site, monkeypatch):
    async with site.session() as session:
        await session.list_tools()
        check = DecisionClient.check
        monkeypatch.setattr(DecisionClient, "check", lambda self, sent: call.cancel() and check(self, sent))
        call = asyncio.create_task(session.call_tool("echo"))
        assert await site.outcome(session) == "not_run"
    assert received(site.folder) == []


WATCHED = GRANTS | {"stub/look": {"args": {"path": {"seen_in": {"tool": "stub/until", "field": "path"}}}}}


async def test_a_watched_result_is_committed_before_it_is_released(make_site):
    site = await make_site(SERVERS, WATCHED)
    async with site.session() as session:
        assert reason(await session.call_tool("look", {"path": "a"})) == "argument_not_allowed"
        await session.call_tool("until", {"path": "a"})
        assert reason(await session.call_tool("look", {"path": "a"})) == "allowed"


async def test_invariant_fail_closed_when_authz_is_killed_in_mid_session(tmp_path):
    (tmp_path / "capgate.yaml").write_text("version: 1\n")
    async with running_authz(tmp_path / "capgate.yaml") as authz:
        site = await Site.create(authz, tmp_path, SERVERS, WATCHED)
        async with site.session() as session:
            watched = asyncio.create_task(session.call_tool("until", {"value": "go", "path": "a secret"}))
            await eventually(lambda: received(tmp_path))
            authz.embedded.process.kill()
            authz.embedded.process.wait()
            (tmp_path / "go").touch()
            note = {"ticket_id": "T-100", "note": "unchecked"}
            calls = [session.call_tool("add_ticket_note", note), session.call_tool("echo"), session.call_tool("other")]
            assert [reason(result) for result in await asyncio.gather(*calls)] == ["unavailable"] * 3
            withheld = await watched
    assert withheld["isError"] and text(withheld).startswith("The tool ran") and "a secret" not in json.dumps(withheld)
    assert desk_rows(tmp_path, "SELECT * FROM notes") == []
    assert len(received(tmp_path)) == 1
