"""The official clients, through `capgate mcp`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.support.cli import CAPGATE
from tests.support.programs import node_package
from tests.support.waiting import eventually
from tests.tool_server.harness import DESK, DESK_GRANTS, STUB, reason, text, write_config
from tests.tool_server.serving import HELLO, rpc

MCP = [*CAPGATE, "mcp", "--profile", "support", "--ticket", "T-100"]
NAMES = {name.partition("/")[2] for name in DESK_GRANTS} | {"echo"}
NOISY = """
import os
from mcp.server import MCPServer
from capgate import Guard

print("while it is imported")
server = MCPServer("noisy")
guard = Guard(server)

@server.tool()
def shout() -> int:
    print("in a tool", flush=True)
    return os.write(1, b"past Python\\n")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clients")
    write_config(folder, DESK | {"stub": {"command": STUB}}, DESK_GRANTS | {"stub/echo": {}})
    return folder


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_python_client(folder, mode):
    async with Client(StdioServerParameters(command=MCP[0], args=MCP[1:], cwd=folder), mode=mode) as client:
        assert client.protocol_version == {"legacy": "2025-11-25", "auto": "2026-07-28"}[mode]
        assert {tool.name for tool in (await client.list_tools()).tools} == NAMES
        assert (await client.call_tool("read_ticket", {"ticket_id": "T-100"})).structured_content["notes"] == []
        assert len((await client.call_tool("echo", {"value": "x" * 2**20})).content[0].text) > 2**20
        denied = await client.call_tool("read_ticket", {"ticket_id": "T-200"})
        assert denied.is_error and denied.meta["capgate/decision"]["reason"] == "ticket_out_of_scope"


def test_the_typescript_client(folder):
    node_package("@modelcontextprotocol/sdk")
    command = ["node", Path(__file__).with_name("typescript_client.mjs"), *MCP]
    seen = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)
    allowed, denied = seen["results"]
    assert (set(seen["tools"]), seen["errors"]) == (NAMES, [])
    assert "Support handbook" in text(allowed) and reason(denied) == "argument_not_allowed"


async def test_nothing_but_protocol_reaches_stdout_even_when_that_is_a_file(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    write_config(tmp_path, {"noisy": {"python": "noisy.py:guard"}}, {"noisy/shout": {}})
    output = tmp_path / "stdout"
    with output.open("wb") as file, subprocess.Popen(MCP, cwd=tmp_path, stdin=subprocess.PIPE, stdout=file) as process:
        for message in (rpc("initialize", **HELLO), rpc("tools/call", name="shout")):
            process.stdin.write(json.dumps(message).encode() + b"\n")
        process.stdin.flush()
        await eventually(lambda: "capgate/decision" in output.read_text())
    _, answer = map(json.loads, output.read_text().splitlines())
    assert (process.returncode, reason(answer["result"])) == (0, "allowed")


def test_settings_pins_and_the_desk_need_no_mcp_import():
    modules = "tool_server.session, tool_server.pinning, tool_server.deferred, tool_server.desk.source, capgate.cli.pin"
    code = f"import sys, {modules}; print([name for name in sys.modules if name.startswith('mcp')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
