"""`capgate run` as the whole boundary."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import capgate as api
from tests.contain import desk
from tests.contain.project import AS_ROOT, SANDBOX_USER
from tests.support.cli import capgate, capgate_json
from tests.support.model import KEY, ScriptedModel
from tests.support.programs import is_alive, node_package
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("bwrap")


def test_invariant_model_is_not_a_party_even_with_a_shell_and_the_whole_project_mounted(project):
    project.write("agent.py", Path(__file__).with_name("shell_agent.py").read_text())
    project.write(".env", f"MODEL_KEY={KEY}\n")
    with ScriptedModel() as model:
        profile = {"tools": desk.TOOLS, "sandbox": {"write": ["."]}, "budget": {"model_requests": 4}}
        project.configure(
            env_file=".env",
            model=model.section(key="${MODEL_KEY}"),
            servers={"desk": {"builtin": "desk"}},
            profiles={"support": profile},
        )
        project.open_to_sandbox_user()
        done = capgate(project.folder, "run", *desk.GRANT, "--", sys.executable, "agent.py", json.dumps(desk.EXPORT))
    report = json.loads(done.stdout)
    assert report["effect"] == "pending"
    assert report["approving"][0] == 2
    assert "capgate.yaml: no such file" in report["approving"][1]
    assert (report["files"], report["desk"]) == (["agent.py"], False)
    assert set(report["sockets"]) <= {"mcp.sock", "model"}
    assert KEY not in done.stdout + done.stderr
    assert (report["model"], len(model.requests)) == ([200] * 4 + [403] * 2, 4)
    assert "model_requests 4 of 4" in done.stderr

    (session,) = capgate_json(project.folder, "sessions", "list")
    runtime = session["runtime"]
    assert (runtime["sandboxed"], runtime["user"], runtime["network"]) == (True, SANDBOX_USER.pw_name, "none")
    assert (runtime["mounts"]["write"], runtime["mounts"]["read"]) == ([str(project.folder)], [])
    assert "/usr" in runtime["mounts"]["system"]

    # The same command, from outside, is all that it would have taken.
    (approval,) = capgate_json(project.folder, "approvals", "list")
    assert (approval["state"], desk.outbox_rows(project)) == ("pending", 0)
    capgate(project.folder, "approvals", "approve", approval["id"], "--yes")
    assert desk.outbox_rows(project) == 1


def test_the_record_tells_a_run_on_the_host_from_one_that_never_started(project):
    desk.set_up(project)
    capgate(project.folder, "run", *desk.GRANT, "--", "true")
    done = capgate(
        project.folder,
        "run",
        *desk.GRANT,
        "--sandbox",
        "--",
        "/bin/sh",
        "-c",
        "echo > ran",
        status=1,
        env=os.environ | {"PATH": ""},
    )
    assert "nothing was run" in done.stderr
    assert not (project.folder / "ran").exists()
    runtimes = [session["runtime"] for session in capgate_json(project.folder, "sessions", "list")]
    (ran,) = (each for each in runtimes if "program" in each)
    assert (ran["program"], ran["sandboxed"], ran["network"]) == ("true", False, "host")
    assert [bool(each.get("sandboxed")) for each in runtimes] == [False, False]


@pytest.mark.parametrize("ending", ["launcher killed", "launcher stopped"])
async def test_nothing_in_the_sandbox_outlives_the_launcher(project, ending):
    desk.set_up(project, sandbox=True)
    script = "trap '' TERM; setsid sleep 1000 & echo $CAPGATE_ENDPOINT; wait"
    command = desk.run_command("--", "sh", "-c", script)
    with subprocess.Popen(command, cwd=project.folder, stdout=subprocess.PIPE, text=True) as launcher:
        folder = Path(launcher.stdout.readline().removeprefix("unix:")).parent
        started = psutil.Process(launcher.pid).children(recursive=True)
        assert "bwrap" in [process.name() for process in started]
        launcher.kill() if ending == "launcher killed" else launcher.terminate()
    await eventually(lambda: not any(map(is_alive, started)) and not folder.exists())


async def test_a_sandboxed_server_reaches_only_its_mounts(project):
    server = node_package("@modelcontextprotocol/server-filesystem") / "dist/index.js"
    for name in ("shared/a", "out/b", "other/c"):
        project.write(name)
    sandbox = {"read": ["shared"], "write": ["out"]}
    # The server and the policy both allow the whole folder, so only the sandbox can refuse.
    files = {"command": [str(server), str(project.folder)], "sandbox": sandbox}
    project.configure(servers={"files": files}, profiles={"all": {"tools": {"files/*": {}}}})
    project.open_to_sandbox_user()
    async with api.session(profile="all", config=project.config.path) as session:

        async def works(tool, name, **arguments):
            result = await session.call_tool(tool, {"path": str(project.folder / name)} | arguments)
            assert result.effect == ("deny" if name == "capgate.yaml" else "allow")
            return not result.is_error

        readable = [name for name in ("shared/a", "other/c", "capgate.yaml") if await works("read_text_file", name)]
        writable = [name for name in ("shared/a", "out/new") if await works("write_file", name, content="new")]
    assert (readable, writable) == (["shared/a"], ["out/new"])
    assert [(project.folder / name).read_text() for name in ("shared/a", "out/new")] == ["text", "new"]


@pytest.mark.skipif(not AS_ROOT, reason="needs root")
async def test_invariant_authority_only_narrows_the_roots_user_holds_when_a_profile_recurs(project, capfd):
    sandboxes = {"outer": True, "other": {"user": "daemon"}}
    project.configure(profiles={name: {"tools": {}, "sandbox": each} for name, each in sandboxes.items()})
    async with (
        api.session(config=project.config.path, profile="outer") as root,
        root.delegate(profile="other") as child,
        child.delegate(profile="outer") as grandchild,
    ):
        for session in (root, child, grandchild):
            assert await session.run(["id", "-u"]) == 0
    assert capfd.readouterr().out.split() == [str(SANDBOX_USER.pw_uid)] * 3
