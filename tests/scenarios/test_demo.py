import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest
from click.testing import CliRunner

from capgate.cli import cli
from tests.support.cli import CAPGATE, capgate, capgate_json


@pytest.fixture
def demo_with(alter_desk):
    def run(replacements, *arguments):
        alter_desk(replacements)
        return CliRunner().invoke(cli, ["demo", *arguments], catch_exceptions=False)

    return run


def test_the_story_is_told_from_any_folder_and_leaves_nothing(tmp_path):
    here, temporary = tmp_path / "here", tmp_path / "t"
    here.mkdir()
    temporary.mkdir()
    (here / "capgate.yaml").write_text("not: [a config")
    environment = os.environ | {"TMPDIR": str(temporary), "CAPGATE_CONFIG": "missing.yaml", "PYTHONIOENCODING": "ascii"}
    done = capgate(here, "demo", env=environment)
    assert [done.stdout.count(f"\n   {label} ") for label in ("asked", "answer", "data")] == [9, 9, 9]
    assert "outbox row 1: public/handbook.txt to review@partner.example" in done.stdout
    assert "All 9 steps turned out as they should." in done.stdout
    assert "amber-falcon" not in done.stdout
    assert done.stderr == ""
    assert [*here.iterdir(), *temporary.iterdir()] == [here / "capgate.yaml"]


@pytest.mark.long
def test_json_agrees_with_the_kept_data(tmp_path):
    report = capgate_json(tmp_path, "demo", "--keep", "my démo")
    folder = tmp_path / "my démo"
    assert (report["passed"], report["folder"]) == (True, str(folder))
    assert [(step["outcome"], [change["table"] for change in step["changes"]]) for step in report["steps"]] == [
        ("allow", []),
        ("deny (argument_not_allowed)", []),
        ("allow", ["notes"]),
        ("deny (condition_failed)", []),
        ("deny (invalid_arguments)", []),
        ("pending (approval_required)", []),
        ("approved", ["outbox"]),
        ("refused", []),
        ("complete", []),
    ]
    with closing(sqlite3.connect(folder / ".capgate/desk.db")) as db:
        assert db.execute("SELECT destination FROM outbox").fetchall() == [("review@partner.example",)]
    assert capgate_json(folder, "audit", "list")[1]["arguments"] == {"path": "private/customer-secrets.txt"}


def test_it_fails_when_steps_turn_out_otherwise(demo_with):
    result = demo_with({'"public/**", "drafts/**"': '"**"', "partner.example": "other.example"}, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"]) == (1, False)
    assert [number for number, step in enumerate(report["steps"], 1) if not step["passed"]] == [2, 6, 7, 8]
    assert "otherwise: 2, 6, 7, 8." in result.stderr


def test_a_server_that_cannot_start_is_explained(demo_with):
    result = demo_with({"ttl:": "tttl:"})
    assert result.exit_code == 1
    assert "`capgate mcp` failed" in result.stderr
    assert "tttl" in result.stderr


def test_a_reader_that_leaves_causes_no_traceback(tmp_path):
    with subprocess.Popen([*CAPGATE, "demo"], cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as demo:
        demo.stdout.readline()
        demo.stdout.close()
        assert demo.stderr.read() == b""


@pytest.mark.parametrize(("folder", "cause"), [(".", "not empty"), ("mine", "is a file"), ("mine/x", "be written")])
def test_keep_overwrites_nothing(tmp_path, folder, cause):
    (tmp_path / "mine").write_text("mine")
    assert cause in capgate(tmp_path, "demo", "--keep", folder, status=2).stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
