"""Popular servers, direct and guarded, through the official TypeScript client. docs/evidence.md has the result."""

import base64
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest

from authz.config.file import Config
from authz.formats.tools import GET_PROMPT, LIST_PROMPTS, LIST_RESOURCES, READ_RESOURCE
from tests.compatibility.samples import samples
from tests.compatibility.servers import fresh_servers, running_mock
from tests.support.cli import capgate_json
from tests.support.programs import ROOT, program

pytestmark = pytest.mark.timeout(600)

_TIME = re.compile(r"\d\d[:-]\d\d[:-]\d\d([.-]\d+Z)?|\d+:\d\d:\d\d [AP]M|\d+ms")
_LISTS = {
    "tools": ("listTools", "name"),
    "prompts": ("listPrompts", "name"),
    "resources": ("listResources", "uri"),
    "resourceTemplates": ("listResourceTemplates", "uriTemplate"),
}


class Seen(NamedTuple):
    """What a client saw of one server."""

    instructions: str
    listed: dict
    """By kind and name, each definition."""
    answers: list
    """For each request: the name that it is about, its method, its parameters and its answer."""


@contextmanager
def typescript_client(entry, home):
    command = [program("node"), Path(__file__).with_name("client.mjs"), json.dumps(entry)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={"HOME": str(home)}, text=True, **pipes) as process:

        def ask(method, params=None):
            print(json.dumps([method, params]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def listed_by(ask):
    return {(kind, item[key]): item for kind, (method, key) in _LISTS.items() for item in ask(method).get(kind, ())}


def requests_for(server, listed):
    if server.package == "@playwright/mcp":
        yield "browser_navigate", "callTool", {"name": "browser_navigate", "arguments": {"url": server.known["url"]}}
    # Once the browser is closed or has gone back, the other tools have no page to work on.
    for (kind, name), item in sorted(listed.items(), key=lambda each: each[0][1].endswith(("_close", "_back"))):
        if kind == "tools":
            for arguments in samples(item["inputSchema"], server.known | server.known.get(name, {})):
                yield name, "callTool", {"name": name, "arguments": arguments}
        elif kind == "prompts":
            arguments = {
                each["name"]: str(server.known.get(each["name"], "sample")) for each in item.get("arguments", ())
            }
            yield name, "getPrompt", {"name": name, "arguments": arguments}
        else:
            uri = re.sub(r"\{\w+\}", "1", name)
            yield name, "readResource", {"uri": uri}


def see_directly(server, home):
    with typescript_client(server.entry, home) as ask:
        listed = listed_by(ask)
        answers = [(name, *request, ask(*request)) for name, *request in requests_for(server, listed)]
        return Seen(ask("getInstructions") or "", listed, answers)


def guard_all(servers, folder):
    """Imports the servers as a user would, and grants all that they offer. Gives the client's entry."""
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {name: each.entry for name, each in servers.items()}}))
    report = capgate_json(folder, "init", "--from", "mcp.json", env={"HOME": str(folder), "PATH": os.defpath})
    assert [(each["problem"], each["prefix"]) for each in report["servers"]] == [(None, None)] * len(servers)
    config = Config(folder / "capgate.yaml").data
    reserved = (LIST_RESOURCES, READ_RESOURCE, LIST_PROMPTS, GET_PROMPT)
    drafted = [name for name in config["profiles"]["desktop"]["tools"] if name.endswith(reserved)]
    config["profiles"]["desktop"]["tools"] = {name: {} for name in [*(f"{each}/*" for each in servers), *drafted]}
    (folder / "capgate.yaml").write_text(json.dumps(config))
    return report["entries"][0]["json"]["mcpServers"]["capgate"]


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """By package: its version, what the client saw of it directly, and what through Capgate."""
    work, gate = tmp_path_factory.mktemp("servers"), tmp_path_factory.mktemp("gate")
    with running_mock() as mock, ThreadPoolExecutor(4) as pool:
        servers = fresh_servers(work, mock)
        direct = dict(zip(servers, pool.map(partial(see_directly, home=gate), servers.values()), strict=True))
        servers = fresh_servers(work, mock)
        with typescript_client(guard_all(servers, gate), gate) as ask:
            instructions, listed = ask("getInstructions") or "", listed_by(ask)
            found = {}
            for name, seen in direct.items():
                answers = [(about, method, params, ask(method, params)) for about, method, params, _ in seen.answers]
                found[servers[name].package] = (servers[name].version, seen, Seen(instructions, listed, answers))
    return found


def comparable(value):
    """Without the time of day, and without what Capgate adds under `_meta`."""
    if isinstance(value, dict):
        if isinstance(value.get("blob"), str):
            value = value | {"blob": base64.b64decode(value["blob"]).decode("latin-1")}
        kept = {key: comparable(item) for key, item in value.items() if not key.startswith("capgate/")}
        return {key: item for key, item in kept.items() if key != "_meta" or item}
    if isinstance(value, list | tuple):
        return [*map(comparable, value)]
    return _TIME.sub("TIME", value) if isinstance(value, str) else value


def differences(direct, guarded):
    """By name, the first difference: what was seen directly, and what through Capgate."""
    pairs = [(name, item, guarded.listed.get((kind, name))) for (kind, name), item in direct.listed.items()]
    pairs += [(ours[0], ours[2:], theirs[2:]) for ours, theirs in zip(direct.answers, guarded.answers, strict=True)]
    found = {name: (one, other) for name, one, other in reversed(pairs) if comparable(one) != comparable(other)}
    if direct.instructions.strip() not in guarded.instructions:
        found["instructions"] = (direct.instructions, guarded.instructions)
    return found


def documented():
    """By package, the rest of its row in the manual's table; and the names that have a reason there."""
    rows = [line.strip("| ").split(" | ") for line in (ROOT / "docs/evidence.md").read_text().split("\n")]
    rows = [[cell.strip("`") for cell in row] for row in rows if row[0].startswith("`")]
    return {row[0]: row[1:] for row in rows if len(row) > 2}, {row[0] for row in rows if len(row) == 2}


def test_the_manuals_table_is_what_a_client_sees(compared):
    table, explained = documented()
    found, details = {}, {}
    for package, (version, direct, guarded) in compared.items():
        details |= (differing := differences(direct, guarded))
        kinds = [kind.removesuffix("Templates").removesuffix("s") for kind, _ in direct.listed]
        succeeded = sum(not (answer.get("isError") or "error" in answer) for *_, answer in direct.answers)
        counts = [*map(kinds.count, ("tool", "resource", "prompt")), len(direct.answers), succeeded]
        found[package] = [version, *map(str, counts), "`, `".join(sorted(differing)) or "none"]
    assert found == table, "\n".join(
        f"{name}:\n  {one!s:.600}\n  {other!s:.600}" for name, (one, other) in details.items()
    )
    assert details.keys() == explained


def test_the_exceptions_are_as_the_manual_says(compared):
    _, *seen = compared["@modelcontextprotocol/server-everything"]
    answers = [{name: answer for name, *_, answer in each.answers} for each in seen]
    direct, guarded = (each["simulate-research-query"] for each in answers)
    assert "requires task-based execution" in direct["error"]
    assert "Research Report" in guarded["content"][0]["text"]
    direct, guarded = (json.loads(each["get-env"]["content"][0]["text"]) for each in answers)
    assert {name: value for name, value in guarded.items() if name != "LC_CTYPE"} == direct
