"""Each guide is followed to its end, against real processes. reader.py says how, and exceptions.py what is left out."""

import asyncio
import json
import re
import ssl

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.faults.desk import desk_rows
from tests.manual.terminal import CTRL_C
from tests.support.browser import chromium, phone_page
from tests.support.model import ScriptedModel
from tests.support.programs import NODE_PEERS, node_package, path_with_node_package, program
from tests.support.waiting import eventually

PROMPT = "[q]uit: "
FILE_SERVER = "@modelcontextprotocol/server-filesystem"


def follows(guide):
    return pytest.mark.parametrize("page", [f"docs/guides/{guide}.md"])


def install(reader, package):
    reader.environment["PATH"] = path_with_node_package(package, reader.home / "node-bin", reader.environment["PATH"])


def reason_of(result):
    return result.meta["capgate/decision"]["reason"]


async def approve_as_manager(url):
    async with chromium() as browser:
        page = await phone_page(browser)
        await page.goto(url)
        await page.get_by_role("button", name="manager", exact=True).click()
        await page.locator("a[href*='approvals/a-']").first.click()
        await page.get_by_role("button", name="Approve").click()
        await page.get_by_text("manager@corp.example").first.wait_for()


async def call_throughout_the_rotation(reader):
    """The order is not the session's, so each call is denied for that alone and spends nothing from the day's cap."""
    bearer = {"Authorization": f"Bearer {(reader.folder / 'agent/session/token').read_text().strip()}"}
    trusted = ssl.create_default_context(cafile=reader.folder / "agent/certs/ca.pem")
    url = f"https://127.0.0.1:{reader.stand_ins['8443']}/mcp"
    async with (
        httpx2.AsyncClient(headers=bearer, verify=trusted, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        rotating = asyncio.create_task(asyncio.to_thread(reader.run, "capgate keys rotate"))
        while not rotating.done():
            assert reason_of(await client.call_tool("refund", {"order": "O-2", "amount": 1})) == "ticket_out_of_scope"
            await asyncio.sleep(0.05)
        assert "verifies until its last token has expired" in await rotating
        assert reason_of(await client.call_tool("refund", {"order": "O-100", "amount": 1})) == "allowed"


@follows("company")
@pytest.mark.timeout(600)
async def test_company(reader):
    program("curl"), program("chromium"), node_package("oidc-provider")
    reader.enter_clone()
    (reader.folder / "examples/refunds/node_modules").symlink_to(NODE_PEERS / "node_modules")
    reader.reach("cat refunds.jsonl")
    ledger = reader.folder / "refunds.jsonl"
    assert "300" not in ledger.read_text()
    await approve_as_manager(f"http://127.0.0.1:{reader.stand_ins['4003']}")
    await eventually(lambda: "300" in ledger.read_text())
    assert "approved" in reader.run("capgate audit list")
    await call_throughout_the_rotation(reader)


@follows("coding-agent")
async def test_coding_agent(reader):
    program("bwrap")
    install(reader, "@earendil-works/pi-coding-agent")
    reader.reach("capgate run --profile coding --agent pi")
    with ScriptedModel([("add_ticket_note", {"ticket_id": "T-100", "note": "On its way."})], "Done.") as model:
        with (reader.folder / "capgate.yaml").open("a") as config:
            config.write(f"model: {json.dumps(model.section(api='anthropic'))}\n")
        agent = reader.start("capgate run")
        watch = reader.start_aside("capgate approvals watch").wait_for(PROMPT, "a\n")
        assert "1 allowed" in agent.wait()
    watch.wait_for("Approved by", CTRL_C).wait()
    assert ("On its way.",) in desk_rows(reader.folder / ".capgate", "SELECT note FROM notes")


@follows("desktop-client")
async def test_desktop_client(reader):
    install(reader, FILE_SERVER)
    printed = reader.run("capgate init --from")
    todo = reader.home / "practice/project/todo.txt"
    reader.reach("capgate approvals watch")
    guard, reader.folder = reader.folder, reader.home
    watch = reader.start("capgate approvals watch")
    reader.folder = guard
    trying = asyncio.create_task(asyncio.to_thread(reader.run, "python try.py"))
    await asyncio.to_thread(watch.wait_for, PROMPT)
    assert todo.read_text() == "Buy milk.\n"
    watch.wait_for(PROMPT, "a\n")
    await trying
    watch.wait_for("Approved by", CTRL_C).wait()

    entry = json.loads(re.search(r"^{.*^}", printed, re.DOTALL | re.MULTILINE)[0])["mcpServers"]["capgate"]
    server = StdioServerParameters(command=entry["command"], args=entry["args"], env=entry["env"], cwd="/")
    async with Client(server) as client:
        assert (await client.call_tool("read_text_file", {"path": str(todo)})).content[0].text == "Buy bread."


@follows("writing-a-policy")
def test_writing_a_policy(reader):
    install(reader, FILE_SERVER)
    reader.run("python try.py")
    project = reader.folder / "project"
    assert list(project.rglob("*.md")) == [project / "notes/plan.md"]


@follows("incident")
@pytest.mark.timeout(600)
def test_incident(reader):
    program("curl")
    reader.enter_clone()
    reader.run("capgate revoke --session")
    reader.run("python agent/agent.py", status=1)
    reader.run("capgate revoke --principal")
    assert "private/customer-secrets.txt" in (reader.folder / "rogue-session.jsonl").read_text()
    reader.run("capgate token mint", status=1)

    assert not re.search("next|active|retiring", reader.run("capgate keys list --issuer"))
    assert "certificate was revoked" in reader.aside("capgate keys list --config launcher/capgate.yaml", status=1)
    assert "holds all that the checkpoint vouches for" in reader.run("capgate audit verify")
