"""Running an agent's command in a session, and stopping it with all that it started."""

import asyncio
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from authz.config.sandbox import Sandbox
from authz.formats.text import quoted
from authz.system import platform
from authz.vocabulary.errors import ConfigError, did_you_mean
from launcher.agents.host import Host
from launcher.agents.launch import AGENTS, has_relay, prepare
from launcher.connect import ENDPOINT_VARIABLE
from launcher.endpoint import AgentEndpoint, private_endpoint
from launcher.enforcement import Ability, sandbox_for
from launcher.environment import search_path
from launcher.errors import BudgetExhausted
from launcher.opening import record_session
from launcher.sandbox.refusals import audit_refusals
from launcher.session import LiveSession
from launcher.warden import GRACE_SECONDS

Stream = IO[Any] | int | None

_CLOCK_CHECK_SECONDS = 1
"""How often the deadline is compared with the wall clock. A timer would stand still while a laptop sleeps."""


@dataclass(frozen=True)
class AgentCommand:
    argv: Sequence[str]
    """The program and its arguments or, if `agent` is set, only the arguments."""
    agent: str | None = None
    sandbox: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | os.PathLike[str] | None = None
    stdin: Stream = None
    stdout: Stream = None
    stderr: Stream = None
    chosen: Sequence[Any] = ()

    def __post_init__(self) -> None:
        if isinstance(self.argv, str) or not (self.argv or self.agent):
            raise ConfigError("Give the agent's command as a program and its arguments: `-- COMMAND...`, or a list.")
        if self.agent not in (None, *AGENTS):
            raise ConfigError(f"{quoted(self.agent)} is not a known agent.{did_you_mean(str(self.agent), AGENTS)}")


async def run_agent(session: LiveSession, command: AgentCommand) -> int:
    """The agent's exit status. However this returns, nothing that the agent started is left running."""
    launcher, config = session.launcher, session.launcher.config
    session.require("Session.run", Ability.ALL if has_relay(config) else ~Ability.MODEL_REQUESTS)
    profiles = (profile for _, profile in session.profiles)
    sandbox = sandbox_for(profiles, config.resolve) or (Sandbox() if command.sandbox else None)
    async with AsyncExitStack() as stack:
        stdin, stdout = _descriptor(command.stdin, 0, stack), _descriptor(command.stdout, 1, stack)
        stderr = None if command.stderr is None else _descriptor(command.stderr, 2, stack)
        endpoint = await stack.enter_async_context(private_endpoint(session.server.serve_stream, launcher.warden))
        host, cwd = _host(session, endpoint, command), Path(command.cwd) if command.cwd else None
        launch = await stack.enter_async_context(
            prepare(config, host, list(command.argv), command.agent, sandbox, cwd, stdin, stdout)
        )
        runtime = {"command": session.use.command} | launch.runtime
        await record_session(launcher, await session.tokens.checked(), runtime)
        env = dict(launch.env)
        if sandbox is None:
            env |= command.env
            env["PATH"] = search_path(env.get("PATH", os.defpath), endpoint.socket.parent)
        _check_time_left(session)
        job = _start(launch.argv, env=env, cwd=launch.cwd, stdin=launch.stdin, stdout=launch.stdout, stderr=stderr)
        return await _supervise(session, job)


def _descriptor(stream: Stream, inherited: int, stack: AsyncExitStack) -> int:
    if stream is None:
        return inherited
    if stream == subprocess.DEVNULL:
        stream = stack.enter_context(Path(os.devnull).open("r+b"))  # noqa: SIM115
    descriptor = stream if isinstance(stream, int) else stream.fileno()
    if descriptor < 0:
        raise ConfigError("An agent's stream is a file, a descriptor or subprocess.DEVNULL. For a pipe, use os.pipe().")
    return descriptor


def _host(session: LiveSession, endpoint: AgentEndpoint, command: AgentCommand) -> Host:
    async def tool_names() -> list[str]:
        return [tool["name"] for tool in await session.server.list_tools()]

    addresses = session.launcher.connection.endpoint.addresses
    return Host(
        socket=endpoint.socket,
        env={**command.env, ENDPOINT_VARIABLE: endpoint.address, "CAPGATE_SESSION": session.id},
        tools=tool_names,
        start_turn=session.start_turn,
        spend_model_request=session.spend_model_request,
        record_refusal=audit_refusals(session.launcher.connection, "agent", session.id),
        chosen=command.chosen,
        private=[Path(address.removeprefix("unix:")) for address in addresses if address.startswith("unix:")],
    )


def _start(argv: Sequence[str], **options: Any) -> platform.Job:
    # Windows finds npm's `.cmd` programs only by their full names.
    program = (platform.WINDOWS and shutil.which(argv[0], path=options["env"].get("PATH"))) or argv[0]
    try:
        return platform.Job([program, *argv[1:]], **options)
    except OSError as error:
        name = quoted(os.fspath(error.filename or argv[0]), 200)
        raise ConfigError(f"The agent cannot be started: {name}: {error.strerror}. Check the command.") from None


async def _supervise(session: LiveSession, job: platform.Job) -> int:
    group, warden = job.process.pid, session.launcher.warden
    warden.hold("group", group)
    # The wait gets its own thread, because agents that run for hours would fill the loop's executor.
    status: Future[int] = Future()
    threading.Thread(target=lambda: status.set_result(job.wait()), daemon=True).start()
    exited = asyncio.wrap_future(status)
    try:
        while not exited.done():
            _check_time_left(session)
            await asyncio.wait([exited], timeout=min(session.deadline - time.time(), _CLOCK_CHECK_SECONDS))
        session.require("Session.run")  # The agent may have exited because the parent session ended.
        return exited.result()
    finally:
        await asyncio.to_thread(platform.stop_trees, [group], GRACE_SECONDS)
        warden.release("group", group)
        await asyncio.wait([exited], timeout=GRACE_SECONDS)


def _check_time_left(session: LiveSession) -> None:
    session.require("Session.run")
    if time.time() >= session.deadline:
        raise BudgetExhausted("The session's `duration` budget is used up, so the agent was stopped.")
