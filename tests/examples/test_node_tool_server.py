"""examples/node-tool-server, against `serve authz` over mutual TLS."""

import json
import shutil
import subprocess
from contextlib import ExitStack, asynccontextmanager, contextmanager
from types import SimpleNamespace

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.examples.support import decision_of
from tests.support.cli import CAPGATE, capgate, capgate_json
from tests.support.programs import NODE_PEERS, ROOT, free_port, node_package

REFUND = ("refund", {"order": "O-1", "amount": 5})
# A second profile, whose rule needs the tool server to report a result.
CAREFUL = """
  careful:
    tools:
      orders/read_order: {}
      orders/refund:
        args: {order: {seen_in: {tool: orders/read_order, field: order}}, amount: any}
"""


@contextmanager
def running(command, folder, **options):
    with subprocess.Popen(command, cwd=folder, text=True, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def node_server(folder, address, *options):
    command = ["node", "server.mjs", "--port", "0", "--address", address, *options]
    with running(command, folder, stdout=subprocess.PIPE) as process:
        yield process.stdout.readline().strip()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    node_package("@grpc/grpc-js")
    root, address = tmp_path_factory.mktemp("node"), f"127.0.0.1:{free_port()}"
    leftovers = shutil.ignore_patterns("node_modules", "certs", ".capgate", "*.jsonl", "*.lock")
    folder = shutil.copytree(ROOT / "examples/node-tool-server", root / "examples/server", ignore=leftovers)
    shutil.copytree(ROOT / "protos", root / "protos")
    (folder / "node_modules").symlink_to(NODE_PEERS / "node_modules")
    (folder / "refunds.jsonl").touch()
    for name, more in (("authz.yaml", ""), ("capgate.yaml", CAREFUL)):
        (folder / name).write_text((folder / name).read_text().replace("127.0.0.1:7443", address) + more)
    for command in ("init", "issue authz --host 127.0.0.1", "issue admin me", "issue tool-server orders"):
        capgate(folder, "certs", *command.split())
    capgate(folder, "pin", "--yes")
    with ExitStack() as stack:
        command = [*CAPGATE, "serve", "authz", "--config", "authz.yaml"]
        authz = stack.enter_context(running(command, folder, stderr=subprocess.PIPE))
        assert any("listening" in line for line in authz.stderr)
        capgate(folder, "policy", "apply")
        url = stack.enter_context(node_server(folder, address))
        yield SimpleNamespace(folder=folder, address=address, url=url, token=mint(folder, "support"))


def mint(folder, profile):
    grant = ["--profile", profile, "--principal", "alice", "--context", "customer=C-1001", "--ttl", "5m"]
    return capgate(folder, "token", "mint", *grant).stdout.strip()


@asynccontextmanager
async def connected(url, token):
    async with (
        httpx2.AsyncClient(headers={"authorization": f"Bearer {token}"}, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), cache=None) as client,
    ):
        yield client


def refunds(site):
    return [json.loads(line) for line in (site.folder / "refunds.jsonl").read_text().splitlines()]


async def refusal(site, tool, arguments, url=None, token=None):
    before = refunds(site)
    async with connected(url or site.url, token or site.token) as client:
        result = await client.call_tool(tool, arguments)
    assert result.is_error
    assert "nothing was done" in result.content[0].text
    assert refunds(site) == before
    return decision_of(result)


async def test_allowed_calls_run_and_their_outcomes_reach_the_log(site):
    before, ledger = refunds(site), site.folder / "refunds.jsonl"
    async with connected(site.url, site.token) as client:
        assert sorted(tool.name for tool in (await client.list_tools()).tools) == ["read_order", "refund"]
        done = await client.call_tool(*REFUND)
        assert refunds(site) == [*before, {"order": "O-1", "customer": "C-1001", "amount": 5}]
        kept = ledger.rename(ledger.with_suffix(".kept"))
        ledger.mkdir()  # The tool can no longer write.
        failed = await client.call_tool(*REFUND)
        ledger.rmdir()
        kept.rename(ledger)
    assert (done.is_error, failed.is_error) == (False, True)
    outcomes = {record["id"]: record["outcome"] for record in capgate_json(site.folder, "audit", "list")}
    assert [outcomes[result.meta["capgate/decision"]["id"]] for result in (done, failed)] == ["done", "failed"]


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("refund", {"order": "O-2", "amount": 5}, ("deny", "condition_failed")),
        ("refund", {"order": "O-9", "amount": 5}, ("deny", "condition_failed")),
        ("refund", {"order": "O-1", "amount": 5001}, ("deny", "argument_not_allowed")),
        ("refund", {"order": "O-1", "amount": "5"}, ("deny", "invalid_arguments")),
        ("refund", {"order": "O-1", "amount": 500}, ("pending", "approval_required")),
        ("constructor", {}, ("deny", "tool_not_granted")),
    ],
)
async def test_a_refused_call_does_not_run(tool, arguments, expected, site):
    assert await refusal(site, tool, arguments) == expected


async def test_a_call_needs_a_valid_token(site):
    assert httpx2.post(site.url, json={}, trust_env=False).status_code == 401
    assert await refusal(site, *REFUND, token=site.token[:-8] + "A" * 8) == ("deny", "token_invalid")


async def test_a_result_that_a_rule_reads_is_reported(site):
    token = mint(site.folder, "careful")
    assert await refusal(site, *REFUND, token=token) == ("deny", "argument_not_allowed")
    async with connected(site.url, token) as client:
        await client.call_tool("read_order", {"order": "O-1"})
        assert decision_of(await client.call_tool(*REFUND)) == ("allow", "allowed")


async def test_invariant_fail_closed_with_a_certificate_of_another_role(site):
    credential = ["--cert", "certs/admin-me.pem", "--key", "certs/admin-me.key"]
    with node_server(site.folder, site.address, *credential) as url:
        assert await refusal(site, *REFUND, url=url) == ("deny", "unavailable")


async def test_invariant_fail_closed_when_authz_is_away(site):
    with node_server(site.folder, f"unix:{site.folder}/nobody.sock") as url:
        assert await refusal(site, *REFUND, url=url) == ("deny", "unavailable")
