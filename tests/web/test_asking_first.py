"""Nothing is sent but what its user has seen and still wants."""

import asyncio

import pytest
from playwright.async_api import expect

from moorage.client import CreateSnapshot, UpdateInstances
from tests.harness import vm


@pytest.fixture
async def sent(campus, page):
    """The bodies of the commands that the page sends, at the page of `desk`."""
    bodies = []

    def note(request):
        if request.method != "GET" and "dry_run" not in f"{request.url} {request.post_data}":
            bodies.append(request.post_data_json)

    page.on("request", note)
    await campus.sign_in("alice", "?instance=class/desk")
    return bodies


async def with_a_slow_plan(campus, verb, meanwhile):
    """Press Stop, and do something while its plan is being made again."""
    page, is_free = campus.page, asyncio.Event()

    async def hold(route):
        await is_free.wait()
        await route.continue_()

    await page.route("**/stop", hold)
    async with page.expect_request("**/stop"):
        await campus.press(verb, campus.dialog)
    button = await campus.dialog.get_by_role("button", name=verb).element_handle()
    await meanwhile()
    is_free.set()
    await page.wait_for_function("(button) => button.ariaBusy === 'false'", arg=button)


async def test_a_cancel_and_a_change_of_mind_count_until_the_command_is_sent(campus, sent):
    force = campus.dialog.get_by_label("Cut the power at once")
    await campus.press("Stop")
    await force.check()
    await expect(campus.dialog).to_contain_text("The power of desk is cut")

    await with_a_slow_plan(campus, "Stop", force.uncheck)
    await expect(campus.dialog).to_contain_text("desk is asked to shut down")
    await with_a_slow_plan(campus, "Stop", lambda: campus.press("Cancel", campus.dialog))

    assert sent == []


async def test_after_a_lost_request_the_plan_follows_the_fields(campus, page, sent):
    await campus.press("Stop")
    await expect(campus.dialog).to_contain_text("desk is asked to shut down")

    async def lose(route):
        await (route.continue_ if route.request.post_data_json.get("dry_run") else route.abort)()

    await page.route("**/stop", lose)
    await campus.press("Stop", campus.dialog)
    await expect(campus.dialog).to_contain_text("It may have been done")
    await page.unroute_all()
    await campus.dialog.get_by_label("Cut the power at once").check()
    await campus.agree("Stop", to="The power of desk is cut")

    assert [each["force"] for each in sent] == [False, True]


async def test_a_second_enter_agrees_to_nothing_and_going_back_closes(campus, page, sent):
    await page.get_by_role("link", name="class", exact=True).click()
    await page.get_by_role("link", name="desk").click()
    await page.get_by_role("button", name="Reboot").press("Enter")
    await expect(campus.dialog).to_contain_text("and then starts again")

    await page.keyboard.press("Enter")

    await expect(campus.dialog.get_by_role("heading")).to_be_focused()
    await expect(campus.dialog.locator("[aria-busy]")).to_have_count(0)
    await page.go_back()
    await expect(campus.dialog).to_have_count(0)
    assert sent == []


async def test_a_restore_says_when_the_name_is_another_instance_s_now(campus, sent):
    await campus.of_class.create_snapshot(CreateSnapshot(instance="desk", name="clean"))
    await campus.press("Restore")
    await expect(campus.dialog).to_contain_text("This erases desk-boot")

    await campus.of_class.delete_instances("desk")
    await campus.of_class.create_instances(vm("desk", image="debian", owner="otto"))
    await campus.press("Restore", campus.dialog)

    await expect(campus.dialog).to_contain_text("after this snapshot")
    assert sent == []


async def test_a_start_that_would_wait_says_so_first(campus, sent):
    await campus.of_class.update_instances(UpdateInstances(names=("desk",), queue=True))
    await campus.of_class.stop_instances("desk")
    await campus.press("Release")
    await campus.agree("Release", to="desk keeps its disks, and gives back")
    await campus.of_class.create_instances(vm("big", gpu="T4-16Q", queue=True))

    await campus.press("Start")

    await expect(campus.dialog).to_contain_text("It will wait in the queue.")
    assert len(sent) == 1


async def test_typing_goes_on_through_a_change(campus, page, sent):
    await page.get_by_label("Log in as").press_sequentially("deb")
    await campus.of_class.update_instances(UpdateInstances(names=("desk",), set_labels={"a": "b"}))
    await expect(page.locator(".chip")).to_have_text("a=b")

    await page.keyboard.type("ian")

    await expect(page.locator(".command")).to_contain_text(" debian@10.0.8.1")
