"""What a user waits for: a call through MCP, the start of `capgate mcp`, and `capgate --help`."""

import json
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from mcp import ClientSession, StdioServerParameters, stdio_client

from benchmarks.speed.decisions import NO_FSYNC
from benchmarks.speed.measure import Figures, Plan, percentiles

_SERVERS = Path(__file__).parent / "servers"
_CAPGATE = str(Path(sys.executable).with_name("capgate"))
_MINIMAL = [sys.executable, str(_SERVERS / "minimal.py")]
_CALLS = 400


async def mcp_calls(folder: Path, figures: Figures, plan: Plan) -> None:
    commands = {
        "Direct": _MINIMAL,
        "Bare proxy": [sys.executable, str(_SERVERS / "proxy.py"), *_MINIMAL],
        "Guarded": _guarding(folder / "guarded", audit=NO_FSYNC),
        "Guarded, audit.sync: always": _guarding(folder / "guarded-always"),
    }
    async with AsyncExitStack() as stack:
        clients = {name: await stack.enter_async_context(_client(command)) for name, command in commands.items()}
        for client in clients.values():
            await _call(client, plan.count(_CALLS))
        for _ in range(plan.rounds):
            for name, client in clients.items():
                figures.add(name, **await _call(client, plan.count(_CALLS)))


async def starts(folder: Path, figures: Figures, plan: Plan) -> None:
    subprocess.run([_CAPGATE, "init", "--example", "desk"], cwd=folder, check=True, capture_output=True)
    desk = [_CAPGATE, "mcp", "--config", str(folder / "capgate.yaml"), "--profile", "support"]
    for round in range(2 * plan.rounds + 1):
        for name, command in {"Minimal server": _MINIMAL, "capgate mcp": desk}.items():
            started = time.perf_counter()
            async with _client(command):
                if round:  # The first makes the key and the pins.
                    figures.add(name, start_ms=(time.perf_counter() - started) * 1e3)
        for name, command in {
            "Bare Python": [sys.executable, "-c", ""],
            "capgate --help": [_CAPGATE, "--help"],
        }.items():
            started = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            figures.add(name, start_ms=(time.perf_counter() - started) * 1e3)


def _guarding(folder: Path, **sections: object) -> list[str]:
    profile = {"tools": {"minimal/read": {"args": {"path": {"path": ["public/**"]}}}}}
    config = {"version": 1, "servers": {"minimal": {"command": _MINIMAL}}, "profiles": {"reader": profile}}
    folder.mkdir()
    (folder / "capgate.yaml").write_text(json.dumps(config | sections))
    return [_CAPGATE, "mcp", "--config", str(folder / "capgate.yaml"), "--profile", "reader"]


@asynccontextmanager
async def _client(command: list[str]) -> AsyncIterator[ClientSession]:
    """The official client, once it has the list of tools."""
    parameters = StdioServerParameters(command=command[0], args=command[1:])
    async with stdio_client(parameters) as streams, ClientSession(*streams) as client:
        await client.initialize()
        if not (await client.list_tools()).tools:
            raise SystemExit(f"{command} lists no tool.")
        yield client


async def _call(client: ClientSession, calls: int) -> dict[str, float]:
    seconds = []
    for _ in range(calls):
        started = time.perf_counter()
        result = await client.call_tool("read", {"path": "public/a.txt"})
        seconds.append(time.perf_counter() - started)
        if result.is_error:
            raise SystemExit(f"The call failed: {result.content}")
    return percentiles(seconds)
