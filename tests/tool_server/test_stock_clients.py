"""Resources, prompts and odd definitions, as the official clients and the conformance suite meet them."""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError

from tests.support.authz import running_authz
from tests.support.cli import CAPGATE, capgate
from tests.support.programs import node_package
from tests.tool_server.harness import everything_of, library, node_server, write_config
from tests.tool_server.serving import serve_tools
from tool_server.pinning import pin_new_servers

MCP = [*CAPGATE, "mcp", "--profile", "support"]
SUITE = {"suite": {"command": [sys.executable, str(Path(__file__).with_name("conformance_server.py"))]}}
SUITE_GRANTS = everything_of("suite") | {"suite/resources.read": {"args": {"uri": {"pattern": "test://.*"}}}}
ERAS = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
OBJECT = {"type": "object"}


def survey(folder, command, *requests):
    node_package("@modelcontextprotocol/sdk")
    client = ["node", Path(__file__).with_name("survey_client.mjs"), json.dumps(requests)]
    return json.loads(subprocess.run([*client, *command], cwd=folder, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.long
def test_real_servers_offer_the_same_directly_and_guarded(tmp_path):
    everything = node_server("server-everything")
    memory = {"command": node_server("server-memory"), "env": {"MEMORY_FILE_PATH": str(tmp_path / "graph.jsonl")}}
    grants = everything_of("all") | {"memory/resources.read": {}, "memory/resources.list": {}}
    write_config(tmp_path, {"all": {"command": everything}, "memory": memory}, grants)
    capgate(tmp_path, "pin", "--yes")
    requests = [
        ("listResources", {}),
        ("listResourceTemplates", {}),
        ("listPrompts", {}),
        ("readResource", {"uri": "demo://resource/static/document/architecture.md"}),
        ("getPrompt", {"name": "args-prompt", "arguments": {"city": "Oslo"}}),
        ("getPrompt", {"name": "simple-prompt"}),
    ]
    direct = survey(tmp_path, everything, *requests)
    more = [
        ("readResource", {"uri": uri}) for uri in ("memory://knowledge-graph", "demo://resource/dynamic/text/1", "x:")
    ]
    guarded = survey(tmp_path, MCP, *requests, *more)
    resources, templates, prompts, *results, graph, dynamic, unknown = guarded["answers"]
    assert direct["instructions"] in guarded["instructions"]
    assert resources["resources"][:-1] == direct["answers"][0]["resources"]
    assert templates == direct["answers"][1]
    assert prompts["prompts"] == sorted(direct["answers"][2]["prompts"], key=lambda prompt: prompt["name"])
    assert [each.pop("_meta")["capgate/decision"]["reason"] for each in results] == ["allowed"] * 3
    assert results == direct["answers"][3:]
    assert "entities" in graph["contents"][0]["text"] and "Resource 1" in dynamic["contents"][0]["text"]
    assert "capgate://SERVER/" in unknown["error"]


def output(**field):
    return {"inputSchema": OBJECT, "outputSchema": OBJECT | {"properties": {"a": field}}}


ODD_TOOLS = {
    "no_schema": {},
    "null_schema": {"inputSchema": None},
    "no_type": {"inputSchema": {"properties": {"a": {"type": "string"}}}},
    "type_list": {"inputSchema": {"type": ["object", "null"]}},
    "php": {"inputSchema": OBJECT | {"properties": []}, "annotations": [], "_meta": []},
    "boolean_field": {"inputSchema": OBJECT | {"properties": {"a": True, "b": False}}},
    "odd_required": {"inputSchema": OBJECT | {"required": True}},
    "odd_fields": {"inputSchema": OBJECT, "description": 5, "title": None, "icons": [{}], "execution": "yes"},
    "odd_hint": {"inputSchema": OBJECT, "annotations": {"readOnlyHint": "perhaps"}},
    "array_output": {"inputSchema": OBJECT, "outputSchema": {"type": "array"}},
    "dangling_output": output(**{"$ref": "#/$defs/gone"}),
    "looping_output": output(**{"$ref": "#/properties/a"}),
    "python_pattern": output(type="string", pattern=r"(?P<a>x)\Z"),
    "loose_escape": output(type="string", pattern=r"^\d\-[\w-.]$"),
    "nullable": output(nullable=True),
    "unknown_type": output(type="int"),
    "draft_4": output(id="a", minimum=0, exclusiveMinimum=True),
    "empty_enum": output(enum=[]),
    "sound": output(type="string", pattern=r"^[a-z0-9_-]{1,8}\.(txt|md)$"),
}


def test_nothing_that_one_server_defines_costs_a_client_the_list(tmp_path):
    deep = OBJECT
    for _ in range(100):
        deep = OBJECT | {"properties": {"a": deep}}
    unpinnable = [{"name": "deep", "inputSchema": deep}, {"name": "x" * 300}, {"name": "a\nb"}, {}, "text"]
    tools = [{"name": name} | fields for name, fields in ODD_TOOLS.items()]
    resources = [{"uri": "a://b", "size": "big", "annotations": {"lastModified": "2025-01-01"}}, {"name": "no URI"}]
    prompts = [{"name": "odd", "description": [], "arguments": {}}, {"title": "No name"}]
    offer = {"tools": [*tools, {"name": "php"}, *unpinnable], "resources": resources, "prompts": prompts}
    write_config(tmp_path, {"odd": library(tmp_path, "odd", **offer)}, everything_of("odd") | {"odd/*": {}})
    calls = [("callTool", {"name": name, "arguments": {}}) for name in ODD_TOOLS if name != "sound"]
    lists = [(method, {}) for method in ("listTools", "listResources", "listPrompts")]
    tools, resources, prompts, *results = survey(tmp_path, MCP, *lists, *calls)["answers"]
    assert [tool["name"] for tool in tools["tools"]] == sorted(ODD_TOOLS)
    assert [tool["name"] for tool in tools["tools"] if "outputSchema" in tool] == ["sound"]
    assert ([each["uri"] for each in resources["resources"]], prompts["prompts"]) == (["a://b"], [{"name": "odd"}])
    assert [result["content"][0]["text"] for result in results] == ["odd: {}"] * len(calls)


@pytest.fixture(scope="module")
async def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    config = write_config(folder, SUITE, SUITE_GRANTS, audit={"sync": "os"})
    await pin_new_servers(config)
    async with serve_tools(folder) as served, running_authz(config.path) as authz:
        served.folder, served.token = folder, await authz.mint()
        yield served


async def use_resources_and_prompts(client):
    assert (await client.list_resources()).resources[0].uri == "test://static-text"
    assert len((await client.list_resource_templates()).resource_templates) == 1
    assert (await client.read_resource("test://template/7/data")).contents[0].text == "Record 7."
    assert len((await client.list_prompts()).prompts) == 4
    prompt = await client.get_prompt("test_prompt_with_arguments", {"arg1": "A", "arg2": "B"})
    assert prompt.messages[0].content.text == "A and B."
    with pytest.raises(MCPError, match="argument_not_allowed"):
        await client.read_resource("other://a")


@ERAS
async def test_the_python_client_on_http(served, mode):
    async with served.client(served.token, mode) as client:
        await use_resources_and_prompts(client)


async def test_the_python_client_on_stdio_with_no_handshake(tmp_path):
    write_config(tmp_path, SUITE, SUITE_GRANTS)
    async with Client(StdioServerParameters(command=MCP[0], args=MCP[1:], cwd=tmp_path), mode="auto") as client:
        assert (client.protocol_version, client.instructions) == ("2026-07-28", "Read before you write.")
        assert client.server_capabilities.resources and not client.server_capabilities.resources.subscribe
        await use_resources_and_prompts(client)


async def test_the_conformance_suite_reads_resources_and_gets_prompts(served):
    printed = await served.run_conformance_suite(served.token, socket.create_server(("127.0.0.1", 0)))
    failures = dict(re.findall(r"^. ((?:resources|prompts)-\S+): \d+ passed, (\d+) failed", printed, re.M))
    assert len(failures) == 11, printed
    assert {name for name in failures if failures[name] != "0"} == {"resources-subscribe", "resources-unsubscribe"}
