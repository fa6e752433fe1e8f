"""An honest session's calls, alone and beside a session that does its worst, again and again, from another process."""

import asyncio
import sys
import time
from pathlib import Path

from benchmarks.speed.gateways import READ_GRANT, TRIVIAL, serve_tools
from benchmarks.speed.http_client import CallFailed, HttpClient
from benchmarks.speed.measure import Figures, Plan, percentiles
from benchmarks.speed.neighbour import NEIGHBOURS

_SECONDS = 2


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
    async with (
        serve_tools(folder, 1 + len(NEIGHBOURS), grants, {"up": {"command": TRIVIAL}, "files": files}) as gateway,
        gateway.clients(1) as (honest,),
    ):
        await honest.call("files_read")
        for _ in range(plan.rounds):
            figures.add("Alone", **await _honest_calls(honest, plan.seconds(_SECONDS)))
            for name, token in zip(NEIGHBOURS, gateway.tokens[1:], strict=True):
                arguments = ["-m", "benchmarks.speed.neighbour", name, str(gateway.port), token]
                process = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=-1)
                try:
                    await process.stdout.readline()
                    figures.add(name, **await _honest_calls(honest, plan.seconds(_SECONDS)))
                    if process.returncode is not None:
                        raise SystemExit(f"The neighbour {name!r} gave up.")
                finally:
                    if process.returncode is None:
                        process.kill()
                    await process.wait()
                figures.add(name, peak_mb=gateway.peak_memory_mb())
                while await asyncio.to_thread(gateway.process.cpu_percent, 0.2) > 10:
                    pass  # What the neighbour has left behind must not count against the next one.


async def _honest_calls(client: HttpClient, seconds: float) -> dict[str, float]:
    """They read a file, and so need the lock on paths."""
    times, failed, until = [], 0, time.perf_counter() + seconds
    while time.perf_counter() < until or len(times) + failed < 20:
        try:
            times.append(await client.call("files_read"))
        except CallFailed:
            failed += 1
    return percentiles(times) | {"failed": failed, "slowest_ms": max(times) * 1e3}
