"""An operator at the dashboard, in headless Chromium."""

import re

from playwright.async_api import expect

from moorage.gateway.tokens import Caller, Tokens, add_token
from tests.gateway.serving import WEB, refusal, reply, serving
from tests.harness import pool, vm
from tests.scheduler.changing import returns
from tests.scheduler.moving import add_hosts
from tests.web.browser import panel, tile

MARKUP = '<img src=x onerror="alert(1)">&amp;'


async def test_a_batch_appears_is_evacuated_and_is_found_again_in_the_past(cell, page):
    async with serving(cell.bus) as http:
        await page.goto(str(http.base_url))
        await expect(page.locator("main")).to_contain_text("No hosts yet")
        await page.evaluate("window.neverReloaded = true")
        like = {"gpus": ["T4", "T4"], "storage": [pool("nfs", shared=True)]}
        await cell.add_host("gpu-1", fleet={"heartbeat_s": 0.3}, meta={"rack": "a"}, **like)
        await cell.add_host("gpu-2", meta={"rack": "b"}, **like)

        reply(await http.post("/v1/instances", json=WEB | {"host": "gpu-1", "disks_mib": [1024]}))

        await expect(tile(page, "gpu-1").locator(".vgpu")).to_have_count(8)
        await expect(page.locator('[data-total="Instances"]')).to_contain_text("2 running")
        await expect(page.locator('[data-total="Allocated"]')).to_contain_text("50%")
        await expect(page.locator('[data-profile="T4-4Q"] b').first).to_have_text("8")
        await expect(panel(page, "Storage")).to_contain_text("2 GiB of 1,000 GiB claimed")
        before = await cell.head()

        await cell.power_off("gpu-1")
        await expect(tile(page, "gpu-1")).to_contain_text("suspect")
        reply(await http.post("/v1/hosts/gpu-1/fence", json={"already_off": True}))
        await expect(tile(page, "gpu-1")).to_contain_text("fenced")
        await expect(tile(page, "gpu-2").locator(".vgpu")).to_have_count(8)

        await page.get_by_role("slider").fill(str(before))
        await expect(tile(page, "gpu-1").locator(".vgpu")).to_have_count(8)
        await expect(tile(page, "gpu-2").locator(".vgpu")).to_have_count(0)
        await expect(page.locator("#mode")).to_have_text("In the past")
        assert await page.evaluate("window.neverReloaded")

        await tile(page, "gpu-1").get_by_role("link", name="web-1").first.click()
        await expect(page).to_have_url(f"{http.base_url}/?at={before}&instance=web-1")
        await page.reload()
        await expect(panel(page, "Claims").locator("tbody tr")).to_have_text([re.compile("gpu-1")])
        await expect(panel(page, "Disks")).to_contain_text("web-1-disk1")
        await expect(panel(page, "Why it is where it is")).to_contain_text("are not gpu-1: gpu-2")
        await expect(panel(page, "Timeline")).not_to_contain_text("gpu-2")

        await page.get_by_role("button", name="Live").click()
        await expect(panel(page, "Claims")).to_contain_text("left behind")
        await expect(panel(page, "Why it is where it is")).to_contain_text("Placed on gpu-2")
        await page.go_back()
        await expect(page.locator("#moment")).to_contain_text(f"record {before} of")
        await page.goto(f"{http.base_url}/?at=1")
        await expect(page.locator("main")).to_contain_text("At this moment the cell has no hosts")


async def test_a_host_that_has_changed_and_one_that_is_disputed_need_attention(cell, page):
    await add_hosts(cell, "gpu-1")
    await cell.client.create_instances(vm("web", gpu="T4-4Q"))
    (reinstalled,) = await add_hosts(cell, "gpu-2")
    await cell.client.create_instances(vm("db", host="gpu-2"))
    async with serving(cell.bus) as http:
        await page.goto(str(http.base_url))
        await expect(tile(page, "gpu-2")).to_be_visible()

        await returns(cell, "gpu-1", gpus=[])
        await cell.power_off("gpu-2")
        reinstalled.wipe(notes=True)
        await cell.start_agent("gpu-2", wait=False)

        (mismatch,) = (await cell.client.host("gpu-1")).mismatches
        rival = (await cell.host_reaches("gpu-2", lambda now: now.rival)).rival
        await expect(tile(page, "gpu-1")).to_contain_text("unwell")
        for text in (mismatch, rival):
            await expect(panel(page, "Worth a look")).to_contain_text(text)
        for host, text in (("gpu-1", mismatch), ("gpu-2", f"{rival}, and is refused")):
            await page.goto(f"{http.base_url}/?host={host}")
            await expect(page.locator("main .notice")).to_contain_text([text])


async def test_users_text_stays_text(cell, page):
    await cell.add_host("gpu-1", gpus=["T4"], meta={"rack": MARKUP})
    await cell.client.create_instances(vm("web", labels={"team": MARKUP}))
    async with serving(cell.bus) as http:
        wish = {"attribute": "meta.row", "operator": "=", "value": MARKUP}
        refusal(
            await http.post("/v1/instances", json=WEB | {"constraints": [wish]}), 409, "no_capacity"
        )

        for view, place in (
            ({}, ".rack"),
            ({}, ".refusal"),
            ({"instance": "web"}, ".chip"),
            ({"host": "gpu-1"}, "dl"),
            ({"find": f"{MARKUP}!"}, ".blank"),
            ({"instance": MARKUP}, "h1"),
            ({"at": MARKUP}, ".blank"),
        ):
            await page.goto(str(http.base_url.copy_merge_params(view)))
            await expect(page.locator(f"main {place}").first).to_contain_text(MARKUP)
            await expect(page.locator("main img")).to_have_count(0)


async def test_a_large_fleet_by_keyboard_alone(cell, page):
    for rack in "ab":
        await cell.add_host(rack, count=20, gpus=["T4"] * 8, meta={"rack": rack})
    await cell.client.create_instances(vm("web", gpu="T4-4Q", host="b-7"))
    head, press = await cell.head(), page.keyboard.press
    async with serving(cell.bus) as http:
        await page.goto(str(http.base_url))
        await expect(page.locator("main .host.small")).to_have_count(40)

        await page.get_by_role("link", name="Overview").focus()
        for key in ("Tab", "ArrowRight", "ArrowDown"):
            await press(key)
        await expect(tile(page, "b-2")).to_be_focused()
        await expect(page.locator("#peek")).to_contain_text("b-2")
        await press("Enter")
        await expect(page.get_by_role("heading", level=1)).to_have_text("b-2")
        await press("Escape")
        await expect(page.locator("main .host.small")).to_have_count(40)

        await press("[")
        await press("[")
        await expect(page.locator("#moment")).to_contain_text(f"record {head - 2} of {head}")
        await expect(page.locator('[data-total="Instances"] strong')).to_have_text("0")
        await press("l")
        await press("/")
        await page.keyboard.type("rack a")
        async with page.expect_response("**/dashboard/instance?*"):
            await press("Enter")
        await expect(page.locator("main .host")).to_have_count(20)
        await expect(page).to_have_url(f"{http.base_url}/?find=rack+a")
        await press("/")
        await page.keyboard.type("WEB")
        await expect(page.locator("main .host")).to_have_text([re.compile("^b-7")])
        await press("Enter")
        await expect(page.get_by_role("heading", level=1)).to_have_text("web")


async def test_it_says_when_it_is_cut_off_and_recovers(cell, page):
    await cell.add_host("gpu-1")
    alert = page.locator("#trouble")
    async with serving(cell.bus) as http:
        await page.goto(str(http.base_url))
        await expect(page.locator("#mode")).to_have_text("Live")
        await cell.stop_service("supervisor")
        await expect(alert).to_contain_text("the supervisor of cell default is not serving")
        await cell.start_service("supervisor")
        await expect(alert).to_be_hidden()
        await page.route("**/pulse*", lambda proxy: proxy.fulfill(status=502, json={"error": "up"}))
        await expect(alert).to_contain_text("the gateway does not answer")
        await page.unroute_all()
        await expect(alert).to_be_hidden()
    await expect(alert).to_contain_text("the gateway does not answer")
    await expect(page.locator("#mode")).to_have_text("Disconnected")
    await expect(tile(page, "gpu-1")).to_be_visible()

    await cell.add_host("gpu-2")
    async with serving(cell.bus, port=http.base_url.port):
        await expect(tile(page, "gpu-2")).to_be_visible()
        await expect(alert).to_be_hidden()


async def test_signing_in_keeps_the_view_and_ends_with_the_token(cell, page, tmp_path):
    await cell.add_host("gpu-1")
    token = add_token(file := tmp_path / "tokens", Caller("victor", "viewer"))

    async def sign_in(token):
        await page.get_by_label("Token").fill(token)
        await page.keyboard.press("Enter")

    async with serving(cell.bus, Tokens(file)) as http:
        await page.goto(f"{http.base_url}/?host=gpu-1")
        await sign_in("a guess ✗")
        await expect(page.locator("#sign-in-problem")).to_contain_text("unknown")
        await sign_in(f" {token} ")
        await expect(page.get_by_role("heading", level=1)).to_have_text("gpu-1")
        await expect(page.get_by_role("button", name="Sign out victor")).to_be_visible()
        assert (page.url, await page.context.cookies()) == (f"{http.base_url}/?host=gpu-1", [])

        file.write_text("")
        await expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
        await expect(page.locator("main")).to_be_hidden()


async def test_a_page_of_another_origin_cannot_drive_the_gateway(cell, page):
    await cell.add_host("gpu-1")
    async with serving(cell.bus) as http:
        other = await page.context.browser.new_page()
        neighbour = f"http://localhost:{http.base_url.port}/neighbour"
        form = f'<form method="post" action="{http.base_url}/v1/hosts/gpu-1/cordon"><button>go'
        await other.route(
            neighbour, lambda route: route.fulfill(body=form, content_type="text/html")
        )
        await other.goto(neighbour)

        async with other.expect_response("**/cordon") as sent:
            await other.get_by_role("button").click()

        assert (await sent.value).status == 403
    assert not (await cell.client.host("gpu-1")).cordoned
