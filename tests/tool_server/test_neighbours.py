"""One session cannot hurt the others, and a call that skips the SDK's server is held to the same rules."""

import asyncio
import json
import threading
import time
from contextlib import closing

import httpx2
import pytest
from mcp_types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY

from authz.v1 import operator_pb2
from tests.support.cli import CAPGATE
from tests.support.tokens import claims_of
from tests.support.waiting import eventually
from tests.tool_server import serving
from tests.tool_server.harness import STUB, reason, received, text
from tests.tool_server.serving import ACCEPT, HELLO, rpc
from tests.tool_server.test_http import audit, deployment
from tool_server.files.long_work import LongWork, checkpoint
from tool_server.http.sdk_route import is_costly
from tool_server.http.transfer import Transfer
from tool_server.pace import OverShare, Pace

MIB = 2**20
PUBLIC = {"args": {"path": {"path": ["public/**"]}}, "other_args": "any"}
SERVERS = {
    "stub": {"command": STUB},
    "files": {"command": STUB, "prefix": "files_", "paths": {"root": "project", "args": ["path"]}},
    "shared": {"command": STUB, "prefix": "shared_", "pool": 2},
}
GRANTS = {"stub/*": {}, "shared/env": {}, "files/look": PUBLIC, "files/echo": PUBLIC}
MODERN = {PROTOCOL_VERSION_META_KEY: "2026-07-28", CLIENT_CAPABILITIES_META_KEY: {}}


@pytest.fixture(scope="module")
async def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("neighbours")
    (folder / "project/public").mkdir(parents=True)
    routed = {"type": "object", "properties": {"value": {"type": "string", "x-mcp-header": "Region"}}}
    (folder / "tools.json").write_text(json.dumps({"routed": {"inputSchema": routed}}))
    async with deployment(folder, SERVERS, GRANTS) as it:
        yield it


class Agent:
    """A session, with a client of a handshake revision."""

    @classmethod
    async def granted(cls, served, *tools):
        self = cls()
        self.served, self.token = served, await served.authz.mint(tools=list(tools))
        self.session, self.calls = await served.handshake(self.token), 0
        return self

    def request(self, name, **arguments):
        self.calls += 1
        return rpc("tools/call", name=name, arguments=arguments) | {"id": self.calls}

    def post(self, message):
        return self.served.post(self.token, message, mcp_session_id=self.session)

    def post_stateless(self, message, **headers):
        message["params"]["_meta"] = MODERN
        usual = {
            "mcp_protocol_version": "2026-07-28",
            "mcp_method": "tools/call",
            "mcp_name": message["params"]["name"],
        }
        return self.served.post(self.token, message, **usual | headers)

    async def call(self, name, **arguments):
        return (await self.post(self.request(name, **arguments))).json()["result"]

    async def send_and_never_read(self, message):
        return (await self.send_start_of(json.dumps(message), None))[1]

    async def send_start_of(self, body, length):
        url = httpx2.URL(self.served.url)
        headers = ACCEPT | {"host": url.netloc.decode(), "authorization": f"Bearer {self.token}"}
        headers |= {"mcp-session-id": self.session, "content-type": "application/json", "content-length": len(body)}
        reader, writer = await asyncio.open_connection(url.host, url.port)
        lines = ["POST /mcp HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", body[:length]]
        writer.write("\r\n".join(lines).encode())
        return reader, writer

    async def has_been_decided(self, count):
        return len(await audit(self.served, self.token)) == count

    async def outcomes(self):
        records = await self.served.authz.audit(kinds=["outcome"], session=claims_of(self.token)["sid"])
        return [record["outcome"] for record in records]

    async def revoke(self):
        request = operator_pb2.RevokeRequest(target="TARGET_SESSION", value=claims_of(self.token)["sid"])
        await self.served.authz.operator.Revoke(request)


def was_sent(served, value):
    return any(call["arguments"].get("value") == value for call in received(served.site.folder))


async def test_invariant_revoked_means_now_for_a_token_that_has_just_worked(served):
    agent = await Agent.granted(served, "stub/echo")
    assert reason(await agent.call("echo")) == "allowed"
    await agent.revoke()
    for _ in range(2):
        answer = await agent.post(agent.request("echo", value="revoked"))
        assert answer.status_code == 401 and "invalid_token" in answer.headers["www-authenticate"]
    assert not was_sent(served, "revoked")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"mcp_param_region": "eu"}, 200),
        ({}, 400),
        ({"mcp_param_region": "us"}, 400),
        ({"mcp_param_region": "eu", "mcp_name": "echo"}, 400),
        ({"mcp_param_region": "eu", "mcp_method": "ping"}, 400),
        ({"mcp_param_region": "eu", "mcp_protocol_version": "2099-01-01"}, 400),
        ({"mcp_param_region": "eu", "content_type": "text/plain"}, 400),
        ({"mcp_param_region": "eu", "accept": "text/html"}, 406),
    ],
)
async def test_a_stateless_call_must_agree_with_its_headers(served, headers, status):
    agent, before = await Agent.granted(served, "stub/routed"), len(received(served.site.folder))
    answer = await agent.post_stateless(agent.request("routed", value="eu"), **headers)
    assert (answer.status_code, len(received(served.site.folder)) - before) == (status, status == 200)


async def test_progress_turns_the_answer_into_events(served):
    agent = await Agent.granted(served, "stub/until")
    request = agent.request("until", value="project")
    request["params"]["_meta"] = {"progressToken": "p"}
    lines = (await agent.post(request)).text.splitlines()
    progress, answer = (json.loads(line[5:]) for line in lines if line.startswith("data:"))
    assert progress["params"] == {"progressToken": "p", "progress": 1, "total": 2, "message": "half"}
    assert reason(answer["result"]) == "allowed"


@pytest.mark.parametrize("how", ["notification", "DELETE", "hanging up"])
async def test_a_call_is_cancelled(served, how):
    agent = await Agent.granted(served, "stub/until")
    request = agent.request("until", value=f"never, by {how}")
    call = asyncio.create_task(agent.post_stateless(request) if how == "hanging up" else agent.post(request))
    await eventually(lambda: was_sent(served, f"never, by {how}"))
    if how == "notification":
        await agent.post({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}})
        assert (await call).json()["error"]["message"] == "Request cancelled"
    elif how == "DELETE":
        headers = {"authorization": f"Bearer {agent.token}", "mcp-session-id": agent.session}
        await served.http.delete(served.url, headers=headers)
        assert "error" in (await call).json() and (await agent.post(request)).status_code == 404
    else:
        call.cancel()
    assert await eventually(agent.outcomes) == ["unknown"]


async def test_a_client_that_reads_no_results_gets_no_more_large_ones_until_it_hangs_up(served):
    offender, honest = [await Agent.granted(served, "stub/big", "stub/echo") for _ in range(2)]
    stalled = [await offender.send_and_never_read(offender.request("big", value=20 * MIB)) for _ in range(3)]

    async def results_are_waiting():
        return len(await offender.outcomes()) == len(stalled)

    await eventually(results_are_waiting)
    assert "earlier results have not been read" in text(await offender.call("big", value=20 * MIB))
    assert len(text(await honest.call("big", value=20 * MIB))) == 20 * MIB
    for writer in stalled:
        writer.transport.abort()

    async def is_served_again():
        return not (await offender.call("big", value=20 * MIB)).get("isError")

    await eventually(is_served_again)


async def test_large_calls_wait_for_room_until_too_many_bytes_are_waiting(served):
    offender, honest = [await Agent.granted(served, "stub/echo") for _ in range(2)]
    body = json.dumps(offender.request("echo")).rjust(8 * MIB)
    stalled = []
    for _ in range(16):
        stalled.append(await offender.send_start_of(body, 100))
        assert reason(await honest.call("echo")) == "allowed"  # This also keeps the offender's requests in order.
    statuses = [asyncio.create_task(reader.readline()) for reader, _ in stalled]
    assert b"429" in await next(asyncio.as_completed(statuses))

    # The earliest hold all the room. Once they hang up, one that has waited behind them is served.
    *others, (_, waiting) = stalled[:5]
    waiting.write(body[100:].encode())
    assert not (await asyncio.wait([statuses[4]], timeout=0.5))[0]
    for _, writer in [*others, *stalled[5:]]:
        writer.close()
    assert b"200" in await statuses[4]
    waiting.close()
    await asyncio.wait(statuses)


async def test_a_session_far_past_its_share_is_refused_unless_it_is_alone():
    alone, shared = Pace(is_shared=lambda: False), Pace(is_shared=lambda: True)
    for pace in (alone, shared):
        pace.count_result(100_000 * MIB)
    await alone.admit(7 * MIB)
    with pytest.raises(OverShare, match=r"its share of the tool server\. Wait \d+ seconds"):
        await shared.admit(100)


async def test_work_leaves_the_loop_after_its_first_slow_step():
    def work():
        until = time.thread_time() + 0.05
        while time.thread_time() < until:
            pass
        checkpoint()
        return threading.current_thread()

    assert await LongWork().run(work) is not threading.current_thread()


@pytest.mark.parametrize(
    ("body", "is_paced"),
    [
        (b'{"method": "tools/call", "params": {"_meta": {"a": NaN}}}', True),
        (b'{"method": "resources/read"}', True),
        (b'{"method": "notifications/cancelled"}', False),
        (b"", False),
    ],
)
def test_no_spelling_of_a_call_escapes_the_pace(body, is_paced):
    transfer = Transfer({"headers": []}, None, None)
    transfer.body = body
    assert is_costly(transfer) == is_paced


async def test_large_calls_take_turns_and_an_ordinary_call_passes_them():
    pace = Pace(is_shared=lambda: True)
    large = [asyncio.create_task(pace.admit(8 * MIB)) for _ in range(3)]
    await large[0]
    await pace.admit(100)
    assert [call.cancel() for call in large] == [False, True, True]


@pytest.mark.parametrize(("is_signed_in", "status"), [(True, b"413"), (False, b"401")])
async def test_a_refusal_comes_before_the_body_has_ended_and_the_connection_stays_usable(served, is_signed_in, status):
    url, token = httpx2.URL(served.url), await served.authz.mint(tools=[]) if is_signed_in else "none"
    head = f"HTTP/1.1\r\nHost: {url.host}\r\nAuthorization: Bearer {token}\r\n"
    reader, writer = await asyncio.open_connection(url.host, url.port)
    with closing(writer):
        writer.write(f"POST /mcp {head}Content-Length: {10 * MIB}\r\n\r\n".encode() + b" " * MIB)
        assert status in await reader.readline()
        writer.write(b" " * 9 * MIB + f"GET /healthz {head}\r\n".encode())
        assert b"HTTP/1.1 200 OK" in await reader.readuntil(b"\r\n\r\nok\n")


async def test_plain_calls_keep_an_mcp_session_open_while_an_idle_one_ends(tmp_path):
    async with deployment(tmp_path, {"stub": {"command": STUB}}, {"stub/echo": {}}, idle_timeout="3s") as served:
        agent = await Agent.granted(served, "stub/echo")
        await agent.call("echo")
        idle = await served.handshake(agent.token)
        for _ in range(8):
            assert reason(await agent.call("echo")) == "allowed"
            await asyncio.sleep(0.5)
        assert (await served.post(agent.token, agent.request("echo"), mcp_session_id=idle)).status_code == 404
        assert (await agent.post(rpc("ping"))).status_code == 200


async def test_a_body_with_too_many_values_is_refused_unparsed(served):
    agent, lists = await Agent.granted(served, "stub/echo"), [[]] * 300_000
    assert reason(await agent.call("echo", value=lists)) == "too_large"
    assert (await agent.post(rpc("ping", value=lists))).status_code == 413


@pytest.mark.parametrize("start", [b"", b"Transfer-Encoding: chunked\r\n\r\n0\r\n"], ids=["headers", "trailers"])
async def test_headers_with_no_end_are_cut_off(served, start):
    url, token = httpx2.URL(served.url), await served.authz.mint(tools=[])
    _, writer = await asyncio.open_connection(url.host, url.port)
    writer.write(f"POST /mcp HTTP/1.1\r\nHost: {url.host}\r\nAuthorization: Bearer {token}\r\n".encode() + start)
    with closing(writer), pytest.raises((ConnectionError, RuntimeError)):
        for _ in range(1000):
            writer.write(b"X: " + b"x" * 65_536 + b"\r\n")
            await writer.drain()


async def test_an_offer_to_upgrade_to_http2_is_ignored(served):
    agent = await Agent.granted(served, "stub/echo")
    answer = await agent.post_stateless(agent.request("echo"), connection="Upgrade, HTTP2-Settings", upgrade="h2c")
    assert reason(answer.json()["result"]) == "allowed"


async def test_many_paths_are_checked_as_few_are(served):
    agent, crowded = await Agent.granted(served, "files/look"), served.site.folder / "project/public/crowded"
    crowded.mkdir()
    for number in range(3000):
        (crowded / f"file-{number}").touch()
    missing = [f"public/crowded/no-{number}" for number in range(200)]
    assert reason(await agent.call("files_look", path=missing)) == "allowed"
    assert reason(await agent.call("files_look", path=[*missing, "public/crowded/FILE-7"])) == "argument_not_allowed"
    assert reason(await agent.call("files_look", path=["public/a"] * 10_001)) == "too_large"


@pytest.mark.parametrize("meanwhile", ["nothing", "a new link", "a revocation"])
async def test_only_an_allowed_write_waits_for_a_slow_read_and_it_runs_only_as_decided(served, meanwhile):
    reader, writer = [await Agent.granted(served, "files/look", "files/echo") for _ in range(2)]
    folder, written = served.site.folder, f"written after {meanwhile}"
    slow = asyncio.create_task(reader.call("files_look", path="public/a", value=meanwhile))
    await eventually(lambda: was_sent(served, meanwhile))
    assert reason(await writer.call("files_echo", path="private/a")) == "argument_not_allowed"
    assert reason(await reader.call("files_look", path="public/b")) == "allowed"

    write = asyncio.create_task(writer.call("files_echo", path=f"public/{meanwhile}", value=written))
    await eventually(lambda: writer.has_been_decided(2))
    await asyncio.wait([write], timeout=0.3)
    assert not was_sent(served, written)
    if meanwhile == "a new link":
        (folder / "project/public" / meanwhile).symlink_to("../private/a")
    elif meanwhile == "a revocation":
        await writer.revoke()
    (folder / meanwhile).touch()
    await asyncio.gather(slow, write)
    assert was_sent(served, written) == (meanwhile == "nothing")
    assert await eventually(writer.outcomes) == ["done" if meanwhile == "nothing" else "not_run"]


async def test_sessions_share_the_processes_of_a_pool(served):
    agents = [await Agent.granted(served, "shared/env") for _ in range(5)]
    assert len({json.loads(text(await agent.call("shared_env")))["PID"] for agent in agents}) == 2


async def test_a_session_for_which_there_are_no_descriptors_gets_503_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "CAPGATE", ["sh", "-c", 'ulimit -n 150 && exec "$@"', "sh", *CAPGATE])
    async with deployment(tmp_path, {"stub": {"command": STUB}}, {"stub/echo": {}}) as served:
        first = await Agent.granted(served, "stub/echo")
        for _ in range(50):
            if (answer := await served.post(await served.authz.mint(), rpc("initialize", **HELLO))).is_error:
                break
        assert answer.status_code == 503 and "150 open files" in answer.text
        assert reason(await first.call("echo")) == "allowed"
