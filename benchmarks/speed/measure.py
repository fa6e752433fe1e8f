"""Timing an engine. Every answer is checked, in timed runs too."""

import asyncio
import itertools
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from benchmarks.speed.contender import Ask, Contender, program
from benchmarks.speed.workload import Call

Prepared = list[tuple[Ask, list[bool] | None]]


class Plan(NamedTuple):
    rounds: int
    effort: float
    """The share of the usual calls and seconds that one round takes."""

    def count(self, usual: int) -> int:
        return max(20, round(usual * self.effort))

    def seconds(self, usual: float) -> float:
        return usual * self.effort


class Figures:
    """By subject and measure, one value a round."""

    def __init__(self) -> None:
        self.rounds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, subject: str, **values: float) -> None:
        for measure, value in values.items():
            self.rounds[subject][measure].append(value)


def prepared(contender: Contender, prepare: Callable[[list[Call]], Ask], requests: Iterable[list[Call]]) -> Prepared:
    return [(prepare(calls), [c.allowed for c in calls] if contender.checks_answers else None) for calls in requests]


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return {"p50_us": cuts[49] * 1e6, "p99_us": cuts[98] * 1e6}


async def latency(requests: Prepared) -> dict[str, float]:
    """One call in flight."""
    seconds = []
    for ask, expected in requests:
        started = time.perf_counter()
        answers = await ask()
        seconds.append(time.perf_counter() - started)
        _check(answers, expected)
    return percentiles(seconds)


async def saturate(
    contender: Contender, requests: Prepared, in_flight: int, seconds: float, name: str
) -> dict[str, float]:
    decisions = 0

    async def worker(own: Prepared) -> None:
        nonlocal decisions
        for ask, expected in itertools.cycle(own):
            answers = await ask()
            _check(answers, expected)
            decisions += len(answers)
            if time.perf_counter() > started + seconds:
                return

    started, server_cpu, own_cpu = time.perf_counter(), contender.cpu_seconds(), time.process_time()
    await asyncio.gather(*(worker(requests[number::in_flight]) for number in range(in_flight)))
    elapsed = time.perf_counter() - started
    return {
        f"{name}_per_second": decisions / elapsed,
        f"{name}_server_cpu_us": (contender.cpu_seconds() - server_cpu) / decisions * 1e6,
        f"{name}_generator_cores": (time.process_time() - own_cpu) / elapsed,
    }


async def h2load(contender: Contender, call: Call, count: int) -> dict[str, float]:
    """Plain unary calls, from a generator in C."""
    request, body = contender.raw(call), contender.folder / "request"
    body.write_bytes(request.body)
    grpc = ("-c", "2", "-m", "32", "-H", "content-type: application/grpc", "-H", "te: trailers")
    cpu = contender.cpu_seconds()
    process = await asyncio.create_subprocess_exec(
        *(program("h2load", "Debian's nghttp2-client"), "-n", str(count), "-d", body, "-B", f"unix:{contender.socket}"),
        *(grpc if request.grpc else ("--h1", "-c", "64")),
        f"http://localhost{request.path}",
        stdout=asyncio.subprocess.PIPE,
    )
    report = (await process.communicate())[0].decode()
    rate = re.search(r"([\d.]+) req/s", report)
    # A gRPC error is a 200 too, but it has no body.
    if not rate or f"{count} 2xx" not in report or "(0) data" in report:
        raise SystemExit(f"h2load failed on {contender.name}:\n{report}")
    return {"h2load_per_second": float(rate[1]), "h2load_server_cpu_us": (contender.cpu_seconds() - cpu) / count * 1e6}


def _check(answers: list[bool], expected: list[bool] | None) -> None:
    if expected is not None and answers != expected:
        raise SystemExit(f"An engine answered {answers}, where {expected} is right.")
