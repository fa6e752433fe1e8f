"""Everything that must be in place before an agent's process starts."""

import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from authz.config.file import Config
from authz.config.sandbox import Sandbox
from authz.formats.ijson import JsonObject
from authz.system import platform
from authz.vocabulary.errors import ConfigError
from launcher.agents import pi
from launcher.agents.host import Host, Invocation
from launcher.environment import without_key, without_secrets
from launcher.relay.provider import configured_provider
from launcher.sandbox.support import check_platform

if TYPE_CHECKING:
    from launcher.relay.server import Relay

AGENTS = ("pi",)


@dataclass(frozen=True)
class Launch:
    """Popen's arguments, and what to record of them."""

    argv: list[str]
    env: dict[str, str] = field(repr=False)
    cwd: Path
    stdin: int
    stdout: int
    runtime: JsonObject


def user_input(agent: str | None, arguments: Sequence[str], chosen: Sequence[Any]) -> set[str]:
    """Which of `chosen` and `typed` this run can meet. The launcher starts turns exactly when there is one."""
    from_agent = pi.user_input(Invocation(arguments, _working_folder())) if agent == "pi" else set()
    return from_agent | ({"chosen"} if chosen else set())


def has_relay(config: Config) -> bool:
    return config.data.get("model") is not None


@asynccontextmanager
async def prepare(
    config: Config,
    host: Host,
    command: Sequence[str],
    agent: str | None,
    sandbox: Sandbox | None,
    cwd: Path | None,
    stdin: int,
    stdout: int,
) -> AsyncIterator[Launch]:
    """Raises before anything runs. Leave the block once the process has ended."""
    if sandbox:
        check_agent_sandbox(sandbox)
    async with AsyncExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="", dir=host.socket.parent, ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch))
        relay = await _start_relay(stack, config, host, folder / "model" if sandbox else None)
        wanted = Invocation(command, _working_folder() / (cwd or ""), stdin=stdin, stdout=stdout)
        if agent == "pi":
            wanted = await stack.enter_async_context(pi.adapt(wanted, host, folder / "pi", relay, bool(sandbox)))
        elif host.chosen:
            await host.start_turn(host.chosen, "")
        argv, env = list(wanted.argv), {**host.env, **(relay.env if relay else {}), **wanted.env}
        if sandbox:
            from launcher.sandbox.job import Job
            from launcher.sandbox.start import sandboxed

            ports = {relay.port: relay.socket} if relay and relay.socket else {}
            own = [host.socket, *ports.values(), *wanted.own]
            job = Job(argv, wanted.cwd, env, wanted.read, own, ports, host.private, host.record_refusal)
            wrapped = await stack.enter_async_context(sandboxed(config, sandbox, job))
            argv, env, runtime = wrapped.argv, {}, wrapped.runtime
        else:
            env = without_secrets(config, without_key(relay.provider.key if relay else "") | env)
            runtime = {"sandboxed": False, "user": platform.os_user(), "network": "host"}
        # The arguments are not recorded, because they may hold a secret or the user's prompt.
        runtime = runtime | {"program": wanted.argv[0]} | ({"agent": agent} if agent else {})
        if relay:
            runtime["model"] = {"url": relay.provider.url, "name": relay.provider.name}
        yield Launch(argv, env, wanted.cwd, wanted.stdin, wanted.stdout, runtime)


def check_agent_sandbox(sandbox: Sandbox) -> None:
    check_platform()
    if sandbox.shares_network:
        raise ConfigError(
            "Only a server's sandbox may have `network: true`. List the hosts that the agent needs, "
            "and set `model:` for a relay."
        )


async def _start_relay(stack: AsyncExitStack, config: Config, host: Host, socket: Path | None) -> "Relay | None":
    if (provider := configured_provider(config)) is None:
        return None
    from launcher.relay.server import relay

    return await stack.enter_async_context(relay(provider, host.spend_model_request, socket))


def _working_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise ConfigError("The working folder has been deleted. Change to one that exists.") from None
