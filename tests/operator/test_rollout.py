"""Approving for the session and `mode: observe`, in the commands, a notification and the console."""

import asyncio
import json
import shlex
import sys
from asyncio.subprocess import PIPE

import pytest
from click.testing import CliRunner
from playwright.async_api import expect

from authz.client.policy import apply_policy
from capgate.cli import cli
from tests.authz.deciding import from_yaml
from tests.operator.browser import running_console
from tests.operator.service import PINS, running_service
from tests.support.cli import FORKED_CAPGATE
from tests.support.waiting import eventually

SECTIONS = from_yaml("""
profiles:
  support: {tools: {notes/send: {approval: {reuse: session}}}}
  trial: {mode: observe, other_tools: observe, tools: {notes/send: {approval: required}}}
""")
SAVE_STDIN = "import sys; open(sys.argv[1], 'a').write(sys.stdin.read())"


@pytest.fixture(scope="module")
async def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rollout")
    async with running_service(folder, notify={"command": [sys.executable, "-c", SAVE_STDIN, "by-authz"]}) as service:
        await apply_policy(service.authz.connection, service.authz.config, PINS, SECTIONS)
        yield service


async def run(service, *arguments):
    command = ["--config", str(service.folder / "capgate.yaml"), *arguments]
    result = await asyncio.to_thread(CliRunner().invoke, cli, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


async def send(service, token, text):
    return await service.authz.check(token, "notes/send", {"text": text})


async def test_the_commands_approve_for_the_session_show_it_and_take_it_back(service):
    token = await service.authz.mint(sid="s-commands")
    id = (await send(service, token, "one")).approval
    assert "It is approved for the session" in await run(service, "approvals", "approve", id, "--for-session", "--yes")
    assert [(await send(service, token, text)).reason for text in ("one", "two")] == ["approved", "approved"]
    assert f"notes/send ({id})" in await run(service, "sessions", "show", "s-commands")
    assert "ada took it back" in await run(service, "approvals", "reject", id)
    await run(service, "approvals", "reject", (await send(service, token, "three")).approval)


async def test_an_approval_for_the_session_is_never_described_as_one_for_a_single_call(service):
    token = await service.authz.mint(sid="s-words")
    id = (await send(service, token, "one")).approval
    assert "once" not in (await run(service, "approvals", "approve", id, "--for-session", "--yes")).splitlines()[-1]
    await send(service, token, "one")
    assert f"{id}  for-session" in await run(service, "approvals", "list", "--session", "s-words")
    assert (await run(service, "approvals", "reject", id)).startswith("Its approval for the session has ended.")
    assert f"{id}  spent" in await run(service, "approvals", "list", "--session", "s-words")


async def test_a_request_is_notified_without_the_agents_text_and_watch_approves_it_for_the_session(service):
    config = service.credential("bob", "approver", notify={"command": [sys.executable, "-c", SAVE_STDIN, "by-watch"]})
    token = await service.authz.mint(sub="$(id) <b>")
    id = (await send(service, token, "the agent's words")).approval
    watch = await asyncio.create_subprocess_exec(
        *FORKED_CAPGATE, "--config", config, "approvals", "watch", stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    await watch.stderr.readuntil(b"[f]or the session")
    for path in (service.folder / "by-authz", service.folder / "by-watch"):
        await eventually(lambda path=path: path.exists() and id in path.read_text())
        assert json.loads(path.read_text().splitlines()[-1])["approval"]["principal"] == "$(id) <b>"
        assert "agent's words" not in path.read_text()
    texts = [
        json.loads((service.folder / name).read_text().splitlines()[-1])["text"] for name in ("by-authz", "by-watch")
    ]
    assert [shlex.split(text.partition(id)[2]) for text in texts] == [[], ["--config", str(config)]]
    watch.stdin.write(b"f\n")
    await watch.stdout.readuntil(b"It is approved for the session")
    watch.terminate()
    await watch.communicate()
    assert (await send(service, token, "more")).reason == "approved"


async def test_observing_shows_in_the_answer_the_commands_and_the_doctor(service):
    token = await service.authz.mint("trial", sid="s-trial")
    assert (await send(service, token, "one")).reason == "observed"
    assert "trial (observe)" in await run(service, "sessions", "list")
    assert "if enforced: pending (approval_required)" in await run(service, "sessions", "show", "s-trial")
    report = await run(service, "policy", "observed", "--profile", "trial")
    assert "pending: profiles.trial.tools.notes/send.approval (approval_required), 1 call" in report
    assert "deny or hold run: trial." in " ".join((await run(service, "doctor", "--json")).split())


async def test_the_console_approves_for_the_session_takes_it_back_and_marks_what_is_observed(service, new_page):
    token = await service.authz.mint()
    id = (await send(service, token, "one")).approval
    await send(service, await service.authz.mint("trial"), "one")
    async with running_console(service.folder / "capgate.yaml") as link:
        page = await new_page()
        await page.goto(link)
        home = page.url
        await page.click(f"#pending-link-{id}")
        await page.get_by_role("button", name="Approve for the session").click()
        await expect(page.locator("#state")).to_contain_text("It is approved for the session")
        assert [(await send(service, token, text)).reason for text in ("one", "two")] == ["approved", "approved"]
        await page.reload()
        await page.get_by_role("button", name="Take it back").click()
        await expect(page.locator("#state")).to_contain_text("ada took it back")
        assert (await send(service, token, "three")).effect == "pending"
        await page.goto(f"{home}sessions")
        await page.locator("tr:has([data-word=observe]) a").first.click()
        await expect(page.locator("#mode")).to_contain_text("not enforced")
