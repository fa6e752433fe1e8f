"""Wrapping a command, an agent's or a server's, in the sandbox."""

import asyncio
import json
import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from authz.common import platform
from authz.common.config import Config
from authz.common.errors import ConfigError
from authz.common.ijson import JsonObject
from authz.common.sandbox import Sandbox
from authz.common.text import visible
from launcher.connect import ENDPOINT_VARIABLE
from launcher.sandbox import bubblewrap, programs, support
from launcher.sandbox.layout import Layout, Route, Step, follow, untrusted_link
from tool_server.files.private import agent_writable_paths, private_paths, trusted_paths

log = logging.getLogger(__name__)

_KEPT_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL", "TZ")


@dataclass(frozen=True)
class Job:
    argv: Sequence[str]
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to the clean environment."""
    read: Sequence[Path] = ()
    """Read-only mounts that the command needs, beside those that the settings name."""
    own: Sequence[Path] = ()
    """Sockets and folders that the launcher made for this command. They are given to the sandbox's user."""
    ports: Mapping[int, Path] = field(default_factory=dict)
    """Ports of the sandbox's loopback, each leading to a socket in `own`."""
    private: Sequence[Path] = ()
    """What to leave out, beside the files that the config names."""


@dataclass(frozen=True)
class Sandboxed:
    argv: list[str]
    """Start it with any environment, in any folder: neither gets in."""
    runtime: JsonObject


@asynccontextmanager
async def sandboxed(config: Config, settings: Sandbox, job: Job) -> AsyncIterator[Sandboxed]:
    """Makes the sandbox once as a trial, and raises unless that works. Leaving the block kills what runs in it."""
    bwrap = support.bubblewrap()
    user = support.sandbox_user(settings.user)
    search_path = settings.env.get("PATH", job.env.get("PATH", os.environ.get("PATH", os.defpath)))
    program = programs.find(job.argv[0], search_path, job.cwd)
    cwd = job.cwd.resolve()
    try:
        layout, named = _layout(config, settings, job, user)
        programs.mount_program(layout, program, search_path)
        steps = layout.steps()
        support.give(job.own, user)
    except OSError as error:
        raise ConfigError(visible(f"{error.filename} cannot be mounted: {error.strerror}. Check the path.")) from None
    frozen = _frozen_among(steps, layout)
    needs = {path: os.W_OK if layout.mounts[path] and path not in frozen else os.R_OK for path in named}
    plan = {
        "bwrap": bwrap,
        "uid": user.uid,
        "gid": user.gid,
        "options": bubblewrap.options(steps, cwd, settings.network),
        "files": bubblewrap.files(user, settings.network, job.env.get(ENDPOINT_VARIABLE)),
        "init": bubblewrap.helper("launcher.sandbox.init"),
        "inside": {
            "argv": [str(program), *job.argv[1:]],
            "env": _environment(settings, job, user, search_path),
            "cwd": str(cwd),
            "ports": [[port, str(path)] for port, path in job.ports.items()],
            "needs": [[str(path), mode] for path, mode in (*needs.items(), (program, os.X_OK), (cwd, os.X_OK))],
        },
    }
    async with _served(plan) as argv:
        await _trial(argv, user)
        runtime = {
            "sandboxed": True,
            "user": user.name,
            "uid": user.uid,
            "network": "host" if settings.network else "none",
            "mounts": _mounts(layout, named, job),
        }
        yield Sandboxed(argv, runtime)


def _layout(config: Config, settings: Sandbox, job: Job, user: support.User) -> tuple[Layout, list[Path]]:
    """With the real paths of the mounts that were asked for by name."""
    written, changeable = [*map(config.resolve, settings.write)], agent_writable_paths(config)
    by_others = [path for path in changeable if path not in written]
    # What Capgate runs or believes is no secret, and is left out only where the sandbox could change it.
    own_writable = [follow(path).real for path in written]
    exposed = [path for path in trusted_paths(config) if any(map(follow(path).real.is_relative_to, own_writable))]
    layout = Layout([*private_paths(config), *exposed, *job.private], user.uid, by_others)
    wanted = [(path, True) for path in written]
    wanted += [(path, False) for path in (*map(config.resolve, settings.read), *job.read)]
    changeable, named = [follow(path).real for path in changeable], []
    for path, writable in wanted:
        route = layout.add(path, writable)
        _check_mountable(path, route, changeable)
        named.append(route.real)
    for path in job.own:
        layout.add(path, writable=True)
    for path in (*programs.system(settings.network), *programs.capgate_itself()):
        layout.add(path)
    return layout, named


def _check_mountable(path: Path, route: Route, changeable: list[Path]) -> None:
    if not path.exists():
        raise ConfigError(visible(f"{path} is to be mounted in the sandbox, but does not exist. Make it first."))
    real, links = route
    for link in links:
        if any(map(link.is_relative_to, changeable)):
            raise untrusted_link(link)
    # A read-only mount does not stop a connection, and these hold the sockets of other sessions and services.
    shared = ("/run", "/tmp", tempfile.gettempdir(), os.environ.get("XDG_RUNTIME_DIR") or "/run")
    kernel = ("/proc", "/sys", "/dev")
    if any(Path(folder).resolve().is_relative_to(real) for folder in shared) or any(map(real.is_relative_to, kernel)):
        raise ConfigError(
            visible(f"{path} would open the host's sockets or devices to the sandbox. Mount a narrower folder.")
        )


def _frozen_among(steps: list[Step], layout: Layout) -> set[Path]:
    frozen = {step.path for step in steps if step.kind == "frozen"}
    for folder in sorted(path for path in frozen if layout.mounts.get(path)):
        log.warning(
            "%s holds Capgate's own files, so the sandbox can change what is in it, but add nothing at its top.",
            visible(str(folder)),
        )
    return frozen


def _environment(settings: Sandbox, job: Job, user: support.User, search_path: str) -> dict[str, str]:
    kept = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    folders = (bubblewrap.TOOLS, *search_path.split(os.pathsep), *programs.SYSTEM_PATH)
    ours = {"HOME": bubblewrap.HOME, "TMPDIR": "/tmp", "USER": user.name, "LOGNAME": user.name}
    return {**kept, **job.env, **ours, **settings.env, "PATH": os.pathsep.join(dict.fromkeys(folders))}


def _mounts(layout: Layout, named: list[Path], job: Job) -> JsonObject:
    own = {path.resolve() for path in job.own}
    rest = [path for path in layout.mounts if path not in named and path not in own]
    return {
        "read": sorted({str(path) for path in named if not layout.mounts[path]}),
        "write": sorted({str(path) for path in named if layout.mounts[path]}),
        "system": sorted(str(path) for path in rest if not any(above in rest for above in path.parents)),
    }


@asynccontextmanager
async def _served(plan: JsonObject) -> AsyncIterator[list[str]]:
    """The outer process's command. Each one gets the plan, and lives while its connection does."""
    folder = platform.private_folder()
    lifelines: list[asyncio.StreamWriter] = []

    def send_plan(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        lifelines.append(writer)
        writer.write(json.dumps(plan | {"folder": str(folder)}).encode() + b"\n")

    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.callback((await platform.start_unix_server(send_plan, folder / "plan")).close)
        try:
            yield [*bubblewrap.helper("launcher.sandbox.outside"), str(folder / "plan")]
        finally:
            for writer in lifelines:
                writer.transport.abort()


async def _trial(argv: list[str], user: support.User) -> None:
    done = await asyncio.to_thread(
        subprocess.run, [*argv, "--trial"], stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0 or not done.stdout:
        raise support.failed_start(done.stderr)
    seen: dict[str, Any] = json.loads(done.stdout)
    if seen["uid"] != user.uid or seen["capabilities"]:
        raise support.SandboxError("bubblewrap left the command with privileges.", "Install it anew.")
    for path, mode in seen["closed"]:
        verb = {os.R_OK: "read", os.W_OK: "write to", os.X_OK: "run or enter"}[mode]
        fix = "Check its permissions, and that it is mounted."
        if user.stands_in_for_root:
            fix = f"Give it to that user (`chown -R {user.name}`), or name its owner as `sandbox.user`."
        raise support.SandboxError(visible(f"Its user, {user.name}, cannot {verb} {path}."), fix)
