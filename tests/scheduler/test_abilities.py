"""An agent of 0.1.0 reports no abilities, and cannot unpack an image."""

import pytest
from msgspec.structs import replace

from moorage.agent import inventory
from moorage.client import Failed, NoCapacity
from tests.harness import pool, vm

TOO_OLD = "1 has an agent that must be upgraded for compressed images"


@pytest.fixture
async def cell(cell, monkeypatch):
    def inventory_of(settings, capabilities, real=inventory.inventory_of):
        found = real(settings, capabilities)
        return replace(found, abilities=()) if settings.name == "a-old" else found

    monkeypatch.setattr(inventory, "inventory_of", inventory_of)
    await cell.add_host("a-old", storage=[pool()])
    await cell.add_image("plain")
    await cell.add_image("packed", unpacked_sha256="1" * 64)
    return cell


async def test_a_compressed_image_goes_only_to_an_agent_that_unpacks_it(cell):
    await cell.client.create_instances(vm("plain", image="plain"))
    with pytest.raises(NoCapacity, match=TOO_OLD):
        await cell.client.create_instances(vm("web", image="packed"))

    await cell.add_host("b-new", storage=[pool()])
    await cell.client.create_instances(vm("web", image="packed"))

    assert (await cell.client.instance("web")).host == "b-new"
    with pytest.raises(NoCapacity, match=TOO_OLD):
        await cell.client.move_instance("web")


async def test_a_failed_start_is_not_tried_again_on_an_agent_that_cannot_unpack(cell):
    new = await cell.add_host("b-new", storage=[pool()])
    new.storage.refuse("create", "the disk is broken")

    with pytest.raises(Failed) as failure:
        await cell.client.create_instances(vm("web", image="packed"))

    assert "a-old" not in failure.value.message
