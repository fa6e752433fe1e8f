"""Three replicas on PostgreSQL, which are killed, paused and restarted under load.

The seed fixes the faults and their order. How the clients interleave is up to the machine.
"""

import asyncio
import signal
import time
from collections import Counter
from random import Random

import pytest

from authz.client import Decision
from authz.store.postgres import PostgresTransaction
from authz.v1 import operator_pb2 as pb
from authz.vocabulary.reasons import Effect, Reason
from tests.faults.cluster import fault_in_log, running_cluster
from tests.faults.history import History, Holder, Seen, violations
from tests.faults.workload import Workload
from tests.support.waiting import eventually

SEED = 9


async def progress(workload, stories=6):
    goal = workload.stories + stories
    await eventually(lambda: workload.stories >= goal)


async def kill_replica(replica, postgres, workload):
    await replica.kill()
    await progress(workload)
    await replica.start()


async def pause_replica(replica, postgres, workload):
    replica.signal(signal.SIGSTOP)
    paused, checks = time.monotonic(), workload.history.checks
    # The others must get on without it, whatever locks it holds.
    await eventually(lambda: any(seen.begun > paused and seen.decision.effect is Effect.ALLOW for seen in checks[-50:]))
    await asyncio.sleep(2)  # Long enough for PostgreSQL to end its transactions, which it finds out on waking.
    replica.signal(signal.SIGCONT)


async def restart_postgres(replica, postgres, workload):
    await asyncio.to_thread(postgres.restart)


async def crash_postgres(replica, postgres, workload):
    await asyncio.to_thread(postgres.restart, crash=True)


FAULTS = [kill_replica, pause_replica, restart_postgres, crash_postgres]


@pytest.mark.timeout(3600)
async def test_invariant_once_and_revoked_means_now_under_faults(postgres, long):
    random = Random(SEED)
    faults = [fault for _ in range(50 if long else 2) for fault in random.sample(FAULTS, len(FAULTS))]
    async with running_cluster(postgres.new_database(), replicas=3) as cluster:
        async with Workload(cluster, Random(SEED)).running() as workload:
            for fault in faults:
                await progress(workload)
                await fault(random.choice(cluster.replicas), postgres, workload)
            await progress(workload, 36)
        logged = await cluster.authz.audit()
        assert violations(workload.history, logged) == []
        assert await fault_in_log(cluster.authz) == ""
        assert not [each.log.read_text() for each in cluster.replicas if "Traceback" in each.log.read_text()]

    reasons = Counter(seen.decision.reason.value for seen in workload.history.checks)
    print(f"{len(faults)} faults, {reasons.total()} checks, {len(workload.history.revoked)} revocations: {reasons}")
    assert {"allowed", "approved", "approval_required", "budget_exhausted", "revoked"} <= reasons.keys()


def take_no_locks():
    PostgresTransaction.lock = lambda self, names: names == ["schema"] and self.run("SELECT pg_advisory_xact_lock(0)")


async def test_the_checker_fails_when_the_locks_are_broken(postgres):
    async def both_spent_twice():
        found = violations(workload.history, await cluster.authz.audit())
        return {"approval", "budget"} <= {violation.partition(":")[0] for violation in found}

    async with (
        running_cluster(postgres.new_database(), replicas=3, plant=take_no_locks) as cluster,
        Workload(cluster, Random(SEED)).running() as workload,
    ):
        assert await eventually(both_spent_twice)


@pytest.mark.parametrize(
    ("revoked", "logged_reason", "expected"),
    [
        ({"s-1": 11}, "allowed", []),
        ({"s-1": 9}, "allowed", ["revoked"]),
        ({"alice": 9}, "allowed", ["revoked"]),
        ({"kid": 9}, "allowed", ["revoked"]),
        ({}, "approved", ["missing"]),
        ({}, None, ["missing"]),
    ],
)
def test_the_checker_fails_on_a_late_allow_or_a_lost_record(revoked, logged_reason, expected):
    holder = Holder("", "support", "s-1", "alice", "kid", "s-1")
    history = History({"s-1": holder}, [Seen(holder, 10, Decision("d-1", Effect.ALLOW, Reason.ALLOWED))], revoked)
    record = {"id": "d-1", "session": "s-1", "effect": "allow", "reason": logged_reason, "arguments": {}}
    assert [each.partition(":")[0] for each in violations(history, [record] if logged_reason else [])] == expected


@pytest.mark.timeout(3600)
async def test_a_rolling_restart_fails_no_call(postgres, long):
    decisions, rolling = [], True

    async def call(authz):
        while rolling:
            token = await authz.mint("refunds")
            await authz.operator.OpenSession(pb.OpenSessionRequest(token=token))
            decisions.extend([await authz.check(token, "billing/refund", {"amount": 100}) for _ in range(5)])

    async def more_calls(count):
        goal = len(decisions) + count
        await eventually(lambda: len(decisions) >= goal)

    async with running_cluster(postgres.new_database(), replicas=2) as cluster:
        async with asyncio.TaskGroup() as callers:
            for _ in range(4):
                callers.create_task(call(cluster.connect()))
            for replica in cluster.replicas * (25 if long else 2):
                await more_calls(50)
                await replica.stop()
                await replica.start()
            rolling = False
        logged = await cluster.authz.audit()

    print(f"{len(decisions)} calls")
    # Each session's five calls take its whole budget, so one that was spent twice would fail the last.
    assert {decision.reason for decision in decisions} == {Reason.ALLOWED}
    assert sorted(record["id"] for record in logged) == sorted(decision.id for decision in decisions)
