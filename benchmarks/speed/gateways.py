"""`serve tools`, and the proxies that check nothing, each as a process in front of the trivial upstream."""

import asyncio
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchmarks.speed.http_client import CallFailed, HttpClient
from tests.support.authz import running_authz
from tests.support.programs import ROOT, free_port
from tests.tool_server.harness import write_config
from tool_server.pinning import pin_new_servers

_SERVERS = Path(__file__).parent / "servers"
TRIVIAL = [sys.executable, "-I", "-S", str(_SERVERS / "trivial.py")]
READ_GRANT = {"up/read": {"args": {"path": {"path": ["public/**"]}}}}


@dataclass
class Gateway:
    process: psutil.Process
    port: int
    log: Path
    tokens: list[str] = field(default_factory=list)

    @asynccontextmanager
    async def clients(self, count: int) -> AsyncIterator[list[HttpClient]]:
        """Each in a session of its own, in which it has made one call."""
        clients = [HttpClient(self.port, token) for token in (self.tokens or [""] * count)[:count]]
        for client in clients:
            await _first_call(client)
            client.close()
        for client in clients:
            await client.connect()  # Only now, since a server may close a connection that is idle for five seconds.
        try:
            yield clients
        finally:
            for client in clients:
                client.close()

    def cpu_seconds(self) -> float:
        """With its children, which are authz and the upstreams."""
        return sum(sum(each.cpu_times()[:2]) for each in (self.process, *self.process.children(recursive=True)))

    def cap_memory(self, size: int) -> None:
        """Of all that the process may write to, whether resident or not. Past it, an allocation fails."""
        self.process.rlimit(psutil.RLIMIT_DATA, (size, size))

    def has_run_out_of_memory(self) -> bool:
        """Python may survive a failed allocation, and fail only the call that made it."""
        return self.process.status() == psutil.STATUS_ZOMBIE or "MemoryError" in self.log.read_text()

    def peak_memory_mb(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@asynccontextmanager
async def serve_tools(
    folder: Path, sessions: int, grants: dict[str, Any] = READ_GRANT, servers: dict[str, Any] | None = None
) -> AsyncIterator[Gateway]:
    """With the default settings, so every decision is synced to disk."""
    folder.mkdir(exist_ok=True)
    config, port = write_config(folder, servers or {"up": {"command": TRIVIAL}}, grants), free_port()
    await pin_new_servers(config)
    command = [sys.executable, "-m", "capgate", "serve", "tools", "--listen", f"127.0.0.1:{port}"]
    async with _running(folder, port, command, ready="listening") as gateway:
        async with running_authz(config.path) as authz:  # On the same store, only to publish a key.
            expires = int(time.time()) + 3500
            gateway.tokens = [
                await authz.mint(sub=f"user-{n}", tools=list(grants), exp=expires) for n in range(sessions)
            ]
        yield gateway


def mcp_proxy(folder: Path) -> Any:
    port = free_port()
    options = ["--port", port, "--log-level", "WARNING", "--"]
    return _running(folder, port, [_installed("mcp-proxy", "mcp-proxy"), *options, *TRIVIAL])


def fastmcp_proxy(folder: Path) -> Any:
    port = free_port()
    return _running(folder, port, [_installed("fastmcp", "python"), _SERVERS / "fastmcp_proxy.py", port, *TRIVIAL])


async def _first_call(client: HttpClient) -> None:
    """It is not timed, and may meet an authz that is still loading a large policy."""
    for _ in range(5):
        with suppress(CallFailed):
            await (await client.open()).call()
            return
    await (await client.open()).call()


def _installed(environment: str, program: str) -> Path:
    """The two proxies need different releases of MCP's SDK, so each has an environment of its own."""
    if not (path := ROOT / f".venv-{environment}" / "bin" / program).exists():
        raise SystemExit(f"{path} is missing. `make benchmark` installs it.")
    return path


@asynccontextmanager
async def _running(folder: Path, port: int, command: Iterable[Any], ready: str = "") -> AsyncIterator[Gateway]:
    folder.mkdir(exist_ok=True)
    log = folder / "output"
    with log.open("wb") as output:
        process = psutil.Popen(
            list(map(str, command)), cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        while not (ready in log.read_text() and _listens(port)):
            if process.poll() is not None:
                raise SystemExit(f"{folder.name} did not start:\n{log.read_text()}")
            await asyncio.sleep(0.1)
        yield Gateway(process, port, log)
    finally:
        with suppress(psutil.NoSuchProcess):
            for each in (process, *process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
