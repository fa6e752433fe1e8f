"""Upstreams that need an OAuth login, against a real authorization server; and the older HTTP+SSE transport."""

import asyncio
import json
import logging
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest

from tests.support.cli import FORKED_CAPGATE, capgate
from tests.support.oidc import SECRET, client, running_provider
from tests.support.programs import free_port
from tests.support.waiting import eventually
from tests.tool_server.harness import decision, reason, text, write_config
from tests.tool_server.scripted_server import EVENTS, JSON, scripted_server
from tool_server.pinning import discover
from tool_server.upstream.errors import LoginNeeded

REDIRECT = f"http://127.0.0.1:{free_port()}/back"
GRANTS = {"tracker/whoami": {}}
ASK_ON_CUE = """
import asyncio, sys, time
from authz.config.file import Config
from authz.vocabulary.errors import Unavailable
from tool_server.settings import server_settings
from tool_server.upstream.login import Login
login = Login(config := Config(), "tracker", server_settings(config)["tracker"])
print(flush=True)
sys.stdin.read()
for _ in range(3000):  # After an outage the SDK waits a while before it asks again.
    try:
        sys.exit(print(asyncio.run(login.current())))
    except Unavailable:
        time.sleep(0.01)
"""


@asynccontextmanager
async def account_server(path, *issuer, port=None):
    port = port or free_port()
    script = Path(__file__).with_name("account_server.py")
    with subprocess.Popen([sys.executable, "-Wignore", script, str(port), path, *issuer]) as process:

        def listens():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            await eventually(listens)
            yield f"http://127.0.0.1:{port}{path}"
        finally:
            process.kill()


@pytest.fixture(scope="module")
def running():
    public = client("public", REDIRECT, token_endpoint_auth_method="none")
    with running_provider(client("registered", REDIRECT), public) as provider:
        yield provider


@pytest.fixture
def provider(running):
    running.change(ttl={}, away=False)
    return running


@pytest.fixture(scope="module")
async def url(running):
    async with account_server("/mcp", running.issuer) as url:
        yield url


def log_in(folder, provider, person="employee", paste=False):
    """Runs `capgate login`, and does what the person and their browser would."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [*FORKED_CAPGATE, "login", "tracker", "--no-browser"]
    with subprocess.Popen(command, cwd=folder, text=True, **pipes) as process:
        try:
            said = [process.stdout.readline() for _ in range(3)]
            assert said[2].strip().startswith(provider.issuer), said
            back = provider.sign_in(said[2].strip(), person)
            if not paste:
                assert httpx2.get(back.copy_set_param("state", "another")).status_code == 404
                assert "close this tab" in httpx2.get(back).text
            output = process.communicate(f"what?\n\n {back} \r\n" if paste else "", timeout=60)[0]
        finally:
            process.kill()
    assert process.returncode == 0 and 'Logged in to "tracker"' in output, output
    assert ("not this login's address" in output) == paste


def stored_tokens(folder):
    entries = json.loads((folder / ".capgate" / "logins" / "tracker.json").read_text())["entries"]
    (value,) = [entry["value"] for key, entry in entries.items() if "/tokens/" in key]
    return json.loads(value)["tokens"]


async def until_expired(folder):
    await asyncio.sleep(max(0, stored_tokens(folder)["expires_at"] - time.time()) + 0.1)


async def error_of(folder, **server):
    return (await discover(write_config(folder, {"tracker": server}, {}), ["tracker"])).errors.get("tracker")


async def test_a_login_lasts_through_expiry_and_a_new_one_reaches_a_running_session(
    make_site, tmp_path, provider, url, caplog
):
    caplog.set_level(logging.DEBUG)
    unknown = await error_of(tmp_path, url=url)
    assert isinstance(unknown, LoginNeeded) and "`oauth: true`" in str(unknown)
    assert "`capgate login tracker`" in str(await error_of(tmp_path, url=url, oauth=True))
    provider.change(ttl={"AccessToken": 2})
    log_in(tmp_path, provider)
    first = stored_tokens(tmp_path)
    assert (tmp_path / ".capgate" / "logins" / "tracker.json").stat().st_mode & 0o077 == 0
    site = await make_site({"tracker": {"url": url, "oauth": True}}, GRANTS)
    async with site.session() as session:
        assert text(await session.call_tool("whoami")) == "employee"
        await until_expired(tmp_path)
        assert text(await session.call_tool("whoami")) == "employee"
        tokens = stored_tokens(tmp_path)
        assert tokens["refresh_token"] != first["refresh_token"]

        form = {"token": tokens["refresh_token"], "client_id": tokens["client"]["client_id"]}
        httpx2.post(f"{provider.issuer}/token/revocation", data=form).raise_for_status()
        await until_expired(tmp_path)
        lapsed = await session.call_tool("whoami")
        assert decision(lapsed)["effect"] == "deny" and "`capgate login tracker`" in text(lapsed)
        async with site.session() as later:
            assert "`capgate login tracker`" in text(await later.call_tool("whoami"))
            provider.change(ttl={})
            log_in(tmp_path, provider, "manager", paste=True)
            assert [text(await each.call_tool("whoami")) for each in (session, later)] == ["manager", "manager"]

        last = stored_tokens(tmp_path)
        assert capgate(tmp_path, "logout", "tracker").stdout == 'Logged out of "tracker".\n'
        assert "`capgate login tracker`" in text(await session.call_tool("whoami"))
    kept = b"".join(path.read_bytes() for path in (tmp_path / ".capgate").rglob("*") if path.is_file())
    everything = kept.decode(errors="replace") + caplog.text + json.dumps(await site.audit(session))
    assert not any(each[kind] in everything for each in (first, last) for kind in ("access_token", "refresh_token"))


async def test_processes_that_race_refresh_once_and_an_outage_loses_no_login(tmp_path, provider, url):
    server = {"url": url, "oauth": {"client_id": "public", "redirect_uri": REDIRECT}}
    write_config(tmp_path, {"tracker": server}, {})
    provider.change(ttl={"AccessToken": 1})
    log_in(tmp_path, provider)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([sys.executable, "-c", ASK_ON_CUE], cwd=tmp_path, **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    await until_expired(tmp_path)
    provider.change(away=True)
    away = await error_of(tmp_path, **server)
    assert not isinstance(away, LoginNeeded) and "cannot be made or renewed now" in str(away)

    before = provider.change(away=False, ttl={})["/token"]
    for racer in racers:
        racer.stdin.close()
    answers = set()
    for racer in racers:
        with racer:
            answers.add(racer.stdout.read())
    assert len(answers) == 1 and "Bearer" in answers.pop()
    assert provider.change()["/token"] == before + 1
    assert await error_of(tmp_path, **server) is None

    with scripted_server() as other:
        assert isinstance(await error_of(tmp_path, url=other.url, oauth=True), LoginNeeded)
        assert other.requests == [], "a login is for one URL"


async def test_a_registered_client_logs_in_over_sse_and_its_secret_goes_only_to_its_issuer(
    make_site, tmp_path, provider, monkeypatch
):
    monkeypatch.setenv("TRACKER_SECRET", SECRET)
    oauth = {"client_id": "registered", "client_secret": "${TRACKER_SECRET}", "redirect_uri": REDIRECT}
    async with account_server("/sse", provider.issuer) as url:
        server = {"url": url, "transport": "sse", "oauth": oauth}
        write_config(tmp_path, {"tracker": server}, {})
        assert provider.issuer in capgate(tmp_path, "login", "tracker", status=2).stderr
        oauth["issuer"] = provider.issuer
        write_config(tmp_path, {"tracker": server}, {})
        registrations = provider.change(ttl={"AccessToken": 2}).get("/reg")
        log_in(tmp_path, provider)
        await until_expired(tmp_path)
        assert provider.change(ttl={}).get("/reg") == registrations
        site = await make_site({"tracker": server}, GRANTS)
        async with site.session() as session:
            assert text(await session.call_tool("whoami")) == "employee"
    assert SECRET not in json.dumps(stored_tokens(tmp_path))


async def test_a_401_renews_the_token_once_and_a_403_names_the_missing_scope(make_site, tmp_path, provider):
    with scripted_server() as server:

        def metadata(request):
            if request.method == "GET" and "authorization" not in request.headers:
                return 200, JSON, json.dumps({"resource": server.url, "authorization_servers": [provider.issuer]})
            return None

        server.script, servers = metadata, {"tracker": {"url": server.url, "oauth": {"scopes": "mcp"}}}
        write_config(tmp_path, servers, {})
        log_in(tmp_path, provider)
        revoked = stored_tokens(tmp_path)["access_token"]
        site = await make_site(servers, {"tracker/act": {}})
        async with site.session() as session:
            server.on_call(lambda call: (401, {}, "") if revoked in call.headers["authorization"] else None)
            assert (text(await session.call_tool("act")), len(server.had())) == ("Done.", 2)
            too_narrow = {"www-authenticate": 'Bearer error="insufficient_scope", scope="issues:write $(id)"'}
            for response, words in [
                ((403, too_narrow, ""), "`capgate login tracker --scope issues:write`"),
                ((401, {}, ""), "`capgate login tracker`"),
            ]:
                server.on_call(lambda call, response=response: response)
                result = await session.call_tool("act")
                assert words in text(result) and await site.outcome(session, result) == "not_run"


def test_an_authorization_server_without_registration_is_explained(tmp_path):
    with scripted_server() as server:
        origin = server.url.removesuffix("/mcp")
        metadata = {"resource": server.url, "authorization_servers": [origin], "issuer": origin}
        metadata |= {"authorization_endpoint": f"{origin}/auth", "token_endpoint": f"{origin}/token"}
        metadata |= {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
        server.script = lambda request: (200, JSON, json.dumps(metadata)) if request.method == "GET" else None
        write_config(tmp_path, {"tracker": {"url": server.url, "oauth": True}}, {})
        assert "`oauth: {client_id: ID}`" in capgate(tmp_path, "login", "tracker", status=2).stderr


@pytest.mark.parametrize(("content", "words"), [('{"version": 2}', "newer release"), ("{", "is damaged")])
async def test_a_login_file_that_cannot_be_read_is_named_and_left_as_it_is(tmp_path, content, words):
    path = tmp_path / ".capgate" / "logins" / "tracker.json"
    path.parent.mkdir(parents=True)
    path.write_text(content)
    with scripted_server() as server:
        assert words in str(await error_of(tmp_path, url=server.url, oauth=True))
    assert path.read_text() == content


async def test_an_sse_server_serves_calls_at_once_and_is_connected_anew_after_a_restart(make_site, tmp_path):
    port, progress = free_port(), []

    async def note(done, total, message):
        progress.append((done, total))

    async with account_server("/sse", port=port) as url:
        assert "`transport: sse`" in str(await error_of(tmp_path, url=url))
        site = await make_site(
            {"tracker": {"url": url, "transport": "sse", "headers": {"X-User": "{principal}"}}}, GRANTS
        )
        opened = site.session(sub="ann")
        session = await opened.__aenter__()
        results = await asyncio.gather(*(session.call_tool("whoami", {}, note) for _ in range(3)))
    try:
        assert ([text(result) for result in results], progress) == (["ann"] * 3, [(1, 2)] * 3)
        gone = await session.call_tool("whoami")
        assert reason(gone) == "unavailable" or await site.outcome(session, gone) in ("not_run", "unknown")
        async with account_server("/sse", port=port):

            async def works():
                return text(await session.call_tool("whoami")) == "ann"

            await eventually(works)
    finally:
        await opened.__aexit__(None, None, None)


async def test_an_sse_server_cannot_have_its_credentials_sent_to_another_origin(tmp_path):
    with scripted_server() as server, scripted_server() as other:
        server.script = lambda request: (200, EVENTS, f"event: endpoint\ndata: {other.url}\n\n")
        assert "another origin" in str(await error_of(tmp_path, url=server.url, transport="sse"))
    assert other.requests == []
