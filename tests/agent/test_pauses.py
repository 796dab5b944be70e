"""Guests that QEMU, an operator or a migration has paused."""

from unittest.mock import AsyncMock

import pytest

from tests.harness import vm
from tests.scheduler.moving import FOREVER_S, QUICK


@pytest.fixture
async def hypervisor(cell):
    machine = await cell.add_host("gpu-1", stop_grace_s=FOREVER_S, fleet=QUICK)
    await cell.client.create_instances(vm("web"))
    machine.hypervisor.retry_writes = AsyncMock(wraps=machine.hypervisor.retry_writes)
    return machine.hypervisor


async def test_a_guest_on_a_full_disk_says_so_and_resumes_once_there_is_room(cell, hypervisor):
    hypervisor.fill_disk("web")

    web = await cell.reaches("web", "paused")
    assert web.paused_by == "disk-full" and "pool is full" in web.detail
    assert f"1 paused: web: {web.detail}" == (await cell.doctor())["instances"].message

    hypervisor.make_room()
    web = await cell.reaches("web", "running")
    assert (web.paused_by, web.detail, hypervisor.starts("web")) == (None, "", 1)
    assert hypervisor.inspect() == [("web", "running")]


@pytest.mark.parametrize("cause", ["operator", "migration", "sleep", "error"])
async def test_any_other_pause_shows_and_is_left_alone(cell, hypervisor, cause):
    hypervisor.pause("web", cause)

    assert (await cell.reaches("web", "paused")).paused_by == cause
    await cell.client.start_instances("web")
    hypervisor.retry_writes.assert_not_called()

    hypervisor.resume("web")
    await cell.reaches("web", "running")


async def test_a_guest_that_is_told_to_stop_is_resumed_so_that_it_can(cell, hypervisor):
    hypervisor.fill_disk("web")
    await cell.reaches("web", "paused")
    await cell.client.stop_instances("web", wait=False)
    await cell.client.create_instances(vm("witness"))

    hypervisor.make_room()

    assert (await cell.reaches("web", "stopped")).detail == ""
