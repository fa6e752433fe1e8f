"""`capgate serve tools`, with its embedded authz. The tests reach the same store through an authz of their own."""

import asyncio
import json
import re
import socket
import ssl
import time
from contextlib import AsyncExitStack, asynccontextmanager

import psutil
import pytest

from authz.client.policy import apply_policy
from authz.config.listener import Listener
from authz.formats.certificates import CertificateAuthority
from authz.formats.roles import Role
from authz.v1 import operator_pb2
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError, Unavailable
from tests.support.authz import running_authz
from tests.support.programs import ROOT, free_port
from tests.support.tokens import SigningKey, claims_of
from tests.support.waiting import eventually
from tests.tool_server.harness import DESK, DESK_GRANTS, STUB, Site, desk_rows, received, write_config
from tests.tool_server.serving import ACCEPT, HELLO, UPSTREAM_KEY, http_client, http_upstream, rpc, serve_tools
from tool_server.http.settings import HttpSettings
from tool_server.lockfile import read_pins
from tool_server.pinning import pin_new_servers

SERVERS = DESK | {"stub": {"command": STUB}}
GRANTS = DESK_GRANTS | {"stub/env": {}, "stub/until": {}, "stub/echo": {"approval": {"wait": "5m"}}}
ERAS = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
EXPECTED_FAILURES = {"tools-call-with-logging", "tools-call-sampling", "tools-call-elicitation"}


@asynccontextmanager
async def deployment(folder, servers=SERVERS, grants=GRANTS, client=None, **http):
    config = write_config(folder, servers, grants, http=http, audit={"sync": "os"})
    await pin_new_servers(config)
    async with serve_tools(folder, **client or {}) as served, running_authz(config.path) as authz:
        served.site, served.authz = Site(authz, config), authz
        yield served


@pytest.fixture(scope="module")
async def served(tmp_path_factory):
    async with http_upstream(free_port()) as url:
        servers = SERVERS | {"suite": {"url": url, "headers": UPSTREAM_KEY}}
        relay_socket = socket.create_server(("127.0.0.1", 0))
        relay_origin = f"http://127.0.0.1:{relay_socket.getsockname()[1]}"
        options = {"hosts": ["tools.example"], "origins": ["https://app.example", relay_origin]}
        async with deployment(tmp_path_factory.mktemp("served"), servers, GRANTS | {"suite/*": {}}, **options) as it:
            it.relay_socket = relay_socket
            yield it
        relay_socket.close()


async def token_for(served, *tools, **claims):
    return await served.authz.mint(tools=list(tools or DESK_GRANTS), **claims)


def reason(result):
    return result.meta["capgate/decision"]["reason"]


async def audit(served, token):
    return await served.authz.audit(session=claims_of(token)["sid"])


async def test_a_missing_or_bad_token_gets_401(served):
    missing = await served.post(None, rpc("initialize", **HELLO))
    assert (missing.status_code, missing.headers["www-authenticate"]) == (401, 'Bearer realm="capgate"')
    revoked, then = await token_for(served), int(time.time()) - 100
    session = await served.handshake(revoked)
    await served.authz.operator.Revoke(
        operator_pb2.RevokeRequest(target="TARGET_SESSION", value=claims_of(revoked)["sid"])
    )
    bad = [
        *("nonsense", "x" * 70_000, SigningKey().mint(), revoked),
        await token_for(served, aud="another-service"),
        await token_for(served, iat=then - 1, nbf=then - 1, auth_time=then - 1, exp=then),
    ]
    for token in bad:
        answer = await served.post(token, rpc("tools/list"), mcp_session_id=session)
        assert answer.status_code == 401 and 'error="invalid_token"' in answer.headers["www-authenticate"]
        assert token not in answer.text + served.log.read_text()
    assert (await served.http.get(served.url)).status_code == 401
    assert [await served.probe(path) for path in ("/healthz", "/readyz", "/other")] == [200, 200, 404]


@pytest.mark.parametrize(
    ("header", "status"),
    [
        ({"host": "rebound.example"}, 421),
        ({"origin": "https://rebound.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost:1"}, 403),
        ({"host": "tools.example", "origin": "https://app.example"}, 200),
    ],
)
async def test_host_and_origin_are_checked(served, header, status):
    assert (await served.post(await token_for(served), rpc("initialize", **HELLO), **header)).status_code == status


@ERAS
async def test_the_official_client_lists_and_calls(served, mode):
    async with served.client(await token_for(served, "desk/read_ticket"), mode) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["read_ticket"]
        assert (await client.call_tool("read_ticket", {"ticket_id": "T-100"})).structured_content[
            "customer"
        ] == "C-1001"
        assert reason(await client.call_tool("read_ticket", {"ticket_id": "T-200"})) == "ticket_out_of_scope"


async def test_one_session_can_use_neither_the_mcp_session_nor_the_upstream_of_another(served):
    mine, theirs = await token_for(served, "stub/env"), await token_for(served, "stub/env")
    session = await served.handshake(mine)
    assert (await served.post(theirs, rpc("tools/call", name="env"), mcp_session_id=session)).status_code == 404
    for method in ("GET", "DELETE"):
        headers = {"authorization": f"Bearer {theirs}", "mcp-session-id": session}
        assert (await served.http.request(method, served.url, headers=headers)).status_code == 404

    async def upstream_of(token):
        async with served.client(token, "2026-07-28") as client:
            return json.loads((await client.call_tool("env")).content[0].text)["PID"]

    assert await upstream_of(mine) == await upstream_of(mine) != await upstream_of(theirs)


async def test_each_request_is_decided_on_its_own_token_while_the_mcp_session_stays_open(served):
    first = await token_for(served, "desk/read_ticket", "desk/read_document")
    renewed = served.authz.key.mint(**claims_of(first) | {"jti": "t-2", "tools": ["desk/read_document"]})
    session, call = (
        await served.handshake(first),
        rpc("tools/call", name="read_ticket", arguments={"ticket_id": "T-100"}),
    )
    assert '"allowed"' in (await served.post(first, call, mcp_session_id=session)).text
    assert '"tool_not_granted"' in (await served.post(renewed, call, mcp_session_id=session)).text


async def test_a_token_at_its_end_borrows_nothing_from_a_newer_one(served):
    then = int(time.time()) - 60
    newer = await token_for(served, auth_time=then)
    session, call = await served.handshake(newer), rpc("tools/call", name="add_ticket_note")
    call["params"]["arguments"] = {"ticket_id": "T-100", "note": "borrowed"}
    lapsing = {"jti": "t-2", "tools": ["desk/read_ticket"], "iat": then, "nbf": then, "exp": int(time.time())}
    answer = await served.post(served.authz.key.mint(**claims_of(newer) | lapsing), call, mcp_session_id=session)
    assert re.search("tool_not_granted|token_expired", answer.text), answer.text
    assert desk_rows(served.site.folder, "SELECT * FROM notes WHERE note = 'borrowed'") == []


async def test_a_held_call_that_outlasts_its_token_goes_on_under_the_newest(served):
    then = int(time.time()) - 60
    newer = await token_for(served, "stub/echo", auth_time=then)
    session, call = await served.handshake(newer), rpc("tools/call", name="echo", arguments={"value": "outlasts"})
    await served.post(newer, rpc("tools/list"), mcp_session_id=session)  # Its upstream now runs.
    lapsing = {"jti": "t-2", "iat": then, "nbf": then, "exp": int(time.time())}
    held = asyncio.create_task(
        served.post(served.authz.key.mint(**claims_of(newer) | lapsing), call, mcp_session_id=session)
    )
    (pending,) = await eventually(lambda: audit(served, newer))
    await eventually(lambda: time.time() > lapsing["exp"] + limits.CLOCK_LEEWAY_SECONDS)
    await served.authz.approve(pending["approval"])
    assert '"reason":"approved"' in (await held).text


async def test_what_the_transport_turns_away_does_not_run_and_is_audited(served):
    token = await token_for(served)
    session = await served.handshake(token)
    call = rpc("tools/call", name="add_ticket_note", arguments={"ticket_id": "T-100", "note": "NOTE"})
    for body, status in [
        (json.dumps([call]), 400),
        (json.dumps(call).replace("NOTE", "\\ud800"), 400),
        (json.dumps(call).replace("NOTE", "x" * 65 * 2**20), 413),
    ]:
        assert (await served.post(token, body.encode(), mcp_session_id=session)).status_code == status
    assert [record["reason"] for record in await audit(served, token)] == ["invalid_arguments"] * 2 + ["too_large"]
    assert desk_rows(served.site.folder, "SELECT * FROM notes") == []


async def test_two_hundred_sessions_at_once_each_see_only_their_own_ticket(served):
    tickets = [f"T-{number}" for number in range(1000, 1200)]
    rows = ", ".join(f"('{ticket}', 'support', 'C', 'About {ticket}', '')" for ticket in tickets)
    desk_rows(served.site.folder, f"INSERT INTO tickets VALUES {rows}")
    tokens = [await token_for(served, tickets=[ticket], sub=f"user-{ticket}") for ticket in tickets]
    sessions = await asyncio.gather(*map(served.handshake, tokens))

    async def read(index, ticket):
        call = rpc("tools/call", name="read_ticket", arguments={"ticket_id": ticket}) | {"id": ticket}
        answer = await served.post(tokens[index], call, mcp_session_id=sessions[index])
        return answer.json()["result"]

    own, others = await asyncio.gather(
        *(asyncio.gather(*(read(index, tickets[index - shift]) for index in range(200))) for shift in (0, 1))
    )
    assert [result["structuredContent"]["subject"] for result in own] == [f"About {ticket}" for ticket in tickets]
    assert {result["_meta"]["capgate/decision"]["reason"] for result in others} == {"ticket_out_of_scope"}
    assert "About" not in json.dumps(others)


async def test_it_claims_an_approved_export(served):
    async with served.client(await token_for(served)) as client:
        pending = await client.call_tool(
            "request_export", {"path": "public/handbook.txt", "destination": "a@b.example"}
        )
    await served.authz.approve(pending.meta["capgate/decision"]["approval"])
    rows = await eventually(lambda: desk_rows(served.site.folder, "SELECT path FROM outbox"))
    assert rows == [("public/handbook.txt",)]


async def test_a_held_call_does_not_run_once_its_client_has_hung_up(served):
    token = await token_for(served, "stub/echo")
    session, call = await served.handshake(token), rpc("tools/call", name="echo", arguments={"value": "held"})
    waiting = asyncio.create_task(served.post(token, call, mcp_session_id=session))
    (record,) = await eventually(lambda: audit(served, token))
    waiting.cancel()
    await asyncio.wait([waiting])
    await served.probe("/healthz")
    await served.authz.approve(record["approval"])
    await asyncio.sleep(0.6)  # Two polls, in which nothing may happen.
    assert call["params"]["arguments"] not in [sent["arguments"] for sent in received(served.site.folder)]
    assert '"approved"' in (await served.post(token, call, mcp_session_id=session)).text


async def test_a_change_of_policy_is_announced_in_both_eras(served):
    token, heard = await token_for(served), asyncio.Queue()
    async with (
        served.client(token, message_handler=heard.put) as older,
        served.client(token, "2026-07-28") as newer,
        newer.listen(tools_list_changed=True) as changes,
    ):
        await older.list_tools()
        config = served.site.config
        config.data["principals"] = {"alice": {"team": "new"}}
        await apply_policy(served.authz.connection, config, read_pins(config))
        assert (await heard.get()).method == "notifications/tools/list_changed"
        assert type(await anext(changes)).__name__ == "ToolsListChanged"


async def test_the_tool_scenarios_of_the_conformance_suite(served):
    tools = [f"suite/{name}" for name in read_pins(served.site.config)["suite"]]
    output = await served.run_conformance_suite(await token_for(served, *tools), served.relay_socket, "--suite", "all")
    failures = {name: int(failed) for name, failed in re.findall(r"^. (\S+): \d+ passed, (\d+) failed", output, re.M)}
    ours = {name for name in failures if name.startswith(("tools-", "json-schema", "server-initialize", "ping", "dns"))}
    assert len(ours) == 15, output
    assert {name for name in ours if failures[name]} == EXPECTED_FAILURES, output
    documented = (ROOT / "docs" / "evidence.md").read_text()
    assert [name for name in failures if failures[name] and name.split("-")[0] not in documented] == []
    assert all(f"`{name}`" in documented for name in EXPECTED_FAILURES)


def certify(folder):
    """From a new CA. Gives the options of a client that trusts it alone."""
    authority = CertificateAuthority.create()
    issued = authority.issue(Role.AUTHZ, ["tools"], hosts=["127.0.0.1"])
    (folder / "cert.pem").write_bytes(issued.cert)
    (folder / "key.pem").write_bytes(issued.key)
    return {"verify": ssl.create_default_context(cadata=authority.cert.decode())}


async def test_on_renewed_tls_with_bounded_sessions_and_draining(tmp_path):
    trust = certify(tmp_path)
    settings = {"cert": "cert.pem", "key": "key.pem", "max_sessions": 1, "idle_timeout": "2s", "drain": "1m"}
    async with deployment(tmp_path, client=trust, **settings) as served, AsyncExitStack() as closing_later:
        assert served.url.startswith("https://")
        assert await served.probe("/healthz") == 200
        served.http = await closing_later.enter_async_context(http_client(**certify(tmp_path)))
        first, second = await served.authz.mint(), await served.authz.mint()
        await served.handshake(first)
        assert (await served.post(second, rpc("initialize", **HELLO))).status_code == 503

        def upstreams():
            children = psutil.Process(served.process.pid).children()
            return [child for child in children if child.status() != "zombie" and STUB[-1] in child.cmdline()]

        (idle,) = await eventually(upstreams)
        await eventually(lambda: not idle.is_running())
        session = await served.handshake(second)
        calls = [rpc("tools/call", name="until", arguments={"value": "go"}), rpc("tools/call", name="echo") | {"id": 2}]
        running, held = [asyncio.create_task(served.post(second, call, mcp_session_id=session)) for call in calls]

        async def both_are_under_way():
            return len(await audit(served, second)) == 2

        await eventually(both_are_under_way)
        (upstream,) = upstreams()
        served.process.terminate()
        assert '"approval_required"' in (await held).text
        assert await served.probe("/readyz") == 503
        assert (await served.post(second, rpc("ping"), mcp_session_id=session)).status_code == 503
        (tmp_path / "go").touch()
        assert '"allowed"' in (await running).text
        await eventually(lambda: served.process.poll() is not None)
        assert "done" in [record["outcome"] for record in await audit(served, second)]
        assert not upstream.is_running()


async def test_it_never_pins_and_open_event_streams_do_not_keep_it_from_stopping(tmp_path):
    config = write_config(tmp_path, DESK, DESK_GRANTS)
    await pin_new_servers(config)
    before = config.lock_path.read_text()
    write_config(tmp_path, SERVERS, DESK_GRANTS, http={"drain": "1h"})
    async with serve_tools(tmp_path) as served, running_authz(config.path) as authz:
        assert "is not pinned" in served.log.read_text()
        token = await authz.mint()
        headers = ACCEPT | {"authorization": f"Bearer {token}", "mcp-session-id": await served.handshake(token)}
        async with (
            served.http.stream("GET", served.url, headers=headers) as stream,
            served.client(token, "2026-07-28") as client,
            client.listen(tools_list_changed=True),
        ):
            assert stream.status_code == 200
            served.process.terminate()
            await eventually(lambda: served.process.poll() is not None)
    assert config.lock_path.read_text() == before


@pytest.mark.parametrize(
    ("listen", "settings", "words"),
    [
        (None, {}, "--listen HOST:PORT"),
        ("8080", {}, "not an address"),
        ("0.0.0.0:0", {}, "must not travel in the clear"),
        ("[::]:0", {"hosts": ["a"]}, "must not travel in the clear"),
        ("0.0.0.0:0", {"behind_proxy": True}, "List the names"),
        ("127.0.0.1:0", {"cert": "a.pem"}, "both `cert` and `key`"),
        ("127.0.0.1:0", {"cert": "a.pem", "key": "b.pem"}, "cannot be used"),
    ],
)
def test_it_does_not_listen_unsafely(tmp_path, listen, settings, words):
    with pytest.raises(ConfigError, match=re.escape(words)):
        open_listener(write_config(tmp_path, DESK, {}, http=settings), listen)


def test_a_port_is_not_shared(tmp_path):
    config = write_config(tmp_path, DESK, {})
    first = open_listener(config, "127.0.0.1:0")
    with first.socket, pytest.raises(Unavailable, match="Cannot listen"):
        open_listener(config, f"127.0.0.1:{first.address.port}")


def open_listener(config, listen):
    return Listener.open(config, "http", config.section("http", HttpSettings), listen)
