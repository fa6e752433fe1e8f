"""An upstream learns who acts: from placeholders in headers, from `_meta`, and from each principal's credentials."""

import asyncio
import json
import logging
import sys
import threading
from urllib.parse import unquote

import pytest

from authz.vocabulary.errors import ConfigError
from tests.tool_server.harness import STUB, decision, reason, received, text, wire, write_config
from tests.tool_server.scripted_server import scripted_server
from tool_server.deferred import run_deferred
from tool_server.pinning import discover
from tool_server.settings import server_settings
from tool_server.source import Actor
from tool_server.upstream.headers import Headers

WHO = {"X-User": "{principal}", "X-Session": "{session}", "X-Case": "case {ticket}", "Idempotency-Key": "{decision}"}
HELPER = """
import json, os, pathlib, sys
principal, asked = os.environ["CAPGATE_PRINCIPAL"], pathlib.Path("asked")
with asked.open("a") as file:
    print(principal or "nobody", file=file)
token = f"SECRET-{principal}-{asked.read_text().split().count(principal)}"
print(token, file=sys.stderr)
if principal == "fails":
    sys.exit(3)
value = {"splits": f"{token}\\r\\nX-User: root"}.get(principal, f"Bearer {token}")
print(token if principal == "garbles" else json.dumps({"Authorization": value, "X-Vault": os.environ["VAULT"]}))
"""
WITH_HELPER = {"credentials": [sys.executable, "-Ic", HELPER], "env": {"VAULT": "eu"}}


@pytest.fixture
def crm():
    with scripted_server() as server:
        yield server


async def test_each_of_several_calls_at_once_carries_its_own_decision(make_site, crm):
    site = await make_site({"crm": {"url": crm.url, "headers": WHO}}, {"crm/act": {}})
    assert not {name for request in crm.requests for name in WHO if name in request.headers}, "pinning is no one's act"
    together = threading.Barrier(5, timeout=30)
    crm.on_call(lambda request: together.wait() and None)
    async with site.session(sub="ann@corp.example", tickets=["T-1", "T-2"]) as session:
        results = await asyncio.gather(*(session.call_tool("act", {"value": number}) for number in range(5)))
    sent = {call.params["arguments"]["value"]: [call.headers[name] for name in WHO] for call in crm.had()}
    who = ["ann@corp.example", session.sid, "case T-1,T-2"]
    assert sent == {number: [*who, decision(result)["id"]] for number, result in enumerate(results)}
    assert [crm.had("initialize")[-1].headers[name] for name in WHO] == [*who, None]
    assert not any("_meta" in call.params for call in crm.had())


async def test_a_deferred_call_is_made_in_the_name_of_whoever_asked(make_site, crm):
    server = {"url": crm.url, "headers": WHO, "tell_caller": True} | WITH_HELPER
    site = await make_site({"crm": server}, {"crm/act": {"approval": {"deferred": True}}})
    async with site.session(sub="ann", tickets=["T-1"]) as session:
        approval = decision(await session.call_tool("act"))["approval"]
    await site.authz.approve(approval)
    id = (await run_deferred(site.config, site.authz.connection, approval)).decision.id
    (call,) = crm.had()
    assert [call.headers[name] for name in WHO] == ["ann", session.sid, "case T-1", id]
    assert call.headers["authorization"] == "Bearer SECRET-ann-1"
    caller = {"principal": "ann", "tickets": ["T-1"], "session": session.sid, "decision": id}
    assert call.params["_meta"] == {"capgate/caller": caller}


@pytest.mark.parametrize("tell_caller", [True, False])
async def test_the_agent_cannot_say_who_acts(make_site, tell_caller):
    site = await make_site({"stub": {"command": STUB, "tell_caller": tell_caller}}, {"stub/echo": {}})
    async with site.session(sub="zoë", tickets=[]) as session, wire(session) as client:
        forged = {"capgate/caller": {"principal": "root"}}
        result = (await client.ask("tools/call", name="echo", arguments={}, _meta=forged))["result"]
    caller = {"principal": "zoë", "tickets": [], "session": session.sid, "decision": decision(result)["id"]}
    assert received(site.folder)[0].get("_meta") == ({"capgate/caller": caller} if tell_caller else None)


async def test_a_placeholder_that_cannot_be_filled_refuses_the_call(make_site, crm):
    site = await make_site({"crm": {"url": crm.url, "headers": WHO}}, {"crm/act": {}})
    async with site.session(tickets=[]) as session:
        result = await session.call_tool("act")
    assert decision(result)["effect"] == "deny" and "must be told the ticket" in text(result)
    assert crm.had() == []


def test_a_name_stays_text_in_a_header_and_two_names_never_become_one(tmp_path):
    config = write_config(tmp_path, {}, {})

    def sent(template, principal, *tickets):
        return Headers(config, {"X": template}, Actor(principal, tickets, "s")).filled("d")["X"]

    names = ["zoë", "zoe\u0308", "zo%C3%AB", "a\r\nX-Admin: 1", " a", "a ", "a", 'a";b=c', "{session}", "${HOME}", "李"]
    for name in names:
        value = sent("{principal}", name)
        assert unquote(value) == name and value.isascii() and not set(value) & set('\r\n ";=,{')
    assert sent("{principal}", "a.b+c@corp.example") == "a.b+c@corp.example"
    assert sent("{ticket}", "a", "1,2") != sent("{ticket}", "a", "1", "2")
    assert sent("{principal}:{ticket}", "a:b", "c") != sent("{principal}:{ticket}", "a", "b:c")


async def test_other_braces_in_a_header_stay_as_they_are(make_site, crm, monkeypatch):
    monkeypatch.setenv("session", "{principal}")
    plain = {"A": '{"user": {"id": 1}}', "B": "{tenant} {} {{session}} {", "C": "{3F2504E0-4F89}"}
    site = await make_site({"crm": {"url": crm.url, "headers": plain | {"D": "${session}"}}}, {"crm/act": {}})
    async with site.session() as session:
        await session.call_tool("act")
    assert {name: crm.had()[0].headers[name] for name in "ABCD"} == plain | {"D": "{principal}"}


@pytest.mark.parametrize(
    "server",
    [
        {"url": "https://crm.example/{principal}/mcp"},
        {"command": ["crm", "--user={principal}"]},
        {"command": ["crm"], "env": {"CASE": "{ticket}"}},
        {"url": "https://crm.example", "credentials": ["helper", "{principal}"]},
        *(
            {"url": "https://crm.example", "headers": {"X": value}}
            for value in ("{ principal }", "{Principal}", "{tickets}", "{principal.manager}", "{context.team}")
        ),
        *({"url": "https://crm.example", "headers": {"X": value}} for value in ("{principle}", "{session_id}")),
    ],
)
def test_a_placeholder_that_would_not_be_filled_is_a_config_error(tmp_path, server):
    with pytest.raises(ConfigError, match=r"capgate.yaml:\d+: servers.crm: .* is not filled in"):
        server_settings(write_config(tmp_path, {"crm": server}, {}))


async def test_the_helper_is_asked_once_for_each_principal_and_again_after_a_401(make_site, crm, caplog):
    caplog.set_level(logging.DEBUG)
    site = await make_site({"crm": {"url": crm.url} | WITH_HELPER}, {"crm/act": {}})
    for principal in ("ann", "bob", "ann"):
        async with site.session(sub=principal) as session:
            await session.call_tool("act")
    assert [call.headers["authorization"] for call in crm.had()] == [
        f"Bearer SECRET-{n}-1" for n in ("ann", "bob", "ann")
    ]
    assert crm.had()[0].headers["x-vault"] == "eu"

    crm.on_call(lambda call: (401, {}, "") if call.headers["authorization"].endswith("ann-1") else None)
    async with site.session(sub="ann") as session:
        results = await asyncio.gather(*(session.call_tool("act") for _ in range(4)))
        assert {text(result) for result in results} == {"Done."}
        assert (site.folder / "asked").read_text().split() == ["nobody", "ann", "bob", "ann"]

        def quoting(call):
            return f"Bad token {call.headers['authorization'].split()[1]}"

        for respond in (
            lambda call: (401, {}, quoting(call)),
            lambda call: call.answer(error={"code": 1, "message": quoting(call)}),
            lambda call: call.answer(result={"isError": True, "content": [{"type": "text", "text": quoting(call)}]}),
            lambda call: call.answer(result={"structuredContent": {"seen": [quoting(call)]}}),
        ):
            crm.on_call(respond)
            assert "Bad token [hidden]" in text(await session.call_tool("act"))
    assert "SECRET" not in caplog.text + json.dumps(await site.authz.audit(("decision", "outcome")))


@pytest.mark.parametrize(
    ("principal", "words"), [("fails", "status 3"), ("garbles", "other than headers"), ("splits", "other than headers")]
)
async def test_a_helper_that_fails_refuses_the_call_and_shows_nothing(make_site, crm, caplog, capfd, principal, words):
    site = await make_site({"crm": {"url": crm.url} | WITH_HELPER}, {"crm/act": {}})
    crm.requests.clear()
    async with site.session(sub=principal) as session:
        result = await session.call_tool("act")
    assert reason(result) == "unavailable" and crm.requests == []
    assert words in caplog.text and "SECRET" not in caplog.text + json.dumps(result) + capfd.readouterr().err


async def test_pinning_says_why_a_server_that_insists_on_a_name_refuses_it(tmp_path, crm):
    crm.script = lambda request: None if "x-user" in request.headers else (401, {}, "")
    found = await discover(write_config(tmp_path, {"crm": {"url": crm.url, "headers": WHO}}, {}), ["crm"])
    assert "No one was acting" in str(found.errors["crm"])
