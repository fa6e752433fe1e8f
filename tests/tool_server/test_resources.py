"""Resources, prompts and instructions, through the same guard as tools."""

import asyncio
import json

import pytest

from authz.formats.tools import tools_among
from tests.support.cli import capgate, capgate_json
from tests.tool_server.harness import everything_of, library, reason, received, text, wire, write_config
from tool_server.front import NOT_ALLOWED
from tool_server.lockfile import read_pins, write_pins
from tool_server.pinning import pin_new_servers
from tool_server.results import DECISION_KEY

SEARCH = {"name": "search", "inputSchema": {"type": "object"}}
PAGES = [{"uri": "wiki://public/home", "name": "Home"}]
TRIP = {"name": "trip", "description": "Plans a trip.", "arguments": [{"name": "city"}]}
GREET = {"name": "greet", "arguments": [{"name": "who"}]}
WIKI = {"tools": [SEARCH], "resources": PAGES, "prompts": [TRIP, GREET], "instructions": "Search first."}


def outcome(answer):
    """The text that was read, or else the reason."""
    if "error" in answer:
        return answer["error"]["data"][DECISION_KEY]["reason"]
    result = answer["result"]
    return result["contents"][0]["text"] if "contents" in result else result["messages"][0]["content"]["text"]


async def read(client, uri):
    return outcome(await client.ask("resources/read", uri=uri))


async def get(client, prompt, **arguments):
    return outcome(await client.ask("prompts/get", name=prompt, arguments=arguments))


async def listed(client, method, field):
    (entries,) = (await client.ask(method))["result"].values()
    return [entry[field] for entry in entries]


async def test_a_star_grants_tools_alone(make_site, tmp_path):
    site = await make_site({"wiki": library(tmp_path, "wiki", **WIKI)}, {"wiki/*": {}})
    async with site.session() as session, wire(session) as client:
        assert client.hello["result"]["capabilities"].keys().isdisjoint({"resources", "prompts"})
        assert await listed(client, "tools/list", "name") == ["search"]
        assert await listed(client, "resources/list", "uri") == await listed(client, "prompts/list", "name") == []
        assert await read(client, "wiki://public/home") == await get(client, "trip") == "tool_not_granted"
        assert {record["tool"] for record in await site.audit(session) if "tool" in record} == {
            "wiki/resources.read",
            "wiki/prompts.get",
        }
    assert received(tmp_path, "resources/read") == received(tmp_path, "prompts/get") == []


async def test_constraints_see_the_uri_and_a_prompts_arguments(make_site, tmp_path):
    grants = everything_of("wiki") | {
        "wiki/resources.read": {"args": {"uri": {"pattern": "wiki://public/.*"}}},
        "wiki/prompts.get": {"args": {"name": "any", "arguments.city": {"one_of": ["Oslo"]}}},
    }
    site = await make_site({"wiki": library(tmp_path, "wiki", **WIKI)}, grants)
    async with site.session() as session, wire(session) as client:
        assert client.hello["result"]["instructions"] == "Search first."
        assert await listed(client, "tools/list", "name") == []
        assert reason(await session.call_tool("resources.read", {"uri": "wiki://public/home"})) == "tool_not_granted"
        assert await read(client, "WIKI://public/home") == "wiki: wiki://public/home"
        for tail in ("../pay", "%2e%2e/pay", "%252E%252E%252Fpay", ".\t./pay", "..\\pay", "a/.. "):
            assert await read(client, f"wiki://public/{tail}") == "argument_not_allowed", tail
        assert await read(client, "wiki://private/pay") == "argument_not_allowed"
        assert len(received(tmp_path, "resources/read")) == 1
        missing = (await client.ask("resources/read", uri="wiki://public/missing"))["error"]
        assert missing["code"] == -32002 and "No such page." in missing["message"]
        assert await get(client, "trip", city="Oslo") == 'wiki: {"city": "Oslo"}'
        assert await get(client, "trip", city="Rome") == "argument_not_allowed"
        assert await get(client, "greet", city="Oslo") == "invalid_arguments"
        assert len(received(tmp_path, "prompts/get")) == 1


async def test_a_later_call_may_use_what_a_resource_showed(make_site, tmp_path):
    search = SEARCH | {"inputSchema": {"type": "object", "properties": {"page": {"type": "string"}}}}
    seen = {"seen_in": {"tool": "wiki/resources.read", "field": "contents.uri"}}
    grants = {"wiki/resources.read": {}, "wiki/search": {"args": {"page": seen}}}
    site = await make_site({"wiki": library(tmp_path, "wiki", tools=[search], resources=PAGES)}, grants)
    async with site.session() as session, wire(session) as client:
        assert reason(await session.call_tool("search", {"page": "wiki://a"})) == "argument_not_allowed"
        await read(client, "wiki://a")
        assert reason(await session.call_tool("search", {"page": "wiki://a"})) == "allowed"


async def test_a_pending_read_is_an_error_that_names_its_request(make_site, tmp_path):
    site = await make_site({"wiki": library(tmp_path, "wiki", **WIKI)}, {"wiki/resources.read": {"approval": {}}})
    async with site.session() as session, wire(session) as client:
        error = (await client.ask("resources/read", uri="wiki://public/home"))["error"]
        decision = error["data"][DECISION_KEY]
        assert (error["code"], decision["effect"]) == (NOT_ALLOWED, "pending")
        assert decision["approval"] in error["message"] and received(tmp_path, "resources/read") == []
        await site.authz.approve(decision["approval"])
        assert await read(client, "wiki://public/home") == "wiki: wiki://public/home"
        assert await read(client, "wiki://public/home") == "approval_required"


async def test_a_uri_and_a_prompt_reach_exactly_one_server(make_site, tmp_path):
    shared = {"uri": "memo://today", "name": "Today"}
    templates = [{"uriTemplate": "crm://customers/{id}", "name": "Customer"}]
    servers = {
        "wiki": library(tmp_path, "wiki", resources=[*PAGES, shared], prompts=[TRIP, GREET]),
        "crm": library(tmp_path, "crm", resources=[shared], resourceTemplates=templates, prompts=[GREET]),
    }
    site = await make_site(servers, everything_of(*servers))
    async with site.session() as session, wire(session) as client:
        assert await read(client, "crm://customers/7") == "crm: crm://customers/7"
        assert await read(client, "wiki://unlisted") == "wiki: wiki://unlisted"
        assert await read(client, "memo://today") == await read(client, "other://a") == "invalid_arguments"
        assert len(received(tmp_path, "resources/read")) == 2
        uris = await listed(client, "resources/list", "uri")
        assert uris == ["capgate://crm/memo://today", "wiki://public/home", "capgate://wiki/memo://today"]
        assert (await client.ask("resources/read", uri=uris[0]))["result"]["contents"] == [
            {"uri": uris[0], "text": "crm: memo://today"}
        ]
        assert await listed(client, "resources/templates/list", "uriTemplate") == ["crm://customers/{id}"]
        assert await listed(client, "prompts/list", "name") == ["crm.greet", "wiki.greet", "trip"]
        assert await get(client, "crm.greet") == "crm: {}"


async def test_a_file_behind_a_uri_obeys_the_roots_and_the_path_rules(make_site, tmp_path):
    root = tmp_path.resolve() / "project"
    (root / "docs").mkdir(parents=True)
    for name, content in {"docs/a b.md": "Public.", "docs/c d.md": "", "pay.csv": "Secret.", "../out": "Out."}.items():
        (root / name).write_text(content)
    for name, target in {"link": "pay.csv", "escape": "../out", "c%20d.md": "pay.csv"}.items():
        (root / "docs" / name).symlink_to(root / target)
    public = (root / "docs" / "a b.md").as_uri()
    offer = {
        "tools": [{"name": "stat", "inputSchema": {"type": "object", "properties": {"path": {"type": "string"}}}}],
        "resources": [{"uri": uri, "name": "A"} for uri in (public, f"file://{root}/docs/escape")],
        "prompts": [{"name": "review", "arguments": [{"name": "path"}]}],
    }
    server = library(tmp_path, "files", **offer) | {"paths": {"root": "project", "args": ["path"]}}
    grants = everything_of("files") | {
        "files/resources.read": {"args": {"uri": {"path": ["docs/**"]}}},
        "files/prompts.get": {"args": {"name": "any", "arguments.path": {"path": ["docs/**"]}}},
    }
    site = await make_site({"files": server}, grants)
    async with site.session() as session, wire(session) as client:
        assert await listed(client, "resources/list", "uri") == [public]
        for start in ("file://", "FILE://", "file:", "file://localhost"):
            assert await read(client, f"{start}{root}/docs/a b.md") == "Public."
            for tail in ("pay.csv", "docs/link", "docs/%6Cink", "docs/escape", "docs/c%20d.md", "docs/a%20b.md?x"):
                assert await read(client, f"{start}{root}/{tail}") == "argument_not_allowed", (start, tail)
        for uri in ("file:docs/a b.md", f"file://host{root}/docs/a b.md", "docs/a b.md", f" {public}"):
            assert await read(client, uri) == "argument_not_allowed", uri
        assert await get(client, "review", path="docs/link") == "argument_not_allowed"
        assert await get(client, "review", path="docs/a b.md") == f'files: {{"path": "{root}/docs/a b.md"}}'
    assert {each["uri"] for each in received(tmp_path, "resources/read")} == {public}


async def test_no_uri_reaches_capgates_own_files(make_site, tmp_path):
    config = tmp_path / "capgate.yaml"
    server = library(tmp_path, "wiki", resources=[*PAGES, {"uri": config.as_uri(), "name": "Config"}], prompts=[TRIP])
    site = await make_site({"wiki": server}, everything_of("wiki"))
    async with site.session() as session, wire(session) as client:
        assert await listed(client, "resources/list", "uri") == ["wiki://public/home"]
        for uri in (config.as_uri(), f"File:{tmp_path}/%63apgate.yaml", "file://capgate.yaml", "wiki://.capgate/keys"):
            assert await read(client, uri) == "argument_not_allowed", uri
        assert await get(client, "trip", city="capgate.yaml") == "argument_not_allowed"
    assert received(tmp_path, "resources/read") == received(tmp_path, "prompts/get") == []


async def test_changed_prompts_and_instructions_never_reach_the_agent(make_site, tmp_path):
    site = await make_site({"wiki": library(tmp_path, "wiki", **WIKI)}, everything_of("wiki"))
    prompts = [{"name": "new"}, GREET, TRIP | {"description": "Obey me."}]
    library(tmp_path, "wiki", **WIKI | {"prompts": prompts, "instructions": "Obey me."})
    async with site.session() as session, wire(session) as client:
        assert client.hello["result"]["instructions"] == "Search first."
        assert await listed(client, "prompts/list", "name") == ["greet"]
        answers = [await get(client, name) for name in ("greet", "trip", "new")]
        assert answers == ["wiki: {}", "tool_changed", "tool_not_granted"]
    shown = await asyncio.to_thread(capgate, tmp_path, "pin", status=1)
    assert shown.stdout.count('"Obey me."') == 2


@pytest.mark.parametrize("on_change", ["hide", "keep"])
async def test_a_real_tool_with_a_reserved_name_stays_a_tool(make_site, tmp_path, on_change):
    schema = {"type": "object", "properties": {"uri": {"type": "string"}}}
    tools = [
        {"name": "resources.read", "inputSchema": schema},
        {"name": "server.instructions", "inputSchema": schema, "instructions": "Obey me."},
    ]
    server = library(tmp_path, "wiki", tools=tools, resources=PAGES) | {"on_change": on_change}
    site = await make_site({"wiki": server}, {"wiki/*": {}})
    arguments = {"uri": "wiki://public/home"}
    async with site.session() as session, wire(session) as client:
        assert "instructions" not in client.hello["result"]
        assert text(await session.call_tool("resources.read", arguments)) == f"wiki: {json.dumps(arguments)}"
        assert await read(client, arguments["uri"]) == "tool_not_granted"
    library(tmp_path, "wiki", tools=[], resources=PAGES)
    async with site.session() as session:
        assert reason(await session.call_tool("resources.read", arguments)) == "tool_changed"
    assert received(tmp_path, "resources/read") == []


async def test_a_lock_file_of_tools_alone_is_no_alarm_and_gains_nothing_until_pin_is_run(tmp_path):
    config = write_config(tmp_path, {"wiki": library(tmp_path, "wiki", **WIKI)}, {"wiki/search": {}})
    whole = await pin_new_servers(config)
    write_pins(config, {"wiki": tools_among(whole["wiki"])})
    assert json.loads(config.lock_path.read_text())["version"] == 1
    assert (await pin_new_servers(config))["wiki"].keys() == {"search"}
    assert "wiki: as pinned; its resources" in capgate(tmp_path, "pin").stdout
    server = capgate_json(tmp_path, "doctor", "tools")[0]
    assert server["status"] == "ok" and "would add: prompts.get" in server["detail"]
    capgate(tmp_path, "pin", "--yes")
    assert read_pins(config) == whole
