"""examples/refunds, started by its one command and used in a phone's browser."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.async_api import expect

from tests.support.browser import chromium, phone_page
from tests.support.cli import capgate, capgate_json
from tests.support.programs import NODE_PEERS, ROOT, free_port, node_package, program
from tests.support.waiting import eventually

LEFTOVERS = shutil.ignore_patterns("node_modules", ".capgate", "*.env", "*.jsonl", "*.lock", "authz.sock*")


@pytest.fixture
def example(tmp_path_factory):
    node_package("oidc-provider")
    folder = shutil.copytree(ROOT / "examples/refunds", tmp_path_factory.mktemp("r") / "refunds", ignore=LEFTOVERS)
    ports = set()
    while len(ports) < 6:
        ports.add(str(free_port()))
    ports = dict(zip(map(str, range(4000, 4006)), ports, strict=True))
    for path in folder.iterdir():
        path.write_text(re.sub(r"\b400[0-5]\b", lambda found: ports[found[0]], path.read_text()))
    (folder / "node_modules").symlink_to(NODE_PEERS / "node_modules")
    command = json.loads((folder / "package.json").read_text())["scripts"]["start"].split()
    program(command[0])
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            [helpdesk] = re.findall(r"http://\S+", process.stdout.readline())
            yield SimpleNamespace(folder=folder, helpdesk=helpdesk, tools=f"http://127.0.0.1:{ports['4002']}/mcp")
        finally:
            process.terminate()


def refunds(example):
    ledger = example.folder / "refunds.jsonl"
    rows = map(json.loads, ledger.read_text().splitlines()) if ledger.exists() else ()
    return [(row["amount"], row["by"]) for row in rows]


async def sign_in(page, url, login):
    await page.goto(url)
    await page.get_by_role("button", name=login, exact=True).click()


async def refund(page, amount):
    await page.get_by_label("Amount").fill(str(amount))
    await page.get_by_role("button").click()


async def news(page, text):
    async def has_come():
        await page.reload()
        return await page.get_by_text(text).count()

    await eventually(has_come)


async def test_a_large_refund_waits_for_the_employees_own_manager_and_runs_once_under_her_name(example):
    employees = "employee@corp.example"
    async with chromium() as browser:
        employee, stranger, manager = [await phone_page(browser) for _ in range(3)]
        await sign_in(employee, example.helpdesk, "employee")
        await refund(employee, 50)
        await expect(employee.get_by_text(f"Refunded 50 on O-100 for {employees}")).to_be_visible()

        await refund(employee, 300)
        await news(employee, "To manager@corp.example")
        link = await employee.get_by_role("link", name="Open").get_attribute("href")
        await asyncio.to_thread(capgate, example.folder, "keys", "rotate")

        await sign_in(stranger, link, "other-manager")
        await expect(stranger.get_by_text("There is no request")).to_be_visible()
        await stranger.goto(link.partition("/approvals")[0])
        await expect(stranger.locator("#count")).to_contain_text("No requests")
        assert refunds(example) == [(50, employees)]

        await sign_in(manager, link, "manager")
        await expect(manager.locator("main")).to_contain_text("300")
        assert await manager.evaluate("document.documentElement.scrollWidth") <= 360
        await manager.get_by_role("button", name="Approve").click()
        await news(employee, ": done.")
        assert refunds(example) == [(50, employees), (300, employees)]

        # Her session goes on under the new key, until the day's cap.
        await refund(employee, 100)
        await expect(employee.get_by_text("Refunded 100")).to_be_visible()
        await refund(employee, 100)
        await expect(employee.get_by_text("Denied (budget_exhausted)")).to_be_visible()

    assert [amount for amount, _ in refunds(example)] == [50, 300, 100]
    assert [key["state"] for key in capgate_json(example.folder, "keys", "list")] == ["retiring", "active"]
    assert len(capgate_json(example.folder, "sessions", "list")) == 1
