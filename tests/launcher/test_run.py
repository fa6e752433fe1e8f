"""`run`, `connect` and `mcp`, as real processes."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from mcp import Client, StdioServerParameters

import capgate
from authz.client.embedded import connect
from authz.client.wire import plain
from authz.config.file import Config
from authz.v1 import operator_pb2 as pb
from launcher.connect import dial
from launcher.endpoint import private_endpoint
from tests.launcher.support import HANDBOOK, agent, python
from tests.support.cli import CAPGATE
from tests.support.cli import capgate as run_capgate
from tests.support.programs import is_alive
from tests.support.tokens import kid_of
from tests.support.waiting import eventually

AS_ALICE = ("--principal", "alice")


async def test_an_agent_that_cannot_start_gets_no_summary(host):
    done = await host.cli("run", "--profile", "reader", *AS_ALICE, "--", "no-such-agent", status=2)
    [line] = done.stderr.splitlines()
    assert "cannot be started" in line


async def test_run_serves_the_official_client_passes_on_the_status_and_sums_up(host):
    # This client gives `capgate connect` only a few of the agent's variables.
    script = """
        import asyncio, os, sys
        from mcp import Client, StdioServerParameters

        async def main():
            async with Client(StdioServerParameters(command="capgate", args=["connect"])) as client:
                for _ in range(3):
                    result = await client.call_tool("read_document", {"path": "public/handbook.txt"})
                    print(result.meta["capgate/decision"]["reason"])
        asyncio.run(main())
        print(os.environ["CAPGATE_SESSION"], input(), *sys.argv[1:])
        sys.exit(7)
    """
    done = await host.cli("run", "--profile", "reader", *AS_ALICE, *python(script), "--help", input="hi\n", status=7)
    *reasons, session, typed, argument = done.stdout.split()
    assert (reasons, typed, argument) == (["allowed", "allowed", "budget_exhausted"], "hi", "--help")
    assert done.stderr.startswith(f"capgate: session {session}: 2 allowed, 1 denied, 0 pending. Budget used: calls ")
    record = await host.record(session)
    assert (record["state"], record["runtime"]["command"], record["runtime"]["sandboxed"]) == (
        "ended",
        "capgate run",
        False,
    )


async def test_invariant_the_model_is_not_a_party(host, monkeypatch):
    host.config.write_text(
        host.config.read_text().replace(
            "servers:", "servers:\n  pay: {command: [pay, '${HOME}'], env: {K: '${PAY_KEY}'}}"
        )
    )
    for name, value in {
        "PAY_KEY": "s3cret",
        "VAULT_TOKEN": "s3cret",
        "CAPGATE_CONFIG": host.config,
        "MINE": "1",
    }.items():
        monkeypatch.setenv(name, str(value))
    script = """
        export = {"path": "public/handbook.txt", "destination": "a@partner.example"}
        asked = call("request_export", **export)
        approval = asked["_meta"]["capgate/decision"]["approval"]
        results = [asked, call("approve", id=approval), call("request_export", **export, approved=True)]
        own = (relay.stdin.fileno(), relay.stdout.fileno())
        inherited = any(os.path.exists(f"/dev/fd/{n}") for n in range(3, 64) if n not in own)
        print(json.dumps({"env": dict(os.environ), "tools": tools(), "results": results, "inherited": inherited}))
    """
    async with host.session() as session:
        with (host.folder / "seen").open("w") as output:
            assert await session.run(agent(script), stdout=output) == 0
        token, summary = await session.token(), await session.summary()
    text = (host.folder / "seen").read_text()
    seen = json.loads(text)
    for secret in ("s3cret", token[:40], kid_of(token), str(host.config), host.connection.endpoint.addresses[0]):
        assert secret not in text
    assert (seen["env"]["MINE"], seen["env"]["HOME"], seen["inherited"]) == ("1", os.environ["HOME"], False)
    assert {tool["name"] for tool in seen["tools"]} == {
        "read_document",
        "read_ticket",
        "add_ticket_note",
        "request_export",
    }
    assert (summary.allowed, summary.denied, summary.pending) == (0, 2, 1)


TREE = """
    children = [subprocess.Popen(["sleep", "300"], start_new_session=own) for own in (False, True)]
    pathlib.Path("pids.tmp").write_text(json.dumps([os.getpid(), *(child.pid for child in children)]))
    os.rename("pids.tmp", "pids")
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
async def test_a_stopped_launcher_ends_its_session_and_leaves_nothing_running(project, stop):
    server = json.dumps([sys.executable, str(Path(__file__).with_name("stubborn_server.py"))])
    (project / "capgate.yaml").write_text(
        f"version: 1\nservers: {{busy: {{command: {server}}}}}\nprofiles: {{p: {{tools: {{busy/work: {{}}}}}}}}\n"
    )
    script = f"""
    assert not call("work").get("isError")
    pathlib.Path("endpoint").write_text(os.environ["CAPGATE_ENDPOINT"].removeprefix("unix:"))
    {TREE}
    time.sleep(300)
    """
    command = [*CAPGATE, "run", "--profile", "p", "--", *agent(script)]
    with subprocess.Popen(command, cwd=project, stderr=subprocess.PIPE, text=True, start_new_session=True) as launcher:
        await eventually(lambda: (project / "pids").exists() or launcher.poll() is not None)
        started = psutil.Process(launcher.pid).children(recursive=True)
        assert any("stubborn_server.py" in " ".join(process.cmdline()) for process in started)
        os.killpg(launcher.pid, stop)  # To the whole group, as a terminal sends it.
        messages = (await asyncio.to_thread(launcher.communicate))[1]

    if stop != signal.SIGKILL:
        assert launcher.returncode == 128 + stop
        assert "1 allowed, 0 denied" in messages
    assert "Traceback" not in messages
    await eventually(lambda: not any(map(is_alive, started)))
    assert not Path((project / "endpoint").read_text()).parent.exists()
    async with connect(Config(project / "capgate.yaml")) as authz:
        sessions = (await authz.operator.ListSessions(pb.ListSessionsRequest())).sessions
    assert [plain(session)["state"] for session in sessions] == ["ended"]


async def test_what_an_agent_leaves_behind_is_stopped(host):
    script = "import subprocess; print(subprocess.Popen(['sleep', '300']).pid)"
    async with host.session() as session:
        with (host.folder / "pid").open("w") as output:
            assert await session.run(python(script), stdout=output) == 0
        pid = int((host.folder / "pid").read_text())
        assert not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid))
        assert await session.run(["sh", "-c", "kill -9 $$"]) == 137
        with pytest.raises(capgate.ConfigError, match='"no-such-agent": No such file'):
            await session.run(["no-such-agent"])


async def test_at_an_ancestors_duration_the_whole_tree_is_stopped(host, monkeypatch):
    def wall_clock():
        """Leaps an hour once the tree has grown, as it does when a laptop wakes."""
        return time.time() + 3600 * (host.folder / "pids").exists()

    monkeypatch.setattr("launcher.running.time", SimpleNamespace(time=wall_clock))
    script = f"""
    import json, os, pathlib, subprocess, time
    {TREE}
    time.sleep(300)
    """
    async with host.session("hour") as parent, parent.delegate(profile="support") as child:
        with pytest.raises(capgate.BudgetExhausted, match="`duration`"):
            await child.run(python(script), cwd=host.folder)
    pids = json.loads((host.folder / "pids").read_text())
    assert not [pid for pid in pids if psutil.pid_exists(pid) and is_alive(psutil.Process(pid))]


async def test_run_says_that_it_stopped_the_agent_at_duration(host):
    done = await host.cli("run", "--profile", "second", *AS_ALICE, "sleep", "300", status=1)
    assert "duration" in done.stderr


@pytest.mark.parametrize(
    ("command", "profile", "setting"),
    [("mcp", "boxed", "sandbox"), ("run", "chat", "budget.turns"), ("run", "metered", "budget.model_requests")],
)
async def test_a_command_refuses_a_profile_that_it_cannot_enforce(host, command, profile, setting):
    agent_command = ["touch", "ran"] if command == "run" else []
    done = await host.cli(command, "--profile", profile, *AS_ALICE, *agent_command, status=2)
    assert f"has `{setting}`, which `capgate {command}` cannot enforce" in done.stderr
    assert not (host.folder / "ran").exists()


async def test_mcp_goes_on_with_a_new_token_while_the_connection_stays_open(host):
    arguments = [*CAPGATE[1:], "mcp", "--config", str(host.config), "--profile", "support", "--principal", "mcp-user"]
    async with Client(StdioServerParameters(command=CAPGATE[0], args=arguments)) as client:
        assert not (await client.call_tool("read_document", HANDBOOK)).is_error
        await host.revoke(pb.TARGET_KEY, *await host.key_states())
        assert not (await client.call_tool("read_document", HANDBOOK)).is_error

    async def ended():
        listed = await host.connection.operator.ListSessions(pb.ListSessionsRequest(principal="mcp-user"))
        return [plain(session)["state"] for session in listed.sessions] == ["ended"]

    await eventually(ended)


def test_connect_is_light_and_says_when_there_is_no_session(tmp_path):
    outside = run_capgate(tmp_path, "connect", status=2, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "works inside `capgate run`" in outside
    imported = {line.rpartition("|")[2].strip() for line in outside.splitlines()}
    assert "click" in imported and not imported & {"asyncio", "grpc", "pydantic", "mcp"}
    over = run_capgate(tmp_path, "connect", status=1, env=os.environ | {"CAPGATE_ENDPOINT": f"unix:{tmp_path}/gone"})
    assert "is over" in over.stderr


async def test_the_endpoint_is_private_with_or_without_unix_sockets(shared):
    async def greet(reader, writer):
        writer.write(b"tools")

    def first_words(address):
        with dial(address) as connection:
            return connection.recv(100)

    async with private_endpoint(greet, shared.warden) as endpoint:
        assert endpoint.socket.parent.stat().st_mode & 0o777 == 0o700
        assert await asyncio.to_thread(first_words, endpoint.address) == b"tools"
    async with private_endpoint(greet, shared.warden, tcp=True) as endpoint:
        assert await asyncio.to_thread(first_words, endpoint.address) == b"tools"
        assert await asyncio.to_thread(first_words, endpoint.address[:-4] + "nope") == b""


def test_a_misspelt_tool_is_named_at_an_embedded_start_and_by_doctor(project):
    config = project / "capgate.yaml"
    config.write_text(config.read_text().replace("desk/edit_draft", "desk/edit_draught"))
    served = run_capgate(project, "mcp", "--profile", "reader")
    assert not served.stdout
    for said in (served.stderr, run_capgate(project, "doctor", "tools").stdout):
        assert "capgate.yaml:15: " in said
        assert 'Did you mean "desk/edit_draft"?' in said


async def test_a_deleted_working_folder_is_named(host, monkeypatch):
    (gone := host.folder / "gone").mkdir()
    async with host.session() as session:
        with monkeypatch.context() as patch, pytest.raises(capgate.ConfigError, match="has been deleted"):
            patch.chdir(gone)
            gone.rmdir()
            await session.run(["true"])


def test_invariant_fail_closed_a_forbid_on_a_misspelt_server_stops_the_start(project):
    config = project / "capgate.yaml"
    config.write_text(
        config.read_text() + 'forbid:\n- {name: all}\n- {name: some, tools: ["*/wipe", dsek/edit_draft]}\n'
    )
    done = run_capgate(project, "run", "--profile", "support", "--", "touch", "ran", status=2)
    assert f"capgate.yaml:{len(config.read_text().splitlines())}: " in done.stderr
    assert 'no server "dsek", so this would forbid nothing. Did you mean "desk"?' in done.stderr
    assert not (project / "ran").exists()


def test_an_empty_model_section_is_no_relay(project):
    with (project / "capgate.yaml").open("a") as config:
        config.write("model:\n  # url: https://api.example.com/v1\n")
    run_capgate(project, "policy", "check")
    run_capgate(project, "run", "--profile", "support", "--", *python("raise SystemExit(7)"), status=7)
    refused = run_capgate(project, "run", "--profile", "metered", "--", *python("pass"), status=2)
    assert "cannot enforce" in refused.stderr


async def test_the_summary_counts_as_pending_only_what_still_waits(host):
    script = """
        call("request_export", path="public/handbook.txt", destination="a@partner.example")
        call("request_export", path="public/handbook.txt", destination="a@partner.example")
    """
    done = await host.cli("run", "--profile", "support", *AS_ALICE, *agent(script))
    assert "0 allowed, 0 denied, 1 pending. Calls that asked for approval: 2." in done.stderr
