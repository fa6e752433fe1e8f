import json
import os
import subprocess
import tempfile
from pathlib import Path

from authz.client.embedded import connect
from authz.client.policy import apply_policy
from authz.config.sandbox import Sandbox
from capgate.doctor import isolation
from tests.contain import desk
from tests.contain.project import finished
from tests.support.cli import CAPGATE, capgate, capgate_json
from tests.support.model import ScriptedModel
from tests.support.programs import free_port
from tests.support.waiting import eventually


def statuses(report):
    return {(row["layer"], row["check"]): row["status"] for row in report}


def failures(report):
    return {row["check"]: f"{row['detail']} {row['fix']}" for row in report if row["status"] == "fail" and row["fix"]}


def test_a_sound_set_up_passes_every_layer(project, bwrap):
    with ScriptedModel() as model:
        desk.set_up(project, model.section(), sandbox={"read": ["."]})
        capgate(project.folder, "run", *desk.GRANT, "--", "true")
        report = capgate_json(project.folder, "doctor")
    probed = ("user", "write", "network", "keys", "variables", "endpoint")
    assert statuses(report) == dict.fromkeys(
        [
            *(("tools", check) for check in ("server desk", "policy", "authz", "tokens", "signer")),
            *(("isolation", f"profile support: {check}") for check in probed),
            ("model", "endpoint"),
        ],
        "ok",
    )
    assert len(model.requests) == 1

    for key in (project.folder / ".capgate/keys").iterdir():
        key.unlink()
    lock = project.folder / "capgate.lock"
    lock.write_text(lock.read_text().replace('"description": "', '"description": "Once: ', 1))
    found = failures(capgate_json(project.folder, "doctor", "tools", status=1))
    assert found.keys() == {"server desk", "signer"}
    assert "capgate pin desk" in found["server desk"]
    assert "--take-over" in found["signer"]


def test_a_definition_has_changed_when_the_guard_would_say_so(project):
    desk.set_up(project)
    capgate(project.folder, "pin", "--yes")
    lock = project.folder / "capgate.lock"
    lock.write_text(lock.read_text().replace('"minLength": 1', '"minLength": true'))  # In Python, 1 == True.
    assert "add_ticket_note" in failures(capgate_json(project.folder, "doctor", "tools", status=1))["server desk"]


def test_each_layer_fails_on_its_own_and_names_its_fix(project, bwrap):
    with ScriptedModel() as model:
        broken = {"gone": {"command": ["no-such-server"]}}
        desk.set_up(project, model.section(key="sk-wrong-0123456789"), broken, sandbox={"read": ["missing"]})
        report = capgate_json(project.folder, "doctor", status=1)
    found = failures(report)
    assert found.keys() == {"server gone", "profile support: start", "endpoint"}
    assert "no-such-server" in found["server gone"]
    assert "Make it first" in found["profile support: start"]
    assert "model.key" in found["endpoint"]
    assert "sk-wrong" not in json.dumps(report)
    assert statuses(report)["tools", "authz"] == "ok"
    assert not (project.folder / "capgate.lock").exists()


def test_services_that_are_down_are_told_apart_and_an_unused_sandbox_only_warns(project):
    model = {"url": f"http://127.0.0.1:{free_port()}/v1", "name": "m"}
    project.configure(authz={"address": "unix:authz.sock"}, model=model)
    text = capgate(project.folder, "doctor", status=1, env=os.environ | {"PATH": ""}).stdout
    assert [line.split(":")[0].split() for line in text.splitlines() if line.startswith(("  f", "  w"))] == [
        ["fail", "authz"],
        ["warning", "--sandbox"],
        ["fail", "endpoint"],
    ]
    assert all(fix in text for fix in ("capgate serve authz", "install bubblewrap", "Check model.url"))


async def test_a_shared_authz_is_asked_for_its_policy(project):
    def configure(**profiles):
        project.configure(authz={"address": f"unix:{folder}/authz.sock"}, profiles=profiles)

    def in_force(status):
        return statuses(capgate_json(project.folder, "doctor", "tools", status=status))["tools", "policy in force"]

    with tempfile.TemporaryDirectory() as folder:
        configure(first={"tools": {}})
        with subprocess.Popen([*CAPGATE, "serve", "authz"], cwd=project.folder) as service:
            try:
                await eventually(Path(folder, "authz.sock").exists)
                assert in_force(status=1) == "fail"
                async with connect(project.config) as connection:
                    await apply_policy(connection, project.config, {})
                assert in_force(status=0) == "ok"
                configure(second={"tools": {}})
                assert in_force(status=0) == "warning"
            finally:
                service.terminate()


async def test_outside_a_sandbox_the_probe_finds_every_hole(project, bwrap):
    with isolation.bait(project.config) as targets:
        seen = json.loads((await finished(isolation.probe_command(targets))).stdout)
    failed = {finding.check for finding in isolation.judge(seen, Sandbox(), "user") if finding.status == "fail"}
    assert failed - {"user"} == {"write", "network", "keys", "variables"}
    assert str(project.config.path) in seen["opened"]
