"""`sandbox.network` as a list of hosts. Every listener is the test's own, on loopback, and no name is sent to DNS."""

import asyncio
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic import ValidationError

import capgate as api
from authz.config.sandbox import Sandbox
from launcher.sandbox.narrowing import narrowest
from launcher.sandbox.proxy import PORT, proxy
from tests.support.cli import capgate_json
from tests.support.programs import node_package, program

LOOPBACK = ["127.0.0.1/32"]


class Page(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.server.visits.append(f"{self.headers['host'].rpartition(':')[0]}{self.path}{sent}")
        elsewhere = f"http://elsewhere.test:{self.server.server_port}"
        body = f'<title>Welcome</title><a href="{elsewhere}/clicked">Leave</a><img src="{elsewhere}/image">'.encode()
        self.send_response(302 if self.path == "/redirect" else 200)
        self.send_header("location", f"{elsewhere}/redirected")
        self.send_header("content-type", "text/html")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


def serve():
    with ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        server.visits = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


site, other_site = pytest.fixture(serve, name="site"), pytest.fixture(serve, name="other_site")


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    """Stands in for DNS: every name leads to this machine."""
    names, resolve = [], socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        names.append(host)
        return resolve("::ffff:127.0.0.1" if host == "mapped.test" else "127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return names


async def ask(folder, request, **settings):
    """Gives the proxy's whole answer, and what it recorded."""
    recorded = []

    async def record(detail):
        recorded.append(detail)

    async with proxy(Sandbox(**settings), record, folder) as ports:
        reader, writer = await asyncio.open_unix_connection(ports[PORT])
        writer.write(request.encode())
        answer = await reader.read()
        writer.close()
    return answer.decode(), recorded


def get(authority):
    return f"GET http://{authority}/page HTTP/1.1\r\nHost: forged.test:1\r\n\r\n"


def tunnel(authority):
    return f"CONNECT {authority} HTTP/1.1\r\n\r\nGET /page HTTP/1.0\r\nHost: {authority}\r\n\r\n"


@pytest.fixture
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("p")  # A socket's path must be short.


@pytest.mark.parametrize("form", [get, tunnel])
@pytest.mark.parametrize(
    ("listed", "asked", "ranges"),
    [
        ("Docs.test", "docs.TEST.", LOOPBACK),
        ("*.docs.test", "a.b.docs.test", LOOPBACK),
        ("127.0.0.1", "127.0.0.1", []),
        ("localhost", "localhost", []),
    ],
)
async def test_a_listed_host_is_reached(folder, site, form, listed, asked, ranges):
    port = site.server_port
    answer, recorded = await ask(folder, form(f"{asked}:{port}"), network=[f"{listed}:{port}"], private_ranges=ranges)
    assert ("Welcome" in answer, recorded, site.visits) == (True, [], [f"{asked}/page"])
    assert form is tunnel or "Connection: close" in answer


@pytest.mark.parametrize("form", [get, tunnel])
@pytest.mark.parametrize(
    ("listed", "asked"),
    [
        ("docs.test", "docs.test"),  # Without a port, the entry opens only 80 and 443.
        ("docs.test:{other}", "docs.test"),
        ("docs.test:{port}", "a.docs.test"),
        ("docs.test:{port}", "127.0.0.1"),
        ("docs.test:{port}", "docs.test@elsewhere.test"),
        ("*.docs.test:{port}", "docs.test"),
        ("*.docs.test:{port}", "notdocs.test"),
        ("*.docs.test:{port}", "*.docs.test"),
        ("127.0.0.1:{port}", "127.1"),
        ("127.0.0.1:{port}", "0x7f000001"),
        ("127.0.0.1:{port}", "[::ffff:127.0.0.1]"),
    ],
)
async def test_any_other_is_refused_and_recorded_without_a_lookup(
    folder, site, other_site, looked_up, form, listed, asked
):
    network = [listed.format(port=site.server_port, other=other_site.server_port)]
    looked_up.clear()
    answer, recorded = await ask(folder, form(f"{asked}:{site.server_port}"), network=network, private_ranges=LOOPBACK)
    assert answer.startswith("HTTP/1.1 403")
    assert (len(recorded), looked_up, site.visits + other_site.visits) == (1, [], [])


@pytest.mark.parametrize("name", ["docs.test", "mapped.test"])
async def test_a_listed_name_that_resolves_to_a_private_address_is_refused(folder, site, name):
    host = f"{name}:{site.server_port}"
    answer, (recorded,) = await ask(folder, tunnel(host), network=[host], private_ranges=["127.0.0.2/32"])
    assert (answer[:12], "sandbox.private_ranges" in recorded, site.visits) == ("HTTP/1.1 403", True, [])


@pytest.mark.parametrize(
    "network",
    ["docs.test", [1], ["https://docs.test"], ["*"], ["docs.test:0"], ["127.1"], ["*.0.0.1"], ["localhost"], ["::1"]],
)
def test_an_unclear_entry_is_refused_with_one_message(network):
    with pytest.raises(ValidationError) as raised:
        Sandbox(network=network)
    assert raised.value.error_count() == 1


@pytest.mark.parametrize(
    ("child", "parent", "common"),
    [
        (["a.test", "b.test"], ["a.test:443", "c.test"], ["a.test:443"]),
        (["*.test:81"], ["*.a.test:81", "b.test:81", "c.test"], ["*.a.test:81", "b.test:81"]),
        (["a.test:81"], ["*.test:81"], ["a.test:81"]),
        (["a.test"], False, []),
        (False, ["a.test"], []),
        (True, ["a.test"], ["a.test"]),
    ],
)
def test_invariant_authority_only_narrows_a_sub_agent_reaches_only_common_hosts(project, child, parent, common):
    line = [
        Sandbox(network=child, private_ranges=["127.0.0.0/8", "::1"]),
        Sandbox(network=parent, private_ranges=LOOPBACK),
    ]
    merged = narrowest(line, project.config.resolve)
    assert (merged.network, merged.private_ranges) == (common, LOOPBACK)


def refusals(project):
    records = capgate_json(project.folder, "audit", "list", "--kind", "session")
    return [record for record in records if record["action"] == "refused"]


async def test_an_agent_reaches_the_list_and_nothing_else(project, bwrap, site, other_site):
    program("curl")
    port, other = site.server_port, other_site.server_port
    sandbox = {"network": [f"docs.test:{port}", f"localhost:{port}"], "private_ranges": LOOPBACK}
    project.configure(profiles={"agent": {"tools": {}, "sandbox": sandbox}})
    script = f"""
        curl -s docs.test:{port}/posted -H 'Expect: 100-continue' -d =body
        curl -s --proxytunnel docs.test:{port}/tunnelled
        curl -s localhost:{port}/forwarded
        curl -sL docs.test:{port}/redirect
        curl -s --noproxy '*' docs.test:{port}/direct
        curl -s 127.0.0.1:{other}/direct
    """
    async with api.session(profile="agent", config=project.config.path) as session:
        await session.run(["sh", "-c", script])
    assert site.visits == ["docs.test/posted=body", "docs.test/tunnelled", "localhost/forwarded", "docs.test/redirect"]
    assert other_site.visits == []
    (record,) = refusals(project)
    assert (record["reason"], record["client"], record["session"]) == ("host_not_allowed", "agent", session.id)
    assert f"elsewhere.test:{port}" in record["message"]


async def test_a_click_or_a_redirect_in_a_real_browser_cannot_leave_the_list(project, bwrap, site):
    home = f"docs.test:{site.server_port}"
    server = node_package("@playwright/mcp") / "cli.js"
    options = ["--headless", "--isolated", "--no-sandbox", "--executable-path", program("chromium")]
    sandbox = {"network": [home], "private_ranges": LOOPBACK, "read": ["/etc/chromium.d", "/etc/fonts"]}
    browser = {"command": [str(server), *options, "--output-dir", "/tmp/browser"], "sandbox": sandbox}
    tools = {"browser/browser_navigate": {}, "browser/browser_click": {}, "browser/browser_snapshot": {}}
    project.configure(servers={"browser": browser}, profiles={"all": {"tools": tools}})
    async with api.session(profile="all", config=project.config.path) as session:

        async def page_after(tool, **arguments):
            result = await session.call_tool(tool, arguments)
            assert not result.is_error, result.text
            return (await session.call_tool("browser_snapshot", {})).text

        assert "Welcome" in await page_after("browser_navigate", url=f"http://{home}/")
        assert "not in sandbox.network" in await page_after("browser_click", target="a")
        assert "not in sandbox.network" in await page_after("browser_navigate", url=f"http://{home}/redirect")
    assert set(site.visits) - {"docs.test/favicon.ico"} == {"docs.test/", "docs.test/redirect"}
    recorded = {(record["client"], record["message"].partition(":")[0]) for record in refusals(project)}
    assert ("server browser", "elsewhere.test") in recorded
