"""`serve authz` as an operator meets it: health, reflection, its address, idle connections and overload."""

import asyncio
import json
import signal
import time
from collections import Counter
from contextlib import closing

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from authz.client.queue_limit import QueueLimit
from authz.formats.roles import Role
from authz.store.sqlite import SqliteStore
from authz.v1 import decision_pb2 as pb
from authz.vocabulary import limits
from authz.vocabulary.ids import new_decision_id
from authz.vocabulary.reasons import Reason
from capgate.operator.certificates import CertificateFolder
from tests.authz.sample import CONFIG, HANDBOOK
from tests.deploy.scraping import metrics_of, status_of
from tests.faults.cluster import fault_in_log, running_cluster
from tests.support.authz import check_request
from tests.support.waiting import eventually

MONITORED = CONFIG + 'telemetry: {metrics: "127.0.0.1:0"}\n'
SECRET = ("desk/read_document", {"path": "private/secret"})


def channel_of(authz):
    return authz.connection.replicas[0].channel()


async def is_allowed(authz, token):
    return (await authz.check(token, *HANDBOOK)).reason is Reason.ALLOWED


async def test_invariant_fail_closed_and_not_serving_while_the_store_is_away(postgres):
    async with running_cluster(postgres.new_database(), config=MONITORED) as cluster:
        authz, [replica] = cluster.authz, cluster.replicas
        token, health = await authz.mint(), HealthStub(channel_of(authz)).Watch(HealthCheckRequest())

        def probes():
            return status_of(replica, "/healthz"), status_of(replica, "/readyz"), metrics_of(replica)["store_up",]

        assert ((await health.read()).status, probes()) == (HealthCheckResponse.SERVING, (200, 200, 1))
        postgres.stop()
        try:
            assert ((await health.read()).status, probes()) == (HealthCheckResponse.NOT_SERVING, (200, 503, 0))
            assert (await authz.check(token, *HANDBOOK)).reason is Reason.UNAVAILABLE
        finally:
            postgres.start()
        assert ((await health.read()).status, probes()) == (HealthCheckResponse.SERVING, (200, 200, 1))
        assert await is_allowed(authz, token)

        replica.signal(signal.SIGTERM)
        assert (await health.read()).status == HealthCheckResponse.NOT_SERVING
        health.cancel()
        assert await replica.wait() == 0
        events = [json.loads(line)["event"] for line in replica.log.read_text().splitlines()]
        story = [event for event in events if event not in ("message", "checkpoint")]
        assert story == ["metrics", "listening", "store_away", "store_back", "draining"]
        assert events[-1] == "checkpoint" and token not in replica.log.read_text()


async def test_reflection_lists_and_describes_the_services():
    asked = [
        ServerReflectionRequest(list_services=""),
        ServerReflectionRequest(file_containing_symbol="authz.v1.Effect"),
    ]
    async with running_cluster() as cluster:
        answers = ServerReflectionStub(channel_of(cluster.authz)).ServerReflectionInfo(iter(asked))
        listed, described = [answer async for answer in answers]
    names = {service.name for service in listed.list_services_response.service}
    assert names >= {"authz.v1.DecisionService", "authz.v1.OperatorService", "grpc.health.v1.Health"}
    assert b"CheckStream" in described.file_descriptor_response.file_descriptor_proto[0]


async def test_a_second_authz_on_the_same_socket_or_port_fails():
    tls = "authz: {ca: certs/ca.pem, cert: certs/authz.pem, key: certs/authz.key}\n"
    async with running_cluster(config=CONFIG + tls) as cluster:
        certificates = CertificateFolder(cluster.folder / "certs")
        certificates.create_authority("capgate.test")
        certificates.issue(Role.AUTHZ, ["authz"], ["127.0.0.1"], limits.HOUR, None)
        on_port = await cluster.add("tcp", "serve", "authz", "--listen", "127.0.0.1:0").start()
        for name, first in {"socket": cluster.replicas[0], "port": on_port}.items():
            second = cluster.add(name, "serve", "authz", "--listen", first.address).spawn()
            assert (
                await second.wait() == 1 and f"another {'path' if name == 'socket' else name}" in second.log.read_text()
            )
        assert await is_allowed(cluster.connect(), await cluster.authz.mint())


async def test_the_client_does_not_back_off_however_long_authz_is_away():
    async with running_cluster() as cluster:
        authz, [replica], attempts = cluster.authz, cluster.replicas, []
        token = await authz.mint()
        await replica.kill()
        path = replica.address.removeprefix("unix:")
        async with await asyncio.start_unix_server(lambda _, writer: attempts.append(writer.close()), path):
            assert (await authz.check(token, *HANDBOOK)).reason is Reason.UNAVAILABLE
            # With gRPC's own back-off, twelve attempts would take five minutes.
            await eventually(lambda: len(attempts) >= 12)
        await replica.start()
        assert await eventually(lambda: is_allowed(authz, token))


async def test_an_idle_stream_may_be_pinged_without_end():
    async def end_of_idle_stream(address, patience):
        options = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]
        async with grpc.aio.insecure_channel(address, options) as channel:
            stream = channel.stream_stream("/authz.v1.DecisionService/CheckStream")()
            ended = asyncio.ensure_future(stream.code())
            await asyncio.wait([ended, patience], return_when=asyncio.FIRST_COMPLETED)
            return ended.done() and await stream.details()

    async def hang(requests, context):
        await asyncio.Event().wait()

    # A server with gRPC's defaults shows how long it takes to be thrown out. Ours must bear it twice as long.
    usual, handlers = grpc.aio.server(), {"CheckStream": grpc.stream_stream_rpc_method_handler(hang)}
    usual.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("authz.v1.DecisionService", handlers)])
    async with running_cluster() as cluster:
        usual.add_insecure_port(address := f"unix:{cluster.folder}/usual.sock")
        await usual.start()
        done = asyncio.get_running_loop().create_future()
        ours = asyncio.create_task(end_of_idle_stream(cluster.replicas[0].address, done))
        for _ in range(2):
            assert "pings" in (await end_of_idle_stream(address, done)).lower()
        done.set_result(None)
        assert not await ours
        await usual.stop(None)


async def test_the_client_spreads_over_the_replicas_and_passes_over_dead_ones():
    async with running_cluster(replicas=3, config=MONITORED) as cluster:
        token = await cluster.authz.mint()
        assert all([await is_allowed(cluster.authz, token) for _ in range(60)])
        assert all(metrics_of(replica)["decision_seconds_count",] > 0 for replica in cluster.replicas)
        await cluster.replicas[0].kill()
        cluster.replicas[1].signal(signal.SIGSTOP)
        assert all([await is_allowed(cluster.authz, token) for _ in range(6)])


async def test_two_processes_write_to_one_sqlite_file_and_neither_starves():
    async with running_cluster(replicas=2) as cluster:
        clients, answers = [cluster.connect(replica) for replica in cluster.replicas], Counter()

        async def flood(authz):
            token = await authz.mint()
            while min(answers[id(each), True] for each in clients) < 1000:
                answers[id(authz), await is_allowed(authz, token)] += 1

        await asyncio.gather(*(flood(authz) for authz in clients for _ in range(16)))
        assert all(allowed for _, allowed in answers)
        assert len(await cluster.authz.audit()) == answers.total() and await fault_in_log(cluster.authz) == ""


def small_queues():
    limits.DRAIN_SECONDS = 60
    limits.QUEUED_CALLS, limits.QUEUED_CALLS_PER_TOKEN, limits.STORE_WAIT_SECONDS = 12, 8, 60


async def test_under_overload_calls_are_refused_at_once_and_those_that_were_taken_are_drained():
    async with running_cluster(plant=small_queues, config=MONITORED) as cluster:
        authz, [replica] = cluster.authz, cluster.replicas

        async def send(count, refused):
            """Returns once so many are refused, which must not wait for the store."""
            token = await authz.mint()
            requests = [check_request(token, *HANDBOOK, id=new_decision_id()) for _ in range(count)]
            calls = [asyncio.create_task(authz.connection.decisions.Check(request)) for request in requests]
            await eventually(lambda: sum(call.done() for call in calls) == refused)
            return calls

        with closing(SqliteStore(cluster.folder / "authz.db", True)) as store, store.write():
            noisy, quiet = await send(50, refused=42), await send(5, refused=1)
            assert metrics_of(replica)["queued_calls",] == 12
            replica.signal(signal.SIGTERM)
            assert (await eventually(lambda: replica.events("draining")))[0]["calls"] == 12
        reasons = [Counter(answer.reason for answer in await asyncio.gather(*calls)) for calls in (noisy, quiet)]
        assert reasons == [
            {pb.REASON_ALLOWED: 8, pb.REASON_UNAVAILABLE: 42},
            {pb.REASON_ALLOWED: 4, pb.REASON_UNAVAILABLE: 1},
        ]
        assert await replica.wait() == 0


def test_waiting_bytes_are_bounded_and_given_back():
    admission, half = QueueLimit(), limits.QUEUED_BYTES // 2
    assert [admission.enter(token, half) for token in "abc"] == [True, True, False]
    admission.leave("a", half)
    assert admission.enter("c", half)


@pytest.mark.parametrize(("padding", "most"), [(0, limits.DENIAL_BURST), (60_000, limits.DENIAL_BURST // 10)])
async def test_a_noisy_session_cannot_fill_the_log_with_denials(padding, most):
    async with running_cluster() as cluster:
        authz, started = cluster.authz, time.monotonic()
        noisy, quiet = await authz.mint(sid="s-noisy"), await authz.mint()
        call = ("desk/read_document", {"path": "private/" + "x" * padding})
        for _ in range(5):
            answers = await asyncio.gather(*(authz.check(noisy, *call) for _ in range(most * 3 // 10)))
        assert Reason.UNAVAILABLE in {answer.reason for answer in answers}
        allowance = (time.monotonic() - started) * limits.DENIALS_PER_SECOND
        assert most / 2 < len(await authz.audit(session="s-noisy")) <= most + allowance
        assert "throttled" in [record["action"] for record in await authz.audit(["session"], session="s-noisy")]
        assert await is_allowed(authz, noisy)
        assert (await authz.check(quiet, *SECRET)).reason is Reason.ARGUMENT_NOT_ALLOWED
