"""A real guest's consoles, in headless Chromium."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.harness import eventually
from tests.lab.rig import guest_said
from tests.web.browser import SCREEN, chromium, colours_of_screen, terminal

pytestmark = pytest.mark.timeout(400)
expect.set_options(timeout=60_000)


def test_a_person_types_into_a_guest_and_sees_its_screen(lab_cell, lab_host, guest_image):
    cell = lab_cell
    cell.add_host("host-1", lab_host)
    cell.run(f"image add lab {guest_image} --firmware bios")
    cell.run("instance create web --vcpus 1 --memory 256MiB --image lab")
    gateway = cell.serve("gateway", "serve", "gateway", "--listen", "127.0.0.1:0")
    cell.booted("web")

    asyncio.run(use_its_consoles(cell, gateway))


async def use_its_consoles(cell, gateway):
    url = (await gateway.says(r"^ready (.*)\n", 60))[1]
    async with chromium() as browser:
        page = await browser.new_page(viewport=SCREEN)
        await page.goto(f"{url}/?instance=web")

        await page.get_by_role("link", name="Serial console").click()
        await expect(page.locator(".xterm textarea")).to_be_focused()
        await page.keyboard.type("ahoy, gueX")
        await page.keyboard.press("Backspace")
        await page.keyboard.type("st\n")
        await expect(terminal(page)).to_contain_text("HEARD ahoy, guest")

        await page.get_by_role("link", name="Screen").click()
        await eventually(lambda: colours_of_screen(page), holds=is_text_screen)
        await page.keyboard.type("keys\n")
        await page.get_by_role("button", name="Type text").click()
        await page.get_by_label("Text", exact=True).fill("Pa$s_w0rd!")
        await page.get_by_role("button", name="Type it").click()
        typed = await asyncio.to_thread(cell.console_until, "web", lambda text: "rd!" in text)
        assert guest_said(typed, "TYPED") == ["keys", "Pa$s_w0rd!"]

        await asyncio.to_thread(cell.run, "instance stop web --force")
        await expect(page.locator(".problem")).to_contain_text("the guest has stopped")


def is_text_screen(seen):
    width, height, colours = seen
    return (width, height) == (720, 400) and colours > 1
