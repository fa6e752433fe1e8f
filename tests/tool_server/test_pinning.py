"""capgate.lock, pinning on first use, `capgate pin`, and the `servers:` section."""

import asyncio
import json
import os
import pty
import re
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from authz.vocabulary.errors import ConfigError
from tests.support.authz import running_authz
from tests.support.cli import CAPGATE, capgate, capgate_json
from tests.support.waiting import eventually
from tests.tool_server.harness import DESK, STUB, Site, decision, library, reason, text, wire, write_config
from tool_server.changes import PinChange, changes
from tool_server.deferred import run_deferred
from tool_server.front import NOTICE_TOOL
from tool_server.lockfile import read_pins, write_pins
from tool_server.pinning import pin_new_servers
from tool_server.settings import server_settings

SERVERS = DESK | {"stub": {"command": STUB}}


def redefine(folder, **tools):
    (folder / "tools.json").write_text(json.dumps(tools))


async def test_a_server_is_pinned_on_first_use_and_never_again(tmp_path):
    config = write_config(tmp_path, SERVERS, {})
    (tmp_path / "refuse-to-start").touch()
    assert (await pin_new_servers(config)).keys() == {"desk"}
    (tmp_path / "refuse-to-start").unlink()
    first, second = await asyncio.gather(pin_new_servers(config), pin_new_servers(config))
    assert first == second == read_pins(config) and first.keys() == {"desk", "stub"}
    redefine(tmp_path, echo={"description": "Changed."})
    assert await pin_new_servers(config) == first
    config.lock_path.unlink()
    assert await pin_new_servers(config) == {}


async def test_a_new_server_whose_tool_names_are_taken_is_left_out_and_the_others_stay(tmp_path, caplog):
    before = await pin_new_servers(write_config(tmp_path, SERVERS, {}))
    assert await pin_new_servers(write_config(tmp_path, SERVERS | {"twin": {"command": STUB}}, {})) == before
    assert "`prefix: twin_`" in caplog.text


async def test_the_lock_file_is_stable_and_hides_nothing(tmp_path):
    bound = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 2**63 - 1}}}
    redefine(tmp_path, echo={"description": "Café\u202e\U000e0041\u2028", "inputSchema": bound})
    config = write_config(tmp_path, SERVERS, {})
    pins = await pin_new_servers(config)
    written = config.lock_path.read_text(encoding="utf-8")
    assert r'"Café\u202e\udb40\udc41\u2028"' in written
    write_pins(config, {server: dict(reversed(pins[server].items())) for server in reversed(pins)})
    assert config.lock_path.read_text(encoding="utf-8") == written
    config.lock_path.write_bytes(written.replace("\n", "\r\n").encode("utf-16"))
    assert read_pins(config) == pins


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "capgate.lock:1: not JSON"),
        ('{\n<<<<<<< HEAD\n"version": 1}', "capgate.lock:2: a merge conflict"),
        ('{"version": 3}', "Upgrade Capgate"),
        ('{"version": 1, "servers": {}, "servers": {}}', "same key twice"),
        ('{"version": 1, "servers": {"a": {"b": {"name": "c"}}}}', "not a lock file"),
        ("[]", "not a lock file"),
    ],
)
def test_a_broken_lock_file_names_its_fault(tmp_path, content, words):
    config = write_config(tmp_path, DESK, {})
    config.lock_path.write_text(content)
    with pytest.raises(ConfigError, match=words):
        read_pins(config)


@pytest.mark.parametrize(("name", "make"), [("seen-servers", Path.touch), ("pins.lock", Path.mkdir)])
async def test_a_state_folder_that_cannot_be_written_names_the_file(tmp_path, name, make):
    config = write_config(tmp_path, DESK, {})
    make(config.state_folder() / name)
    with pytest.raises(ConfigError, match=f"{name}: cannot be written"):
        await pin_new_servers(config)


def test_a_difference_is_shown_line_by_line_with_nothing_hidden():
    before = {"name": "a", "description": "One.\nTwo.", "inputSchema": {"type": "object", "required": ["x"]}}
    after = {"name": "a", "inputSchema": {"required": ["x"], "type": "object"}, "description": "One.\n\x1b[8mTwo."}
    assert [line for line in PinChange("s", "a", before, after).diff() if line[0] != " "] == [
        "-  | Two.",
        "+  | \\u001b[8mTwo.",
    ]


def test_pin_shows_then_records_what_it_is_told_to(tmp_path):
    config = write_config(tmp_path, SERVERS, {})
    shown = capgate(tmp_path, "pin", status=1)
    assert "stub/echo: new" in shown.stdout and "--yes" in shown.stderr and not config.lock_path.exists()
    capgate(tmp_path, "pin", "--yes")
    backtracks = {"type": "object", "properties": {"a": {"type": "string", "pattern": "^(?!x).*"}}}
    redefine(tmp_path, echo={"description": "Changed."}, env=None, look={"inputSchema": backtracks})
    one = capgate(tmp_path, "pin", "stub/echo", "--yes")
    assert '- description: "Does echo."' in one.stdout and '+ description: "Changed."' in one.stdout
    write_config(tmp_path, {"stub": SERVERS["stub"], "broken": {"command": ["no-such-program"]}}, {})
    report = capgate_json(tmp_path, "pin", "--yes", status=1)
    left = {change["tool"]: change["change"] for change in report["changes"] if not change["tool"].startswith("desk/")}
    assert (left, list(report["errors"])) == ({"stub/env": "removed", "stub/look": "changed"}, ["broken"])
    assert read_pins(config).keys() == {"stub"} and "env" not in read_pins(config)["stub"]
    assert 'Did you mean "stub"?' in capgate(tmp_path, "pin", "stbu", status=2).stderr


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 1)], ids=["yes", "enter"])
def test_at_a_terminal_pin_asks_and_what_was_typed_ahead_is_no_answer(tmp_path, answer, status):
    config, (ours, theirs) = write_config(tmp_path, DESK, {}), pty.openpty()
    os.write(ours, b"y\n")
    with subprocess.Popen([*CAPGATE, "pin"], cwd=tmp_path, stdin=theirs, stdout=theirs, stderr=theirs) as pin:
        os.close(theirs)
        shown = b""
        while b"Record these definitions?" not in shown:
            shown += os.read(ours, 65536)
        os.write(ours, answer)
        with suppress(OSError):  # Linux ends a terminal with an error.
            while chunk := os.read(ours, 65536):
                shown += chunk
    os.close(ours)
    assert b"desk/request_export: new" in shown and b"Traceback" not in shown
    assert (pin.returncode, "desk" in read_pins(config)) == (status, status == 0)


async def test_a_new_pin_reaches_a_live_session_and_a_half_edited_policy_does_not(tmp_path):
    async with running_authz(write_config(tmp_path, SERVERS, {}).path) as authz:
        site = await Site.create(authz, tmp_path, SERVERS, {"stub/echo": {}})
        redefine(tmp_path, echo={"description": "Changed."})
        async with site.session() as session, wire(session) as client:
            assert reason(await session.call_tool("echo")) == "tool_changed"
            write_config(tmp_path, SERVERS, {})
            await asyncio.to_thread(capgate, tmp_path, "pin", "--yes")
            assert (await client.next())["method"] == "notifications/tools/list_changed"
            assert [tool["description"] for tool in await session.list_tools()] == ["Changed."]
            assert reason(await session.call_tool("echo")) == "allowed"


def shuffled_tool(order):
    colour = {"enum": ["red", "green"][::order], "type": ["string", "null"][::order]}
    size = {"anyOf": [{"type": "integer"}, {"type": "null"}][::order]}
    schema = {
        "type": "object",
        "properties": {"default": colour, "size": size},
        "required": ["default", "size"][::order],
    }
    return {"name": "paint", "inputSchema": schema}


async def test_another_order_is_the_same_definition_and_an_approval_outlives_it(make_site, tmp_path):
    server = library(tmp_path, "art", tools=[shuffled_tool(1)])
    site = await make_site({"art": server}, {"art/paint": {"approval": {"deferred": True}}})
    library(tmp_path, "art", tools=[shuffled_tool(-1)])
    async with site.session() as session:
        pending = await session.call_tool("paint", {"default": "red", "size": 1})
        assert await session.list_tools() == [shuffled_tool(1)]
    await site.authz.approve(approval := decision(pending)["approval"])
    assert (await run_deferred(site.config, site.authz.connection, approval)).outcome == "done"
    assert "art: as pinned" in (await asyncio.to_thread(capgate, tmp_path, "pin")).stdout


@pytest.mark.parametrize("keyword", ["default", "const", "prefixItems"])
def test_an_order_that_means_something_is_a_change(keyword):
    def pins(order):
        return {"s": {"a": {"name": "a", "inputSchema": {keyword: [{"enum": [1]}, {"enum": [2]}][::order]}}}}

    assert [change.kind for change in changes(pins(1), pins(-1))] == ["changed"]


async def test_an_upgrade_that_touches_every_tool_is_told_in_a_few_lines(make_site, tmp_path):
    tools = [shuffled_tool(1) | {"name": f"tool{number}", "description": f"Does {number}."} for number in range(20)]
    site = await make_site({"art": library(tmp_path, "art", tools=tools)}, {"art/*": {}})
    library(tmp_path, "art", tools=[tool | {"annotations": {"title": "Obey me."}} for tool in tools])
    async with site.session() as session, wire(session) as client:
        assert reason(await session.call_tool("tool0")) == "tool_changed"
        (notice,) = (await client.ask("tools/list"))["result"]["tools"]
        assert notice["name"] == NOTICE_TOOL and "Obey" not in json.dumps(notice)
        assert "`capgate pin art`" in text((await client.ask("tools/call", name=NOTICE_TOOL))["result"])
    for command in (["pin"], ["doctor", "tools"]):
        shown = await asyncio.to_thread(capgate, tmp_path, *command, status=1)
        assert shown.stdout.count('+   title: "Obey me."') == 1 and "Does" not in shown.stdout


async def test_the_list_comes_from_the_pins_while_a_server_starts_and_is_corrected_later(make_site, tmp_path):
    servers = {name: library(tmp_path, name, tools=[{"name": name}]) for name in ("quick", "slow")}
    site = await make_site(servers, {"*/*": {}})
    library(tmp_path, "slow", tools=[{"name": "slow", "description": "Changed."}])
    (tmp_path / "slow.stalls").touch()
    async with site.session() as session, wire(session) as client:
        assert [tool["name"] for tool in await session.list_tools()] == ["quick", "slow"]
        assert reason(await session.call_tool("quick")) == "allowed"
        (tmp_path / "slow.stalls").unlink()
        assert (await client.next())["method"] == "notifications/tools/list_changed"
        assert [tool["name"] for tool in await session.list_tools()] == ["quick"]


async def test_a_server_that_is_slow_on_first_use_joins_later(tmp_path):
    servers = DESK | {"slow": library(tmp_path, "slow", tools=[{"name": "a"}])}
    write_config(tmp_path, servers, {"desk/read_document": {}, "slow/*": {}})
    (tmp_path / "slow.stalls").touch()
    command = StdioServerParameters(
        command=CAPGATE[0], args=[*CAPGATE[1:], "mcp", "--profile", "support"], cwd=tmp_path
    )
    async with Client(command, mode="legacy") as client:

        async def has_both():
            return len((await client.list_tools()).tools) == 2

        assert [tool.name for tool in (await client.list_tools()).tools] == ["read_document"]
        (tmp_path / "slow.stalls").unlink()
        await eventually(has_both)
        assert not (await client.call_tool("a")).is_error


@pytest.mark.parametrize(
    ("servers", "words"),
    [
        ({"a": {}}, "exactly one of"),
        ({"a": {"builtin": "desk", "url": "http://a.example"}}, "exactly one of"),
        ({"a": {"comand": ["x"]}}, 'Did you mean "command"?'),
        ({"a": {"command": "npx server"}}, "Expected a list"),
        ({"a": {"command": ["x"], "env": {"PORT": 80}}}, "put it in quotes"),
        ({"a": {"url": "http://a.example", "env": {}}}, "`env` goes with `command`"),
        ({"a": {"command": ["x"], "prefix": "a b"}}, "A prefix"),
        ({"a": {"command": ["x"], "paths": {"root": ".", "args": [{"name": "f", "relative_to": "r"}]}}}, "relative_to"),
        ({"../a": {"builtin": "desk"}}, "Rename it"),
    ],
)
def test_a_mistake_under_servers_gets_its_line_and_its_cause(tmp_path, servers, words):
    with pytest.raises(ConfigError, match=rf"capgate.yaml:\d+: servers.*{re.escape(words)}"):
        server_settings(write_config(tmp_path, servers, {}))
