"""Debian's Chromium, which reaches only loopback."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.support.programs import program

expect.set_options(timeout=60_000)
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@asynccontextmanager
async def chromium():
    """The headless shell, if it is there, is the same engine without the windows, at under half of the cost."""
    executable = shutil.which("chromium-headless-shell") or program("chromium")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=executable, args=FLAGS)
        yield browser
        await browser.close()


async def phone_page(browser, **options):
    """A window 360 pixels wide, which shares no cookies with any other."""
    context = await browser.new_context(viewport={"width": 360, "height": 800}, **options)
    context.set_default_timeout(60_000)
    return await context.new_page()
