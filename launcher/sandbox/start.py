"""Wrapping a command, an agent's or a server's, in the sandbox."""

import asyncio
import json
import os
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from authz.config.file import Config
from authz.config.sandbox import Sandbox
from authz.formats.ijson import JsonObject
from authz.formats.text import visible
from authz.system import platform
from authz.vocabulary.errors import ConfigError
from launcher.connect import ENDPOINT_VARIABLE
from launcher.sandbox import bubblewrap, programs, support
from launcher.sandbox.job import Job
from launcher.sandbox.mounts import describe_mounts, frozen_among, layout_for

_KEPT_VARIABLES = ("TERM", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL", "TZ")


@dataclass(frozen=True)
class Sandboxed:
    argv: list[str]
    """It can be started in any folder and with any environment, since neither reaches the sandbox."""
    runtime: JsonObject


@asynccontextmanager
async def sandboxed(config: Config, settings: Sandbox, job: Job) -> AsyncIterator[Sandboxed]:
    """Makes the sandbox once as a trial, and raises unless that works. Leaving the block kills what runs in it."""
    support.check_platform()
    async with AsyncExitStack() as stack:
        folder = platform.private_folder()
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        if settings.destinations:
            from launcher.sandbox.proxy import ENVIRONMENT, proxy

            ports = await stack.enter_async_context(proxy(settings, job.record_refusal, folder))
            job = replace(
                job, env={**job.env, **ENVIRONMENT}, own=[*job.own, *ports.values()], ports={**ports, **job.ports}
            )
        bwrap, user = support.bubblewrap(), support.sandbox_user(settings.user)
        plan, mounts = _plan(config, settings, job, user)
        argv = await stack.enter_async_context(_served(plan | {"bwrap": bwrap, "folder": str(folder)}, folder / "plan"))
        await _trial(argv, user)
        network = "host" if settings.shares_network else settings.network or "none"
        runtime = {"sandboxed": True, "user": user.name, "uid": user.uid, "network": network, "mounts": mounts}
        yield Sandboxed(argv, runtime)


def _plan(config: Config, settings: Sandbox, job: Job, user: support.User) -> tuple[JsonObject, JsonObject]:
    """Gives what `outside` and `init` need to make the sandbox, and a description of its mounts for the log."""
    search_path = settings.env.get("PATH", job.env.get("PATH", os.environ.get("PATH", os.defpath)))
    program = programs.find(job.argv[0], search_path, job.cwd)
    cwd = job.cwd.resolve()
    try:
        layout, named = layout_for(config, settings, job, user)
        programs.mount_program(layout, program, search_path)
        steps = layout.steps()
        support.give(job.own, user)
    except OSError as error:
        raise ConfigError(visible(f"{error.filename} cannot be mounted: {error.strerror}. Check the path.")) from None
    frozen = frozen_among(steps, layout)
    shown = [path for path in named if not any(map(path.is_relative_to, layout.hidden))]
    needs = {path: os.W_OK if layout.mounts[path] and path not in frozen else os.R_OK for path in shown}
    plan = {
        "uid": user.uid,
        "gid": user.gid,
        "options": bubblewrap.options(steps, cwd, settings.shares_network),
        "files": bubblewrap.files(user, settings.shares_network, job.env.get(ENDPOINT_VARIABLE)),
        "init": bubblewrap.helper("launcher.sandbox.init"),
        "inside": {
            "argv": [str(program), *job.argv[1:]],
            "env": _environment(settings, job, user, search_path),
            "cwd": str(cwd),
            "ports": [[port, str(path)] for port, path in job.ports.items()],
            "needs": [[str(path), mode] for path, mode in (*needs.items(), (program, os.X_OK), (cwd, os.X_OK))],
        },
    }
    return plan, describe_mounts(layout, named, job)


def _environment(settings: Sandbox, job: Job, user: support.User, search_path: str) -> dict[str, str]:
    kept = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    folders = (bubblewrap.TOOLS, *search_path.split(os.pathsep), *programs.SYSTEM_PATH)
    ours = {"HOME": bubblewrap.HOME, "TMPDIR": "/tmp", "USER": user.name, "LOGNAME": user.name}
    return {**kept, **job.env, **ours, **settings.env, "PATH": os.pathsep.join(dict.fromkeys(folders))}


@asynccontextmanager
async def _served(plan: JsonObject, socket: Path) -> AsyncIterator[list[str]]:
    """Gives the command of the outer process, which fetches the plan and runs until its connection closes."""
    lifelines: list[asyncio.StreamWriter] = []

    def send_plan(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        lifelines.append(writer)
        writer.write(json.dumps(plan).encode() + b"\n")

    with closing(await platform.start_unix_server(send_plan, socket)):
        try:
            yield [*bubblewrap.helper("launcher.sandbox.outside"), str(socket)]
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
