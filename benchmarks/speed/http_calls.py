"""The whole call through `serve tools`: beside bare proxies, and as a session's grant and memory grow."""

import asyncio
import itertools
import time
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.speed.gateways import READ_GRANT, TRIVIAL, Gateway, fastmcp_proxy, mcp_proxy, serve_tools
from benchmarks.speed.http_client import HttpClient
from benchmarks.speed.measure import Figures, Plan, percentiles

_CALLS = 500
_SECONDS = 2
_FEW, _MANY = 8, 200
_SEEN_IN = {"up/search": {}, "up/fetch": {"args": {"value": {"seen_in": {"tool": "up/search", "field": "ids"}}}}}


async def beside_proxies(folder: Path, figures: Figures, plan: Plan) -> None:
    pooled = {"up": {"command": TRIVIAL, "pool": 2}}
    starting = {
        "serve tools": (serve_tools(folder / "ours", _MANY), _MANY),
        "serve tools, pool: 2": (serve_tools(folder / "pool", _MANY, servers=pooled), _MANY),
        "mcp-proxy": (mcp_proxy(folder / "mcp-proxy"), _MANY),
        "FastMCP": (fastmcp_proxy(folder / "fastmcp"), _FEW),
    }
    async with AsyncExitStack() as stack:
        gateways = {name: await stack.enter_async_context(start) for name, (start, _) in starting.items()}
        for _ in range(plan.rounds):
            for name, gateway in gateways.items():
                # Servers close connections that stay idle, so each round has its own.
                async with gateway.clients(_FEW) as clients:
                    await _latency(clients[0], 50)
                    figures.add(name, **await _latency(clients[0], plan.count(_CALLS)))
                    figures.add(name, **await _rate(gateway, clients, plan.seconds(_SECONDS)))
        for _ in range(plan.rounds):
            for name, gateway in gateways.items():
                if starting[name][1] == _MANY:
                    async with gateway.clients(_MANY) as clients:
                        figures.add(name, **await _rate(gateway, clients, plan.seconds(_SECONDS)))


async def growth(folder: Path, figures: Figures, plan: Plan) -> None:
    async with AsyncExitStack() as stack:
        by_tools = {}
        for count in (10, 1000):
            grants = READ_GRANT | {f"up/tool_{number}": {} for number in range(count - 1)}
            servers = {"up": {"command": [*TRIVIAL, str(count - 1)]}}
            gateway = await stack.enter_async_context(serve_tools(folder / f"tools-{count}", 1, grants, servers))
            (by_tools[f"{count:,} tools"],) = await stack.enter_async_context(gateway.clients(1))
        gateway = await stack.enter_async_context(serve_tools(folder / "seen", plan.rounds + 1, READ_GRANT | _SEEN_IN))
        full, *fresh = await stack.enter_async_context(gateway.clients(plan.rounds + 1))
        ids = (f"id-{number}" for number in itertools.count())
        for _ in range(10):
            await full.call("search", {"value": list(itertools.islice(ids, 1000))})
        for empty in fresh:
            for name, client in by_tools.items():
                figures.add(name, **await _latency(client, plan.count(_CALLS)))
            by_values = {"Few seen_in values": empty, "10,000 seen_in values": full}
            for name, client in by_values.items():
                seconds = [
                    await client.call("search", {"value": [id]}) + await client.call("fetch", {"value": id})
                    for id in itertools.islice(ids, plan.count(100))
                ]
                figures.add(name, **percentiles(seconds))


async def _latency(client: HttpClient, calls: int) -> dict[str, float]:
    return percentiles([await client.call() for _ in range(calls)])


async def _rate(gateway: Gateway, clients: list[HttpClient], seconds: float) -> dict[str, float]:
    calls = 0

    async def keep_calling(client: HttpClient) -> None:
        nonlocal calls
        while time.perf_counter() < started + seconds:
            await client.call()
            calls += 1

    cpu = gateway.cpu_seconds()
    started = time.perf_counter()
    await asyncio.gather(*map(keep_calling, clients))
    rate = calls / (time.perf_counter() - started)
    return {f"rate_{len(clients)}": rate, f"cpu_us_{len(clients)}": (gateway.cpu_seconds() - cpu) / calls * 1e6}
