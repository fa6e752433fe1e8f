"""The files of each client: what their servers become, what stays off, and the entry to paste back."""

import json
import subprocess
import tomllib

import pytest

from authz.config.file import VARIABLE
from capgate.setup.client_entry import client_entry, entry_lines
from capgate.setup.clients import read_client_file
from capgate.setup.entries import translate
from capgate.setup.treatment import treatment
from capgate.setup.variables import Variables
from tests.support.programs import node_package, program

READ_ONLY = {"inputSchema": {"type": "object", "properties": {}}, "annotations": {"readOnlyHint": True}}
URL = "https://wiki.example/mcp"
GEMINI, CODEX, OPENCODE = ".gemini/settings.json", ".codex/config.toml", ".config/opencode/opencode.json"
ZED, WINDSURF = ".config/zed/settings.json", ".codeium/windsurf/mcp_config.json"
RUNS = {"command": ["x", "-v"], "env": {"KEY": "otter"}}
BEARER = {"url": URL, "headers": {"Authorization": "Bearer otter"}}


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Writes files into a new home, and gives the first as a client's file, with its one server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KEY", "otter")
    for name in ("XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CURSOR_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)

    def run(files):
        for name, content in ({"key.txt": "otter\n"} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
        client = read_client_file(tmp_path / next(iter(files)))
        [listing] = client.lists
        variables = Variables(client, lambda _: None, {})
        server = translate("s", listing.servers[0], variables, tmp_path / "gate")
        server.switches += listing.switches
        server.problem = listing.why_off(listing.servers[0]) or server.problem
        text = json.dumps(server.settings)
        assert "otter" not in text
        server.settings = json.loads(VARIABLE.sub(lambda found: variables.env_file.values[found[1]], text))
        return client, server

    return run


def common(**entry):
    return {"mcpServers": {"s": entry}}


def opencode(more=None, **entry):
    return {"mcp": {"s": entry or {"type": "local", "command": ["x"]}}} | (more or {})


def zed(agent=None, **entry):
    return {"context_servers": {"s": entry or {"command": "x"}}, "agent": agent or {}}


def codex(*lines):
    return "\n".join(['model = "m"', '[projects."/src"]', 'trust_level = "trusted"', "[mcp_servers.s]", *lines])


@pytest.mark.parametrize(
    ("file", "content", "settings"),
    [
        (GEMINI, common(httpUrl=URL, headers={"Authorization": "Bearer $KEY"}) | {"mcp": {"allowed": ["s"]}}, BEARER),
        ("copy.json", common(httpUrl=URL, url="https://old.example", timeout=30000), {"url": URL, "timeout": "30s"}),
        (GEMINI, common(command="x", args=["-v"], env={"KEY": "${KEY}"}, trust=True), RUNS),
        (GEMINI, common(url="https://wiki.example/sse"), {"url": "https://wiki.example/sse", "transport": "sse"}),
        (GEMINI, common(url=URL, oauth={"enabled": False}), {"url": URL}),
        (GEMINI, common(url=URL, oauth={"enabled": True}), {"url": URL, "oauth": True}),
        (WINDSURF, common(serverUrl=URL, headers={"Authorization": "Bearer ${file:~/key.txt}"}), BEARER),
        (CODEX, codex('command = "x"', 'args = ["-v"]', 'env_vars = ["KEY", "UNSET_HERE"]'), RUNS),
        (CODEX, codex('command = "x"', 'args = ["${KEY}"]'), {"command": ["x", "${KEY}"]}),
        (CODEX, codex(f'url = "{URL}"', 'bearer_token_env_var = "KEY"', "required = true"), BEARER),
        (
            "config.toml.bak",
            codex(f'url = "{URL}"', 'http_headers = {A = "b"}', 'env_http_headers = {C = "KEY"}'),
            {"url": URL, "headers": {"A": "b", "C": "otter"}},
        ),
        (
            CODEX,
            codex(f'url = "{URL}"', 'scopes = ["read"]', "startup_timeout_sec = 90.0", "tool_timeout_sec = 1200"),
            {"url": URL, "oauth": {"scopes": ["read"]}, "start_timeout": "1m30s", "timeout": "20m"},
        ),
        (OPENCODE, opencode(type="local", command=["x", "-v"], environment={"KEY": "{env:KEY}"}, enabled=True), RUNS),
        (OPENCODE, opencode(type="remote", url=URL, headers={"Authorization": "Bearer {file:~/key.txt}"}), BEARER),
        (
            OPENCODE,
            opencode(type="remote", url=URL, oauth={"clientId": "a", "clientSecret": "{env:KEY}", "scope": "b c"}),
            {"url": URL, "oauth": {"client_id": "a", "client_secret": "otter", "scopes": ["b", "c"]}},
        ),
        (
            OPENCODE,
            {"mcp": {"servers": {"s": {"type": "local", "command": ["x"], "timeout": {"execution": 5000}}}}},
            {"command": ["x"], "timeout": "5s"},
        ),
        (ZED, zed(source="custom", command="x", args=["-v"], env={"KEY": "otter"}), RUNS),
        (ZED, zed(command={"path": "x", "args": ["-v"], "env": {"KEY": "otter"}}, settings={}), RUNS),
        (ZED, zed(url=URL, timeout=7200), {"url": URL, "timeout": "2h"}),
        (
            "shop/.mcp.json",
            common(type="sse", url=URL, oauth={"clientId": "a", "callbackPort": 8080}),
            {
                "url": URL,
                "transport": "sse",
                "oauth": {"client_id": "a", "redirect_uri": "http://localhost:8080/callback"},
            },
        ),
        ("plugin/.mcp.json", {"s": {"type": "http", "url": URL}}, {"url": URL}),
        (".cursor/mcp.json", common(url=URL, auth={"CLIENT_ID": "a"}), {"url": URL, "oauth": {"client_id": "a"}}),
        (".copilot/mcp-config.json", common(type="local", command="x", tools=["*"]), {"command": ["x"]}),
        (
            "mcp.json",
            common(url=URL, transportType="sse", timeout="60"),
            {"url": URL, "transport": "sse", "timeout": "1m"},
        ),
        ("shop.code-workspace", {"settings": {"mcp": {"servers": {"s": {"url": URL}}}}}, {"url": URL}),
    ],
)
def test_an_entry_keeps_its_meaning(file, content, settings, read):
    _, server = read({file: content})
    assert server.problem is None
    assert {key: value for key, value in server.settings.items() if key != "cwd"} == settings
    server.tools = {"look": {"name": "look"} | READ_ONLY}
    assert treatment(server, "look").kind == "allowed"


@pytest.mark.parametrize(
    ("entry", "named"),
    [
        (common(url=URL, timeout=1800), ["timeout"]),
        (common(url=URL, oauth={"clientId": "a", "tokenUrl": URL}), ["oauth.tokenUrl"]),
        (common(url=URL, oauth={}, headers={"authorization": "a"}), ["oauth"]),
        (common(url=URL, env={"A": "b"}), ["env"]),
    ],
)
def test_what_is_not_carried_over_is_named(entry, named, read):
    assert read({"mcp.json": entry})[1].ignored == named


def policy(*rules):
    return "\n".join("[[rule]]\n" + "\n".join(f"{k} = {json.dumps(v)}" for k, v in rule.items()) for rule in rules)


X = common(command="x")


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({".cursor/mcp.json": X, ".cursor/cli.json": {"permissions": {"deny": ["Mcp(s:drop)"]}}}, "withheld"),
        ({".cursor/mcp.json": X, ".cursor/cli-config.json": {"permissions": {"deny": ["Mcp(s, drop)"]}}}, "withheld"),
        ({"shop/.mcp.json": X, ".claude/settings.json": {"permissions": {"deny": ["mcp__*__dr*"]}}}, "withheld"),
        ({GEMINI: X | {"tools": {"exclude": ["mcp_s_drop"]}}}, "withheld"),
        ({f"shop/{GEMINI}": X, GEMINI: {"excludeTools": ["s__drop"]}}, "withheld"),
        (
            {
                GEMINI: X,
                ".gemini/policies/a.toml": policy(
                    {"mcpName": "s", "toolName": ["keep"], "decision": "allow", "priority": 2},
                    {"mcpName": "s", "toolName": "drop", "decision": "allow", "priority": 3, "argsPattern": "a"},
                    {"mcpName": "*", "decision": "deny", "priority": 1},
                ),
            },
            "withheld",
        ),
        (
            {GEMINI: X, ".gemini/policies/a.toml": policy({"toolName": "mcp_s_drop", "decision": "ask_user"})},
            "approval",
        ),
        ({CODEX: codex('command = "x"', 'disabled_tools = ["drop"]')}, "withheld"),
        ({CODEX: codex('command = "x"', 'enabled_tools = ["keep"]')}, "withheld"),
        ({CODEX: codex('command = "x"', 'tools.drop.approval_mode = "prompt"')}, "approval"),
        (
            {
                CODEX: codex(
                    'command = "x"', 'default_tools_approval_mode = "prompt"', 'tools.keep.approval_mode = "auto"'
                )
            },
            "approval",
        ),
        ({OPENCODE: opencode({"tools": {"s_*": False, "s_keep": True}})}, "withheld"),
        ({OPENCODE: opencode({"permission": {"*": "ask", "s_keep": "allow"}})}, "approval"),
        ({"shop/opencode.json": opencode(), OPENCODE: {"permission": {"s_drop": {"a": "deny"}}}}, "withheld"),
        ({OPENCODE: opencode({"permissions": [{"action": "s_drop", "resource": "*", "effect": "deny"}]})}, "withheld"),
        ({ZED: zed({"tool_permissions": {"tools": {"mcp:s:drop": {"default": "deny"}}}})}, "withheld"),
        ({ZED: zed({"profiles": {"write": {"context_servers": {"s": {"tools": {"drop": False}}}}}})}, "withheld"),
        (
            {
                ZED: zed(
                    {"default_profile": "p", "profiles": {"p": {"context_servers": {"s": {"tools": {"keep": True}}}}}}
                )
            },
            "withheld",
        ),
        ({WINDSURF: common(command="x", disabledTools=["drop"])}, "withheld"),
    ],
)
def test_a_tool_that_was_off_or_asked_stays_so(files, kind, read):
    _, server = read(files)
    server.tools = {name: {"name": name} | READ_ONLY for name in ("drop", "keep")}
    assert [treatment(server, name).kind for name in server.tools] == [kind, "allowed"]


@pytest.mark.parametrize(
    "files",
    [
        {
            GEMINI: {"mcpServers": {"Wiki": {"command": "x"}}},
            ".gemini/mcp-server-enablement.json": {"wiki": {"enabled": False}},
        },
        {CODEX: codex('command = "x"', "enabled = false")},
        {OPENCODE: opencode(type="local", command=["x"], enabled=False)},
        {ZED: zed(command="x", enabled=False)},
    ],
)
def test_a_server_that_was_off_stays_off(files, read):
    problem = read(files)[1].problem
    assert "disabled" in problem or "enablement" in problem


@pytest.mark.parametrize(
    ("file", "content", "keys"),
    [
        (GEMINI, X, ["mcpServers", "command", "args", "env", "timeout"]),
        (WINDSURF, X, ["mcpServers", "command", "args", "env"]),
        (ZED, zed(), ["context_servers", "command", "args", "env", "timeout"]),
        (OPENCODE, opencode(), ["mcp", "type", "command", "environment", "timeout"]),
        (".copilot/mcp-config.json", X, ["mcpServers", "type", "tools", "command", "args", "env", "timeout"]),
    ],
)
def test_the_entry_is_in_the_clients_own_format(file, content, keys, read, tmp_path):
    client, server = read({file: content})
    text = "\n".join(entry_lines(client, client_entry(client, "capgate", tmp_path / "a.yaml", "p", [server])))
    [(section, servers)] = json.loads(text).items()
    assert [section, *servers["capgate"]] == keys
    pasted, _ = read({file: text})
    assert pasted.dialect == client.dialect
    assert pasted.lists[0].servers[0].profile_in(tmp_path / "a.yaml") == "p"


def test_codex_reads_its_entry_and_waits_for_an_approval_and_the_server(read, tmp_path):
    client, server = read({CODEX: codex('command = "x"', "tool_timeout_sec = 600")})
    entry = client_entry(client, "capgate", tmp_path / 'dé "sk\\.yaml', "p", [server])
    (tmp_path / CODEX).write_text(text := "\n".join(entry_lines(client, entry)))
    assert tomllib.loads(text) == entry
    command = [program("node"), node_package("@openai/codex") / "bin/codex.js", "mcp", "get", "capgate", "--json"]
    seen = json.loads(subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, check=True).stdout)
    assert seen["transport"]["args"] == entry["mcp_servers"]["capgate"]["args"]
    assert seen["tool_timeout_sec"] > 600
