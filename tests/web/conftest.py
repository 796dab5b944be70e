import pytest
from playwright.async_api import expect

from tests.web.browser import SCREEN, chromium
from tests.web.campus import open_campus

expect.set_options(timeout=30_000)


@pytest.fixture
async def page():
    """A script's error, or anything that the content security policy blocks, fails the test."""
    complaints = []

    def hear(message):
        # The browser also calls every reply of 400 or more an error.
        if message.type == "error" and "Failed to load resource" not in message.text:
            complaints.append(message.text)

    async with chromium() as browser:
        page = await browser.new_page(viewport=SCREEN)
        page.on("pageerror", lambda error: complaints.append(error.stack or error.message))
        page.on("console", hear)
        yield page
    assert complaints == []


@pytest.fixture
async def campus(cell, page, tmp_path):
    async with open_campus(cell, page, tmp_path) as campus:
        yield campus
