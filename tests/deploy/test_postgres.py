"""What replicas on PostgreSQL promise beyond the conformance suite: who waits for whom, and for how long."""

import asyncio
import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from authz.decision import locks
from authz.decision.engine import Engine, retrying
from authz.decision.transaction import decide_batch
from authz.decision.unit_of_work import UnitOfWork
from authz.server.admission import local_caller
from authz.server.messages import question_of
from authz.store.postgres import PostgresStore
from authz.vocabulary.errors import Unavailable
from authz.vocabulary.reasons import Effect, Reason
from tests.authz.sample import DRAFT, HANDBOOK
from tests.faults.cluster import fault_in_log, running_cluster
from tests.support.authz import check_request
from tests.support.postgres import sql
from tests.support.programs import missing
from tests.support.waiting import eventually


def refund(amount):
    return "billing/refund", {"amount": amount}


async def test_batches_that_share_no_rows_do_not_wait_for_each_other(postgres):
    url = postgres.new_database()
    async with running_cluster(url) as cluster:
        held, other = [await cluster.authz.mint(sid=session) for session in ("s-held", "s-other")]
        with closing(PostgresStore(url)) as store, store.write() as unfinished:
            unfinished.take_as_long_as_needed()
            unfinished.lock([locks.for_tree("s-held")])
            unfinished.rows(unfinished.free_chain)
            unfinished.run("UPDATE keys SET last_used = 1")
            waiting = asyncio.create_task(cluster.connect().check(held, *HANDBOOK))
            await eventually(lambda: sql(url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
            assert (await cluster.authz.check(other, *HANDBOOK)).reason is Reason.ALLOWED
            assert [record["session"] for record in await cluster.authz.audit()] == ["s-other"]
        await waiting
        assert await fault_in_log(cluster.authz) == ""


def pause_before_the_commit():
    flush = UnitOfWork.flush

    def flush_and_pause(work):
        flush(work)
        if work.records and (order := Path(f"pause-{os.getpid()}")).exists():
            order.unlink()
            os.kill(os.getpid(), signal.SIGSTOP)

    UnitOfWork.flush = flush_and_pause


async def test_invariant_once_a_paused_replica_loses_its_locks_and_its_check_is_not_spent_twice(postgres):
    async with running_cluster(postgres.new_database(), replicas=2, plant=pause_before_the_commit) as cluster:
        paused, well = cluster.replicas
        token = await cluster.authz.mint("refunds")
        request = check_request(token, *refund(300), id="d-1")
        (cluster.folder / f"pause-{paused.pid}").touch()
        stuck = asyncio.create_task(cluster.connect(paused).check(token, *refund(300), id=request.id))
        await eventually(lambda: psutil.Process(paused.pid).status() == psutil.STATUS_STOPPED)

        # Whichever replica it asks first, a client of both gets its answer.
        for _ in cluster.replicas:
            assert (await cluster.authz.client.check(request)).reason is Reason.ALLOWED
        paused.signal(signal.SIGCONT)
        assert (await stuck).reason is Reason.ALLOWED
        rest = [(await cluster.connect(well).check(token, *refund(amount))).reason for amount in (200, 1)]
        assert rest == [Reason.ALLOWED, Reason.BUDGET_EXHAUSTED]
        assert len(await cluster.authz.audit(id="d-1")) == 1
        assert await fault_in_log(cluster.authz) == ""


async def test_a_replica_that_stalls_in_the_middle_of_a_result_loses_its_locks_too(postgres):
    url = postgres.new_database()
    async with running_cluster(url) as cluster:
        token = await cluster.authz.mint(sid="s-held")
        with closing(PostgresStore(url)) as store, pytest.raises(Unavailable), store.write() as stalled:
            stalled.lock([locks.for_tree("s-held")])
            stalled.connection.pgconn.send_query(b"SELECT repeat('x', 10000000)")  # And nothing reads it.
            assert (await cluster.authz.check(token, *HANDBOOK)).reason is Reason.ALLOWED
            stalled.connection.close()


async def test_a_batch_takes_the_same_round_trips_whatever_its_size(postgres, tmp_path):
    if sys.platform != "linux":
        missing("libpq's trace, which psycopg has on Linux")

    async def round_trips(sessions):
        kinds = (("support", HANDBOOK), ("support", DRAFT), ("per_ticket", refund(0.01)), ("refunds", refund(501)))
        calls = [(await cluster.authz.mint(profile), *call) for profile, call in kinds for _ in range(sessions)]
        requests = [check_request(*call, id=f"d-{sessions}-{n}") for n, call in enumerate(calls)]
        with closing(Engine(PostgresStore(url), "capgate")) as engine, (tmp_path / "trace").open("w+") as trace:
            with engine.store.pool.connection() as connection:
                connection.prepare_threshold = None  # Preparing a statement is a round trip, once a connection.
                connection.pgconn.trace(trace.fileno())
            answers = decide_batch(engine, [question_of(request, local_caller()) for request in requests])
            connection.pgconn.untrace()
            assert {answer.effect for answer in answers} == set(Effect)
            trace.seek(0)
            return trace.read().count("ReadyForQuery")

    url = postgres.new_database()
    async with running_cluster(url) as cluster:
        assert 5 < await round_trips(1) == await round_trips(60) <= 20


def test_a_database_that_is_made_anew_under_a_running_service_is_refused(postgres):
    url = postgres.new_database()
    [(name,)] = sql(url, "SELECT current_database()")
    with closing(PostgresStore(url)) as running:
        sql(postgres.url("postgres"), f"DROP DATABASE {name} WITH (FORCE)")
        sql(postgres.url("postgres"), f"CREATE DATABASE {name}")
        PostgresStore(url).close()  # Another process gives it a schema.

        def read():
            with running.read() as tx:
                tx.rows("SELECT 1 FROM epochs")

        with pytest.raises(Unavailable, match="made anew"):
            retrying(read)
