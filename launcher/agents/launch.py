"""Everything that must be in place before an agent's process starts."""

import os
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path

from authz.config.file import Config
from authz.config.sandbox import Sandbox
from authz.system import platform
from authz.vocabulary.errors import ConfigError
from launcher.agents import pi
from launcher.agents.invocation import AgentCommand, Invocation
from launcher.connect import ENDPOINT_VARIABLE
from launcher.endpoint import AgentEndpoint
from launcher.enforcement import sandbox_for
from launcher.environment import search_path, without_key, without_secrets
from launcher.opening import record_session
from launcher.relay.provider import configured_provider
from launcher.sandbox.job import Job
from launcher.sandbox.refusals import audit_refusals
from launcher.sandbox.support import check_agent_sandbox
from launcher.session import LiveSession


def user_input(command: AgentCommand) -> set[str]:
    """Which of the constraints `chosen` and `typed` this run can supply. If there is one, the launcher starts turns."""
    from_agent = pi.user_input(Invocation(command.argv, _working_folder())) if command.agent == "pi" else set()
    return from_agent | ({"chosen"} if command.chosen else set())


def has_relay(config: Config) -> bool:
    return config.data.get("model") is not None


@asynccontextmanager
async def prepare(
    session: LiveSession, command: AgentCommand, endpoint: AgentEndpoint, stdin: int, stdout: int
) -> AsyncIterator[Invocation]:
    """Gives the process to start, and records in authz how it runs. Leave the block once the process has ended."""
    config, connection = session.launcher.config, session.launcher.connection
    profiles = (profile for _, profile in session.profiles)
    if sandbox := sandbox_for(profiles, config.resolve) or (Sandbox() if command.sandbox else None):
        check_agent_sandbox(sandbox)
    async with AsyncExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="", dir=endpoint.socket.parent, ignore_cleanup_errors=True)
        folder, relay = Path(stack.enter_context(scratch)), None
        if provider := configured_provider(config):
            from launcher.relay import server

            socket = folder / "model" if sandbox else None
            relay = await stack.enter_async_context(server.relay(provider, session.spend_model_request, socket))

        wanted = Invocation(command.argv, _working_folder() / (command.cwd or ""), stdin=stdin, stdout=stdout)
        if command.agent == "pi":
            adapter = pi.adapt(wanted, session, command.chosen, folder / "pi", relay, bool(sandbox))
            wanted = await stack.enter_async_context(adapter)
        elif command.chosen:
            await session.start_turn(command.chosen)

        env = {**command.env, ENDPOINT_VARIABLE: endpoint.address, "CAPGATE_SESSION": session.id}
        env |= {**(relay.env if relay else {}), **wanted.env}
        if sandbox:
            from launcher.sandbox.start import sandboxed

            ports = {relay.port: relay.socket} if relay and relay.socket else {}
            own = [endpoint.socket, *ports.values(), *wanted.own]
            authz_sockets = (each for each in connection.endpoint.addresses if each.startswith("unix:"))
            private = [Path(each.removeprefix("unix:")) for each in authz_sockets]
            record_refusal = audit_refusals(connection, "agent", session.id)
            job = Job(wanted.argv, wanted.cwd, env, wanted.read, own, ports, private, record_refusal)
            wrapped = await stack.enter_async_context(sandboxed(config, sandbox, job))
            ready, runtime = replace(wanted, argv=wrapped.argv, env={}), wrapped.runtime
        else:
            env = without_secrets(config, without_key(provider.key if provider else "") | env) | dict(command.env)
            env["PATH"] = search_path(env.get("PATH", os.defpath), endpoint.socket.parent)
            ready = replace(wanted, env=env)
            runtime = {"sandboxed": False, "user": platform.os_user(), "network": "host"}

        # The arguments are not recorded, because they may hold a secret or the user's prompt.
        runtime = {"command": session.use.command, **runtime, "program": wanted.argv[0]}
        if command.agent:
            runtime["agent"] = command.agent
        if provider:
            runtime["model"] = {"url": provider.url, "name": provider.name}
        await record_session(session.launcher, await session.tokens.checked(), runtime)
        yield ready


def _working_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise ConfigError("The working folder has been deleted. Change to one that exists.") from None
