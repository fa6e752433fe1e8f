"""`capgate serve console`: two replicas behind one address and a path prefix, with a real provider and browser."""

import asyncio
import re
import uuid
from contextlib import AsyncExitStack
from types import SimpleNamespace

import httpx2
import pytest
from playwright.async_api import expect
from starlette.requests import Request
from starlette.responses import Response

from authz.v1 import operator_pb2 as pb
from capgate.console.cookies import SealedCookies
from tests.operator.browser import Relay, running
from tests.operator.service import running_service
from tests.support.cli import capgate
from tests.support.oidc import PEOPLE, SECRET, client, person, running_provider
from tests.support.programs import free_port
from tests.support.waiting import eventually

MANY_GROUPS = person("joiner", "team-leads", *(str(uuid.uuid5(uuid.NAMESPACE_OID, str(n))) for n in range(200)))
PERSIAN = "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645"
REASON = f"⚠️ Not\u00a0yet: {PERSIAN}"


async def get(port, path, **options):
    async with httpx2.AsyncClient(timeout=60) as http:
        try:
            return await http.get(f"http://127.0.0.1:{port}{path}", **options)
        except httpx2.TransportError:
            return None


@pytest.fixture(scope="module")
async def site(tmp_path_factory):
    ports, metrics = [free_port(), free_port()], free_port()
    async with AsyncExitStack() as stack:
        proxy = await stack.enter_async_context(Relay(ports[0]))
        url = f"http://127.0.0.1:{proxy.port}/capgate"
        people = PEOPLE | {"joiner": MANY_GROUPS, "loner": person("loner")}
        provider = stack.enter_context(running_provider(client("console", f"{url}/callback"), people=people))
        console = {"url": f"{url}/", "client_id": "console", "client_secret": SECRET}
        sections = {"identity": provider.identity("console"), "console": console}
        service = await stack.enter_async_context(running_service(tmp_path_factory.mktemp("served"), **sections))
        replicas = []
        for port, extra in zip(ports, [{"telemetry": {"metrics": f"127.0.0.1:{metrics}"}}, {}], strict=True):
            config = service.credential(f"console-{port}", "console", **sections, **extra)
            command = running("serve", "console", "--listen", f"127.0.0.1:{port}", "--config", config)
            replicas.append(await stack.enter_async_context(command))
        for port in ports:
            await eventually(lambda port=port: get(port, "/readyz"))
        yield SimpleNamespace(
            url=url, ports=ports, proxy=proxy, provider=provider, service=service, metrics=metrics, replicas=replicas
        )


async def sign_in(page, login):
    await page.locator("[name=login]").fill(login)
    await page.get_by_role("button", name="Sign in").click()
    await page.locator(".brand").wait_for()


async def follow_from_another_site(page, url):
    await page.route("https://chat.example/", lambda route: route.fulfill(content_type="text/html", body="<a>Open</a>"))
    await page.goto("https://chat.example/")
    await page.get_by_text("Open").evaluate("(link, url) => link.href = url", url)
    await page.get_by_text("Open").click()


async def test_a_webhooks_link_leads_through_sign_in_on_two_replicas_to_the_request(site, page):
    id = await site.service.ask("notes/refund")
    await follow_from_another_site(page, f"{site.url}/approvals/{id}")
    await page.locator("[name=login]").wait_for()
    site.proxy.switch(site.ports[1])
    await sign_in(page, "manager")

    assert page.url == f"{site.url}/approvals/{id}"
    assert await page.evaluate("document.documentElement.scrollWidth") <= 360
    site.proxy.switch(site.ports[0])
    await page.get_by_role("button", name="Approve").click()
    await expect(page.locator("#state")).to_contain_text("Approved by manager@corp.example")
    assert (await site.service.authz.approval(id)).approved_by == ["manager@corp.example"]

    asked = site.provider.change()["/auth"]
    await follow_from_another_site(page, f"{site.url}/approvals/{id}")
    await expect(page.locator("#state")).to_be_visible()
    assert site.provider.change()["/auth"] == asked


@pytest.mark.parametrize(
    ("login", "heading", "pages"),
    [
        ("other-manager", "Not found", ["Inbox"]),
        ("auditor", "notes/refund", ["Inbox", "Sessions", "Activity", "Audit", "Keys"]),
        ("employee", "You have no role", []),
        ("unverified", "You are not signed in", []),
    ],
)
async def test_no_one_else_is_offered_the_decision(site, page, login, heading, pages):
    await page.goto(f"{site.url}/approvals/{await site.service.ask('notes/refund')}")
    await sign_in(page, login)

    await expect(page.locator("h1")).to_have_text(heading)
    assert await page.locator("nav a").all_inner_texts() == pages
    assert await page.locator("main button").count() == 0


async def test_a_token_without_groups_is_named_as_the_cause_of_having_no_role(site, page):
    await page.goto(site.url)
    await sign_in(page, "loner")
    await expect(page.locator("main")).to_contain_text("console.scopes")


async def test_a_large_token_is_kept_in_sealed_cookies_until_sign_out(site, page):
    await page.goto(site.url)
    await sign_in(page, "joiner")

    async def cookies():
        return [each for each in await page.context.cookies() if "capgate" in each["name"]]

    assert len(await cookies()) > 1
    for cookie in await cookies():
        assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Lax", "/capgate")
        assert "." not in cookie["value"]  # It is not the JWT itself.
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.locator("h1")).to_have_text("You are signed out")
    assert await cookies() == []
    await page.get_by_role("link", name="sign out there too").click()
    await page.get_by_role("button", name="Sign out").click()
    await page.get_by_text("Signed out.").wait_for()
    await page.goto(site.url)
    await expect(page.locator("[name=login]")).to_be_visible()


async def test_a_form_from_elsewhere_decides_nothing(site, page, new_page):
    id = await site.service.ask("notes/send")
    forms = []
    for each, login in ((page, "manager"), (await new_page(), "admin")):
        await each.goto(f"{site.url}/approvals/{id}")
        await sign_in(each, login)
        forms.append(await each.locator("form.approve").evaluate("form => Object.fromEntries(new FormData(form))"))
    own, anothers = forms

    for form, headers in ((anothers, {}), (own | {"csrf": ""}, {}), (own, {"Origin": "https://chat.example"})):
        for path in (f"approvals/{id}", "sign-out"):
            assert (await page.request.post(f"{site.url}/{path}", form=form, headers=headers)).status == 403
    assert not (await site.service.authz.approval(id)).approved_by
    assert (await page.request.post(f"{site.url}/approvals/{id}", form=own)).ok


async def test_only_the_browser_that_began_a_sign_in_can_finish_it(site, page):
    begun = await get(site.proxy.port, "/capgate/")
    asked = httpx2.URL(begun.headers["location"])
    assert asked.params["code_challenge_method"] == "S256"

    await page.goto(str(await asyncio.to_thread(site.provider.sign_in, asked, "admin")))

    await expect(page.locator("#problem")).to_contain_text("another browser")


@pytest.mark.parametrize(
    ("changed", "message"), [({"nonce": "another"}, "another sign-in"), ({"code_challenge": "A" * 43}, "invalid_grant")]
)
async def test_a_code_from_another_sign_in_is_refused_and_recorded(site, page, changed, message):
    asked = httpx2.URL((await page.request.get(site.url, max_redirects=0)).headers["location"])

    await page.goto(str(await asyncio.to_thread(site.provider.sign_in, asked.copy_merge_params(changed), "admin")))

    await expect(page.locator("#problem")).to_contain_text(message)
    log = site.service.authz.operator.ListAudit(pb.ListAuditRequest(kinds=["session"]))
    assert any([message.encode() in record.body_json async for each in log for record in each.records])


async def test_a_copy_of_the_cookie_ends_with_the_id_token(site):
    site.provider.change(ttl={"IdToken": 5})
    async with httpx2.AsyncClient(timeout=60) as http:
        asked = (await http.get(site.url)).headers["location"]
        finished = await http.get(await asyncio.to_thread(site.provider.sign_in, asked, "admin"))
    site.provider.change(ttl={})
    copy = {"Cookie": "; ".join(f"{name}={value}" for name, value in finished.cookies.items())}

    async def is_sent_to_sign_in():
        await asyncio.sleep(0.5)
        return (await get(site.proxy.port, "/capgate/", headers=copy)).is_redirect

    assert (await get(site.proxy.port, "/capgate/", headers=copy)).status_code == 200
    await eventually(is_sent_to_sign_in)


@pytest.mark.parametrize(("url", "prefix"), [("https://a.example", "__Host-"), ("https://a.example/b", "__Secure-")])
def test_over_https_a_cookie_is_secure_and_good_for_one_purpose(url, prefix):
    response = Response()
    SealedCookies(SECRET, url).write(Request({"type": "http", "headers": []}), response, "one", {"a": 1}, 2**32)
    cookie, *attributes = response.headers["set-cookie"].split("; ")

    def read(cookie, name="one", secret=SECRET):
        request = Request({"type": "http", "headers": [(b"cookie", cookie.encode())]})
        return SealedCookies(secret, url).read(request, name)

    assert cookie.startswith(prefix) and "Secure" in attributes
    assert read(cookie) == {"a": 1}
    assert read(cookie, secret="another") is None
    assert read(cookie.replace("-one.", "-two."), "two") is None


async def test_an_expired_sign_in_loses_nothing_that_was_typed(site, page):
    id = await site.service.ask("notes/send")
    await page.goto(f"{site.url}/approvals/{id}")
    await sign_in(page, "manager")
    await page.get_by_label("Reason").fill(REASON)

    await page.context.clear_cookies(name=re.compile("capgate"))  # The browser does this when the token expires.

    await expect(page.locator("#offline")).to_contain_text("Your sign-in has expired")
    await page.get_by_label("Reason").press("Enter")
    await expect(page.locator("#outcome")).to_contain_text("nothing was done")
    without_script = await page.request.post(page.url, form={"action": "reject", "reason": REASON})
    assert REASON in await without_script.text()
    async with page.expect_navigation():
        await page.locator("#outcome a").click()

    await expect(page.get_by_label("Reason")).to_have_value(REASON)
    await page.get_by_role("button", name="Reject").click()
    await expect(page.locator("#state")).to_contain_text("Rejected by manager")
    assert REASON in await page.locator("#state").text_content()
    assert (await site.service.authz.approval(id)).reason == REASON


async def test_a_provider_that_is_away_stops_new_sign_ins_and_no_decision(site, page, new_page):
    id = await site.service.ask("notes/send")
    halfway, newcomer = await new_page(), await new_page()
    await page.goto(f"{site.url}/approvals/{id}")
    await sign_in(page, "manager")
    asked = (await halfway.request.get(site.url, max_redirects=0)).headers["location"]
    answer = await asyncio.to_thread(site.provider.sign_in, asked, "admin")

    async def is_told():
        return (await newcomer.request.get(site.url, max_redirects=0)).status == 503

    site.provider.change(away=True)
    try:
        await eventually(is_told)
        for each, url in ((newcomer, f"{site.url}/approvals/{id}"), (halfway, str(answer))):
            await each.goto(url)
            await expect(each.locator("h1")).to_have_text("Sign-in is unavailable")
        await page.get_by_role("button", name="Approve").click()
        await expect(page.locator("#state")).to_contain_text("waits for a tool server")
    finally:
        site.provider.change(away=False, rotate=True)

    await newcomer.get_by_role("link", name="Try again").click()
    await sign_in(newcomer, "admin")
    await expect(newcomer.locator("h1")).to_have_text("notes/send")


async def test_it_has_probes_and_metrics_and_takes_a_path_with_or_without_the_prefix(site):
    port = site.ports[0]
    for path in ("/healthz", "/readyz", "/static/live.js", "/signed-out"):
        assert [(await get(port, prefix + path)).status_code for prefix in ("", "/capgate")] == [200, 200]
    assert (await get(port, "/", headers={"Host": "other.example"})).status_code == 400
    assert (await get(site.metrics, "/readyz")).status_code == 200
    assert 'page="signed_out",status="200"' in (await get(site.metrics, "/metrics")).text


async def test_a_request_in_flight_is_answered_after_sigterm(site):
    reader, writer = await asyncio.open_connection("127.0.0.1", site.ports[1])
    writer.write(b"POST /sign-out HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n")
    await reader.readuntil(b"\r\n\r\n")

    async def takes_no_more():
        return await get(site.ports[1], "/readyz") is None

    site.replicas[1].terminate()
    await eventually(takes_no_more)
    writer.write(b"x")

    assert b" 303 " in await reader.readline()
    assert await site.replicas[1].wait() == 0
    writer.close()


@pytest.mark.parametrize(
    ("console", "message"),
    [({"url": "http://capgate.example"}, "https URL"), ({"client_secret": "short"}, "cookie_secret")],
)
def test_an_unsafe_config_is_refused(site, console, message):
    console = {"url": site.url, "client_id": "console", "client_secret": SECRET} | console
    config = site.service.config("unsafe", identity=site.provider.identity("console"), console=console)

    assert message in capgate(config.parent, "serve", "console", "--config", config, status=2).stderr
