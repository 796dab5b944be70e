"""Each page and dialog, on a phone and a desktop, light and dark: axe-core, and no overflow.

With MOORAGE_TEST_PICTURES=FOLDER, it leaves a screenshot of each there.
"""

import os
import re
from pathlib import Path

import pytest
from playwright.async_api import expect

from moorage.client import CreateSnapshot
from tests.gateway.serving import serving
from tests.harness import vm
from tests.web.browser import PHONE, SCREEN
from tests.web.campus import MIG, OF_OTHERS

AXE = Path(__file__).parents[2] / ".tools/web/node_modules/axe-core/axe.min.js"
FAULTS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
    .filter(({ impact }) => ["serious", "critical"].includes(impact))
    .map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`)"""
OVERFLOW = """() => [document.documentElement, ...document.querySelectorAll(".panel")]
    .filter((each) => each.scrollWidth > each.clientWidth + 1)
    .map((each) => `too wide: ${each.ariaLabel ?? each.tagName}`)"""
SETTLED = re.compile("Loading|Adding up|Working out|Reading its")

pytestmark = pytest.mark.timeout(400)


async def faults_of(page, name):
    await expect(page.locator("body")).not_to_contain_text(SETTLED, use_inner_text=True)
    await page.evaluate(AXE.read_text())
    faults = []
    for size, scheme in ((SCREEN, "light"), (PHONE, "dark")):
        await page.set_viewport_size(size)
        await page.emulate_media(color_scheme=scheme)
        await expect(page.locator('[aria-busy="true"]')).to_have_count(0)
        faults += [
            f"{name}: {each}" for check in (FAULTS, OVERFLOW) for each in await page.evaluate(check)
        ]
        if folder := os.environ.get("MOORAGE_TEST_PICTURES"):
            file = f"{re.sub('[^a-z0-9]+', '-', name.lower())}-{size['width']}.png"
            await page.screenshot(path=Path(folder, file), full_page=True)
    return faults


async def visit(page, url, who, tour):
    """`tour` has each view, with the buttons whose dialogs are to be seen there."""
    faults = []
    for view, buttons in tour.items():
        await page.goto(f"{url}/{view}")
        await expect(page.locator("main h1")).to_be_visible()
        faults += await faults_of(page, f"{who} {view}")
        for button in buttons:
            await page.locator("main").get_by_role("button", name=button).first.click()
            await expect(page.get_by_role("dialog")).to_be_visible()
            faults += await faults_of(page, f"{who} dialog {button}")
            await page.keyboard.press("Escape")
    return faults


@pytest.fixture
async def busy(campus):
    cell = campus.cell
    await cell.add_host("mig", gpus=["mig"], fleet={"cards": {"mig": MIG}})
    await cell.client.create_instances(vm("slice", gpu=["3g", "1g"]))
    await cell.client.update_project(OF_OTHERS, min_run_s=3600, share={"T4": 0.5})
    await cell.client.update_project("class", share={"T4": 1.5}, limits={"vcpus": 32})
    await campus.of_others.create_instances(vm("job", gpu="T4-16Q", preemptible=True))
    await campus.of_class.create_instances(vm("train", gpu="T4-16Q", queue=True))
    await campus.of_others.create_instances(
        vm("more", count=2, gpu="T4-8Q", queue=True, preemptible=True)
    )
    await campus.of_class.create_snapshot(CreateSnapshot(instance="desk", name="clean"))
    await cell.client.cordon_host("mig", reason="a fan rattles")
    return campus


async def test_an_operator_s_pages(busy, page):
    await page.goto(busy.url)
    await expect(page.get_by_label("Token")).to_be_visible()
    faults = await faults_of(page, "sign in")
    await busy.sign_in("olga")
    tour = {
        "": ["Act on", "Make room", "Rebalance"],
        "?zoom=small&find=t": [],
        "?host=gpu-1": ["Cordon", "Drain", "Maintain", "Fence"],
        "?host=mig": [],
        "?instance=class/desk": [],
        f"?instance=class/desk&at={await busy.cell.head() - 1}": [],
        "?page=queue": [],
        "?page=projects": [],
    }
    faults += await visit(page, busy.url, "operator", tour)
    assert not faults, "\n".join(faults)


async def test_a_member_s_and_an_owner_s_pages(busy, page):
    await busy.sign_in("alice")
    dialogs = ["Stop", "Reboot", "Extend", "Snapshot", "Restore", "Rebuild", "Settings", "Delete"]
    tour = {"": [], "?page=new&project=class": [], "?instance=class/desk": dialogs}
    faults = await visit(page, busy.url, "member", tour | {"?instance=class/train": []})
    await busy.sign_out()
    await busy.sign_in("otto")
    console = "console?instance=class/desk&console="
    tour = {"": [], f"{console}vnc": ["Type text"], f"{console}serial": []}
    faults += await visit(page, busy.url, "owner", tour)
    assert not faults, "\n".join(faults)


async def test_an_empty_cell(cell, page):
    views = ["", "?page=queue", "?page=projects", "?project=default", "?page=new&project=default"]
    async with serving(cell.bus) as http:
        assert await visit(page, http.base_url, "empty", dict.fromkeys(views, ())) == []
