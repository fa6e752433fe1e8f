"""`init --example`, and what holds for every example."""

import os
import re
import shlex

import pytest
from click.testing import CliRunner

from capgate.cli import cli
from capgate.setup import examples as shipped
from capgate.setup.examples import examples
from tests.examples.support import snapshot
from tests.support.cli import capgate


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(cli, ["init", *arguments], catch_exceptions=False)


@pytest.mark.parametrize("name", examples())
def test_every_example_is_sound_and_covered_by_its_cases(name, init, tmp_path):
    assert init("--example", name).exit_code == 0
    if not (tmp_path / "capgate.lock").exists():
        capgate(tmp_path, "pin", "--yes")
    for command in ("check", "test"):
        done = CliRunner().invoke(cli, ["policy", command, "--strict"], catch_exceptions=False)
        assert done.exit_code == 0, done.output


@pytest.mark.parametrize("name", examples())
def test_the_printed_commands_exist(name, init):
    commands = re.findall(r"\$ capgate (.*)", init("--example", name).stdout)
    assert commands
    for command in commands:
        asked = CliRunner().invoke(cli, [*shlex.split(command.partition(" -- ")[0]), "--help"])
        assert asked.exit_code == 0, asked.output


def test_plain_init_is_the_desk_and_says_whom_to_act_for(init, tmp_path):
    assert "--principal alice" in init().stdout
    assert "builtin: desk" in (tmp_path / "capgate.yaml").read_text()


def test_the_config_may_go_anywhere(init, tmp_path):
    assert init("--config", "new földer/deep/policy.yaml").exit_code == 0
    assert sorted(os.listdir(tmp_path / "new földer/deep")) == ["capgate.test.yaml", "policy.yaml"]  # noqa: PTH208


@pytest.mark.parametrize("taken", ["capgate.yaml", "project/README.md", "project"])
def test_nothing_is_overwritten_and_nothing_is_left_half_done(taken, init, tmp_path):
    (tmp_path / taken).parent.mkdir(exist_ok=True)
    (tmp_path / taken).write_text("mine")
    before = snapshot(tmp_path)
    done = init("--example", "devbench")
    assert done.exit_code == 2
    assert taken in done.stderr
    assert snapshot(tmp_path) == before


def test_a_dangling_link_is_not_written_through(init, tmp_path):
    (tmp_path / "capgate.yaml").symlink_to("elsewhere")
    assert init().exit_code == 2
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--example", "devbnch"], 'Did you mean "devbench"?'),
        (["--example", "../setup"], "The examples are: browser, database, desk"),
        (["--example", "desk", "--from", "mcp.json"], "not both"),
        (["--from", "missing.json"], "missing.json: cannot be read"),
        (["--config", "."], "is a folder"),
    ],
)
def test_a_slip_gets_its_cause(arguments, message, init, tmp_path):
    done = init(*arguments)
    assert done.exit_code == 2
    assert message in done.stderr
    assert snapshot(tmp_path) == {}


def test_a_new_folder_is_a_new_example(init, tmp_path, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("shipped") / "fresh"
    folder.mkdir()
    (folder / "capgate.yaml").write_text("# A fresh one.\n#\n# Then rest.\n\n# Not this.\nversion: 1\n")
    monkeypatch.setattr(shipped, "SHIPPED_FOLDER", folder.parent)
    assert init("--example", "fresh").stdout == "A fresh one.\nWrote capgate.yaml.\n\nThen rest.\n"
