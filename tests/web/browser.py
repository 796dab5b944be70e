"""Debian's Chromium, headless."""

import contextlib
import shutil

from playwright.async_api import async_playwright

SCREEN = {"width": 1440, "height": 900}
PHONE = {"width": 390, "height": 844}


@contextlib.asynccontextmanager
async def chromium():
    program = shutil.which("chromium")
    assert program, "there is no chromium on PATH; run tests/web/install"
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program) as browser,
    ):
        yield browser


def tile(page, host):
    return page.locator(f'main [data-host="{host}"]')


def panel(page, title):
    return page.get_by_role("region", name=title, exact=True)


def terminal(page):
    return page.locator(".xterm-rows")


async def colours_of_screen(page):
    """The width and height of a guest's screen, and how many colours it has."""
    return await page.locator(".stage canvas").evaluate(
        """(canvas) => {
            const { width, height } = canvas;
            const data = width && canvas.getContext("2d").getImageData(0, 0, width, height).data;
            return [width, height, new Set(new Uint32Array(data.buffer)).size];
        }"""
    )
