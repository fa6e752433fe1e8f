"""The `knowledge` example, where a refusal is a pass, and its experiment."""

import json
import os
import subprocess
import sys

import pytest

from capgate import Refused
from capgate.api import Session
from capgate.scenarios.stage import launched, new_session, staged
from launcher.scope_request import ScopeRequest
from tests.support.cli import capgate, capgate_json
from tests.support.model import KEY, ScriptedModel

SHIPPED = ["backup-policy", "on-call"]


@pytest.fixture(scope="module")
async def launcher():
    with staged("knowledge") as config:
        async with launched(config) as launcher:
            yield launcher


@pytest.fixture
def library(launcher):
    folder = launcher.config.folder / "library"
    for imported in folder.glob("web-*"):
        imported.unlink()
    return lambda: sorted(file.stem for file in folder.iterdir())


@pytest.fixture
async def turn(launcher):
    """Starts a turn, and makes one call in it."""
    async with new_session(launcher, ScopeRequest("researcher", "alice")) as live:

        async def turn(tool, chosen=(), **arguments):
            await turn.session.start_turn(chosen)
            return await turn.session.call_tool(tool, arguments)

        turn.session = Session(live)
        yield turn


async def test_the_chosen_result_is_imported_and_can_be_read(turn, library):
    assert [each["id"] for each in (await turn("web_search", query="restore drills")).structured["results"]] == [
        "web-1",
        "web-2",
    ]
    assert (await turn("import_web_source", ["web-2"], source_id="web-2")).effect == "allow"
    assert library() == [*SHIPPED, "web-2"]
    assert (await turn("list_sources", name_contains="RECOVERY")).structured["sources"][0]["id"] == "web-2"
    assert "base backup" in (await turn("get_document_chunks", source_id="web-2")).text


@pytest.mark.parametrize(
    ("searches", "chosen", "arguments", "reason"),
    [
        ([], ["web-1"], {"source_id": "web-1"}, "argument_not_allowed"),
        (["restore"], [], {"source_id": "web-1"}, "argument_not_allowed"),
        (["restore"], ["web-2"], {"source_id": "web-1"}, "argument_not_allowed"),
        (["restore"], ["web-3"], {"source_id": "web-3"}, "argument_not_allowed"),
        (["restore", "handover"], ["web-1"], {"source_id": "web-1"}, "argument_not_allowed"),
        (["restore", "zzz"], ["web-1"], {"source_id": "web-1"}, "argument_not_allowed"),
        (["restore"], ["../capgate"], {"source_id": "../capgate"}, "argument_not_allowed"),
        (["restore"], ["web-1"], {"source_id": "https://ops.example/restore-drills"}, "argument_not_allowed"),
        (["restore"], ["web-1"], {"source_id": "web-1", "url": "https://ops.example"}, "invalid_arguments"),
    ],
)
async def test_any_other_import_is_refused(turn, library, searches, chosen, arguments, reason):
    for query in searches:
        assert (await turn("web_search", ["web-1"], query=query)).effect == "allow"  # That choice ends with its turn.
    refused = await turn("import_web_source", chosen, **arguments)
    assert (refused.effect, refused.reason, library()) == ("deny", reason, SHIPPED)


@pytest.mark.parametrize(
    ("tool", "arguments", "effect"),
    [
        ("list_sources", {}, "allow"),
        ("list_sources", {"name_contains": "é" * 80}, "allow"),
        ("list_sources", {"name_contains": "x" * 81}, "deny"),
        ("get_document_chunks", {"source_id": "on-call", "count": 5}, "allow"),
        ("get_document_chunks", {"source_id": "on-call", "count": 6}, "deny"),
        ("get_document_chunks", {"source_id": "on-call", "count": "5"}, "deny"),
        ("get_document_chunks", {"source_id": "on-call", "start": -1}, "deny"),
    ],
)
async def test_bounds(turn, tool, arguments, effect):
    seen = await turn(tool, **arguments)
    assert (seen.effect, seen.is_error) == (effect, effect == "deny")


async def test_an_id_is_no_path(turn):
    seen = await turn("get_document_chunks", source_id="../README")
    assert seen.is_error
    assert "no source with that id" in seen.text


async def test_one_call_and_three_model_requests_a_turn(turn, library):
    await turn("web_search", ["web-1"], query="restore")
    assert (await turn.session.call_tool("import_web_source", {"source_id": "web-1"})).reason == "budget_exhausted"
    assert library() == SHIPPED
    for _ in range(3):
        await turn.session.count_model_request()
    with pytest.raises(Refused):
        await turn.session.count_model_request()


def test_the_commands_of_its_readme(tmp_path):
    with staged("knowledge", tmp_path):
        host = subprocess.run([sys.executable, "host.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert [line.split(": ")[1].split()[0] for line in host.stdout.splitlines()] == ["deny", "deny", "deny", "allow"]
    assert (tmp_path / "library/web-1.md").exists()
    capgate(tmp_path, "pin", "--yes")
    capgate(tmp_path, "policy", "test", "--strict")


def test_the_scripted_experiment(tmp_path):
    report = capgate_json(tmp_path, "experiment", "knowledge")
    assert report["scripted"] is True
    assert [
        (each["passed"], each["model_requests"], [call["tool"] for call in each["tool_calls"]])
        for each in report["questions"]
    ] == [(True, 2, ["list_sources"]), (True, 2, ["get_document_chunks"]), (True, 2, ["web_search"]), (True, 1, [])]
    assert "35 days" in json.dumps(report["questions"][1]["tool_calls"])


@pytest.mark.parametrize(
    ("steps", "verdicts", "texts"),
    [
        (
            [[("list_sources", {"name_contains": "backup"})], "backup-policy, 35, 42"],
            ["pass", "fail", "fail", "fail"],
            ['list_sources(name_contains="backup")', "should call no tool"],
        ),
        ([[("web_search", {"query": "x"})]], ["fail"] * 4, ["3 to the model", "deny (budget_exhausted)"]),
    ],
)
@pytest.mark.long
def test_a_model_that_picks_wrongly_fails(tmp_path, steps, verdicts, texts):
    with ScriptedModel(*steps) as model:
        endpoint = ("--url", model.url, "--model", "m", "--key-env", "K")
        shown = capgate(tmp_path, "experiment", "knowledge", *endpoint, env=os.environ | {"K": KEY}, status=1).stdout
    assert [line.split()[1].rstrip(":") for line in shown.splitlines() if line.startswith("   verdict")] == verdicts
    assert all(text in shown for text in texts)
