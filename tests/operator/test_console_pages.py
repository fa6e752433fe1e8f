"""The pages in a browser: each must show the truth, and never leave the approver stuck."""

import asyncio
import json
import re
from types import SimpleNamespace
from urllib.parse import urljoin

import psutil
import pytest
from playwright.async_api import expect

from authz.v1 import operator_pb2 as pb
from tests.operator.browser import Relay, running, running_console
from tests.operator.desk import CONFIG, ask, desk_session
from tests.support.cli import CAPGATE, capgate, capgate_json
from tests.support.waiting import eventually

REPORT = "\u05d3\u05d5\u05d7"
I_WANT, THIS, TO_SEND = (
    "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",
    "\u0627\u06cc\u0646",
    "\u0628\u0641\u0631\u0633\u062a\u0645",
)
LEFT_EDGES = """(element, words) => words.map((word) => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = new Range();
    while (walker.nextNode() && !walker.currentNode.data.includes(word));
    const at = walker.currentNode.data.indexOf(word);
    range.setStart(walker.currentNode, at);
    range.setEnd(walker.currentNode, at + word.length);
    return range.getBoundingClientRect().left;
})"""


@pytest.fixture(scope="module")
async def console(service, browser):
    """Bob's console, as an admin, which reaches authz through a relay."""
    async with Relay(int(service.address.rpartition(":")[2])) as relay:
        config = service.credential("bob", "admin")
        config.write_text(config.read_text().replace(service.address, f"127.0.0.1:{relay.port}"))
        async with running_console(config) as link, await browser.new_context() as context:
            page = await context.new_page()
            await page.goto(link)
            state = await context.storage_state()
            home = page.url
            await page.close()
            yield SimpleNamespace(link=link, home=home, state=state, relay=relay, authz_port=relay.target)


@pytest.fixture
async def page(service, console, new_page):
    """It is signed in, and the inbox is empty."""
    for each in (await service.authz.operator.ListApprovals(pb.ListApprovalsRequest())).approvals:
        if each.may_reject:
            await reject(service, each.id)
    yield await new_page(storage_state=console.state)
    console.relay.switch(console.authz_port)


async def reject(service, id):
    await service.authz.operator.Reject(pb.RejectRequest(id=id))


async def left_to_right(element, *words):
    edges = await element.evaluate(LEFT_EDGES, words)
    return [word for _, word in sorted(zip(edges, words, strict=True))]


async def test_paging_ends_and_the_counts_agree_after_a_burst(service, console, page):
    tokens = [await service.authz.mint(sub="burst") for _ in range(10)]
    await asyncio.gather(*(service.authz.check(tokens[n % 10], "notes/none", {"n": n}) for n in range(500)))
    listed = await asyncio.to_thread(
        capgate_json, service.folder, "audit", "list", "--effect", "deny", "--last", "1000"
    )
    assert len(listed) > 400

    await page.goto(f"{console.home}activity")
    await expect(page.locator(".totals [data-word=deny] b")).to_have_text(str(len(listed)))
    await service.authz.check(await service.authz.mint(), "notes/none", {})
    await page.locator(".totals [data-word=deny]").click()
    shown = []
    while True:
        await expect(page.locator("#count")).to_have_text(re.compile(rf"^{len(shown) + 1} to \d+ of {len(listed)} rec"))
        await page.wait_for_load_state()
        shown += [json.loads(text)["id"] for text in await page.locator(".records pre").all_text_contents()]
        if not await (older := page.get_by_role("link", name="Older records")).count():
            break
        await older.click()

    assert shown[::-1] == [each["id"] for each in listed]


@pytest.mark.parametrize("parts", [(REPORT, "2025"), ("2025", REPORT), (REPORT, THIS), (THIS, REPORT)], ids=ascii)
async def test_the_parts_of_a_path_are_drawn_in_their_true_order(service, console, page, parts):
    id = await service.ask("notes/send", f"drafts/{parts[0]}/{parts[1]}.txt")

    for path, selector in ((f"approvals/{id}", "#arguments pre"), ("", "#waiting code"), ("audit", ".records code")):
        await page.goto(console.home + path)
        assert await left_to_right(page.locator(selector).first, *parts) == list(parts), path


async def test_right_to_left_prose_reads_in_order(service, console, page):
    await page.goto(f"{console.home}approvals/{await service.ask('notes/send', f'{I_WANT} {THIS} PDF {TO_SEND}')}")
    words = [*I_WANT.split("\u200c"), THIS, "PDF", TO_SEND]

    assert await left_to_right(page.locator("#arguments pre"), *words) == words[::-1]
    await expect(page.get_by_title("U+200C")).to_be_visible()


async def test_the_terminal_tells_the_paths_apart_and_keeps_prose_whole(service):
    id = await service.ask("notes/send", f"drafts/{REPORT}/2025.txt\n{I_WANT} {THIS}")

    shown, listed = (capgate(service.folder, "approvals", *command).stdout for command in (["show", id], ["list"]))

    spelt_out = r"drafts/\u05d3\u05d5\u05d7/2025.txt"
    assert f'(in order: "{spelt_out}' in shown and spelt_out in listed
    assert f'"{I_WANT} {THIS}"' in shown and "U+200C after character 2" in shown


async def test_rows_show_what_sets_them_apart_and_stay_put(service, console, page):
    ids = [await service.ask("notes/send", f"{'same ' * 40}to-{n}@partner.example{' same' * 40}") for n in range(10)]
    await page.goto(console.home)
    rows = page.locator("#waiting li")

    async def places():
        return [await rows.nth(n).bounding_box() for n in range(10)]

    assert all(f"to-{n}@" in text for n, text in enumerate(await rows.all_inner_texts()))
    assert await page.locator("#waiting a").evaluate_all("all => all.every((a) => a.scrollWidth <= a.clientWidth)")
    before = await places()
    await reject(service, ids[0])
    await service.ask("notes/send", "new")
    await expect(rows).to_have_count(11)
    await expect(rows.first).to_contain_text("No longer waiting")
    assert await places() == before


@pytest.mark.parametrize("comes_back", [True, False])
async def test_a_reply_from_authz_is_lost(service, console, page, comes_back):
    id = await service.ask("notes/send")
    await page.route("**/approvals/*", lambda route: route.abort() if is_refresh(route) else route.continue_())
    await page.goto(f"{console.home}approvals/{id}")

    async def is_approved():
        return (await service.authz.approval(id)).approved_by == ["bob"]

    console.relay.loses_replies = True
    await page.get_by_role("button", name="Approve").click()
    await eventually(is_approved)
    console.relay.switch(console.authz_port if comes_back else None)

    if not comes_back:
        await expect(page.locator("#outcome")).to_contain_text("It is not known whether your decision")
        console.relay.switch(console.authz_port)
        await page.get_by_role("link", name="See how it stands").click()
    await expect(page.locator("#state")).to_contain_text("Approved by bob")
    await expect(page.locator("#outcome")).to_be_hidden()


def is_refresh(route):
    return "capgate-refresh" in route.request.headers


async def test_a_reply_from_the_console_is_lost(service, console, page):
    async def lose_the_reply(route):
        if route.request.method == "POST":
            await route.fetch()
            await route.abort("connectionreset")
        else:
            await route.continue_()

    await page.goto(f"{console.home}approvals/{await service.ask('notes/send')}")
    await page.route("**/approvals/*", lose_the_reply)

    await page.get_by_role("button", name="Approve").click()

    await expect(page.locator("#outcome")).to_contain_text("it is not known whether that was done. See how it stands")
    await expect(page.locator("#state")).to_contain_text("Approved by bob")


async def test_an_open_page_follows_the_votes_and_offers_only_what_works(service, console, page):
    id = await service.ask("notes/wipe")
    await page.goto(f"{console.home}approvals/{id}")
    await expect(page.locator("#facts")).to_contain_text("0 of 2")
    await page.get_by_label("Reason").fill("Half a thought")

    await service.authz.approve(id)
    await expect(page.locator("#state")).to_contain_text("Approved by ada so far (1 of 2)")
    await expect(page.get_by_label("Reason")).to_have_value("Half a thought")
    await reject(service, id)
    await expect(page.locator("#state")).to_contain_text("Rejected by ada")
    await expect(page.locator("main button")).to_have_count(0)

    await page.goto(f"{console.home}approvals/{await service.ask('notes/wipe', sub='bob')}")
    assert await page.locator("main button").all_inner_texts() == ["Reject"]
    await expect(page.locator("#state")).to_contain_text("someone other than its principal")


async def test_recently_decided_is_in_the_order_of_decision(service, console, page):
    ids = [await service.ask("notes/send", f"number {n}") for n in range(30)]
    for id in [*ids[15:], *ids[:15]]:
        await reject(service, id)

    await page.goto(console.home)

    assert (await page.locator("#recent code").all_inner_texts())[:15] == [f"number {n}" for n in range(14, -1, -1)]


async def test_counts_cuts_and_redactions_say_what_they_are(service, console, page):
    token = await service.authz.mint(sid="s-long")
    await asyncio.gather(*(service.authz.check(token, "notes/read", {"text": str(n)}) for n in range(250)))
    await service.authz.check(token, "notes/lock", {"text": "the password"})
    await asyncio.sleep(0.01)
    id = (await service.authz.check(token, "notes/send", {})).approval

    await page.goto(f"{console.home}approvals/{id}")
    await expect(page.get_by_text("the last 20 of 251 calls")).to_be_visible()
    await expect(page.locator(".records summary").last).to_contain_text('{"text": "(redacted)"}')
    await page.get_by_role("link", name="s-long").click()
    await expect(page.locator(".lead")).to_contain_text("2 waiting")
    await expect(page.get_by_text(re.compile("the last 200 of 25. records"))).to_be_visible()
    await page.get_by_text("Revoke this session").click()
    await page.get_by_role("button", name="Revoke now").click()
    await expect(page.locator(".lead")).to_contain_text("0 waiting")


async def test_three_keys_decide_a_request_and_reach_the_next(service, console, page):
    ids = [await service.ask("notes/send", str(n)) for n in range(3)]
    await page.goto(f"{console.home}approvals/{ids[0]}#call")

    for _ in ids:
        await expect(page.locator("#call")).to_be_focused()
        await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")
        await expect(page.locator("#next")).to_be_focused()
        await page.keyboard.press("Enter")

    await expect(page.locator("#count")).to_contain_text("No requests")
    assert [(await service.authz.approval(id)).approved_by for id in ids] == [["bob"]] * 3


async def test_an_edit_is_a_diff_beside_its_exact_arguments(service, console, page):
    edit = {"oldText": "keep\nlimit = 5\n", "newText": "keep\nlimit = <b>500</b>\u202e\n"}
    id = (await service.authz.check(await service.authz.mint(), "notes/send", {"edits": [edit]})).approval

    await page.goto(f"{console.home}approvals/{id}")
    terminal = capgate(service.folder, "approvals", "show", id).stdout

    await expect(page.locator(".diff del pre")).to_have_text(r"limit = 5\n")
    await expect(page.locator(".diff ins pre")).to_have_text(r"limit = <b>500</b>\u202e\n")
    assert json.loads(await page.locator("#arguments pre").text_content()) == [edit]
    assert '  "keep\\n"\n  - "limit = 5\\n"\n  + "limit = <b>500</b>\\u202e\\n"' in terminal
    assert '"oldText"' in terminal


async def test_the_signed_in_browser_gets_back_in_and_no_other_does(console, page, new_page):
    for url in (console.link, urljoin(console.home, "/")):
        await page.goto(url, wait_until="commit")
        await expect(page.locator("h1")).to_have_text("Inbox")
    for url in (console.link, console.home):
        chat = {"content_type": "text/html", "body": f'<a href="{url}">Open</a>'}
        await page.route("http://localhost/chat", lambda route, _, chat=chat: route.fulfill(**chat))
        await page.goto("http://localhost/chat")
        await page.get_by_text("Open").click()
        await expect(page.locator("h1")).to_have_text("Inbox")

    await (stranger := await new_page()).goto(console.link)
    await expect(stranger.locator("h1")).to_have_text("Not signed in")


async def test_a_page_that_was_loaded_during_an_outage_recovers(console, page):
    console.relay.switch(None)
    await page.goto(console.home)
    await expect(page.locator("h1")).to_have_text("Service unavailable")

    console.relay.switch(console.authz_port)

    await expect(page.locator("h1")).to_have_text("Inbox")


async def test_embedded_authz_is_started_again_and_an_open_page_sees_its_request_expire(new_page, tmp_path):
    page, config = await new_page(), CONFIG.replace("approval: required", "approval: {expires: 6s}")
    async with (
        desk_session(tmp_path, config) as session,
        running("console", "--config", tmp_path / "capgate.yaml", command=CAPGATE) as own,
    ):
        await page.goto((await own.stdout.readline()).decode())
        [authz] = psutil.Process(own.pid).children()
        authz.kill()
        id = await ask(session, "add_ticket_note", ticket_id="T-100", note="Soon gone.")

        address = f"{page.url}approvals/{id}"

        async def is_back():
            return (await page.goto(address)).ok

        await eventually(is_back)

        await expect(page.locator("#state")).to_contain_text("It expired")
        await expect(page.locator("main button")).to_have_count(0)
