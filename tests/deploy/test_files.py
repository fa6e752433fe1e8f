"""What can be said of deploy/ without a container engine, a cluster or a running systemd."""

import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from authz.formats.certificates import parse_peer
from authz.formats.roles import Role
from authz.vocabulary import limits
from capgate.operator.certificates import CertificateFolder
from tests.deploy.compose import DEPLOY, compose_config
from tests.support.cli import capgate
from tests.support.programs import ROOT, program

ROLES = {
    "authz": ("authz-1", "authz"),
    "tools": ("tools", "tools"),
    "rotate": ("rotate", "launcher"),
    "launcher-service": ("launcher-service", "launcher-service"),
    "console": ("console", "console"),
}
"""What runs everywhere: its service in Compose, and the name of its config."""
IMAGE = f"capgate:{metadata.version('capgate')}"


@pytest.fixture(scope="module")
def compose():
    return compose_config()


@pytest.fixture(scope="module")
def manifests():
    return subprocess.check_output([program("kustomize"), "build", DEPLOY / "kubernetes"], text=True)


def variables_in(config):
    return set(re.findall(r"\$\{(\w+)\}", (DEPLOY / "config" / f"{config}.yaml").read_text()))


def test_every_container_is_restricted_and_the_agent_reaches_only_the_tool_server(compose):
    services = compose["services"]
    for name, service in services.items():
        assert service["read_only"] and service["cap_drop"] == ["ALL"], name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ())), name
        assert service["user"].partition(":")[0] not in ("0", "root")
        assert service["image"] == IMAGE or name == "postgres"
    assert [name for name, network in compose["networks"].items() if not network.get("internal")] == ["company"]
    with_a_route = {name for name, each in services.items() if "company" in each.get("networks", ()) or "ports" in each}
    assert with_a_route == {"authz-1", "authz-2", "launcher-service", "console"}
    beside_agent = {
        name
        for name, each in services.items()
        if each.get("networks", {}).keys() & services["agent"]["networks"].keys()
    }
    assert beside_agent == {"agent", "tools"}
    assert all(mount["read_only"] for mount in services["agent"]["volumes"])

    def holders(volume):
        return {name for name, each in services.items() if volume in [mount["source"] for mount in each["volumes"]]}

    assert (holders("certs-ca"), holders("certs-admin")) == ({"certs", "renew"}, {"certs", "renew", "admin"})
    assert " ".join(services["certs"]["command"]) in services["renew"]["command"][-1]
    assert holders("launcher") == {"mint", "rotate", "launcher-service"}, "authz cannot mint"


def test_the_manifests_fit_the_schemas_of_kubernetes(manifests, tmp_path):
    def validate(text):
        (tmp_path / "all.yaml").write_text(text)
        command = [Path(sys.executable).with_name("kubernetes-validate"), "--strict", tmp_path / "all.yaml"]
        return subprocess.run(command, capture_output=True, text=True)

    done = validate(manifests)
    assert done.returncode == 0 and done.stdout.count("passed") == len(list(yaml.safe_load_all(manifests))), done.stdout
    assert validate(manifests.replace("readinessProbe", "readynessProbe")).returncode != 0


@pytest.mark.parametrize("role", ROLES)
def test_kubernetes_runs_the_commands_and_configs_that_compose_does(manifests, compose, role):
    objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(manifests)}
    workload = objects.get(("StatefulSet", role)) or objects.get(("Deployment", role))
    workload = workload or objects["CronJob", role]["spec"]["jobTemplate"]
    pod, (service, config) = workload["spec"]["template"]["spec"], ROLES[role]
    [container] = pod["containers"]
    assert (container["image"], container["command"]) == (IMAGE, compose["services"][service]["command"])

    [mounted] = [objects["ConfigMap", each["configMap"]["name"]] for each in pod["volumes"] if "configMap" in each]
    assert mounted["data"] == {"capgate.yaml": (DEPLOY / "config" / f"{config}.yaml").read_text()}
    shared = [objects["ConfigMap", each["configMapRef"]["name"]]["data"] for each in container.get("envFrom", ())]
    assert {each["name"] for each in container.get("env", ())}.union(*shared) >= variables_in(config)
    assert pod["securityContext"]["runAsNonRoot"] and container["securityContext"]["readOnlyRootFilesystem"]
    assert container["resources"]["limits"].keys() == {"cpu", "memory"}


@pytest.mark.parametrize("role", ROLES)
def test_systemd_runs_the_commands_and_configs_that_compose_does(compose, role):
    unit, (service, config) = (DEPLOY / "systemd" / f"capgate-{role}.service").read_text(), ROLES[role]
    assert f"\nExecStart=/opt/capgate/bin/{' '.join(compose['services'][service]['command'])}\n" in unit
    [folder] = re.findall(r"^WorkingDirectory=(.*)", unit, re.M)
    assert f"=/etc/capgate/{config}.yaml:{folder}/capgate.yaml\n" in unit
    files = [(DEPLOY / "systemd" / name).read_text() for name in re.findall(r"EnvironmentFile=/etc/capgate/(.*)", unit)]
    assert set(re.findall(r"(CAPGATE_\w+)=", "".join([unit, *files]))) >= variables_in(config)


def test_systemd_accepts_the_units_and_finds_them_hardened(tmp_path):
    analyze, folder = program("systemd-analyze"), shutil.copytree(DEPLOY / "systemd", tmp_path / "units")
    services = sorted(folder.glob("*.service"))
    for unit in services:  # It insists that the command exists.
        unit.write_text(unit.read_text().replace("/opt/capgate/bin", str(Path(sys.executable).parent)))
    done = subprocess.run([analyze, "verify", *services, *folder.glob("*.timer")], capture_output=True, text=True)
    assert done.returncode == 0 and "capgate" not in done.stderr, done.stderr
    subprocess.run(
        [analyze, "security", "--offline=true", "--threshold=20", *services], check=True, capture_output=True
    )


def test_the_timers_commands_renew_every_certificate_that_is_due(tmp_path):
    before = {}
    for ca, role, hosts in [("internal", Role.TOOL_SERVER, []), ("front", Role.AUTHZ, ["tools.example"])]:
        folder = CertificateFolder(tmp_path / "pki" / "ca" / ca)
        folder.create_authority("capgate")
        folder.issue(role, ["desk"], hosts, limits.DAY, tmp_path / "pki" / ca)
        before[ca] = (tmp_path / "pki" / f"{ca}.pem").read_bytes()
    unit = (DEPLOY / "systemd" / "capgate-renew.service").read_text()
    for command in re.findall(r"^ExecStart=/opt/capgate/bin/capgate (.*)", unit, re.M):
        capgate(tmp_path, *command.split())
    for ca, pem in before.items():
        assert parse_peer((tmp_path / "pki" / f"{ca}.pem").read_bytes()).expires > parse_peer(pem).expires + limits.DAY


def test_the_image_is_built_from_pinned_versions_and_runs_as_no_root():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    [(lock, extra)] = re.findall(r'pip install .*--constraint (\S+) "\.\[(\w+)\]"', dockerfile)
    pinned = set(re.findall(r"^([\w-]+)==", (ROOT / lock).read_text(), re.M))
    needed, waiting = set(), [("capgate", extra)]
    while waiting:
        needed.add(package := waiting.pop())
        for requirement in map(Requirement, metadata.requires(package[0]) or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": package[1]}):
                waiting += {(canonicalize_name(requirement.name), each) for each in ("", *requirement.extras)} - needed
    names = {name for name, _ in needed}
    assert names - pinned == {"capgate"} and "psycopg" in names and "pytest" not in names
    assert re.findall(r"^USER (.*)", dockerfile, re.M) == ["10001:10001"]

    included = set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert included >= {lock, *(path.parent.name for path in ROOT.glob("*/py.typed"))}
    assert all((ROOT / path).exists() for path in included)
