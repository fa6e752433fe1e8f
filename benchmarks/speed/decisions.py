"""Capgate and its peers in turn, on the same work."""

import time
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.speed import measure
from benchmarks.speed.contender import Contender
from benchmarks.speed.measure import Figures, Plan, prepared
from benchmarks.speed.ours import Capgate, Floor
from benchmarks.speed.peers import Cerbos, Opa
from benchmarks.speed.workload import GRANTED, SESSIONS, Workload
from tests.support.postgres import running_postgres

NO_FSYNC = {"sync": "os"}
_LATENCY_CALLS = 2000
_SECONDS = 2
_UNARY_IN_FLIGHT = 32
_BATCHES_IN_FLIGHT = 8
_SEPARATE_SESSIONS = 64
_H2LOAD_CALLS = 8000


async def side_by_side(folder: Path, figures: Figures, plan: Plan) -> None:
    workload = Workload()
    ours = Capgate("Capgate", folder / "ours", workload, audit=NO_FSYNC)
    peers = [Cerbos("Cerbos", folder / "cerbos", workload), Opa("OPA", folder / "opa", workload)]
    await _run([ours, *peers, Floor("Empty handler", folder / "floor", workload)], figures, plan, unary=True)
    for _ in range(plan.rounds):
        figures.add("Tenuo, in process", **_tenuo(workload, plan.count(_LATENCY_CALLS)))


async def settings(folder: Path, figures: Figures, plan: Plan) -> None:
    workload = Workload()
    with running_postgres(fsync=True) as postgres:
        contenders: list[Contender] = [
            Capgate("audit.sync: always", folder / "always", workload),
            Capgate("Mutual TLS", folder / "tls", workload, tls=True, audit=NO_FSYNC),
            Capgate("PostgreSQL", folder / "postgres", workload, store=postgres.new_database()),
        ]
        await _run(contenders, figures, plan, unary=False)
    cold = Capgate("First-seen tokens", folder / "cold", workload, audit=NO_FSYNC)
    await cold.start()
    try:
        for _ in range(plan.rounds):
            calls = workload.singles(plan.count(SESSIONS))
            requests = prepared(cold, lambda one: cold.prepare(one, workload.mint(one[0].session)), calls)
            figures.add(cold.name, **await measure.latency(requests))
    finally:
        await cold.stop()


async def warm_up(contender: Contender) -> None:
    """Every session is seen. The answers must be right, and in the audit log."""
    workload = contender.workload
    calls = [[workload.call(session)] for session in range(len(workload.tokens))] + workload.batches(40)
    await measure.latency(prepared(contender, contender.prepare, calls))
    if contender.checks_answers and await contender.recorded() < 0.9 * sum(map(len, calls)):
        raise SystemExit(f"{contender.name} does not record its decisions.")


async def _run(contenders: list[Contender], figures: Figures, plan: Plan, unary: bool) -> None:
    workload = contenders[0].workload
    singles, batches = workload.singles(_LATENCY_CALLS), workload.batches(SESSIONS)
    apart = [[workload.call(number % _SEPARATE_SESSIONS)] for number in range(20 * _SEPARATE_SESSIONS)]
    seconds = plan.seconds(_SECONDS)
    allowed = next(call for (call,) in singles if call.allowed)
    async with AsyncExitStack() as stack:
        for each in contenders:
            await each.start()
            stack.push_async_callback(each.stop)
            await warm_up(each)
        work = {
            each: [
                prepared(each, *how)
                for how in (
                    (each.prepare, singles),
                    (each.prepare, batches),
                    (each.prepare_unary, singles),
                    (each.prepare, apart),
                )
            ]
            for each in contenders
        }
        for _ in range(plan.rounds):
            for each, (one, many, plain, separate) in work.items():
                figures.add(each.name, **await measure.latency(one[: plan.count(_LATENCY_CALLS)]))
                figures.add(each.name, **await measure.saturate(each, many, _BATCHES_IN_FLIGHT, seconds, "batched"))
                if unary:
                    figures.add(
                        each.name, **await measure.saturate(each, separate, _SEPARATE_SESSIONS, seconds, "separate")
                    )
                    figures.add(each.name, **await measure.saturate(each, plain, _UNARY_IN_FLIGHT, seconds, "unary"))
                    figures.add(each.name, **await measure.h2load(each, allowed, max(64, plan.count(_H2LOAD_CALLS))))
                figures.add(each.name, memory_mb=each.process.memory_info().rss / 1e6)


def _tenuo(workload: Workload, calls: int) -> dict[str, float]:
    """Its own warrant and proof of possession, with no transport and no log. Signing the proof is not timed."""
    import tenuo

    key, seconds = tenuo.SigningKey.generate(), []
    authorizer = tenuo.Authorizer(trusted_roots=[key.public_key])
    for (call,) in workload.singles(calls):
        builder = tenuo.Warrant.mint_builder()
        for tool in GRANTED:
            builder = builder.capability(tool, ticket=tenuo.Exact(f"T-{call.session}"), path=tenuo.Subpath("/public"))
        warrant = builder.holder(key.public_key).ttl(600).mint(key)
        arguments = {"ticket": call.ticket, "path": f"/{call.path}"}
        proof = bytes(warrant.sign(key, call.tool, arguments, int(time.time())))
        started = time.perf_counter()
        try:
            allowed = bool(authorizer.authorize_one(warrant, call.tool, arguments, proof))
        except tenuo.TenuoError:
            allowed = False
        seconds.append(time.perf_counter() - started)
        if allowed != call.allowed:
            raise SystemExit(f"Tenuo answered {allowed} to {call}.")
    return measure.percentiles(seconds)
