import http.client
import re
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.async_api import expect

from authz.client.wire import timestamp
from authz.v1 import operator_pb2 as pb
from capgate.console.chart import SPANS, chart_of
from tests.operator.browser import running_console
from tests.operator.desk import CONFIG, ask, ask_export, desk_session, exports_to

MARKUP = "<img src=x onerror=\"document.title='owned'\"><b>bold</b></pre>{{ 7 * 7 }}"
PAGES = ("", "sessions", "activity", "audit", "audit?kind=all", "keys")


class Visitor:
    """A bare HTTP client that has opened the link."""

    def __init__(self, link):
        self.link, self.home, self.cookie = urlsplit(link), "", ""
        self.entry = self.enter()
        self.home, self.cookie = self.entry.headers["Location"], self.entry.headers["Set-Cookie"].split(";")[0]

    def enter(self):
        return self.request(f"/enter?{self.link.query}")

    def request(self, path, form=None, **headers):
        with closing(http.client.HTTPConnection(self.link.netloc)) as connection:
            target = path if path.startswith("/") else self.home + path
            connection.request(
                "POST" if form else "GET", target, form and urlencode(form), {"Cookie": self.cookie} | headers
            )
            response = connection.getresponse()
            return SimpleNamespace(status=response.status, headers=response.headers, text=response.read().decode())

    def approval_form(self, id):
        page = self.request(f"approvals/{id}").text
        return dict(re.findall(r'name="(csrf|digest)" value="([^"]*)"', page)) | {"action": "approve"}


@pytest.fixture(scope="module")
async def admin(service):
    async with running_console(service.folder / "capgate.yaml") as link:
        yield Visitor(link)


async def test_a_person_approves_rejects_and_revokes_in_a_browser(page, tmp_path):
    async with (
        desk_session(tmp_path) as session,
        running_console(tmp_path / "capgate.yaml") as link,
    ):
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        await page.goto(link)
        home = page.url
        await expect(page.locator("#count")).to_contain_text("No requests")

        # The inbox updates by itself, and the keyboard is enough.
        await ask_export(session, "pat")
        await page.get_by_role("link", name="desk/request_export").press("Enter")
        handbook = (await session.call_tool("read_document", {"path": "public/handbook.txt"})).structured["content"]
        await expect(page.locator("#preview")).to_contain_text(handbook.splitlines()[0])
        assert exports_to(tmp_path, "pat") == 0
        await page.get_by_role("button", name="Approve").press("Enter")
        await expect(page.locator("#state")).to_contain_text("The call ran.")
        assert exports_to(tmp_path, "pat") == 1

        note = {"ticket_id": "T-100", "note": f"{MARKUP}\u202e\x1b\n" + "x" * 500}
        request = f"approvals/{await ask(session, 'add_ticket_note', **note)}"
        for path in (*PAGES, f"sessions/{session.id}", request):
            assert (await page.goto(home + path)).ok
            assert await page.locator("main img, main b:text-is('bold')").count() == 0
            assert await page.evaluate("document.documentElement.scrollWidth") <= 360, path
        shown = await page.locator("#arguments pre").all_inner_texts()
        assert f"{MARKUP}\\u202e\\u001b\\n\n" + "x" * 500 in shown

        # An approval that is not yet spent can be taken back.
        other = note | {"note": "In haste."}
        await page.goto(f"{home}approvals/{await ask(session, 'add_ticket_note', **other)}")
        await page.get_by_role("button", name="Approve").click()
        await page.get_by_role("button", name="Take it back").click()
        await expect(page.locator("#state")).to_contain_text("Rejected by")
        assert (await session.call_tool("add_ticket_note", other)).reason == "approval_rejected"

        # Enter in the reason's field must reject, never approve.
        await page.goto(home + request)
        await page.get_by_label("Reason").fill("Not in those words.")
        await page.keyboard.press("Enter")
        await expect(page.locator("#state")).to_contain_text("Rejected by")
        assert "Not in those words." in (await session.call_tool("add_ticket_note", note)).text

        await page.get_by_role("link", name=session.id).click()
        await page.get_by_text("Revoke this session").click()
        await page.get_by_role("button", name="Revoke now").click()
        await expect(page.locator("h1")).to_contain_text("revoked")
        assert (await session.call_tool("read_document", {"path": "public/handbook.txt"})).reason == "revoked"
        assert complaints == []


async def test_a_console_left_open_does_not_bring_back_the_policy_that_it_started_with(tmp_path):
    async with desk_session(tmp_path) as session, running_console(tmp_path / "capgate.yaml") as link:
        id = await ask_export(session, "pat")
        (tmp_path / "capgate.yaml").write_text(CONFIG.replace('"public/**", ', ""))
        visitor = Visitor(link)

        visitor.request(f"approvals/{id}", visitor.approval_form(id))

        assert exports_to(tmp_path, "pat") == 0
        assert (await session.call_tool("read_document", {"path": "public/handbook.txt"})).effect == "deny"


async def test_the_link_works_once_and_its_cookie_goes_nowhere_else(admin):
    again = admin.enter()

    assert (again.status, again.headers["Set-Cookie"]) == (403, None)
    assert not any(admin.home in admin.request(path, Cookie="").text for path in ("/", "/enter", "/static/none"))
    assert len(admin.home) > 16
    assert {"HttpOnly", "SameSite=lax", f"Path={admin.home}"} <= set(admin.entry.headers["Set-Cookie"].split("; "))


async def test_every_page_needs_the_cookie_and_carries_the_policy(admin):
    for path in PAGES:
        served, refused = admin.request(path), admin.request(path, Cookie="capgate=guess")

        assert (served.status, refused.status) == (200, 403)
        for response in (served, refused):
            policy = response.headers["Content-Security-Policy"]
            assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


@pytest.mark.parametrize(
    ("fields", "headers", "status"),
    [
        ({}, {}, 303),
        ({"csrf": ""}, {}, 403),
        ({"csrf": "gü€ss"}, {}, 403),
        ({}, {"Origin": "http://127.0.0.1:1"}, 403),
        ({}, {"Origin": "null"}, 403),
        ({}, {"Host": "rebound.example"}, 400),
        ({}, {"Cookie": ""}, 403),
        ({"digest": "0" * 64}, {}, 409),
        ({"action": "run"}, {}, 400),
        ({"reason": "x" * 70_000}, {}, 413),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else None,
)
async def test_only_the_consoles_own_form_approves(service, admin, fields, headers, status):
    id = await service.ask("notes/send")

    response = admin.request(f"approvals/{id}", admin.approval_form(id) | fields, **headers)

    assert response.status == status
    assert list((await service.authz.approval(id)).approved_by) == (["ada"] if status == 303 else [])


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("approvals/a-none", 404, "a-none"),
        ("nowhere", 404, "no such page"),
        ("audit?since=<b>yesterday", 400, "&lt;b&gt;yesterday&#34; is not a time"),
        ("audit?effect=maybe", 400, "maybe"),
    ],
)
async def test_a_mistake_gets_a_page_that_says_so(admin, path, status, message):
    response = admin.request(path)

    assert response.status == status
    assert message in response.text


async def test_the_audit_search_filters(service, admin):
    for principal in ("found", "passed-over"):
        await service.authz.check(await service.authz.mint(sub=principal), "notes/read", {})

    page = admin.request("audit?principal=found&effect=allow&since=1h").text

    assert "notes/read" in page
    assert "passed-over" not in page


async def test_an_approver_gets_the_inbox_and_a_session_but_not_the_log(service):
    id = await service.ask("notes/send", sid="s/odd ?id")
    async with running_console(service.credential("bob", "approver")) as link:
        bob = Visitor(link)

        assert "Audit" not in bob.request("").text
        assert bob.request("audit").status == 403
        session = bob.request(re.search(r'href="([^"]*/sessions/[^"]*)"', bob.request(f"approvals/{id}").text)[1])
        assert "timeline is left out" in session.text
        assert "Revoke" not in session.text
        assert bob.request(f"approvals/{id}", bob.approval_form(id)).status == 303
    assert (await service.authz.approval(id)).approved_by == ["bob"]


@pytest.mark.parametrize(("allowed", "top"), [(0, 2), (9, 10), (10, 20), (130, 200)])
def test_the_chart_has_every_bucket_under_a_round_top(allowed, top):
    span = SPANS["1h"]
    start = span.start(7230)

    chart = chart_of(span, start, [pb.DecisionCount(start=timestamp(7200), allowed=allowed, denied=1)])

    assert (len(chart.bars), chart.bars[-1].label, chart.top) == (60, "02:00", top)
    assert chart.bars[-1].counts == chart.totals == {"allow": allowed, "pending": 0, "deny": 1}
