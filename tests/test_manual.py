"""The README and the manual: their links lead somewhere, their commands exist, and their configs load."""

import re
import shlex
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import click
import pytest

from authz.common.config import SECTIONS
from authz.common.yamlparse import parse_yaml
from capgate.cli import cli
from capgate.config import ConfigDocument
from tests.support.cli import CAPGATE, capgate
from tests.support.programs import ROOT

PAGES = {path: path.read_text("utf-8") for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(text, *languages):
    return re.findall(rf"^```(?:{'|'.join(languages)})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def command_lines(text):
    """The arguments of each `capgate` in a block, up to the shell's next operator."""
    for line in "".join(blocks(text, "sh", "console")).replace("\\\n", "").splitlines():
        if found := re.match(r"(?:\$ )?capgate (.*?)(?: [|&>].*)?$", line):
            yield shlex.split(found[1], comments=True)


def anchors(text):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall("^#+ (.*)", text, re.M)}


def leaves(command, path=()):
    if not isinstance(command, click.Group):
        yield path, command
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from leaves(command.get_command(context, name), (*path, name))


@each_page
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(PAGES[path]), f"{target}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert [
        page.name for page in PAGES if page.name != "README.md" and page.name not in PAGES[ROOT / "README.md"]
    ] == []


@each_page
def test_commands_take_their_options(page):
    commands = dict(leaves(cli))
    for words in command_lines(PAGES[page]):
        [path] = [path for path in commands if tuple(words[: len(path)]) == path]
        commands[path].make_parser(click.Context(commands[path])).parse_args(words[len(path) :])


def test_the_list_of_commands_is_whole():
    rows = re.findall(r"^\| (`[a-z].*?) \|", PAGES[ROOT / "docs/commands.md"], re.MULTILINE)
    listed = {row.split()[0].strip("`,"): set(re.findall("[a-z]+", row)) for row in rows}
    assert [path for path, _ in leaves(cli) if not any(set(path) <= words for words in listed.values())] == []


@each_page
def test_configs_load(page):
    for block in blocks(PAGES[page], "yaml"):
        data, _ = parse_yaml(block, page.name)
        if isinstance(data, dict) and data.keys() & set(SECTIONS) - {"version"}:
            ConfigDocument.model_validate({"version": 1} | data)


def test_the_readmes_agent_gets_its_export_approved(tmp_path):
    section = PAGES[ROOT / "README.md"].partition("## Launch an agent")[2].partition("\n## ")[0]
    init, watch, audit = command_lines(section)
    capgate(tmp_path, *init)
    (tmp_path / "agent.py").write_text(blocks(section, "python")[0])
    printed = subprocess.check_output([sys.executable, "agent.py"], cwd=tmp_path, text=True)
    assert printed.split()[::2] == ["allow", "deny", "pending"]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*CAPGATE, *watch], cwd=tmp_path, **pipes) as watching:
        for line in watching.stdout:
            if "If approved" in line:
                print("a", file=watching.stdin, flush=True)
            elif "The call ran" in line:
                watching.send_signal(signal.SIGINT)

    with closing(sqlite3.connect(tmp_path / ".capgate" / "desk.db")) as desk:
        assert desk.execute("SELECT destination FROM outbox").fetchall() == [("orders@partner.example",)]
    assert "approved" in capgate(tmp_path, *audit).stdout
