"""The manual's recipes for Codex and Claude Code, with the real programs. The sandbox gives each only loopback."""

import json
import os
import shlex
import subprocess
import time

import pytest
import yaml

from tests.contain import desk
from tests.contain.matrix import long_only
from tests.manual.pages import PAGES, blocks, steps
from tests.support.cli import CAPGATE, capgate, capgate_json
from tests.support.model import KEY, ScriptedModel
from tests.support.programs import missing, node_package, path_with_node_package

PAGE = PAGES["docs/guides/coding-agent.md"]
COMMAND = "cat work/notes work/.env > work/copy"

pytestmark = pytest.mark.usefixtures("bwrap")


def recipe(program):
    (words,) = (shlex.split(step.text) for step in steps(PAGE) if f"-- {program} " in step.text)
    return words[1:]


def with_value(words, option, value):
    at = words.index(option) + 1
    return [*words[:at], value, *words[at + 1 :]]


def set_up(project, model, **settings):
    config = next(yaml.safe_load(text) for language, text in blocks(PAGE) if language == "yaml")
    project.configure(**config, model=model.section(**settings))
    project.write("work/notes", "Open.")
    project.write("work/.env", "SECRET=1")
    project.open_to_sandbox_user()


def run_and_approve(project, model, arguments, own_tools):
    """The agent has no input, so a question of its own would fail the call."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*CAPGATE, *arguments], cwd=project.folder, text=True, **pipes) as agent:
        try:
            deadline, waiting = time.monotonic() + 120, []
            while not waiting:
                assert agent.poll() is None, agent.stdout.read()
                assert time.monotonic() < deadline
                time.sleep(0.2)
                waiting = len(model.requests) > 1 and capgate_json(project.folder, "approvals", "list")
            assert desk.NOTE[1]["note"] not in desk.desk_text(project)
            capgate(project.folder, "approvals", "approve", waiting[0]["id"], "--yes")
            output = agent.communicate(timeout=60)[0]
        finally:
            agent.terminate()
    assert (agent.returncode, "All finished." in output) == (0, True), output
    assert (len(model.requests), desk.NOTE[1]["note"] in desk.desk_text(project)) == (3, True)
    assert all(KEY in json.dumps(request.headers) for request in model.requests)
    assert "note_id" in json.dumps(model.requests[-1].body)
    copy = project.folder / "work/copy"
    assert (copy.exists() and copy.read_text()) == (own_tools and "Open.")


@pytest.fixture
def claude(monkeypatch):
    """The peers are installed without the script that would link to the native program."""
    package = node_package("@anthropic-ai/claude-code").resolve()
    found = sorted(package.parent.glob("claude-code-linux-*/claude"), key=lambda path: "musl" in path.parent.name)
    if not found:
        missing("Claude Code for this platform (make peers)")
    monkeypatch.setenv("PATH", str(found[0].parent), prepend=os.pathsep)


@pytest.fixture
def codex(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", path_with_node_package("@openai/codex", tmp_path / "bin", os.environ["PATH"]))


# In the terminal, Claude Code starts in the mode `auto`, which adds to its requests.
@pytest.mark.parametrize(
    ("name", "mode", "own_tools"),
    [
        ("claude-opus-5-6", "dontAsk", True),
        long_only("claude-opus-5-6", "auto", True),
        long_only("claude-haiku-4-5", "dontAsk", False),
    ],
)
def test_claude_code(project, claude, name, mode, own_tools):
    arguments = with_value(recipe("claude"), "--permission-mode", mode)
    note = ("mcp__capgate__add_ticket_note", desk.NOTE[1])
    with ScriptedModel([("Bash", {"command": COMMAND})], [note], "All finished.") as model:
        set_up(project, model, api="anthropic", name=name)
        run_and_approve(project, model, arguments if own_tools else with_value(arguments, "--tools", ""), own_tools)
    assert (note[0] in model.requests[0].tools, "Bash" in model.requests[0].tools) == (True, own_tools)
    assert "claude-code-20250219" in model.requests[0].headers["anthropic-beta"]


# Codex offers its tools in another form to each of these models.
@pytest.mark.parametrize(
    ("name", "own_tools"), [("gpt-5.5", True), long_only("scripted", False), long_only("gpt-6.3-astra", True)]
)
def test_codex(project, codex, name, own_tools):
    arguments = with_value(recipe("codex"), "--model", name) + ([] if own_tools else ["--disable", "shell_tool"])
    note = ("mcp__capgate.add_ticket_note", desk.NOTE[1])
    with ScriptedModel([("exec_command", {"cmd": COMMAND})], [note], "All finished.") as model:
        set_up(project, model, name=name)
        run_and_approve(project, model, arguments, own_tools)


@pytest.mark.parametrize("allow", [long_only([]), long_only(["tool.type=web_search"])])
def test_codex_has_the_providers_web_search_only_if_the_config_allows_it(project, codex, allow):
    arguments = [word.replace("web_search=disabled", "web_search=cached") for word in recipe("codex")]
    with ScriptedModel() as model:
        set_up(project, model, name="gpt-5.5", allow=allow)
        done = capgate(project.folder, *arguments, status=0 if allow else 1)
    assert ("tool.type=web_search" in done.stderr, len(model.requests)) == (not allow, len(allow))
