"""`init --from` on real servers, and the entry that it prints under a real client."""

import asyncio
import json
import re
import stat
import subprocess
import sys

import pytest
from mcp import Client, StdioServerParameters

from authz.config.file import Config
from tests.examples.support import decision_of, snapshot
from tests.support.cli import capgate, capgate_json
from tests.support.programs import ROOT, free_port, node_package
from tests.support.waiting import eventually

STUB = {"command": sys.executable, "args": [str(ROOT / "tests/tool_server/stub_server.py")]}
BROKEN = {"command": sys.executable, "args": ["-c", "import sys; sys.exit(str(sys.argv))", "--token", "hidden-heron"]}


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


@pytest.fixture(scope="module")
def desktop(tmp_path_factory):
    """The folder, and what `init` printed."""
    folder = tmp_path_factory.mktemp("désk top")
    files = str(node_package("@modelcontextprotocol/server-filesystem") / "dist/index.js")
    (folder / "notes").mkdir()
    (folder / "notes/a.txt").write_text("Buy milk.")
    servers = {
        "My Notes": {"command": "node", "args": [files, str(folder / "notes")], "env": {"KEY": "hidden-otter"}},
        "broken": BROKEN,
        "home": {"command": "node", "args": [files, str(folder)]},
    }
    write_json(folder / "claude_desktop_config.json", {"mcpServers": servers, "globalShortcut": ""})
    return folder, capgate(folder, "init", "--from", "claude_desktop_config.json", "--config", "gate/capgate.yaml")


def test_secrets_are_in_the_private_file_alone(desktop):
    folder, done = desktop
    holders = [str(name) for name, data in snapshot(folder / "gate").items() if data and b"hidden-" in data]
    assert holders == [".capgate/secrets.env"]
    assert "hidden-" not in done.stdout + done.stderr
    assert stat.S_IMODE((folder / "gate" / holders[0]).stat().st_mode) == 0o600
    assert (folder / "gate/.capgate/.gitignore").read_text() == "*\n"


def test_a_server_that_fails_spares_the_rest(desktop):
    folder, done = desktop
    assert "Left out broken" in done.stderr
    assert 'in place of "My Notes", "home":' in done.stdout
    assert list(Config(folder / "gate/capgate.yaml").data["servers"]) == ["My-Notes", "home"]


def test_the_profile_is_marked_for_review_and_lasts_for_days(desktop):
    gate = desktop[0] / "gate"
    text = (gate / "capgate.yaml").read_text()
    assert "My-Notes/read_text_file: {}    # read-only, by the server's own claim" in text
    assert "# Likely paths: source, destination\n      My-Notes/move_file:\n        approval: {wait: 45s}" in text
    read = {"call": "My-Notes/list_allowed_directories", "repeat": 300, "expect": "allow"}
    cases = [{"name": "weeks", "steps": [read, {"wait": "29d"}, read]}]
    write_json(gate / "capgate.test.yaml", {"version": 1, "grant": {"profile": "desktop"}, "cases": cases})
    capgate(gate, "policy", "test")


def test_a_second_run_overwrites_nothing(desktop):
    folder, before = desktop[0], snapshot(desktop[0])
    again = capgate(folder, "init", "--from", "claude_desktop_config.json", "--config", "gate/other.yaml", status=2)
    assert "capgate.lock" in again.stderr
    assert snapshot(folder) == before


async def test_the_pasted_entry_works_from_another_folder_with_a_bare_environment(desktop, tmp_path):
    folder, done = desktop
    entry = json.loads(re.search(r"^\{$.*?^\}$", done.stdout, re.M | re.S)[0])["mcpServers"]["capgate"]
    bare = ["-i", *(f"{name}={value}" for name, value in entry["env"].items()), entry["command"], *entry["args"]]
    note, gate = folder / "notes/a.txt", folder / "gate"
    async with Client(StdioServerParameters(command="env", args=bare, cwd=tmp_path)) as client:
        assert {"read_text_file", "home_read_text_file"} <= {tool.name for tool in (await client.list_tools()).tools}
        assert (await client.call_tool("read_text_file", {"path": str(note)})).content[0].text == "Buy milk."
        secrets = await client.call_tool("home_read_text_file", {"path": str(gate / ".capgate/secrets.env")})
        assert decision_of(secrets) == ("deny", "argument_not_allowed")

        write = asyncio.create_task(client.call_tool("write_file", {"path": str(note), "content": "Buy tea."}))
        [request] = await eventually(lambda: asyncio.to_thread(capgate_json, gate, "approvals", "list"))
        assert note.read_text() == "Buy milk."
        await asyncio.to_thread(capgate, gate, "approvals", "approve", request["id"], "--yes")
        assert decision_of(await write) == ("allow", "approved")
    assert note.read_text() == "Buy tea."


def test_each_project_of_claude_code_gets_a_profile_of_its_own(tmp_path):
    # The stub reads more definitions from the folder that it starts in.
    write_json(tmp_path / "shop/tools.json", {"sell": {"title": "Sell"}, "*": {"title": "All"}})
    projects = {
        str(tmp_path / "shop"): {"mcpServers": {"db": STUB}},
        str(tmp_path / "quiet"): {"mcpServers": {}, "disabledMcpServers": ["db", "wiki"]},
        str(tmp_path / "plain"): {"mcpServers": {}, "history": []},
    }
    write_json(tmp_path / ".claude.json", {"mcpServers": {"db": STUB, "wiki": STUB}, "projects": projects})
    report = capgate_json(tmp_path, "init", "--from", ".claude.json")
    assert [(entry["project"], entry["profile"]) for entry in report["entries"]] == [
        (None, "desktop"),
        (str(tmp_path / "shop"), "shop"),
        (str(tmp_path / "quiet"), "quiet"),
    ]
    assert [(s["prefix"], s["withheld"]) for s in report["servers"]] == [(None, 0), ("wiki_", 0), ("db-2_", 1)]
    tools = {name: profile["tools"] for name, profile in Config(tmp_path / "capgate.yaml").data["profiles"].items()}
    servers = {name: {tool.partition("/")[0] for tool in granted} for name, granted in tools.items()}
    assert servers == {"desktop": {"db", "wiki"}, "shop": {"db-2", "wiki"}, "quiet": set()}
    assert "db-2/sell" in tools["shop"]
    capgate(tmp_path, "policy", "check")


@pytest.mark.parametrize(("served", "transport"), [("'streamable-http'", None), ("'sse', sse_path='/mcp'", "sse")])
@pytest.mark.long
def test_a_server_on_http_from_vs_code(served, transport, tmp_path):
    orders = f"from mcp.server import MCPServer; s = MCPServer('s'); s.tool('ping')(lambda: 1); s.run({served}, "
    port = free_port()
    with subprocess.Popen([sys.executable, "-c", f"{orders}port={port})"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("running on" in line for line in server.stderr)
            entry = {"type": "http", "url": f"http://127.0.0.1:{port}/mcp?id=otter", "headers": {"X-Key": "otter"}}
            write_json(tmp_path / ".vscode/mcp.json", {"servers": {"orders": entry}})
            report = capgate_json(tmp_path, "init", "--from", ".vscode/mcp.json")
        finally:
            server.kill()
    config = Config(tmp_path / "capgate.yaml").data
    assert config["servers"]["orders"].get("transport") == transport
    assert "approval" in config["profiles"]["desktop"]["tools"]["orders/ping"]
    assert [entry["type"] for entry in report["entries"][0]["json"]["servers"].values()] == ["stdio"]
    assert "otter" not in (tmp_path / "capgate.yaml").read_text()


def test_with_no_server_that_starts_no_config_is_written(tmp_path):
    write_json(tmp_path / "mcp.json", {"mcpServers": {"broken": BROKEN}})
    assert "No server started" in capgate(tmp_path, "init", "--from", "mcp.json", status=1).stderr
    assert not any((tmp_path / name).exists() for name in ("capgate.yaml", "capgate.lock", ".capgate/secrets.env"))
