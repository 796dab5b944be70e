"""Consoles in the browser, on simulated guests. tests/lab has a real one."""

from playwright.async_api import expect

from moorage.client import UpdateInstances
from moorage.gateway.dashboard import libraries
from tests.gateway.serving import serving
from tests.harness import eventually, vm
from tests.web.browser import colours_of_screen, terminal


async def test_an_owner_sees_the_screen_and_types_into_the_serial_port(campus, page):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    await campus.sign_in("otto")

    await page.get_by_role("link", name="Open its screen").click()
    await eventually(lambda: colours_of_screen(page), holds=lambda seen: seen == [320, 200, 2])

    await page.get_by_role("link", name="Serial console").click()
    await expect(page.locator(".xterm textarea")).to_be_focused()
    await page.keyboard.type("echo <b>grüß</b>\n")
    await expect(terminal(page)).to_contain_text("<b>grüß</b><b>grüß</b>")

    await campus.cell.stop_service("supervisor")
    await page.keyboard.type("echo meanwhile\n")
    await campus.cell.start_service("supervisor")
    await expect(terminal(page)).to_contain_text("echo meanwhilemeanwhile")

    await page.keyboard.press("Control+]")
    await expect(page.get_by_role("link", name="desk")).to_be_focused()
    await campus.of_class.update_instances(UpdateInstances(names=("desk",), no_owner=True))
    await expect(page.locator("main .problem")).to_be_visible()
    await expect(page.get_by_role("button", name="Connect again")).to_be_visible()

    token = await page.evaluate("sessionStorage['moorage.token']")
    assert [url for url in urls if token in url or not url.startswith((campus.url, "data:"))] == []


async def test_an_install_without_the_libraries_names_the_command(
    cell, page, tmp_path, monkeypatch
):
    fetched = libraries.folder()
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    await cell.add_host("gpu-1")
    await cell.client.create_instances(vm("web"))
    async with serving(cell.bus) as http:
        await page.goto(f"{http.base_url}/?instance=web")
        await page.get_by_role("link", name="Serial console").click()
        await expect(page.locator("main")).to_contain_text("moorage serve gateway fetch-consoles")

        assert libraries.fetch() != fetched

        await page.reload()
        await expect(terminal(page)).to_be_visible()


async def test_a_viewer_that_does_not_load_says_so_and_takes_over_no_session(campus, page):
    await page.route("**/xterm.mjs", lambda route: route.abort())
    head = await campus.cell.head()

    await campus.sign_in("otto", "console?instance=class/desk&console=serial")

    await expect(page.locator("main .problem")).to_contain_text("could not be loaded")
    assert await campus.cell.head() == head
