"""Each reference page with commands is followed to its end. reader.py says how, and exceptions.py what is left out."""

import json
import re

import httpx2
import pytest
import yaml
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.manual.exceptions import NOT_RUN, steps_to_run
from tests.manual.pages import PAGES, blocks, steps
from tests.support.cli import capgate
from tests.support.programs import NODE_PEERS, node_package, program

FOLLOWED = {page for page in PAGES if "/guides/" in page}  # test_guides.py follows these.
TWO_TIERS = """
version: 1
grant: {profile: support}
cases:
  - {name: small, call: billing/refund, args: {invoice: I-1, amount: 100}, expect: allow}
  - name: the manager alone
    steps:
      - &medium {call: billing/refund, args: {invoice: I-1, amount: 1000}, expect: pending}
      - {approve: fay, groups: [finance], expect: deny}
      - {approve: mia}
      - {<<: *medium, expect: allow}
  - name: finance is not enough
    steps:
      - &large {call: billing/refund, args: {invoice: I-1, amount: 1001}, expect: pending}
      - {approve: fay, groups: [finance]}
      - {approve: fred, groups: [finance]}
      - *large
  - name: the manager and two from finance
    steps:
      - *large
      - {approve: mia}
      - *large
      - {approve: fay, groups: [finance]}
      - *large
      - {approve: fred, groups: [finance]}
      - {<<: *large, expect: allow}
"""


def follows(page):
    FOLLOWED.add(page)
    return pytest.mark.parametrize("page", [page])


def first_block(page, language):
    return next(text for its_language, text in blocks(PAGES[page]) if its_language == language)


def test_the_recipe_for_two_tiers_of_approval(tmp_path):
    config = yaml.safe_load(first_block("docs/approvals.md", "yaml"))
    config |= {"version": 1, "servers": {"billing": {"python": "billing.py:guard"}}}
    config["principals"] = {"user": {"manager": "mia"}}
    (tmp_path / "capgate.yaml").write_text(json.dumps(config))
    (tmp_path / "capgate.test.yaml").write_text(TWO_TIERS)
    (tmp_path / "billing.py").write_text(first_block("docs/tool-authors.md", "python"))
    capgate(tmp_path, "pin", "--yes")
    capgate(tmp_path, "policy", "check", "--strict")
    assert "4 cases, 0 failed" in capgate(tmp_path, "policy", "test", "--strict").stdout


@follows("docs/audit.md")
def test_audit(at_desk):
    assert "holds all that the checkpoint vouches for" in at_desk.run("capgate audit verify")
    assert "private/plan.txt" in (at_desk.folder / "feed.jsonl").read_text()
    at_desk.run("capgate audit erase", ("[y/N]", "y\n"))


@follows("docs/deployment.md")
def test_deployment(reader):
    program("git"), program("openssl")
    reader.enter_clone()
    reader.aside("git init --quiet && git add --all")
    reader.run("echo")
    reader.enter_clone()
    reader.run("deploy/make-certs.sh")
    assert reader.aside("git ls-files --others --exclude-standard") == ""

    assert "made for other hosts" in reader.aside("deploy/make-certs.sh pki tools.capgate authz-0.authz", status=2)
    assert "nothing is overwritten" in reader.aside("deploy/one-host.sh pki", status=2)


@follows("docs/sessions.md")
def test_sessions(at_desk):
    assert "allowed=1" in at_desk.run("import asyncio")


@follows("docs/tool-authors.md")
async def test_the_tool_server_in_node(reader):
    """tests/tool_server/test_tool_authors.py makes calls to the page's Python example."""
    node_package("@grpc/grpc-js")
    reader.run("capgate pin")
    reader.enter_clone()
    (reader.folder / "examples/node-tool-server/node_modules").symlink_to(NODE_PEERS / "node_modules")
    reader.start("capgate serve authz").wait_for("listening")
    url = f"http://127.0.0.1:{reader.stand_ins['8080']}/mcp"
    reader.start("node server.mjs").wait_for(url)
    bearer = {"Authorization": f"Bearer {reader.run('capgate token mint').strip()}"}
    async with (
        httpx2.AsyncClient(headers=bearer, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        assert (await client.call_tool("read_order", {"order": "O-1"})).meta["capgate/decision"]["reason"] == "allowed"


@pytest.mark.parametrize("page", [page for page in PAGES if page not in FOLLOWED and steps_to_run(page)])
def test_a_page_that_needs_only_the_desk(at_desk):
    at_desk.finish()


@pytest.mark.parametrize("page", NOT_RUN)
def test_no_exception_has_outlived_its_step(page):
    texts = [step.text for step in steps(PAGES[page])]
    assert [start for start in NOT_RUN[page] if not any(text.startswith(start) for text in texts)] == []


@pytest.mark.parametrize("page", PAGES)
def test_no_command_hides_in_a_block_of_another_kind(page):
    assert 2 * len(blocks(PAGES[page])) == PAGES[page].count("```")
    for language, text in blocks(PAGES[page]):
        assert language in ("sh", "console", "python", "yaml", "json", "ts", "hcl", "text", "")
        assert language in ("sh", "console") or not re.search(r"^(\$|capgate) ", text, re.MULTILINE)
