"""What an operator asks the dashboard when something has gone wrong."""

import re

import pytest
from playwright.async_api import expect

from moorage.client import NoCapacity
from tests.gateway.serving import serving
from tests.harness import pool, vm, volume
from tests.web.browser import PHONE, panel, tile

CARD = "0000:3b:00.0"


async def test_a_failed_card_names_all_that_it_hits_and_comes_first_on_a_phone(cell, page):
    machine = await cell.add_host("gpu-1", gpus=["T4"], fleet={"heartbeat_s": 0.3})
    await cell.client.create_instances(vm("desk", count=16, gpu="T4-1Q"))
    machine.driver.fail(CARD, "vanishes")
    await cell.host_reaches("gpu-1", lambda host: host.cards[0].problem)
    await cell.client.cordon_host("gpu-1")
    await page.set_viewport_size(PHONE)
    async with serving(cell.bus) as http:
        await page.goto(str(http.base_url))

        look = panel(page, "Worth a look")
        await expect(look).to_contain_text(re.compile("cordoned.*1 unhealthy card.*desk-1"))
        await expect(look).to_be_in_viewport()
        await expect(page.locator('[data-total="Unavailable"]')).to_contain_text("100%")
        await expect(tile(page, "gpu-1").locator(".vgpu.unhealthy")).to_have_count(16)
        await look.get_by_role("link", name="and 8 more").press("Enter")
        await expect(panel(page, "Found").locator("tbody tr")).to_have_count(16)

        await page.goto(f"{http.base_url}/?zoom=small")
        await expect(tile(page, "gpu-1")).to_have_accessible_name(re.compile("1 unhealthy"))
        await tile(page, "gpu-1").click()
        await expect(page.locator("main .names a")).to_have_text(
            [f"desk-{n + 1}" for n in range(16)]
        )
        await expect(panel(page, "Instances").get_by_text("unhealthy card")).to_have_count(16)


async def test_a_late_member_of_a_batch_has_a_reason_of_its_own(cell, page):
    await cell.add_host("gpu", count=6, gpus=["T4"])
    batch = await cell.client.create_instances(vm("desk", count=15, gpu="T4-4Q"))
    host = batch.instances[13].host
    async with serving(cell.bus) as http:
        await page.goto(f"{http.base_url}/?instance=desk-14")

        why = panel(page, "Why it is where it is")
        await expect(why).to_contain_text(f"3 of 6 hosts could take desk-14. {host} comes before")
        await why.get_by_text("What the scores mean").click()
        await expect(why.get_by_text("GPU left free on the host")).to_be_visible()

        await cell.client.drain_host(host)
        await expect(why).to_contain_text(re.compile(f"Because of the drain of {host}, ordered by"))


async def test_a_fencing_that_follows_a_silence_closely_has_its_own_mark(cell, page):
    await cell.add_host("gpu-1", fleet={"heartbeat_s": 0.1})
    for _ in range(40):
        await cell.client.cordon_host("gpu-1")
        await cell.client.uncordon_host("gpu-1")
    await cell.power_off("gpu-1")
    await cell.client.fence_host("gpu-1", already_off=True)
    await page.set_viewport_size(PHONE)
    async with serving(cell.bus) as http:
        await page.goto(str(http.base_url))

        for words in ("fell silent", "was fenced"):
            mark = page.locator("#marks").get_by_role("link", name=words).last
            await mark.click(trial=True)
        await page.get_by_role("button", name=re.compile(r"\d marks")).press("Enter")
        await page.locator("#marked").get_by_role("link", name="fell silent").first.press("Enter")
        await expect(tile(page, "gpu-1")).to_contain_text("suspect")


async def test_refusals_can_be_paged_through_and_the_past_has_no_later_ones(cell, page):
    await cell.add_host("gpu-1")
    before = await cell.head()
    for number in range(6):
        with pytest.raises(NoCapacity):
            await cell.client.create_instances(vm(f"huge-{number}", vcpus=99))
    await cell.client.cordon_host("gpu-1")
    async with serving(cell.bus) as http:
        await page.goto(str(http.base_url))
        refusals = panel(page, "Recent refusals")
        await expect(refusals.locator(".refusal")).to_have_count(4)

        await refusals.get_by_role("button", name="Show older ones").click()
        await expect(refusals.locator(".refusal")).to_have_count(6)
        await page.get_by_role("slider").fill(str(before))
        await expect(refusals).to_contain_text("None.")


async def test_the_finder_knows_more_than_hosts(cell, page):
    await cell.add_host("gpu-1", gpus=["T4"], storage=[pool()])
    await cell.client.create_instances(vm("web", gpu="T4-4Q", labels={"team": "Red"}))
    await cell.client.create_instances(vm("idle"))
    await cell.client.stop_instances("idle", release=True)
    await cell.client.create_volume(volume("data"))
    async with serving(cell.bus) as http:
        await page.goto(str(http.base_url))

        found = {"idle": "idle", "team=red": "web", "data": "data", CARD: "web", "stopped": "idle"}
        for text, name in found.items():
            await page.get_by_role("searchbox").fill(text)
            rows = panel(page, "Found").locator("tbody tr")
            await expect(rows).to_have_text([re.compile(f"^{name}")])


async def test_a_stopped_and_a_deleted_instance_show_it_and_the_focus_stays(cell, page):
    await cell.add_host("gpu-1", gpus=["T4"])
    await cell.client.create_instances(vm("web", count=2, gpu="T4-4Q"))
    async with serving(cell.bus) as http:
        await page.goto(str(http.base_url))
        blocks = tile(page, "gpu-1").locator(".vgpu")
        await blocks.last.focus()

        await cell.client.stop_instances("web-2")
        await expect(blocks.last).to_have_accessible_name("web-2: T4-4Q, stopped")
        await expect(blocks.last).to_be_focused()
        await page.get_by_text("All profiles").press("Enter")
        await cell.client.delete_instances("web-2")
        await expect(blocks).to_have_count(1)
        await expect(page.locator("details[open] > summary")).to_be_focused()

        await page.goto(f"{http.base_url}/?instance=web-2")
        await expect(page.locator(".notice")).to_contain_text(re.compile("deleted at .* by anonym"))
        await page.get_by_role("link", name="just before").click()
        await expect(page.locator(".title")).to_contain_text("stopped")
