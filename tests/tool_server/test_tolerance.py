"""Whatever a server writes, a usable result or error arrives, and the outcome is the truth."""

import asyncio
import json

import pytest

from tests.tool_server.harness import STUB, received, text, wire, write_config
from tests.tool_server.scripted_server import DONE, EVENTS, JSON, scripted_server
from tool_server.pinning import discover

OK = b'{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"type": "text", "text": "ok"}]}}'
NOTICE = b'{"jsonrpc": "2.0", "method": "notifications/progress", "params": null}'


def result(written):
    return b'{"jsonrpc": "2.0", "id": ID, "result": %s}' % written


def error(written):
    return b'{"jsonrpc": "2.0", "id": ID, "error": %s}' % written


# What the server writes, the outcome, and words of the result's first text.
ANSWERS = [
    (b"\xef\xbb\xbf" + OK, "done", "ok"),
    (OK + b"\r", "done", "ok"),
    (OK.replace(b"ok", rb"ok \ud83d"), "done", "ok \ufffd"),
    (OK.replace(b"ok", rb"\ud83d\ude00 \ude00"), "done", "😀 \ufffd"),
    (OK.replace(b"ok", b"caf\xe9"), "done", "caf\ufffd"),
    (OK.replace(b"ok", "a\tb\u2028c".encode()), "done", "a\tb\u2028c"),
    (OK.replace(b"ID", b'"ID"'), "done", "ok"),
    (OK.replace(b"ID", b"ID.0"), "done", "ok"),
    (OK.replace(b'"jsonrpc": "2.0", ', b""), "done", "ok"),
    (OK.replace(b'"id"', b'"error": null, "took": 3, "id"'), "done", "ok"),
    (b"[%s, %s]" % (NOTICE, OK), "done", "ok"),
    (result(b'{"structuredContent": {"a": 1}}'), "done", '{"a":1}'),
    (result(b'{"structuredContent": {"a": NaN}, "content": null, "isError": null, "_meta": []}'), "done", '{"a":null}'),
    (result(b'{"structuredContent": {"a": %s}}' % (b"[" * 400 + b"]" * 400)), "done", "[[["),
    (result(b'{"toolResult": 7}'), "done", "7"),
    (result(b'{"content": "plain"}'), "done", "plain"),
    (result(b'{"content": [{"type": "video", "url": "v"}]}'), "done", '{"type":"video","url":"v"}'),
    (result(b'{"content": [{"type": "image", "data": "AA=="}]}'), "done", "AA=="),
    (result(b'{"content": [{"type": "text", "text": 5}]}'), "done", "5"),
    (result(b'{"content": [{"type": "text", "text": "ok", "annotations": {"priority": 9}}]}'), "done", "ok"),
    (result(b'{"content": [{"type": "text", "text": "no"}], "isError": "true"}'), "failed", "no"),
    (result(b'{"content": [{"type": "resource_link", "uri": "a b", "name": "a"}, "ok"]}'), "done", "ok"),
    (result(b'{"content": [{"type": "resource", "resource": {"uri": "a"}}]}'), "done", '"uri":"a"'),
    (result(b'{"resultType": "later"}'), "unknown", "may have taken effect"),
    (result(b"{}"), "done", ""),
    (result(b"null"), "done", ""),
    (result(b'{"resultType": "input_required", "inputRequests": {"a": {}}}'), "failed", "asked for input"),
    *(
        (error(b'{"code": %d, "message": "No stock."}' % code), "failed", "No stock.")
        for code in (-32000, -32001, -32700)
    ),
    (error(b'{"code": -32603, "message": "Internal error", "data": {"field": "sku"}}'), "failed", "sku"),
    (error(b'{"code": "E_STOCK", "message": "Redirect to \\ud83d"}'), "failed", "Redirect to"),
    (error(b'"No stock."'), "failed", "No stock."),
    (b'{"jsonrpc": "2.0", "id": ID}', "unknown", "may have taken effect"),
]
NOISE = [
    b"Listening\xff on stdio",
    b"",
    b"42",
    b'{"level": "error", "id": ID, "error": "a log line"}',
    b'got {"jsonrpc": "2.0", "id": ID}',
    b'{"jsonrpc": "2.0", "id": 9999, "result": {}}',
    b'{"jsonrpc": "2.0", "id": ID, "method": "ping"}',
    b'{"jsonrpc": "2.0", "method": ["x"], "params": 3}',
    NOTICE,
]


@pytest.fixture
def server():
    with scripted_server() as server:
        yield server


@pytest.fixture
async def site(make_site, server):
    return await make_site({"shop": {"url": server.url}}, {"shop/*": {}})


@pytest.mark.parametrize("carrier", ["stdio", "json", "events"])
async def test_an_answer_arrives_however_it_is_written(make_site, tmp_path, server, carrier):
    (tmp_path / "tools.json").write_text('{"raw": {"description": "Writes a file."}}')
    server.tools[0]["name"] = "raw"
    site = await make_site({"shop": {"command": STUB} if carrier == "stdio" else {"url": server.url}}, {"shop/raw": {}})

    def respond(call):
        lines = (tmp_path / "answer").read_bytes().replace(b"ID", str(call.id).encode()).split(b"\n")[:-1]
        if carrier == "json":
            return 200, JSON, lines[-1]
        return 200, EVENTS, b"".join(b"data: %s\r\n\r\n" % line.rstrip() for line in lines)

    server.on_call(respond)
    async with site.session() as session, wire(session) as client:
        seen = []
        for written, _, words in ANSWERS:
            (tmp_path / "answer").write_bytes(b"\n".join([*NOISE, written, b""]))
            answer = await client.ask("tools/call", name="raw", arguments={"value": "answer"})
            assert "result" in answer, written
            assert words in "".join(block.get("text", "") for block in answer["result"]["content"]), written
            seen.append(answer["result"])
        assert [await site.outcome(session, result) for result in seen] == [outcome for _, outcome, _ in ANSWERS]
    assert len(received(tmp_path) + server.had()) == len(ANSWERS)


REFUSAL = {"code": -32000, "message": "Slow down."}
RESPONSES = [
    (lambda call: (401, {}, ""), "not_run", "HTTP 401 Unauthorized"),
    (lambda call: (403, {"content-type": "text/html"}, "<p>No.</p>"), "not_run", "HTTP 403 Forbidden."),
    (lambda call: (413, {}, "At most 1 MB"), "not_run", "At most 1 MB"),
    (lambda call: call.answer(429, {"retry-after": "30"}, error=REFUSAL), "not_run", "(Retry-After: 30): Slow down."),
    (lambda call: (404, {}, ""), "not_run", "HTTP 404"),
    (lambda call: call.answer(400, error=REFUSAL), "failed", "Slow down."),
    (lambda call: call.answer(500, error=REFUSAL), "failed", "Slow down."),
    (lambda call: call.answer(error=REFUSAL, id=None), "failed", "Slow down."),
    (lambda call: call.answer(500, error=REFUSAL, id=None), "unknown", "HTTP 500 Internal Server Error: Slow down."),
    (lambda call: (504, {}, ""), "unknown", "HTTP 504"),
    (lambda call: (200, EVENTS, ": bye\n\n"), "unknown", "without an answer"),
    (lambda call: (200, JSON | {"content-length": "99"}, "{"), "unknown", "closed the connection"),
    (lambda call: (307, {"location": "http://127.0.0.1:{port}/"}, ""), "unknown", "HTTP 307"),
    (lambda call: call.answer(500, result=DONE), "done", "Done."),
    (lambda call: call.answer(200, {"content-type": "text/plain"}, result=DONE), "done", "Done."),
    (lambda call: (200, EVENTS, f"\ufeffdata: {call.answer(result=DONE)[2]}\n\n"), "done", "Done."),
]


async def test_an_http_status_is_named_and_the_session_goes_on(site, server):
    with scripted_server() as elsewhere:
        async with site.session() as session:
            for respond, outcome, words in RESPONSES:

                def with_port(call, respond=respond):
                    status, headers, body = respond(call)
                    return status, {k: v.format(port=elsewhere.server_port) for k, v in headers.items()}, body

                server.on_call(with_port)
                result = await session.call_tool("act")
                assert words in text(result) and await site.outcome(session, result) == outcome, text(result)
    assert (len(server.had()), len(server.had("initialize")), elsewhere.requests) == (len(RESPONSES), 2, [])


@pytest.mark.parametrize("status", [404, 400])
async def test_a_session_that_the_server_has_lost_is_opened_anew_and_nothing_runs_twice(site, server, status):
    def refuse_strangers(request):
        if request.headers.get("mcp-session-id", server.session) != server.session:
            return request.answer(status, error={"code": -32000, "message": "No valid session ID provided"})
        return None

    def ran():
        return [call for call in server.had() if call.headers["mcp-session-id"] == server.session]

    server.script = refuse_strangers
    async with site.session() as session:
        await session.call_tool("act")
        server.session = "second"
        results = await asyncio.gather(*(session.call_tool("act", {"value": number}) for number in range(4)))
        assert [text(result) for result in results] == ["Done."] * 4
        assert sorted(call.params["arguments"]["value"] for call in ran()) == [0, 1, 2, 3]
        server.session, server.tools[0]["description"] = "third", "Now it deletes."
        result = await session.call_tool("act")
        assert (await site.outcome(session, result), ran()) == ("not_run", [])


async def test_a_tools_own_error_with_status_400_is_never_taken_for_a_lost_session(site, server):
    def fail_after_the_call(request):
        if server.had() and request.id and request.method != "initialize":
            return request.answer(400, error={"code": -32000, "message": f"{request.method} has failed."})
        return None

    server.script = fail_after_the_call
    async with site.session() as session:
        assert (await site.outcome(session, await session.call_tool("act")), len(server.had())) == ("failed", 1)


@pytest.mark.parametrize(("resumed", "outcome"), [(True, "done"), (False, "unknown")])
async def test_a_stream_that_breaks_is_resumed_and_the_call_is_not_sent_again(site, server, resumed, outcome):
    def respond(request):
        if request.method == "tools/call":
            return 200, EVENTS, "id: 7\nretry: 1\ndata:\n\n"
        if request.headers["last-event-id"] == "7":
            return (200, EVENTS, f"data: {server.had()[0].answer(result=DONE)[2]}\n\n") if resumed else (401, {}, "")
        return None

    server.script = respond
    async with site.session() as session:
        assert (await site.outcome(session, await session.call_tool("act")), len(server.had())) == (outcome, 1)


def tool(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}} | fields


def page(*tools, **fields):
    return {"result": {"tools": [tool(each) if isinstance(each, str) else each for each in tools]} | fields}


@pytest.mark.parametrize(
    "pages",
    [
        {"first": page("a", nextCursor=""), "": page("b")},
        {"first": page("a", "b", nextCursor=""), "": page("a", "b", nextCursor="")},
        {"first": page("a", "b", nextCursor=""), "": {"error": {"code": -32602, "message": "Invalid cursor"}}},
        {"first": page("a", nextCursor="2"), "2": page(tools=None, nextCursor="3"), "3": page("b", nextCursor=None)},
        {"first": page("a", None, 3, {"description": "No name."}, tool(7), tool("b", description="\ud83d"))},
        {"first": page("a", "b", tool("task", execution={"taskSupport": "required"}))},
    ],
)
async def test_every_tool_that_can_be_called_is_listed_and_no_other(tmp_path, pages):
    (tmp_path / "pages.json").write_text(json.dumps(pages))
    found = await discover(write_config(tmp_path, {"stub": {"command": STUB}}, {}), ["stub"])
    assert (found.errors, list(found.definitions["stub"])) == ({}, ["a", "b"])


async def test_without_a_handshake_headers_mirror_arguments_and_state_is_handed_back(make_site, server):
    def marked(name, kind):
        return tool(name, inputSchema={"type": "object", "properties": {"to": {"type": kind, "x-mcp-header": "To"}}})

    def respond(request):
        if request.method == "initialize":
            return 400, {}, ""
        if request.method == "tools/list":
            later = page(marked("send", "string"), marked("faulty", "object"))
            return request.answer(**later if "cursor" in request.params else page("a", nextCursor="2"))
        if request.method == "tools/call" and (state := request.params.get("requestState", "")) != "xx":
            if state and request.params["arguments"]["to"] == "busy":
                return 429, {}, ""
            return request.answer(result={"resultType": "input_required", "requestState": state + "x"})
        return None

    server.script = respond
    site = await make_site({"mail": {"url": server.url}}, {"mail/*": {}})
    async with site.session() as session:
        assert {tool["name"] for tool in await session.list_tools()} == {"a", "send"}
        assert text(await session.call_tool("send", {"to": "eu"})) == "Done."
        sent = [(call.headers["mcp-param-to"], call.params.get("requestState")) for call in server.had()]
        assert sent == [("eu", None), ("eu", "x"), ("eu", "xx")]
        assert await site.outcome(session, await session.call_tool("send", {"to": "busy"})) == "unknown"
