import asyncio
import json
import logging
import threading
from contextlib import asynccontextmanager

import httpx2
import pytest

from authz.vocabulary.errors import ConfigError, Refused, Unavailable
from launcher.relay import server
from launcher.relay.provider import Provider, ProviderError, configured_provider
from tests.support.model import KEY, ScriptedModel
from tests.support.waiting import eventually

CHAT = "/v1/chat/completions"
HELLO = {"model": "scripted", "messages": [{"role": "user", "content": "Hello"}]}


@asynccontextmanager
async def relayed(*steps, refusal=None, **settings):
    """A client of a relay to a scripted model. `client.spent` counts the requests that were paid for."""

    async def spend():
        if refusal:
            raise refusal
        client.spent += 1

    with ScriptedModel(*steps) as model:
        async with server.relay(Provider(**model.section(**settings)), spend) as relay:
            headers = {"authorization": f"Bearer {relay.password}"}
            async with httpx2.AsyncClient(
                base_url=f"http://127.0.0.1:{relay.port}", headers=headers, trust_env=False, timeout=60
            ) as client:
                client.spent, client.model, client.relay = 0, model, relay
                yield client


@pytest.mark.parametrize(
    ("api", "route", "header", "value"),
    [("openai", CHAT, "authorization", f"Bearer {KEY}"), ("anthropic", "/v1/messages", "x-api-key", KEY)],
)
async def test_the_relay_adds_the_key_and_drops_the_agents_headers(api, route, header, value):
    target = f"{route}?beta=true"
    async with relayed("Hi there", api=api) as client:
        response = await client.post(target, json=HELLO, headers={"openai-project": "another"})
    (request,) = client.model.requests
    assert "Hi there" in response.text
    assert (request.path, request.body, request.headers[header], client.spent) == (target, HELLO, value, 1)
    assert "openai-project" not in request.headers
    assert client.relay.password not in json.dumps(request.headers)
    assert KEY not in json.dumps(client.relay.env) + repr(client.relay)


@pytest.mark.parametrize(
    ("api", "route", "body"),
    [
        ("openai", "/v1/responses", {"input": "See http://a.invalid", "tools": [{"type": "function", "name": "a"}]}),
        ("openai", "/v1/embeddings", {"input": [[1, 2], [3]]}),
        ("anthropic", "/v1/messages/count_tokens", HELLO),
    ],
)
async def test_the_other_routes_are_forwarded_and_paid_for(api, route, body):
    body = body | {"model": "scripted"}
    async with relayed(lambda http: http.reply(200, {"from": http.path}), api=api) as client:
        response = await client.post(route, json=body)
    assert (response.json(), client.spent) == ({"from": route}, 1)
    assert [request.body for request in client.model.requests] == [body]


async def test_each_event_arrives_before_the_next_is_sent():
    first_arrived = threading.Event()

    def events():
        yield "first"
        yield "second" if first_arrived.wait(30) else "held back"

    async with relayed(lambda http: http.stream(events())) as client, client.stream("POST", CHAT, json=HELLO) as answer:
        lines = []
        async for line in answer.aiter_lines():
            lines.append(line)
            first_arrived.set()
    assert lines == ["data: first", "", "data: second", ""]


async def test_an_agent_that_hangs_up_ends_the_providers_request():
    ended = threading.Event()

    def wait_for_the_close(http):
        http.rfile.read()
        ended.set()

    async with relayed(wait_for_the_close) as client:
        asking = asyncio.create_task(client.post(CHAT, json=HELLO))
        await eventually(lambda: client.model.requests)
        asking.cancel()
        await eventually(ended.is_set)


REFUSED = [
    ("POST", "/v1/files", HELLO, 404),
    ("POST", "/v1/messages", HELLO, 404),
    ("POST", f"{CHAT}/%2e%2e/%2e%2e/files", HELLO, 404),
    ("GET", CHAT, HELLO, 404),
    ("POST", CHAT, HELLO | {"model": "scripted:online"}, 403),
    ("POST", CHAT, {"messages": []}, 403),
    ("POST", CHAT, b'{"model": "dear", "model": "scripted"}', 400),
    ("POST", CHAT, b"[]", 400),
    ("POST", CHAT, b"\xff", 400),
    ("POST", CHAT, b" " * 300_000, 413),
]


async def test_what_is_not_plain_inference_is_neither_forwarded_nor_paid_for(monkeypatch):
    monkeypatch.setattr(server, "REQUEST_BYTES", 1000)
    async with relayed() as client:
        for method, route, body, status in REFUSED:
            response = await client.request(method, route, content=body if type(body) is bytes else json.dumps(body))
            assert response.status_code == status, (route, body)
            assert response.json()["error"]["message"].startswith("Capgate: ")
        assert (await client.post(CHAT, json=HELLO, headers={"authorization": "Bearer guess"})).status_code == 401
        reader, writer = await asyncio.open_connection("127.0.0.1", client.relay.port)
        writer.write(b"not http\r\n\r\n")
        assert (await reader.readline()).startswith(b"HTTP/1.1 400")
        writer.close()
    assert (client.model.requests, client.spent) == ([], 0)


async def test_a_head_without_end_is_cut_off_and_idle_connections_are_limited(monkeypatch):
    monkeypatch.setattr(server, "CONNECTIONS", 1)
    async with relayed() as client:
        reader, writer = await asyncio.open_connection("127.0.0.1", client.relay.port)
        with pytest.raises(httpx2.TransportError):
            await client.post(CHAT, json=HELLO)
        writer.write(b"POST / HTTP/1.1\r\nx-long: " + b"a" * 70_000)
        assert (await reader.readline()).startswith(b"HTTP/1.1 400")
        writer.close()
    assert client.model.requests == []


async def test_the_end_of_the_relay_ends_a_request_in_flight_quietly(caplog):
    ended = threading.Event()
    async with httpx2.AsyncClient(trust_env=False, timeout=60) as agent:
        async with relayed(lambda http: (http.rfile.read(), ended.set())) as client:
            asking = asyncio.create_task(agent.post(client.base_url.join(CHAT), json=HELLO, headers=client.headers))
            await eventually(lambda: client.model.requests)
        with pytest.raises(httpx2.TransportError):
            await asking
    await eventually(ended.is_set)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


async def test_another_listed_model_passes():
    async with relayed(other_names=("small",)) as client:
        assert (await client.post(CHAT, json=HELLO | {"model": "small"})).status_code == 200
    assert [request.body["model"] for request in client.model.requests] == ["small"]


@pytest.mark.parametrize(("refusal", "status"), [(Refused("None left."), 403), (Unavailable("No authz."), 503)])
async def test_invariant_fail_closed_a_request_that_is_not_paid_for_is_not_sent(refusal, status):
    async with relayed(refusal=refusal) as client:
        response = await client.post(CHAT, json=HELLO)
    assert (response.status_code, response.json()["error"]["message"]) == (status, f"Capgate: {refusal}")
    assert client.model.requests == []


async def test_no_error_shows_the_key():
    async with relayed(key="sk-wrong-0123456789") as client:
        response = await client.post(CHAT, json=HELLO)
    assert (response.status_code, "sk-wrong" in response.text, "model.key" in response.text) == (401, False, True)
    async with relayed(
        lambda http: http.reply(429, f"Slow down, {KEY}.", **{"retry-after": 3, "x-echo": KEY})
    ) as client:
        response = await client.post(CHAT, json=HELLO)
    assert (response.status_code, response.json(), response.headers["retry-after"]) == (429, "Slow down, [key].", "3")
    assert "x-echo" not in response.headers


async def test_a_redirect_is_not_followed():
    with ScriptedModel() as elsewhere:
        async with relayed(lambda http: http.reply(307, {}, location=f"{elsewhere.url}/chat/completions")) as client:
            response = await client.post(CHAT, json=HELLO)
    assert (response.status_code, "location" in response.headers, elsewhere.requests) == (502, False, [])


async def test_an_answer_that_breaks_off_or_is_too_large_never_looks_whole(monkeypatch):
    monkeypatch.setattr(server, "RESPONSE_BYTES", 100)
    for step in ("long " * 100, lambda http: http._begin(200, {"content-length": 10})):
        async with relayed(step) as client:
            with pytest.raises(httpx2.RemoteProtocolError):
                await client.post(CHAT, json=HELLO)


async def test_a_silent_provider_is_a_502():
    async with relayed(lambda http: http.rfile.read(), timeout=0.1) as client:
        response = await client.post(CHAT, json=HELLO)
    assert (response.status_code, response.json()["error"]["code"]) == (502, "provider_unreachable")


async def test_complete_calls_the_endpoint_itself():
    with ScriptedModel("Hi") as model:
        answer = await Provider(**model.section()).complete({"messages": HELLO["messages"]})
    assert (answer["choices"][0]["message"]["content"], model.requests[0].body) == ("Hi", HELLO)
    with ScriptedModel(lambda http: http.reply(200, "a web page")) as model, pytest.raises(ProviderError, match="/v1"):
        await Provider(**model.section()).complete({})


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"url": "api.example.com/v1"}, "must look like"),
        ({"url": "https://user:secret@api.example.com/v1"}, "no password"),
        ({"url": "https://api.example.com:port/v1"}, "must look like"),
        ({"key": "secret\nx-other: 1"}, "Copy it again"),
        ({"key": "${CAPGATE_TEST_UNSET}"}, "is not set"),
        ({"api": "gemini"}, "openai"),
    ],
)
def test_a_bad_section_is_refused_without_showing_its_secret(project, section, message):
    project.configure(model={"url": "https://api.example.com/v1", "name": "m"} | section)
    with pytest.raises(ConfigError, match=message) as caught:
        configured_provider(project.config)
    assert "secret" not in str(caught.value).replace(str(project.folder), "")
