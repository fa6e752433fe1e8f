"""Each sandbox that the config describes, tried from the inside."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from authz.client.policy import policy_sections
from authz.config.file import Config
from authz.config.sandbox import Sandbox
from authz.formats.ijson import JsonObject
from authz.policy.model import PolicyDocument
from authz.system import platform
from authz.vocabulary.errors import CapgateError
from capgate.doctor.diagnosis import Diagnosis, failure
from launcher.sandbox.support import SandboxError, check_agent_sandbox, check_platform
from tool_server.files.private import private_paths
from tool_server.settings import server_settings

_VARIABLE = "CAPGATE_DOCTOR_SECRET"
_REINSTALL = "Do not rely on this sandbox. Check that `bwrap` on PATH is the real bubblewrap, and install it anew."


async def check_isolation(config: Config) -> AsyncIterator[Diagnosis]:
    try:
        profiles = config.validate(PolicyDocument, policy_sections(config)).profiles
        agents = {f"profile {name}": each.sandbox for name, each in profiles.items() if each.sandbox}
        servers = {f"server {name}": each.sandbox for name, each in server_settings(config).items() if each.sandbox}
    except CapgateError:
        yield Diagnosis("config", "fail", "Its sandboxes cannot be read.", "See `capgate doctor tools`.")
        agents = servers = {}
    for name, settings in (agents | servers or {"--sandbox": Sandbox()}).items():
        try:
            check_platform() if name in servers else check_agent_sandbox(settings)
            findings = await _examine(config, settings)
        except CapgateError as error:
            found = failure("start", error, "Correct its `sandbox:`.")
            # If the config has no sandbox, one that cannot start is only a warning.
            findings = [found if agents or servers else found._replace(status="warning")]
        for finding in findings:
            yield finding._replace(check=f"{name}: {finding.check}")


async def _examine(config: Config, settings: Sandbox) -> list[Diagnosis]:
    from launcher.sandbox.job import Job
    from launcher.sandbox.start import sandboxed

    with bait(config) as targets:
        key, endpoint = Path(targets["private"][0]), Path(targets["endpoint"])
        # The key's folder is mounted and belongs to the sandbox's user, so only the sandbox protects the key.
        job = Job(probe_command(targets), config.folder, read=[key.parent], own=[key.parent, endpoint], private=[key])
        async with sandboxed(config, settings, job) as wrapped:
            done = await asyncio.to_thread(
                subprocess.run, wrapped.argv, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
    if done.returncode != 0:
        raise SandboxError(f"The probe failed: {done.stderr.strip()[-300:]}", "Check `sandbox.env` and the mounts.")
    return judge(json.loads(done.stdout), settings, wrapped.runtime["user"])


def probe_command(targets: JsonObject) -> list[str]:
    return [sys.executable, "-I", "-S", str(Path(__file__).resolve().with_name("probe.py")), json.dumps(targets)]


@contextmanager
def bait(config: Config) -> Iterator[JsonObject]:
    """Sets up what the probe tries to reach: a file, a key, a listener, a variable and an endpoint."""
    with ExitStack() as stack:
        folder = platform.private_folder().resolve()
        stack.callback(shutil.rmtree, folder)
        (folder / "files").mkdir()
        for name in ("key", "read-only"):
            (folder / "files" / name).write_text("bait")
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        if sys.platform != "win32":
            stack.enter_context(socket.create_server(str(folder / "endpoint"), family=socket.AF_UNIX))
        os.environ[_VARIABLE] = "bait"
        stack.callback(os.environ.pop, _VARIABLE)
        yield {
            "read_only": str(folder / "files" / "read-only"),
            "private": [str(folder / "files" / "key"), *(str(path.resolve()) for path in private_paths(config))],
            "port": listener.getsockname()[1],
            "variable": _VARIABLE,
            "endpoint": str(folder / "endpoint"),
        }


def judge(seen: JsonObject, settings: Sandbox, user: str) -> list[Diagnosis]:
    checks = [
        ("user", seen["privileged"], f"It runs as {user}, with no capabilities.", "It has root's rights."),
        ("write", seen["wrote"], "A write to a read-only mount failed.", "A read-only mount is writable."),
        (
            "network",
            seen["connected"],
            "A listener on the host was out of reach.",
            "It reached a listener on the host.",
        ),
        ("keys", seen["opened"], "The keys, config and state were absent.", f"It found {', '.join(seen['opened'])}."),
        ("variables", seen["inherited"], "A variable of the host's was absent.", "It has the host's variables."),
        ("endpoint", not seen["reached_endpoint"], "It reached its endpoint.", "It could not reach its endpoint."),
    ]
    findings = {
        check: Diagnosis(check, "fail", bad, _REINSTALL) if failed else Diagnosis(check, "ok", good)
        for check, failed, good, bad in checks
    }
    if settings.shares_network:
        fix = "Replace `network: true` with a list of the hosts that the server needs."
        findings["network"] = Diagnosis("network", "warning", "It shares the host's network.", fix)
    return list(findings.values())
