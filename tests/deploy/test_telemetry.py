"""Metrics, traces and logs of both services. The collector is a real OTLP receiver on loopback."""

import json
import re
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from authz.client.policy import apply_policy
from authz.vocabulary.reasons import Outcome, Reason
from tests.authz.sample import CONFIG, HANDBOOK
from tests.deploy.scraping import metrics_of, status_of
from tests.faults.cluster import running_cluster
from tests.faults.desk import call_tool, decision_of
from tests.faults.processes import Process
from tests.support.programs import ROOT, free_port
from tests.support.waiting import eventually
from tool_server.pinning import discover

TRACE, AGENTS_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
UPSTREAM = f"""\
version: 1
authz: {{address: "unix:0.sock", timeout: 1m}}
servers:
  up: {{command: {json.dumps([sys.executable, str(Path(__file__).with_name("upstream.py"))])}}}
profiles:
  support:
    tools: {{up/trace: {{}}}}
"""


@asynccontextmanager
async def collector():
    """Its URL, and the spans that it gets, each with the name of its service."""
    spans = []

    class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
        async def Export(self, request, context):
            for source in request.resource_spans:
                [service] = [
                    each.value.string_value for each in source.resource.attributes if each.key == "service.name"
                ]
                spans.extend((service, span) for scope in source.scope_spans for span in scope.spans)
            return trace_service_pb2.ExportTraceServiceResponse()

    server = grpc.aio.server()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Receiver(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        yield f"http://127.0.0.1:{port}", spans
    finally:
        await server.stop(None)


async def test_one_trace_runs_from_the_call_through_the_decision_to_the_upstream():
    async with collector() as (url, spans):
        config = f'{UPSTREAM}telemetry: {{traces: "{url}", metrics: "127.0.0.1:0"}}\n'
        async with running_cluster(config=config, pins={}) as cluster:
            await apply_policy(
                cluster.authz.connection, cluster.config, (await discover(cluster.config, ["up"])).definitions
            )
            tools = await cluster.add("tools", "serve", "tools", "--listen", "127.0.0.1:0").start()
            token, meta = await cluster.authz.mint(), {"traceparent": f"00-{TRACE}-{AGENTS_SPAN}-00"}
            result = await call_tool(tools.address, token, "trace", {"secret": "hunter2"}, meta=meta)
            await call_tool(tools.address, token, "made_up", {})

            counted = {name[1:]: value for name, value in metrics_of(tools).items() if name[0] == "tool_calls_total"}
            assert counted == {
                ("allow", "done", "allowed", "up"): 1,
                ("deny", "not_run", "tool_not_granted", "other"): 1,
            }
            assert_documented(tools)
            await cluster.replicas[0].stop()
            await eventually(lambda: metrics_of(tools)["authz_up",] == 0 and status_of(tools, "/readyz") == 503)
            await tools.stop()
            lines = [json.loads(line) for line in tools.log.read_text().splitlines()]
            assert {"listening", "message", "draining"} <= {line["event"] for line in lines}

    ours = {span.span_id.hex(): (service, span) for service, span in spans if span.trace_id.hex() == TRACE}

    def path_to(id):
        if id == AGENTS_SPAN:
            return []
        service, span = ours[id]
        return [*path_to(span.parent_span_id.hex()), (service, span.name)]

    [(decide, attributes)] = [(id, span.attributes) for id, (_, span) in ours.items() if span.name == "capgate decide"]
    call = ("capgate-tools", "tools/call trace")
    assert path_to(decide) == [call, ("capgate-tools", "capgate check"), ("capgate-authz", "capgate decide")]
    assert {each.key: each.value.string_value for each in attributes}["capgate.decision.id"] == decision_of(result)[
        "id"
    ]
    upstreams_parent = result["content"][0]["text"].split("-")[2]
    assert path_to(upstreams_parent) == [call, ("capgate-tools", "MCP send tools/call trace")]
    assert not [secret for secret in (token, "hunter2") if secret in f"{spans}{lines}"]


async def test_a_tool_server_that_does_not_trace_still_passes_the_agents_trace_on():
    async with running_cluster(config=UPSTREAM, pins={}) as cluster:
        await apply_policy(
            cluster.authz.connection, cluster.config, (await discover(cluster.config, ["up"])).definitions
        )
        tools = await cluster.add("tools", "serve", "tools", "--listen", "127.0.0.1:0").start()
        meta = {"traceparent": f"00-{TRACE}-{AGENTS_SPAN}-01"}
        result = await call_tool(tools.address, await cluster.authz.mint(), "trace", {"secret": ""}, meta=meta)
    assert result["content"][0]["text"] == meta["traceparent"]


def assert_documented(process):
    names = {re.sub("_(bucket|count|sum)$", "", name) for name, *_ in metrics_of(process)}
    ours = {name for name in names if not name.startswith("process_") and not name.endswith("_created")}
    assert ours <= set(re.findall(r"`capgate_(\w+)`", (ROOT / "docs/deployment.md").read_text()))


async def test_metrics_count_each_answer_under_bounded_labels_and_no_collector_is_needed():
    config = f'{CONFIG}telemetry: {{metrics: "127.0.0.1:0", traces: "http://127.0.0.1:{free_port()}"}}\n'
    async with running_cluster(config=config) as cluster:
        authz, [replica] = cluster.authz, cluster.replicas
        token = await authz.mint()
        for traceparent in (f"00-{TRACE}-{AGENTS_SPAN}-01", "nonsense"):
            allowed = await authz.check(token, *HANDBOOK, traceparent=traceparent)
            assert allowed.reason is Reason.ALLOWED
        await authz.client.report(allowed.id, Outcome.FAILED)
        for number in range(20):
            await authz.check(token, f'made/up"{number}\n', {})
        metrics = metrics_of(replica)
        assert_documented(replica)
        assert status_of(replica, "/") == 404
    assert {name[1:]: value for name, value in metrics.items() if name[0] == "decisions_total"} == {
        ("allow", "allowed", "desk/read_document"): 2,
        ("deny", "tool_not_granted", "other"): 20,
    }
    assert metrics["decision_seconds_count",] == 22
    assert metrics["outcomes_total", "failed"] == metrics["policy_version",] == 1
    assert metrics["active_key_age_seconds",] > 0


def test_with_no_section_no_package_of_telemetry_is_loaded(tmp_path):
    (tmp_path / "capgate.yaml").write_text("version: 1\n")
    command = [sys.executable, "-X", "importtime", "-m", "capgate", "serve", "authz", "--listen", "unix:absent/a.sock"]
    imported = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert "Cannot listen" in imported and "authz.server.serve" in imported
    assert not re.findall(r"prometheus_client|opentelemetry\.(?:sdk|exporter)|psycopg", imported)


def without_the_extra():
    sys.modules["prometheus_client"] = None


@pytest.mark.parametrize(
    ("section", "plant", "advice"),
    [
        ('metrics: "9464"', None, "Write HOST:PORT"),
        ("metrics: 127.0.0.1:99999", None, "Write HOST:PORT"),
        ("metrics: 127.0.0.1:{taken}", None, "Choose another address"),
        ("metrics: 127.0.0.1:0", without_the_extra, "capgate[telemetry]"),
        ("traces: localhost:4317", None, "Write the collector's URL"),
        ("traces: http://[", None, "Write the collector's URL"),
        ("sample: 10", None, "less than or equal to 1"),
    ],
)
async def test_a_mistake_in_the_section_stops_the_start(tmp_path, section, plant, advice):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        section = section.format(taken=taken.getsockname()[1])
        (tmp_path / "capgate.yaml").write_text(f"version: 1\ntelemetry:\n  {section}\n")
        service = Process(tmp_path, "authz", "serve", "authz", "--listen", "unix:a.sock", plant=plant).spawn()
        assert await service.wait() == 2
    assert advice in service.log.read_text() and "capgate.yaml:" in service.log.read_text()


async def test_the_probes_answer_while_the_event_loop_is_stuck():
    # Not at the top: the process that plants `without_the_extra` imports this module.
    from authz.telemetry.monitor import Monitor

    monitor = Monitor("127.0.0.1", 0)
    try:
        # This client blocks the loop until it has its answers.
        with httpx2.Client(base_url=f"http://127.0.0.1:{monitor.port}", trust_env=False, timeout=60) as client:
            statuses = [client.get(path).status_code for path in ("/healthz", "/readyz", "/metrics", "/other")]
    finally:
        monitor.stop()
    assert statuses == [200, 503, 200, 404]
