from contextlib import AsyncExitStack

import pytest

from tests.operator.service import running_service
from tests.support.browser import chromium, phone_page


@pytest.fixture(scope="module")
async def service(tmp_path_factory):
    async with running_service(tmp_path_factory.mktemp("service")) as service:
        yield service


@pytest.fixture(scope="session")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest.fixture
async def new_page(browser):
    """Opens a phone's window in a browser profile of its own."""
    async with AsyncExitStack() as stack:

        async def new_page(**options):
            page = await phone_page(browser, **options)
            stack.push_async_callback(page.context.close)
            return page

        yield new_page


@pytest.fixture
async def page(new_page):
    return await new_page()
