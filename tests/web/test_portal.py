"""A member and an owner at the portal, in headless Chromium."""

import re
from datetime import timedelta

from playwright.async_api import expect

from moorage.client import CreateSnapshot, UpdateInstances
from tests.harness import eventually, vm
from tests.web.browser import PHONE, panel
from tests.web.campus import OF_OTHERS

MARKUP = '<img src=x onerror="alert(1)">'


def state(page):
    return page.locator("main .title .badge").first


async def fill(page, name, gpu):
    await page.get_by_label("Name").fill(name)
    await page.get_by_label("GPU", exact=True).select_option(gpu)


async def test_a_member_creates_uses_and_deletes_an_instance(campus, page):
    await campus.sign_in("alice")
    heard = await campus.heard()
    await expect(page.locator('[data-total="T4 cards"]')).to_contain_text("0.25of a share of 1")
    await expect(panel(page, "Instances")).to_contain_text(re.compile("desk.*running.*10.0.8.1"))

    await page.get_by_role("link", name="New instance").click()
    await expect(page.get_by_label("Image").locator("option")).to_have_text(["debian", "None"])
    await fill(page, "lab", "T4-4Q")
    await page.get_by_label("Lease").select_option("1 hour")
    await expect(page.locator(".plan")).to_have_text("It will start now.")
    await campus.press("Create")
    await expect(state(page)).to_contain_text("running")
    made = await campus.of_class.instance("lab")
    await page.get_by_label("Log in as").fill("debian")
    command = f"ssh -o HostKeyAlias=moorage-{made.id} debian@10.0.8.2"
    await expect(page.locator(".command code")).to_have_text(command)

    await campus.press("Extend")
    await campus.agree("Extend", to="It will last until")
    assert (await campus.of_class.instance("lab")).lease_ends - made.lease_ends == timedelta(1)

    await campus.press("Snapshot")
    await campus.dialog.get_by_label("Name").fill("clean")
    await campus.agree("Take it", to="It copies lab-boot")
    await campus.press("Restore", panel(page, "Snapshots"))
    await campus.agree("Restore", to=re.compile("This erases lab-boot.*lab is restarted"))
    restored = await with_new_disk(campus, made)

    await campus.press("Rebuild")
    await campus.agree("Erase and rebuild", to="This erases lab-boot")
    await with_new_disk(campus, restored)

    await campus.press("Stop")
    await campus.agree("Stop", to="lab is asked to shut down")
    await expect(state(page)).to_contain_text("stopped")
    await campus.press("Start")
    await expect(state(page)).to_contain_text("running")

    await campus.press("Delete", page.locator(".title"))
    await campus.agree("Delete", to="This erases lab-boot")
    await expect(page.locator("main")).to_contain_text("no instance")
    await page.get_by_role("link", name="class", exact=True).click()
    await campus.press("Delete", panel(page, "Snapshots"))
    await campus.agree("Delete", to="the snapshot clean of lab")
    await expect(panel(page, "Snapshots")).to_have_count(0)
    await expect(panel(page, "Cards held over time")).to_contain_text("own")

    assert any("gpu-1" in body for body in heard)
    assert [body for body in heard if OF_OTHERS in body] == []


async def with_new_disk(campus, before):
    def is_renewed(now):
        is_done = (now.state, now.copying) == ("running", None)
        return is_done and now.disks[0].volume != before.disks[0].volume

    return await eventually(lambda: campus.of_class.instance(before.name), holds=is_renewed)


async def test_the_form_says_whether_it_will_be_refused_wait_borrow_or_take_back(campus, page):
    await campus.sign_in("alice", "?page=new&project=class")
    heard, plan = await campus.heard(), page.locator(".plan")
    create = page.get_by_role("button", name="Create")

    await fill(page, "Train_1", "T4-16Q")
    await expect(plan).to_contain_text("Name: Lower-case letters")
    await fill(page, "train", "T4-16Q")
    await expect(plan).to_contain_text(re.compile("its share is 1.*“Borrow idle cards”"))
    await expect(plan).not_to_contain_text(re.compile("--|`"))
    await expect(create).to_be_disabled()
    await page.get_by_label("Borrow idle cards").check()
    await expect(plan).to_contain_text("It will start on borrowed cards.")
    await page.get_by_label("Borrow idle cards").uncheck()
    await page.get_by_label("Wait in the queue").check()
    await expect(plan).to_contain_text("It will wait in the queue. It waits for its share")

    await page.reload()
    await expect(page.get_by_label("Name")).to_have_value("train")
    await expect(plan).to_contain_text("It will wait in the queue.")
    await create.click()
    await expect(page.locator("main")).to_contain_text("It is number 1 of your projects' requests")
    await campus.press("Leave the queue")
    await campus.agree("Take it out", to="train loses its place")

    await campus.of_class.stop_instances("desk", release=True)
    jobs = vm(f"{OF_OTHERS}-job", count=2, gpu="T4-16Q", preemptible=True)
    await campus.of_others.create_instances(jobs)
    await campus.press("Start")
    await campus.agree("Start", to="which stops 1 instance of others")
    await expect(state(page)).to_contain_text("running")
    assert [body for body in heard if OF_OTHERS in body] == []


async def test_an_owner_sees_one_instance_and_nothing_else(campus, page):
    await campus.of_class.create_instances(vm("neighbour"))
    await page.set_viewport_size(PHONE)
    heard = await campus.heard()
    await campus.sign_in("otto")

    screen = page.get_by_role("link", name="Open its screen")
    await expect(screen).to_be_in_viewport()
    assert (await screen.bounding_box())["width"] > 300
    await expect(page.locator("main section")).to_have_count(1)
    await campus.press("Stop")
    await campus.agree("Stop", to="desk is asked to shut down")
    await campus.press("Start")
    await expect(screen).to_be_visible()

    await page.get_by_role("link", name="desk").click()
    await expect(page.locator(".title button")).to_have_text(["Stop…", "Reboot…"])
    assert [body for body in heard if OF_OTHERS in body or "neighbour" in body] == []
    for view in ("instance=class/neighbour", "project=class", "page=new&project=class"):
        await page.goto(f"{campus.url}/?{view}")
        await expect(page.locator("main .problem")).to_contain_text("no member of project class")


async def test_nothing_is_done_twice(campus, page):
    before = await campus.of_class.instance("desk")
    await campus.sign_in("alice", "?instance=class/desk")

    async def lose_the_reply(route):
        if route.request.post_data_json.get("dry_run"):
            await route.continue_()
        else:
            await route.fetch()
            await route.abort()

    await page.get_by_role("button", name="Extend…").dblclick()
    await expect(campus.dialog).to_contain_text("It will last until")
    await campus.dialog.get_by_role("button", name="Extend").dblclick()
    await expect(campus.dialog).to_have_count(0)

    await campus.press("Extend")
    await expect(campus.dialog).to_contain_text("It will last until")
    await page.route("**/update", lose_the_reply)
    await campus.press("Extend", campus.dialog)
    await expect(campus.dialog.get_by_role("alert")).to_contain_text("It may have been done")
    await page.unroute_all()
    await campus.press("Extend", campus.dialog)
    await expect(campus.dialog).to_have_count(0)
    await page.reload()
    await expect(state(page)).to_contain_text("running")

    assert (await campus.of_class.instance("desk")).lease_ends - before.lease_ends == timedelta(2)


async def test_a_plan_that_has_changed_is_shown_again(campus, page):
    await campus.sign_in("alice", "?instance=class/desk")
    await campus.press("Delete")
    await expect(campus.dialog).to_contain_text("This erases desk-boot")

    await campus.of_class.delete_instances("desk")
    await campus.of_class.create_instances(vm("desk", image="debian"))
    await campus.press("Delete", campus.dialog)

    await expect(campus.dialog).to_contain_text("another instance has its name now")
    assert (await campus.of_class.instance("desk")).state == "running"


async def test_a_refusal_names_the_page_s_own_cure_and_keeps_what_was_typed(campus, page):
    await campus.sign_in("alice", "?instance=class/desk")
    await campus.press("Settings")
    await campus.dialog.get_by_label("Protect from deletion").check()
    await campus.agree("Save", to="None of these")
    await campus.press("Delete")
    await expect(campus.dialog).to_contain_text("cannot be deleted; lift that under Settings.")
    await page.keyboard.press("Escape")

    await campus.of_class.create_snapshot(CreateSnapshot(instance="desk", name="taken"))
    await campus.press("Snapshot")
    await campus.dialog.get_by_label("Name").fill("taken")
    await campus.press("Take it", campus.dialog)
    await expect(campus.dialog.get_by_role("alert")).to_contain_text("taken")
    await expect(campus.dialog.get_by_label("Name")).to_have_value("taken")


async def test_users_text_stays_text_and_a_member_who_is_taken_out_sees_no_more(campus, page):
    host = (await campus.of_class.instance("desk")).host
    await campus.cell.client.cordon_host(host, reason=MARKUP)
    await campus.of_class.update_instances(
        UpdateInstances(names=("desk",), set_labels={"note": MARKUP})
    )
    await campus.sign_in("alice", "?instance=class/desk")

    for place in (".notice", ".chip"):
        await expect(page.locator(f"main {place}")).to_contain_text(MARKUP)
    await expect(page.locator("main img")).to_have_count(0)

    await campus.cell.client.remove_member("class", "alice")
    await expect(page.locator("main")).to_contain_text("no member of project class")
    await expect(page.locator("main")).not_to_contain_text("10.0.8")
