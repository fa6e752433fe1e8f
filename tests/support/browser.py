"""Debian's Chromium, which reaches only loopback."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.support.programs import program

expect.set_options(timeout=60_000)
FLAGS = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@asynccontextmanager
async def phone_pages(count):
    """Pages 360 pixels wide that share no cookies."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)
        pages = [await browser.new_page(viewport={"width": 360, "height": 800}) for _ in range(count)]
        for page in pages:
            page.set_default_timeout(60_000)
        yield pages
        await browser.close()
