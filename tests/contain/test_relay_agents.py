"""Real agents make a tool call through the relay. The sandbox gives each an empty home and only loopback."""

import json

import pytest

from launcher.relay.server import SANDBOX_PORT
from tests.contain import desk
from tests.support.cli import capgate
from tests.support.model import KEY, ScriptedModel
from tests.support.programs import missing, node_package

PI, OLD_PI = "@earendil-works/pi-coding-agent", "@mariozechner/pi-coding-agent"
COMMAND = "echo round'-'trip'-'made"
RESULT = "round-trip-made"  # The command's own text does not hold it.
RUN_PI = """
const [pi, api] = process.argv.slice(1), env = process.env, folder = `${env.HOME}/.pi/agent`;
const relay = {
  api,
  baseUrl: env.OPENAI_BASE_URL ?? env.ANTHROPIC_BASE_URL,
  apiKey: env.OPENAI_API_KEY ?? env.ANTHROPIC_API_KEY,
  models: [{ id: "scripted", reasoning: true }],
};
fs.mkdirSync(folder, { recursive: true });
fs.writeFileSync(`${folder}/models.json`, JSON.stringify({ providers: { relay } }));
const options = ["--offline", "--provider", "relay", "--model", "scripted", "-p", "Go"];
child_process.execFileSync(process.execPath, [pi, ...options], { stdio: "inherit" });
"""


def native_program(package, pattern):
    """The peers are installed without their scripts, so a native program stays in its platform's package."""
    folder = node_package(package).resolve()
    found = [path for path in sorted(folder.parent.glob(f"{folder.name}-linux-{pattern}")) if path.is_file()]
    return found[0] if found else missing(f"{package} for this platform (make peers)")


def run(project, model, command, status=0, read=(), **settings):
    desk.set_up(project, model.section(**settings), sandbox={"read": [str(path) for path in read]})
    return capgate(project.folder, "run", *desk.GRANT, "--", *map(str, command), input="", status=status)


def assert_round_trip(model, done):
    assert "All finished." in done.stdout
    assert [RESULT in json.dumps(request.body) for request in model.requests] == [False, True]
    assert all(KEY in json.dumps(request.headers) for request in model.requests)


@pytest.mark.parametrize("package", [PI, OLD_PI])
@pytest.mark.parametrize("wire", ["openai-completions", "openai-responses", "anthropic-messages"])
def test_pi(project, bwrap, package, wire):
    folder = node_package(package).resolve()
    pi = folder / json.loads((folder / "package.json").read_text())["bin"]["pi"]
    with ScriptedModel([("bash", {"command": COMMAND})], "All finished.") as model:
        command = ["node", "-e", RUN_PI, pi, wire]
        done = run(project, model, command, read=[folder.parents[1]], api=wire.partition("-")[0])
    assert_round_trip(model, done)


def codex(name, *options):
    return [
        native_program("@openai/codex", "*/vendor/*/bin/codex"),
        *("exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "--model", name),
        *("-c", "model_provider=relay", "-c", 'model_providers.relay.name="relay"'),
        *("-c", f'model_providers.relay.base_url="http://127.0.0.1:{SANDBOX_PORT}/v1"'),
        *("-c", 'model_providers.relay.env_key="OPENAI_API_KEY"', "-c", "model_providers.relay.stream_max_retries=0"),
        *options,
        "Go",
    ]


# Codex offers its tools in another form to each of these models.
@pytest.mark.parametrize("name", ["scripted", "gpt-5.5", "gpt-6.3-astra"])
def test_codex(project, bwrap, name):
    with ScriptedModel([("exec_command", {"cmd": COMMAND})], "All finished.") as model:
        done = run(project, model, codex(name, "-c", "web_search=disabled"), name=name)
    assert_round_trip(model, done)


def test_codex_has_the_providers_web_search_only_if_the_config_allows_it(project, bwrap):
    with ScriptedModel([("exec_command", {"cmd": COMMAND})], "All finished.") as model:
        refused = run(project, model, codex("scripted"), status=1)
        assert ("tool.type=web_search" in refused.stderr, model.requests) == (True, [])
        done = run(project, model, codex("scripted"), allow=["tool.type=web_search"])
    assert_round_trip(model, done)
    assert "web_search" in [tool["type"] for tool in model.requests[0].body["tools"]]


# In the terminal, Claude Code starts in the mode `auto`.
@pytest.mark.parametrize(("name", "mode"), [("claude-opus-5-6", "auto"), ("claude-haiku-4-5", "default")])
def test_claude_code(project, bwrap, name, mode):
    command = [native_program("@anthropic-ai/claude-code", "*/claude"), f"--permission-mode={mode}", "-p", "Go"]
    with ScriptedModel([("Bash", {"command": COMMAND})], "All finished.") as model:
        done = run(project, model, command, api="anthropic", name=name)
    assert_round_trip(model, done)
    assert "claude-code-20250219" in model.requests[0].headers["anthropic-beta"]
