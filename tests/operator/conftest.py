from contextlib import AsyncExitStack

import pytest
from playwright.async_api import async_playwright, expect

from tests.operator.service import running_service
from tests.support.programs import program

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
async def service(tmp_path_factory):
    async with running_service(tmp_path_factory.mktemp("service")) as service:
        yield service


@pytest.fixture(scope="session")
async def browser():
    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program("chromium"), args=flags)
        yield browser
        await browser.close()


@pytest.fixture
async def new_page(browser):
    """Opens a phone's window in a browser profile of its own."""
    async with AsyncExitStack() as stack:

        async def new_page(**options):
            context = await browser.new_context(viewport={"width": 360, "height": 800}, **options)
            stack.push_async_callback(context.close)
            context.set_default_timeout(60_000)
            return await context.new_page()

        yield new_page


@pytest.fixture
async def page(new_page):
    return await new_page()
