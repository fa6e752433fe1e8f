"""What `init --from` makes of a client's file, before any server starts."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from authz.config.file import Config
from authz.config.yamlparse import parse_yaml
from authz.vocabulary.errors import ConfigError
from capgate.setup.clients import read_client_file
from capgate.setup.drafting import config_text
from capgate.setup.entries import Server, translate
from capgate.setup.paths import found_paths, path_arguments
from capgate.setup.variables import Variables


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """One entry's server, its config's text, and its settings as the tool server would expand them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def run(entry, file="mcp.json", ask=lambda question: None, **more):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text("// A comment\n" + json.dumps({"servers": {"s": entry}} | more))
        client = read_client_file(tmp_path / file)
        variables = Variables(client, ask, {})
        server = translate("s", client.lists[0].servers[0], variables, tmp_path / "gate")
        (tmp_path / "env").write_text("\n".join(variables.env_file.lines(variables.env_file.values)))
        (tmp_path / "capgate.yaml").write_text(text := config_text([server], {}, "env"))
        config = Config(tmp_path / "capgate.yaml")

        def expanded(value):
            if isinstance(value, dict):
                return {key: expanded(item) for key, item in value.items()}
            if isinstance(value, list):
                return [*map(expanded, value)]
            return config.expand(value) if isinstance(value, str) else value

        settings = expanded((config.data["servers"] or {}).get("s", {}))
        if server.work_folder:
            assert settings.pop("cwd") == "capgate-work/s"
        return server, text, settings

    return run


@pytest.mark.parametrize(
    ("entry", "secret"),
    [
        *(
            ({"command": "x", "args": arguments}, secret)
            for arguments, secret in [
                (["--api-key", "otter"], "otter"),
                (["--accessToken=otter"], "otter"),
                (["-p", "otter"], "otter"),
                (["-e", "DB=otter"], "otter"),
                (["--header", "X-Id: otter"], "otter"),
                (["--config", '{"id": "otter"}'], "otter"),
                (["postgresql://me:otter@db/app"], "otter"),
                (["sk_test_4eC39HqLyjW"], "4eC39"),
                (["3f2b8c1e-7d4a-4e9b-a1c6-5b0d9e8f7a21"], "3f2b8c1e"),
            ]
        ),
        ({"command": "x", "env": {"A": "otter", "EMPTY": ""}}, "otter"),
        ({"command": "x", "env": {"A": "otter \"'\\n\\\r\n# $B \U0001f9a6\\", "a": "other"}}, "otter"),
        ({"url": "https://wiki.example/mcp", "headers": {"Authorization": "Bearer otter"}}, "otter"),
        ({"url": "https://wiki.example/mcp?id=otter"}, "otter"),
        ({"url": "https://me:otter@wiki.example/mcp"}, "otter"),
        ({"url": "https://wiki.example/s/Zk3q9XbT71mW/mcp"}, "Zk3q9"),
    ],
)
def test_a_secret_leaves_the_config_and_reaches_the_server_unchanged(entry, secret, imported):
    _, text, settings = imported(entry)
    assert secret not in text
    command = {"command": ["x", *entry.get("args", [])]} if "command" in entry else {}
    assert settings == {key: value for key, value in entry.items() if key != "args"} | command


def test_what_is_harmless_stays_readable(imported):
    words = [
        "-y",
        "@upstash/context7-mcp@1.0.2",
        "--port=8080",
        ":memory:",
        "C:\\Users\\Ann Lee",
        "https://wiki.example:8443/v1/mcp",
    ]
    assert imported({"command": "npx", "args": words})[0].settings["command"] == ["npx", *words]


def test_the_variables_of_vs_code(imported, tmp_path, monkeypatch):
    monkeypatch.setenv("WIKI_USER", "heron")
    (tmp_path / ".env").write_text("FROM_FILE=badger\nPORT=1\n")
    (tmp_path / "tools").mkdir()
    entry = {
        "command": "${workspaceFolder}${/}run",
        "args": ["${input:key}", "${env:WIKI_USER}", "${UNSET_HERE:-plain}"],
        "env": {"KEY": "Bearer ${input:key}", "PORT": 80, "GONE": None},
        "envFile": "${workspaceFolder}/.env",
        "cwd": "tools",
    }
    asked, question = [], {"id": "key", "password": True}
    _, text, _ = imported(entry, ".vscode/mcp.json", lambda each: asked.append(each) or "otter", inputs=[question])
    assert asked == [question]
    assert not any(secret in text for secret in ("otter", "heron", "badger"))
    monkeypatch.setenv("INPUT_KEY", "lynx")
    assert imported(entry, ".vscode/mcp.json")[2] == {
        "command": [f"{tmp_path}/run", "lynx", "heron", "plain"],
        "cwd": f"{tmp_path}/tools",
        "env": {"FROM_FILE": "badger", "PORT": "80", "KEY": "Bearer lynx"},
    }


@pytest.mark.parametrize("file", ["claude_desktop_config.json", "mcp.json"])
def test_a_variable_that_the_server_expands_itself_is_left_to_it(file, imported):
    entry = {"command": "x", "args": ["--header", "Authorization:${WIKI_AUTH}"], "env": {"WIKI_AUTH": "otter"}}
    assert imported(entry, file)[2]["command"] == ["x", *entry["args"]]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("./run . notes --db=notes/new.db ../up", "@/run @ @/notes --db=@/notes/new.db @/../up"),
        ("node server.js --mode fast", "node @/server.js --mode fast"),
        ("uv run server.js", "uv run @/server.js"),
        ("python -m notes", "python -m notes"),
        ("npx -y notes ~/notes", "npx -y notes ~/notes"),
        ("notes", "notes"),
    ],
)
def test_a_server_that_leaves_the_folder_keeps_its_relative_paths(written, meant, imported, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "server.js").touch()
    program, *arguments = written.split()
    settings = imported({"command": program, "args": arguments, "env": {"DB": "notes/a.db", "MODE": "notes"}})[2]
    assert settings["command"] == [word.replace("@", str(tmp_path)) for word in meant.split()]
    assert settings["env"] == {"DB": f"{tmp_path}/notes/a.db", "MODE": "notes"}


def test_a_whole_command_line_is_split(imported):
    assert imported({"command": 'npx -y wiki "my notes"'})[2] == {"command": ["npx", "-y", "wiki", "my notes"]}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": "x", "disabled": True}, "disabled"),
        ({"command": "x", "enabled": False}, "disabled"),
        ({"command": "x", "disabledTools": "otter"}, "must be a list"),
        ({"type": "ws", "url": "https://wiki.example"}, '"ws"'),
        ({"url": "https://wiki.example", "oauth": {"clientSecret": "otter"}}, "client_id"),
        ({"url": "https://wiki.example", "serverUrl": "https://otter.example"}, "differ"),
        ({"url": "https://wiki.example", "authProviderType": "google_credentials"}, "credentials"),
        ({"url": "https://wiki.example", "bearer_token_env_var": "otter"}, "not set"),
        ({"source": "extension", "settings": {"key": "otter"}}, "extension"),
        ({"command": "x", "experimental_environment": "remote"}, "another machine"),
        ({"command": ["capgate", "mcp", "--profile=desktop"]}, "Capgate itself"),
        ({"command": "x", "sandboxEnabled": True}, "sandbox"),
        ({"command": "/bin/capgate", "args": ["mcp", "--profile", "desktop"]}, "Capgate itself"),
        ({"command": "x", "args": ["${input:api-key}"]}, "INPUT_API_KEY"),
        ({"command": "x", "args": ["${env:UNSET_HERE}"]}, "UNSET_HERE"),
        ({"command": "x", "args": ["${config:python.path}"]}, "Only the client"),
        ({"command": "x", "args": "-y otter"}, "must be a list"),
        ({"command": "x", "env": {"A": ["otter"]}}, "other than text"),
        ({"command": "x", "cwd": "missing"}, "not a folder"),
        ({"comand": "x"}, '"command"'),
        ("otter", "not an object"),
    ],
)
def test_an_entry_that_cannot_be_carried_over_says_why(entry, cause, imported):
    server, _, settings = imported(entry)
    assert cause in server.problem
    assert "otter" not in server.problem
    assert settings == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comments_trailing_commas_and_encodings(encoding, tmp_path):
    text = '{ /* C:\\Users */ "mcp": {"servers": {\r\n\t"wíki": {"url": "https://a.example//b",}, // "x"\r\n},},}'
    (tmp_path / "settings.json").write_text(text, encoding)
    [listed] = read_client_file(tmp_path / "settings.json").lists[0].servers
    assert (listed.name, listed.entry) == ("wíki", {"url": "https://a.example//b"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("[]", "not a client's file"),
        ('{"mcpservers": {"a": {}}}', 'Did you mean "mcpServers"'),
        ("[mcp_servers.a]\ncommand = otter", "not valid TOML.*line 2"),
        ('{"servers": [1]}', "must be an object"),
        ('{"servers": {"a": {}, "a": {}}}', '"a" stands twice'),
        ('{"servers": {\n"a": "otter" "b": {}}}', "mcp.json:2: not valid JSON"),
        ("{\u201cservers\u201d: {}}", "straight quotes"),
        ('// Mine\n{"servers": {"a": {"command": "C:\\Users\\otter"}}}', "mcp.json:2: a backslash stands alone"),
        pytest.param("[" * 100_000, "too deeply", id="deep"),
    ],
)
def test_a_broken_file_gets_its_cause(text, message, tmp_path):
    (tmp_path / "mcp.json").write_text(text)
    with pytest.raises(ConfigError, match=message) as raised:
        read_client_file(tmp_path / "mcp.json")
    assert "otter" not in str(raised.value)


TRICKY = st.lists(
    st.sampled_from([*"\n\r\x85\u2028\u202e\U000e0041\"'\\#:*{} ", "a", "null"]) | st.characters(codec="utf-8")
)


@settings(max_examples=150)
@given(TRICKY.map("".join), TRICKY.map("".join))
def test_what_a_server_says_stays_text(name, description):
    schema = {"type": "object", "properties": {f"{description} path": {}}}
    tool = {"name": name, "description": description, "inputSchema": schema}
    server = Server("s", {"command": [description]}, tools={name: tool})
    text = config_text([server], {"p": [server]}, None)
    data, _ = parse_yaml(text, "capgate.yaml")
    assert all(line.isprintable() for line in text.split("\n"))
    assert data["servers"] == {"s": {"command": [description]}}
    assert data["profiles"]["p"]["tools"] in ({}, {f"s/{name}": {"approval": {"wait": "45s", "reuse": "session"}}})
    assert "*" not in "".join(data["profiles"]["p"]["tools"])


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("npx -y @wiki/mcp", "@wiki/mcp@VERSION"),
        ("cmd /c npx.cmd -y wiki@latest", "wiki@VERSION"),
        ("pnpm dlx wiki@^1.2.3", "wiki@VERSION"),
        ("uvx --python 3.12 wiki", "wiki==VERSION"),
        ("uvx --from wiki[all] wiki-mcp", "wiki[all]==VERSION"),
        ("npx -y @wiki/mcp@1.2.3", None),
        ("npx --package=wiki@1.2.3 wiki-mcp", None),
        ("uvx wiki==2.0", None),
        ("uvx --from /src/wiki wiki", None),
        ("node wiki", None),
    ],
)
def test_a_package_with_no_exact_version_gets_a_warning(command, advice, imported):
    program, *arguments = command.split()
    notes = imported({"command": program, "args": arguments})[0].notes
    assert [note.rpartition(" ")[2] for note in notes] == ([f"{advice}."] if advice else [])


def test_likely_paths():
    paths = ["path", "filePath", "repo_path", "files", "output_dir", "filename"]
    others = {"name": {}, "profile": {}, "xpath": {}, "source": {}, "maxFiles": {"type": "integer"}}
    tool = {"name": "convert", "inputSchema": {"properties": {name: {} for name in paths} | others}}
    assert path_arguments(tool) == paths
    assert path_arguments(tool | {"name": "move_file"}) == [*paths, "source"]


TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("name", "schema", "is_allowed"),
    [
        ("limit", {"type": ["integer", "null"]}, True),
        ("order", {"$ref": "#/$defs/Order"}, True),
        ("issue_ids", {"type": "array", "items": TEXT}, True),
        ("range", {"type": "object", "properties": {"since": TEXT | {"format": "date"}}}, True),
        *((name, TEXT, False) for name in ("url", "command", "query", "sql", "path", "q", "anything")),
        ("id", TEXT | {"description": "An id or a URL."}, False),
        ("id", TEXT | {"format": "uri"}, False),
        ("limit", {"anyOf": [{"type": "integer"}, TEXT]}, False),
        ("limit", {}, False),
        ("options", {"type": "object"}, False),
        ("options", {"type": "object", "properties": {"deep": {"type": "array", "items": TEXT}}}, False),
    ],
)
def test_a_read_only_tool_asks_unless_its_arguments_are_known_to_be_harmless(name, schema, is_allowed):
    inputs = {"type": "object", "properties": {name: schema}, "required": [name], "$defs": {"Order": {"enum": ["up"]}}}
    tool = {"name": "get", "inputSchema": inputs, "annotations": {"readOnlyHint": True}}
    server = Server("s", {"url": "https://wiki.example"}, tools={"get": tool})
    data, _ = parse_yaml(config_text([server], {"p": [server]}, None), "capgate.yaml")
    assert data["profiles"]["p"]["tools"] == {
        "s/get": {} if is_allowed else {"approval": {"wait": "45s", "reuse": "session"}}
    }


def test_a_path_in_a_remote_repository_is_not_made_a_local_one():
    tool = {"name": "get_file", "inputSchema": {"properties": dict.fromkeys(("owner", "repo", "path"), TEXT)}}
    assert found_paths(Server("s", {"command": ["x"]}, roots=["work"], tools={"get_file": tool})) is None


@pytest.mark.parametrize(
    ("settings", "is_off"),
    [
        ({"allowedMcpServers": []}, True),
        ({"allowedMcpServers": [{"serverName": "s"}]}, False),
        ({"allowedMcpServers": [{"serverName": "s"}, {"serverCommand": ["y"]}]}, True),
        ({"deniedMcpServers": [{"serverCommand": ["x", "-v"]}]}, True),
        ({"deniedMcpServers": [{"serverUrl": "https://*"}]}, False),
        ({"allowMCPServers": ["other"]}, True),
        ({"mcp": {"allowed": ["other"]}}, True),
        ({"mcp": {"allowed": ["s"], "excluded": ["other"]}}, False),
        ({"mcp": {"excluded": ["s"]}}, True),
        ({"mcp": {"excluded": ["S "]}}, True),
    ],
)
def test_lists_of_servers(settings, is_off, tmp_path):
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"s": {"command": "x", "args": ["-v"]}}} | settings))
    [listing] = read_client_file(tmp_path / "mcp.json").lists
    assert bool(listing.why_off(listing.servers[0])) is is_off
