import asyncio
import json
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from authz.vocabulary.errors import ConfigError
from launcher.sandbox.support import SandboxError
from tests.contain.project import AS_ROOT, SANDBOX_USER
from tests.support.programs import is_alive, program
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("bwrap")
only_as_root = pytest.mark.skipif(not AS_ROOT, reason="needs root")

LOOK_AROUND = """
import json, os, socket
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print(json.dumps({
    "capabilities": [int(status[name], 16) for name in ("CapPrm", "CapEff", "CapAmb")],
    "no_new_privileges": int(status["NoNewPrivs"]),
    "uid": os.getuid(),
    "interfaces": [name for _, name in socket.if_nameindex()],
    "home": os.listdir(os.environ["HOME"]),
    "processes": sorted(name for name in os.listdir("/proc") if name.isdigit()),
    "descriptors": sorted(os.listdir("/proc/self/fd")),
    "env": dict(os.environ),
}))
"""


async def test_the_command_has_no_privilege_network_variable_or_neighbour(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-launcher")
    seen = json.loads((await project.run(sys.executable, "-c", LOOK_AROUND, env={"MODE": "test"})).stdout)
    env = seen.pop("env")
    assert seen == {
        "capabilities": [0, 0, 0],
        "no_new_privileges": 1,
        "uid": SANDBOX_USER.pw_uid,
        "interfaces": ["lo"],
        "home": [],
        "processes": ["1", "2"],
        "descriptors": ["0", "1", "2", "3"],  # The last is the listing's own.
    }
    assert env["MODE"] == "test"
    assert "sk-of-the-launcher" not in json.dumps(env)


async def test_only_named_mounts_are_there_and_only_writable_ones_change(project):
    for name in ("in/a", "out/b", "out/fixed/deep/c", "other/d"):
        project.write(name)
    project.open_to_sandbox_user()
    allowed = ["cat in/a", "echo new > out/new", "touch /tmp/x ~/x /dev/shm/x", "echo > /dev/stdout", "whoami"]
    refused = [
        *("echo x > in/a", "cat other/d", "touch /usr/x", "touch /x", "touch /dev/x", "cat /etc/shadow"),
        *("echo x > out/fixed/deep/c", "mv out/fixed out/aside", "unshare --user true", "ls /sys/class"),
    ]
    assert await project.succeeding(*allowed, *refused, read=["in", "out/fixed/deep"], write=["out"]) == allowed
    assert (project.folder / "in/a").read_text() == (project.folder / "out/fixed/deep/c").read_text() == "text"
    assert (project.folder / "out/new").stat().st_uid == SANDBOX_USER.pw_uid != 0


@pytest.mark.parametrize("network", [False, True])
async def test_a_listener_on_the_host_is_reached_only_with_network(project, network):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"import socket; socket.create_connection({listener.getsockname()})"
        done = await project.run(sys.executable, "-c", connect, network=network)
    assert ("ConnectionRefusedError" in done.stderr, done.returncode) == (not network, int(not network))


async def test_sockets_that_no_namespace_separates_cannot_be_made(project):
    done = await project.run(sys.executable, "-c", "import socket; socket.socket(socket.AF_VSOCK)")
    assert "Function not implemented" in done.stderr


PRIVATE = {
    "env_file": "secrets/.env",
    "store": "sqlite:data/authz.db",
    "signer": {"folder": "signing"},
    "authz": {"address": ["unix:data/authz.sock"], "ca": "pki/ca.pem", "cert": "pki/me.pem", "key": "pki/me.key"},
    "servers": {"desk": {"builtin": "desk", "database": "data/desk.db"}},
}
PRIVATE_FILES = [
    *("capgate.lock", ".capgate/keys/k", "secrets/.env", "signing/k", "pki/ca.pem", "pki/me.pem", "pki/me.key"),
    *("data/authz.db", "data/authz.db-wal", "data/authz.sock", "data/desk.db", "certs/ca.key", "certs/admin.key"),
]


@pytest.mark.parametrize(("mode", "mount"), [("read", "."), ("write", "."), ("write", "../alias")])
async def test_invariant_model_is_not_a_party_own_files_are_absent_under_a_mounted_parent(project, mode, mount):
    project.configure(**PRIVATE)
    for name in (*PRIVATE_FILES, "data/notes", "src/main"):
        project.write(name)
    (project.folder.parent / "alias").symlink_to(project.folder)
    (project.folder / "src/link").symlink_to("../signing/k")
    project.open_to_sandbox_user()
    before = {name: (project.folder / name).read_bytes() for name in (*PRIVATE_FILES, "capgate.yaml")}
    reads, writes = ["cat data/notes src/main"], ["echo x > data/notes", "touch src/new"]
    refused = [f"test -e {name} || echo x > {name}" for name in before] + ["cat src/link", "mv secrets aside"]
    worked = await project.succeeding(*reads, *writes, *refused, **{mode: [mount]})
    assert worked == reads + (writes if mode == "write" else [])
    assert before == {name: (project.folder / name).read_bytes() for name in before}


async def test_a_private_file_that_is_saved_or_made_during_the_run_stays_absent(project):
    project.configure(env_file=".env")
    project.write(".env")
    project.write("notes")
    async with project.sandbox("sh", "-c", "echo ready; read go; ls -A", read=["."]) as wrapped:
        process = await asyncio.create_subprocess_exec(*wrapped.argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        await process.stdout.readline()
        project.write("saved").rename(project.folder / ".env")
        project.write("capgate.lock")
        assert (await process.communicate(b"\n"))[0] == b"notes\n"


async def test_capgate_and_node_run_but_the_folders_around_them_stay_closed(project):
    script = project.write("bin/agent", "#!/usr/bin/env node\nconsole.log(6 * 7)")
    script.chmod(0o755)
    program("node")
    assert (await project.run("bin/agent")).stdout == "42\n"
    checkout = Path(__file__).parents[2]
    commands = ["capgate connect --help", f"ls {checkout}/tests", "ls bin"]
    assert await project.succeeding(*commands) == commands[:1]


async def test_a_script_that_an_agent_could_write_chooses_no_mount(project):
    tool = project.write("elsewhere/tool", "#!/bin/sh\necho mounted")
    script = project.write("work/agent", "#!/bin/sh\n")
    link = project.folder.parent / "tool"
    link.symlink_to(tool)
    script.write_text(f"#!{link}\n")
    for path in (tool, script):
        path.chmod(0o755)
    project.open_to_sandbox_user()
    assert (await project.run("work/agent", read=["work"])).stdout == "mounted\n"
    done = await project.run("work/agent", write=["work"])
    assert (done.returncode, done.stdout) == (126, "")
    assert "sandbox.read" in done.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"read": ["missing"]}, "does not exist"),
        ({"read": ["capgate.yaml"]}, "Capgate's own files"),
        ({"write": [".capgate/keys"]}, "Capgate's own files"),
        ({"read": ["/"]}, "narrower"),
        ({"read": ["/tmp"]}, "narrower"),
        ({"read": ["/proc/self"]}, "narrower"),
        ({"read": ["loop"]}, "form a loop"),
        ({"write": ["work"], "read": ["work/link"]}, "link in a writable mount"),
        ({"read": ["of-another/link"]}, "link in a writable mount"),
        pytest.param({"user": "root"}, "root's user", marks=only_as_root),
        pytest.param({"user": "no-such-user"}, "no user", marks=only_as_root),
    ],
)
async def test_unsound_settings_are_refused(project, settings, message):
    project.configure(profiles={"another": {"sandbox": {"write": ["of-another"]}}})
    for folder in ("work", "of-another"):
        project.write(f"{folder}/a").with_name("link").symlink_to(project.write("outside"))
    (project.folder / "loop").symlink_to("loop")
    with pytest.raises(ConfigError, match=message):
        await project.run("true", **settings)


@only_as_root
async def test_roots_files_are_neither_opened_nor_changed(project):
    secret = project.write("work/secret")
    secret.chmod(0o600)
    with pytest.raises(SandboxError, match=r"nobody, cannot write to .*work.*chown"):
        await project.run("true", write=["work"])
    assert await project.succeeding("ls work", "cat work/secret", read=["work"]) == ["ls work"]
    assert (secret.stat().st_uid, secret.stat().st_mode & 0o777, secret.parent.stat().st_uid) == (0, 0o600, 0)


REFUSING = '[ "$1" = --version ] && echo bubblewrap 0.9.0 || { echo "bwrap: setting up uid map: denied" >&2; exit 1; }'


@pytest.mark.parametrize(
    ("stand_in", "message"),
    [(None, "apt install bubblewrap"), ("echo bubblewrap 0.6.1", "0.8 or later"), (REFUSING, "user namespaces")],
)
async def test_invariant_fail_closed_a_sandbox_that_cannot_start_runs_nothing(project, monkeypatch, stand_in, message):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        if stand_in:
            Path(folder, "bwrap").write_text(f"#!/bin/sh\n{stand_in}\n")
            Path(folder, "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", folder)
        with pytest.raises(SandboxError, match=message):
            await project.run("/bin/sh", "-c", "echo > ran")
    assert not (project.folder / "ran").exists()


async def test_other_systems_are_pointed_to_the_containers(project, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SandboxError, match="containers in deploy/"):
        await project.run("true")


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -KILL $$", 137), ("kill -KILL 1; exit 3", 3)])
async def test_the_status_is_the_commands(project, script, status):
    assert (await project.run("sh", "-c", script)).returncode == status


@pytest.mark.parametrize("ending", ["exit", "term", "kill", "block left"])
async def test_a_detached_process_ends_with_the_sandbox(project, ending):
    script = "trap 'exit 9' TERM; setsid sleep 1000 >/dev/null & echo ready; read go"
    async with project.sandbox("sh", "-c", script) as wrapped:
        process = await asyncio.create_subprocess_exec(*wrapped.argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        await process.stdout.readline()
        inside = psutil.Process(process.pid).children(recursive=True)
        assert len(inside) == 4
        assert all(child.uids().real == SANDBOX_USER.pw_uid for child in inside)
        if ending == "exit":
            process.stdin.write(b"\n")
        elif ending != "block left":
            process.send_signal(signal.SIGTERM if ending == "term" else signal.SIGKILL)
        if ending != "block left":
            await eventually(lambda: not any(map(is_alive, inside)))
    assert await process.wait() == {"exit": 0, "term": 9, "kill": -9, "block left": 137}[ending]
    await eventually(lambda: not any(map(is_alive, inside)))
