"""Ten times the profiles, sessions, revocations and audit rows; and reading a log of a million records."""

import asyncio
import subprocess
import sys
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import psutil

from authz.audit import chain
from authz.audit.records import FORMAT_VERSION, DecisionRecord
from authz.core.session_validity import Revocation, RevocationTarget
from authz.store.authority import put_revocation
from authz.store.sqlite import SqliteStore
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.ids import new_decision_id
from authz.vocabulary.reasons import Effect, Reason
from benchmarks.speed import measure
from benchmarks.speed.decisions import NO_FSYNC, warm_up
from benchmarks.speed.measure import Figures, Plan, prepared
from benchmarks.speed.ours import Capgate
from benchmarks.speed.workload import SESSIONS, Workload
from tests.support.tokens import claims_of

_RECORDS_PER_SESSION = 100


async def scale(folder: Path, figures: Figures, plan: Plan) -> None:
    async with AsyncExitStack() as stack:
        contenders = []
        for times in (1, 10):
            workload = Workload(SESSIONS * times, 10 * times)
            each = Capgate(f"{times}x", folder / f"{times}x", workload, store="sqlite:authz.db", audit=NO_FSYNC)
            _fill(each.folder / "authz.db", workload, revocations=100 * times)
            await each.start()
            stack.push_async_callback(each.stop)
            await warm_up(each)
            contenders.append(each)
        for _ in range(plan.rounds):
            for each in contenders:
                requests = prepared(each, each.prepare, each.workload.singles(plan.count(2000)))
                figures.add(each.name, **await measure.latency(requests))
                figures.add(each.name, memory_mb=each.process.memory_info().rss / 1e6)
                figures.add(each.name, session_list_ms=await _list_a_session(each))
        for each in contenders:
            for command in ("verify", "export"):
                figures.add(each.name, **await _read_whole_log(each, command))


def _fill(path: Path, workload: Workload, revocations: int) -> None:
    sessions = [claims_of(token) for token in workload.tokens]
    store, started = SqliteStore(path, sync_always=False), time.time() - 3600
    with store.write() as tx:
        for number in range(revocations):
            put_revocation(tx, Revocation(RevocationTarget.PRINCIPAL, f"former-{number}", started, False, "benchmark"))
    for turn in range(_RECORDS_PER_SESSION):
        with store.write() as tx:
            chain.append(tx, [_record(claims, workload, started + turn + n / 1e5) for n, claims in enumerate(sessions)])
    store.close()


def _record(claims: dict, workload: Workload, at: float) -> DecisionRecord:
    call = workload.call()
    return DecisionRecord(
        v=FORMAT_VERSION,
        time=at,
        session=claims["sid"],
        principal=claims["sub"],
        id=new_decision_id(),
        tool=call.tool,
        arguments={"ticket_id": call.ticket, "path": call.path},
        effect=Effect.ALLOW,
        reason=Reason.ALLOWED,
        policy=1,
        rule=f"profiles.{claims['profile']}.tools.desk/*",
        profile=claims["profile"],
        kid=workload.key.kid,
        caller="local/benchmark",
        request=claims["jti"],
    )


async def _list_a_session(contender: Capgate) -> float:
    session = claims_of(contender.workload.tokens[contender.workload.call().session])["sid"]
    started = time.perf_counter()
    pages = contender.admin.operator.ListAudit(pb.ListAuditRequest(kinds=["decision"], session=session))
    if sum([len(page.records) async for page in pages]) < _RECORDS_PER_SESSION:
        raise SystemExit("A session's records are missing from its list.")
    return (time.perf_counter() - started) * 1e3


async def _read_whole_log(contender: Capgate, command: str) -> dict[str, float]:
    (contender.folder / "operator.yaml").write_text(f"version: 1\nauthz: {{address: 'unix:{contender.socket}'}}\n")
    started, peaks = time.perf_counter(), [0, 0]
    arguments = [sys.executable, "-m", "capgate", "audit", command, "--config", "operator.yaml"]
    process = psutil.Popen(arguments, cwd=contender.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peaks = [
                max(peak, each.memory_info().rss)
                for peak, each in zip(peaks, (process, contender.process), strict=True)
            ]
        await asyncio.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"audit {command} failed.")
    seconds = time.perf_counter() - started
    return {
        f"{command}_seconds": seconds,
        f"{command}_command_mb": peaks[0] / 1e6,
        f"{command}_authz_mb": peaks[1] / 1e6,
    }
