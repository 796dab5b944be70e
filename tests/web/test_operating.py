"""An operator acts from the map, in headless Chromium."""

import re

from playwright.async_api import expect

from tests.harness import eventually, vm
from tests.web.browser import panel, tile
from tests.web.campus import MIG, OF_OTHERS


async def from_the_map(campus, host, action):
    await campus.press(f"Act on {host}")
    await campus.press(action, campus.dialog)


async def test_a_host_is_cordoned_maintained_drained_and_fenced(campus, page):
    admin, host = campus.cell.client, (await campus.of_class.instance("desk")).host
    other = {"gpu-1": "gpu-2", "gpu-2": "gpu-1"}[host]
    await campus.sign_in("olga")

    await from_the_map(campus, host, "Cordon")
    await campus.dialog.get_by_label("Reason").fill("a fan rattles")
    await campus.agree("Cordon", to="Nothing new is placed on it")
    await expect(panel(page, "Worth a look")).to_contain_text("a fan rattles")
    await from_the_map(campus, host, "Uncordon")
    await campus.agree("Uncordon", to="It takes new instances again")
    await expect(tile(page, host)).not_to_contain_text("cordoned")

    await from_the_map(campus, host, "Maintain")
    await campus.agree("Stop its guests", to="class/desk")
    await expect(tile(page, host).locator(".vgpu.held")).to_have_count(1)
    await from_the_map(campus, host, "End maintenance")
    await campus.agree("End it", to="class/desk")
    await expect(tile(page, host).locator(".vgpu:not(.held)")).to_have_count(1)

    await from_the_map(campus, host, "Drain")
    assert not (await admin.host(host)).cordoned
    await campus.agree("Drain", to=f"class/desk{other}It is restarted")
    await eventually(
        lambda: admin.host(host), holds=lambda now: not (now.instances or now.draining)
    )
    await admin.uncordon_host(host)

    await campus.cell.power_off(other)
    await tile(page, other).get_by_role("link", name=other).click()
    await campus.press("Fence")
    await campus.press("Fence", campus.dialog)
    await expect(campus.dialog.get_by_role("alert")).to_contain_text("tick “It is already off”")
    await campus.dialog.get_by_label("It is already off").check()
    await campus.agree("Fence", to=re.compile("You attest.*class/desk"))
    await eventually(lambda: campus.of_class.instance("desk"), holds=lambda now: now.host == host)
    assert {each.actor for each in await asked(campus.cell, "host.")} >= {"user:olga"}


async def asked(cell, prefix):
    decisions = (each for record in await cell.records() for each in record.decisions)
    return [each for each in decisions if each.asked and each.asked.verb.startswith(prefix)]


async def fragment(campus):
    """Each card has a quarter in use."""
    desk = await campus.of_class.instance("desk")
    other = {"gpu-1": "gpu-2", "gpu-2": "gpu-1"}[desk.host]
    await campus.of_class.create_instances(vm("loose", gpu="T4-4Q", host=other, restartable=True))
    return desk.host


async def test_room_is_made_for_what_waits(campus, page):
    host = await fragment(campus)
    await campus.of_others.create_instances(vm("train", gpu="T4-16Q", queue=True))
    await campus.sign_in("olga")

    await campus.press("Rebalance")
    await expect(campus.dialog).to_contain_text("This takes 1 move, and frees 1 card.")
    await campus.press("Cancel", campus.dialog)
    await campus.press("Make room")
    await campus.dialog.get_by_label("Profile").select_option("T4-4Q")
    await expect(campus.dialog).to_contain_text("There is room for that already")
    await campus.dialog.get_by_label("Profile").select_option("T4-16Q")
    await expect(campus.dialog).to_contain_text("class/loose")
    await page.keyboard.press("Escape")
    assert await asked(campus.cell, "host.") == []

    await page.get_by_role("link", name="Queue").click()
    await expect(panel(page, "Waiting")).to_contain_text(f"1{OF_OTHERS}/train")
    await campus.press("Make room")
    await campus.agree("Move them", to=re.compile(f"class/loose.*{host}It is restarted"))
    await expect(page.locator("main")).to_contain_text("Nothing waits.")


async def test_loans_reservations_and_slots_are_on_show(campus, page):
    await campus.cell.add_host("mig", gpus=["mig"], fleet={"cards": {"mig": MIG}})
    await campus.cell.client.create_instances(vm("slice", gpu="3g"))
    await campus.of_class.stop_instances("desk", release=True)
    await campus.of_others.update_project(OF_OTHERS, min_run_s=3600)
    await campus.of_others.create_instances(vm("job", count=2, gpu="T4-16Q", preemptible=True))
    await campus.of_class.create_instances(vm("mine", gpu="T4-8Q", queue=True))
    await campus.sign_in("olga")

    await expect(page.get_by_role("link", name="T4-8Q reserved for class/mine")).to_be_visible()
    await expect(tile(page, "mig").locator(".bar > *")).to_have_text(["stranded", "slice 3g"])
    await expect(page.get_by_role("link", name="slice: 3g, slots 4 to 7")).to_be_visible()

    await page.get_by_role("link", name="Projects").click()
    loans = panel(page, "Who borrows from whom").locator("tbody td")
    await expect(loans).to_have_text(["T4", f"{OF_OTHERS} 1", "class 1"])
    await expect(panel(page, "Cards held over time").locator(".legend li")).to_have_count(3)

    await campus.of_class.stop_instances("mine")
    await page.get_by_role("link", name="Fleet").click()
    await expect(tile(page, "mig")).to_be_visible()
    await expect(page.locator("a.reserved")).to_have_count(0)


async def test_the_past_and_a_viewer_get_no_controls(campus, page):
    controls = page.locator("main :is(.buttons > *, .button)")
    views = ["", "host=gpu-1", "instance=class/desk"]

    async def count_controls(view):
        await page.goto(f"{campus.url}/?{view}")
        await expect(page.locator("main h1")).to_be_visible()
        return await controls.count()

    await campus.sign_in("olga")
    assert 0 not in [await count_controls(view) for view in views]
    await page.keyboard.press("[")
    await expect(controls).to_have_count(0)
    at = await campus.cell.head() - 1
    assert [await count_controls(f"{view}&at={at}") for view in views] == [0] * 3

    await campus.sign_out()
    await campus.sign_in("victor")
    views += ["project=class", "page=new&project=class", "page=queue"]
    assert [await count_controls(view) for view in views] == [0] * 6
