"""The policy that `init --from` drafts, tried on real servers: it exposes nothing, and what was off stays off."""

import json
import os
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mcp import Client, StdioServerParameters

from authz.config.file import Config
from tests.examples.support import decision_of
from tests.examples.test_import import STUB, write_json
from tests.support.cli import FORKED_CAPGATE, capgate, capgate_json
from tests.support.programs import ROOT, node_package, program
from tests.tool_server.stub_server import NAMES

SECRET = "hidden-otter"
PYTHON_SERVER = {"command": sys.executable, "args": [str(ROOT / "tests/tool_server/files_server.py")]}
DENIED, ASKS = ("deny", "argument_not_allowed"), ("pending", "approval_required")


def browser():
    options = ["--headless", "--isolated", "--no-sandbox", "--executable-path", program("chromium")]
    return {"command": "node", "args": [str(node_package("@playwright/mcp") / "cli.js"), *options]}


def with_home(folder):
    return {name: value for name, value in os.environ.items() if name != "CLAUDE_CONFIG_DIR"} | {"HOME": str(folder)}


def client_in(folder):
    arguments = [*FORKED_CAPGATE[1:], "mcp", "--profile", "desktop"]
    return Client(StdioServerParameters(command=FORKED_CAPGATE[0], args=arguments, cwd=folder))


def own_files(folder):
    return [path.read_bytes() for path in (folder / "capgate.yaml", folder / "capgate.lock")]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A project whose own folder gets the config, and what `init` printed. A call that asks does not wait."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "notes").mkdir()
    (folder / "notes/a.txt").write_text("Buy milk.")
    files = str(node_package("@modelcontextprotocol/server-filesystem") / "dist/index.js")
    servers = {
        "py": PYTHON_SERVER,
        "notes": {"command": "node", "args": [files, "notes"], "env": {"KEY": SECRET}},
        "browser": browser(),
    }
    write_json(folder / ".mcp.json", {"mcpServers": servers})
    done = capgate(folder, "init", "--from", ".mcp.json", env=with_home(folder / "home"))
    config = folder / "capgate.yaml"
    config.write_text(config.read_text().replace("wait: 45s", "expires: 1h"))
    return folder, done


@pytest.fixture
def page(tmp_path):
    (tmp_path / "index.html").write_text("<h1>A page</h1>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


async def test_no_read_only_tool_of_the_draft_reaches_capgate_or_the_network(project, page):
    folder, before = project[0], own_files(project[0])
    secrets = folder / ".capgate/secrets.env"
    calls = [
        ("browser_snapshot", {"filename": "capgate.yaml"}, ASKS),  # This is a file in the server's own folder.
        ("browser_snapshot", {"filename": "../../capgate.yaml"}, DENIED),
        ("browser_snapshot", {"filename": str(folder / "notes/a.txt")}, ASKS),
        ("browser_take_screenshot", {"filename": str(folder / "capgate.lock"), "scale": "css"}, DENIED),
        ("read_file", {"path": str(secrets)}, DENIED),
        ("read_file", {"path": "../../.capgate/secrets.env"}, DENIED),
        ("grep", {"pattern": "KEY", "path": str(folder)}, DENIED),
        ("fetch", {"url": secrets.as_uri()}, DENIED),
        ("fetch", {"url": page}, ASKS),
        ("notes_read_text_file", {"path": ".env"}, DENIED),
    ]
    async with client_in(folder) as client:
        results = [await client.call_tool(tool, arguments) for tool, arguments, _ in calls]
        results += [await client.call_tool("read_file", {"path": url}) for url in (page, secrets.as_uri())]
        assert own_files(folder) == before
        assert not any(text in str(results) for text in (SECRET, "A page"))
        assert [decision_of(result) for result in results[: len(calls)]] == [expected for *_, expected in calls]

        assert "about:blank" in (await client.call_tool("browser_snapshot", {})).content[0].text
        assert (await client.call_tool("count", {"up_to": 3})).content[0].text == "3"
        assert (await client.call_tool("notes_read_text_file", {"path": "a.txt"})).content[0].text == "Buy milk."


async def test_a_config_that_an_earlier_release_drafted_is_safe_from_the_browser(tmp_path):
    entry = browser()
    servers = {"browser": {"command": [entry["command"], *entry["args"]]}}
    profiles = {"desktop": {"tools": {"browser/browser_snapshot": {}}}}
    write_json(tmp_path / "capgate.yaml", {"version": 1, "servers": servers, "profiles": profiles})
    async with client_in(tmp_path) as client:
        await client.call_tool("browser_snapshot", {"filename": "page.md"})
        assert (tmp_path / "page.md").exists()
        before = own_files(tmp_path)
        result = await client.call_tool("browser_snapshot", {"filename": "capgate.yaml"})
    assert own_files(tmp_path) == before
    assert decision_of(result) == DENIED


def test_no_server_starts_beside_the_config_and_paths_are_in_force(project):
    folder = project[0]
    servers = Config(folder / "capgate.yaml").data["servers"]
    assert [server.get("cwd") for server in servers.values()] == [f"capgate-work/{name}" for name in servers]
    assert servers["notes"]["paths"]["root"] == [str(folder / "notes")]
    assert set(servers["browser"]["paths"]["args"]) == {"filename", "paths"}


def test_only_a_tool_that_does_not_call_itself_destructive_can_be_approved_for_the_session(project):
    grants = grants_in(project[0])["desktop"]
    assert grants["notes/create_directory"]["approval"]["reuse"] == "session"
    assert "reuse" not in grants["notes/write_file"]["approval"]


def test_the_draft_and_the_output_say_why_a_tool_asks_and_how_to_bound_it(project, tmp_path):
    folder, done = project
    assert 'py/fetch asks because "url" takes a URL.' in done.stderr
    text = (folder / "capgate.yaml").read_text()
    advice, grant, _ = text.partition("      py/fetch:\n        approval: {expires: 1h, reuse: session}\n")
    bound = [line.replace("#", " ").replace("HOST", "wiki.example") for line in advice.splitlines()[-2:]]
    (tmp_path / "capgate.yaml").write_text(text.replace(grant, "\n".join(["      py/fetch:", *bound, ""])))
    (tmp_path / "capgate.lock").write_bytes((folder / "capgate.lock").read_bytes())
    steps = [
        {"call": "py/fetch", "args": {"url": f"https://{host}/"}, "expect": effect}
        for host, effect in (("wiki.example", "allow"), ("other.example", "deny"))
    ]
    cases = [{"name": "bounded", "steps": steps}]
    write_json(tmp_path / "capgate.test.yaml", {"version": 1, "grant": {"profile": "desktop"}, "cases": cases})
    capgate(tmp_path, "policy", "test")


def grants_in(folder):
    return {name: profile["tools"] for name, profile in Config(folder / "capgate.yaml").data["profiles"].items()}


async def test_tools_that_an_entry_turns_off_stay_off(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text(SECRET)
    script = str(node_package("@modelcontextprotocol/server-filesystem") / "dist/index.js")
    files = {"command": "node", "args": [script, str(tmp_path / "notes")]}
    servers = {
        "a": files | {"disabledTools": ["read_text_file"]},
        "b": STUB | {"excludeTools": ["e*"], "includeTools": ["echo", "look"]},
        "c": STUB | {"includeTools": []},
        "d": PYTHON_SERVER | {"onlyOnSundays": True},
    }
    write_json(tmp_path / "mcp.json", {"mcpServers": servers})
    done = capgate(tmp_path, "init", "--from", "mcp.json")
    async with client_in(tmp_path) as client:
        result = await client.call_tool("read_text_file", {"path": str(tmp_path / "notes/a.txt")})
    assert SECRET not in str(result)
    assert decision_of(result) == ("deny", "tool_not_granted")
    grants = grants_in(tmp_path)["desktop"]
    assert [tool for tool in grants if tool[0] in "bc"] == ["b/look"]
    assert (grants["a/list_directory"], grants["d/count"]) == ({}, {"approval": {"wait": "45s"}})
    assert 'a/read_text_file is withheld because it is turned off by "disabledTools".' in done.stderr


def test_what_claude_code_has_off_in_a_project_stays_off(tmp_path):
    home, shop = tmp_path / "home", tmp_path / "shop"
    names = ("my.db", "wiki", "denied", "unapproved", "disabled", "blocked")
    write_json(shop / ".mcp.json", {"mcpServers": dict.fromkeys(names, STUB) | {"wiki": PYTHON_SERVER}})
    write_json(home / ".claude.json", {"projects": {str(shop): {"disabledMcpServers": ["disabled"]}}})
    user = {"permissions": {"deny": ["mcp__denied", "Read(./.env)"]}, "deniedMcpServers": [{"serverName": "blocked"}]}
    write_json(home / ".claude/settings.json", user)
    rules = {"deny": ["mcp__my_db__look", "mcp__wiki__run(rm *)"], "ask": ["mcp__wiki__*"]}
    write_json(shop / ".claude/settings.json", {"permissions": rules})
    write_json(shop / ".claude/settings.local.json", {"disabledMcpjsonServers": ["unapproved"]})
    report = capgate_json(shop, "init", "--from", ".mcp.json", env=with_home(home))
    grants = grants_in(shop)["desktop"]
    assert {tool.partition("/")[0] for tool in grants} == {"my-db", "wiki"}
    assert not {"my-db/look", "wiki/run"} & grants.keys()
    assert grants["wiki/count"] == {"approval": {"wait": "45s"}}
    assert [each["server"] for each in report["servers"] if each["problem"]] == ["unapproved", "disabled", "blocked"]
    assert "mcp__wiki__run(rm *)" in json.dumps(report["notes"])


def test_a_project_that_denies_a_tool_of_the_user_gets_a_profile_without_it(tmp_path):
    write_json(tmp_path / ".claude.json", {"mcpServers": {"db": STUB}, "projects": {str(tmp_path / "shop"): {}}})
    (tmp_path / "shop").mkdir()
    write_json(tmp_path / "shop/.claude/settings.json", {"permissions": {"deny": ["mcp__db__look"]}})
    capgate(tmp_path, "init", "--from", ".claude.json", env=with_home(tmp_path))
    assert {name: "db/look" in tools for name, tools in grants_in(tmp_path).items()} == {"desktop": True, "shop": False}


@pytest.mark.parametrize("settings", ['{"permissions": {"deny": "mcp__db"}}', '{"permissions": '])
def test_settings_that_cannot_be_read_stop_the_import(settings, tmp_path):
    write_json(tmp_path / ".mcp.json", {"mcpServers": {"db": STUB}})
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text(settings)
    assert "settings.json" in capgate(tmp_path, "init", "--from", ".mcp.json", status=2, env=with_home(tmp_path)).stderr
    assert not (tmp_path / "capgate.yaml").exists()


async def test_the_files_that_claude_code_denies_stay_denied(tmp_path):
    shop = tmp_path / "shop"
    for name in (".env", "api/.env", "secrets/a.txt", "key1.pem", "locked.txt", "notes.txt"):
        (shop / name).parent.mkdir(parents=True, exist_ok=True)
        (shop / name).write_text(SECRET)
    script = str(node_package("@modelcontextprotocol/server-filesystem") / "dist/index.js")
    write_json(shop / ".mcp.json", {"mcpServers": {"files": {"command": "node", "args": [script, "."]}}})
    rules = ["Read(./.env)", "Read(/secrets/)", "Read(~/shop/key[0-9].pem)", "Edit(locked.txt)"]
    write_json(shop / ".claude/settings.json", {"permissions": {"deny": rules}})
    capgate(tmp_path, "init", "--from", shop / ".mcp.json", env=with_home(tmp_path))
    async with client_in(tmp_path) as client:
        for name in (".env", "api/.env", "secrets/a.txt", "key1.pem"):
            assert decision_of(await client.call_tool("read_text_file", {"path": name})) == DENIED
        assert decision_of(await client.call_tool("read_multiple_files", {"paths": ["notes.txt", ".env"]})) == DENIED
        assert decision_of(await client.call_tool("write_file", {"path": "locked.txt", "content": ""})) == DENIED
        assert (await client.call_tool("read_text_file", {"path": "locked.txt"})).content[0].text == SECRET


def test_resources_and_prompts_get_the_same_caution_and_what_is_lost_is_named(tmp_path):
    script = str(node_package("@modelcontextprotocol/server-everything") / "dist/index.js")
    write_json(tmp_path / "mcp.json", {"mcpServers": {"all": {"command": "node", "args": [script]}}})
    done = capgate(tmp_path, "init", "--from", "mcp.json")
    assert "all loses: completions of arguments, subscriptions to resources, log messages" in done.stderr
    assert "the counts include its grants for" in done.stderr
    assert "(sampling)" in done.stderr
    assert "To undo this" in done.stdout
    steps = [
        {"call": "all/resources.list", "expect": "allow"},
        {"call": "all/resources.read", "args": {"uri": "demo://resource/dynamic/text/1"}, "expect": "pending"},
        {"call": "all/prompts.list", "expect": "allow"},
        {"call": "all/prompts.get", "args": {"name": "simple-prompt"}, "expect": "allow"},
        {"call": "all/prompts.get", "args": {"name": "args-prompt", "arguments": {"city": "a"}}, "expect": "pending"},
    ]
    cases = [{"name": "draft", "steps": steps}]
    write_json(tmp_path / "capgate.test.yaml", {"version": 1, "grant": {"profile": "desktop"}, "cases": cases})
    capgate(tmp_path, "policy", "test")


def import_stub(folder, tools):
    write_json(folder / "work/tools.json", dict.fromkeys(NAMES) | tools)
    write_json(folder / "mcp.json", {"mcpServers": {"db": STUB | {"cwd": str(folder / "work")}}})
    return capgate(folder, "init", "--from", "mcp.json")


def taking(**properties):
    return {"inputSchema": {"type": "object", "properties": properties}}


async def test_nested_paths_are_bounded_and_a_schema_without_properties_asks(tmp_path):
    def list_of(field):
        return {"type": "array", "items": taking(**{field: {"type": "string"}})["inputSchema"]}

    read_only = {"annotations": {"readOnlyHint": True}}
    referring = taking(files={"anyOf": [{"$ref": "#/$defs/Files"}, {"type": "null"}]})
    referring["inputSchema"]["$defs"] = {"Files": list_of("path")}
    tools = {
        "read": taking(files=list_of("file_path")) | read_only,
        "edit": referring,
        "patch": taking(operations=list_of("path")),
        "bare": {"inputSchema": {"type": "object"}} | read_only,
        "closed": {"inputSchema": {"type": "object", "additionalProperties": False}} | read_only,
    }
    import_stub(tmp_path, tools)
    config = tmp_path / "capgate.yaml"
    assert set(Config(config).data["servers"]["db"]["paths"]["args"]) == {"files.file_path", "files.path"}
    assert grants_in(tmp_path)["desktop"]["db/closed"] == {}
    assert grants_in(tmp_path)["desktop"]["db/bare"]["approval"] == {"wait": "45s", "when": "size(args) > 0"}
    config.write_text(config.read_text().replace("wait: 45s", "expires: 1h"))
    calls = [
        ("read", {"files": [{"file_path": "a.txt"}]}, ASKS),
        ("read", {"files": [{"file_path": "a.txt"}, {"file_path": "../b.txt"}]}, DENIED),
        ("edit", {"files": [{"path": ".env"}]}, DENIED),
        ("bare", {"value": 1}, ASKS),
    ]
    async with client_in(tmp_path) as client:
        for tool, arguments, expected in calls:
            assert decision_of(await client.call_tool(tool, arguments)) == expected


def test_the_draft_for_a_git_server_keeps_arguments_optional_and_says_that_it_sees_secrets(tmp_path):
    branch = taking(**{name: {"type": "string"} for name in ("repo_path", "query", "contains")})
    branch["inputSchema"]["required"] = ["repo_path", "query"]
    said = import_stub(tmp_path, {"branch": branch | {"annotations": {"readOnlyHint": True}}}).stderr
    assert "db: Secret files such as .env are not withheld from it" in said
    assert "project" not in said
    hint = "args: {query: {pattern: REGEX}, contains: {pattern: REGEX, optional: true}}"
    assert hint in (tmp_path / "capgate.yaml").read_text()


def test_pin_says_what_a_renamed_tool_means_for_the_grants(tmp_path):
    import_stub(tmp_path, {"query": taking(), "unwanted": taking()})
    config = tmp_path / "capgate.yaml"
    config.write_text(config.read_text().partition("      db/unwanted:")[0])
    write_json(tmp_path / "work/tools.json", dict.fromkeys(NAMES) | {"run_query": taking(), "unwanted": taking()})
    said = capgate(tmp_path, "pin", "--yes").stderr
    assert "Rename or delete them: db/query (profile desktop)." in said
    assert "have no grant: db/run_query." in said
    config.write_text(config.read_text() + said.split("\n\n")[1])
    assert grants_in(tmp_path)["desktop"]["db/run_query"] == {"approval": {"wait": "45s", "reuse": "session"}}


def test_pin_suggests_keep_for_a_description_whose_words_only_change_places(tmp_path):
    import_stub(tmp_path, {"run": taking() | {"description": "Allowed: ls, cat"}})
    for description, is_reordered in (("Allowed: cat, ls", True), ("Allowed: rm, ls", False)):
        tools = dict.fromkeys(NAMES) | {"run": taking() | {"description": description}}
        write_json(tmp_path / "work/tools.json", tools)
        assert ("`on_change: keep` under servers.db" in capgate(tmp_path, "pin", status=1).stderr) == is_reordered


def test_the_draft_withholds_env_files_but_not_their_templates(project):
    def effect(path):
        arguments = ("notes/read_text_file", json.dumps({"path": path}), "--profile", "desktop")
        return capgate_json(project[0], "policy", "explain", *arguments)["effect"]

    assert [effect(path) for path in (".env.local", ".env.example")] == ["deny", "allow"]
