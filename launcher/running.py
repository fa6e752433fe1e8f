"""Running an agent's command in a session, and stopping it with all that it started."""

import asyncio
import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import Future
from contextlib import AsyncExitStack
from pathlib import Path

from authz.formats.text import quoted
from authz.system import platform
from authz.vocabulary.errors import BudgetExhausted, ConfigError
from launcher.agents.invocation import AgentCommand, Invocation, Stream
from launcher.agents.launch import has_relay, prepare
from launcher.endpoint import private_endpoint
from launcher.enforcement import Ability
from launcher.session import LiveSession
from launcher.warden import GRACE_SECONDS

_CLOCK_CHECK_SECONDS = 1
"""How often the deadline is compared with the wall clock. A timer would stand still while a laptop sleeps."""


async def run_agent(session: LiveSession, command: AgentCommand) -> int:
    """The agent's exit status. However this returns, nothing that the agent started is left running."""
    launcher = session.launcher
    session.require("Session.run", Ability.ALL if has_relay(launcher.config) else ~Ability.MODEL_REQUESTS)
    async with AsyncExitStack() as stack:
        stdin, stdout = _descriptor(command.stdin, 0, stack), _descriptor(command.stdout, 1, stack)
        stderr = None if command.stderr is None else _descriptor(command.stderr, 2, stack)
        endpoint = await stack.enter_async_context(private_endpoint(session.server.serve_stream, launcher.warden))
        ready = await stack.enter_async_context(prepare(session, command, endpoint, stdin, stdout))
        _check_time_left(session)
        return await _supervise(session, _start(ready, stderr))


def _descriptor(stream: Stream, inherited: int, stack: AsyncExitStack) -> int:
    if stream is None:
        return inherited
    if stream == subprocess.DEVNULL:
        stream = stack.enter_context(Path(os.devnull).open("r+b"))  # noqa: SIM115
    descriptor = stream if isinstance(stream, int) else stream.fileno()
    if descriptor < 0:
        raise ConfigError("An agent's stream is a file, a descriptor or subprocess.DEVNULL. For a pipe, use os.pipe().")
    return descriptor


def _start(ready: Invocation, stderr: int | None) -> platform.ForegroundProcess:
    written, *arguments = ready.argv
    # Windows finds npm's `.cmd` programs only by their full names.
    program = (platform.WINDOWS and shutil.which(written, path=ready.env.get("PATH"))) or written
    try:
        return platform.ForegroundProcess(
            [program, *arguments], env=ready.env, cwd=ready.cwd, stdin=ready.stdin, stdout=ready.stdout, stderr=stderr
        )
    except OSError as error:
        name = quoted(os.fspath(error.filename or written), 200)
        raise ConfigError(f"The agent cannot be started: {name}: {error.strerror}. Check the command.") from None


async def _supervise(session: LiveSession, agent: platform.ForegroundProcess) -> int:
    group, warden = agent.process.pid, session.launcher.warden
    warden.hold("group", group)
    # The wait gets its own thread, because agents that run for hours would fill the loop's executor.
    status: Future[int] = Future()
    threading.Thread(target=lambda: status.set_result(agent.wait()), daemon=True).start()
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
