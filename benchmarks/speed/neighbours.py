"""An honest session's calls, alone and beside a session that does its worst, again and again, from another process."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.speed.gateways import READ_GRANT, TRIVIAL, Gateway, serve_tools
from benchmarks.speed.http_client import CallFailed, HttpClient
from benchmarks.speed.measure import Figures, Plan, percentiles
from benchmarks.speed.neighbour import NEIGHBOURS

_SECONDS = 10
"""A p99 needs a thousand calls, and a paced neighbour strikes only once in several seconds."""
_MEMORY_BYTES = 2**30


async def neighbours(folder: Path, figures: Figures, plan: Plan) -> None:
    (crowded := folder / "project" / "crowded").mkdir(parents=True)
    for number in range(100_000):
        (crowded / str(number)).touch()
    files = {"command": TRIVIAL, "prefix": "files_", "paths": {"root": "project", "args": ["path"]}}
    grants = (
        READ_GRANT
        | {"up/big": {}, "up/fetch": {}}
        | dict.fromkeys(("files/read", "files/write"), READ_GRANT["up/read"])
    )
    servers = {"up": {"command": TRIVIAL}, "files": files}
    async with (
        serve_tools(folder, 1 + plan.rounds * len(NEIGHBOURS), grants, servers) as gateway,
        gateway.clients(1) as (honest,),
    ):
        gateway.cap_memory(_MEMORY_BYTES)
        await honest.call("files_read")
        tokens = iter(gateway.tokens[1:])
        for _ in range(plan.rounds):
            figures.add("Alone", **await _honest_calls(honest, plan))
            for name in NEIGHBOURS:
                # Each is a new session, which owes no rest from the round before.
                async with _neighbour(name, gateway, next(tokens)):
                    figures.add(name, **await _honest_calls(honest, plan))
                figures.add(name, peak_mb=gateway.peak_memory_mb())


@asynccontextmanager
async def _neighbour(name: str, gateway: Gateway, token: str) -> AsyncIterator[None]:
    arguments = ["-m", "benchmarks.speed.neighbour", name, str(gateway.port), token]
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdin=-1, stdout=-1)
    try:
        await process.stdout.readline()
        yield
    finally:
        process.stdin.close()
        await process.wait()
        if gateway.has_run_out_of_memory():
            raise SystemExit(f"Beside {name!r}, the tool server ran out of its {_MEMORY_BYTES:,} bytes.")
    if process.returncode:
        raise SystemExit(f"The neighbour {name!r} gave up.")
    while await asyncio.to_thread(gateway.process.cpu_percent, 0.5) > 5:
        pass  # What the neighbour has left behind must not count against the next one.


async def _honest_calls(client: HttpClient, plan: Plan) -> dict[str, float]:
    """They read a file, and so need the lock on paths."""
    times, failed, until = [], 0, time.perf_counter() + plan.seconds(_SECONDS)
    while time.perf_counter() < until or len(times) + failed < 20:
        try:
            times.append(await client.call("files_read"))
        except CallFailed:
            failed += 1
    return percentiles(times) | {"failed": failed, "slowest_ms": max(times) * 1e3}
