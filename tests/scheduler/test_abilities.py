"""An agent of 0.1.0 reports no abilities: it cannot unpack an image, or make a full seed."""

import pytest
from msgspec.structs import replace

from moorage.agent.link import inventory
from moorage.client import Failed, NoCapacity
from tests.harness import pool, vm

TOO_OLD = "1 has an agent that must be upgraded for compressed images"


@pytest.fixture
async def cell(cell, monkeypatch):
    def inventory_of(settings, capabilities, real=inventory.inventory_of):
        found = real(settings, capabilities)
        return replace(found, abilities=()) if settings.name == "a-old" else found

    monkeypatch.setattr(inventory, "inventory_of", inventory_of)
    await cell.add_host("a-old", storage=[pool()], networks=["lan"])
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


async def test_an_instance_that_began_on_an_old_agent_never_gets_another_seed(cell):
    for name, user_data in (("bare", None), ("scripted", "#!x")):
        request = vm(name, image="plain", networks=("lan",), user_data=user_data)
        await cell.client.create_instances(request)
    new = await cell.add_host("b-new", storage=[pool()], networks=["lan"])

    for name in ("bare", "scripted"):
        await cell.client.move_instance(name)

    bare, scripted = new.hypervisor.spec("bare"), new.hypervisor.spec("scripted")
    assert bare.files.seed is None
    assert new.storage.seed(scripted.id).user_data == "#!x"
    assert new.storage.facts_in_seed(scripted.id).nics == ()


async def test_a_full_seed_never_goes_to_an_old_agent(cell):
    await cell.add_host("b-new", storage=[pool()])
    await cell.client.create_instances(vm("web", image="plain", host="b-new"))
    await cell.client.create_instances(vm("pair", image="plain", count=2, anti_affinity="apart"))

    with pytest.raises(NoCapacity, match="must be upgraded for full cloud-init seeds"):
        await cell.client.move_instance("web")
    for name in ("pair-1", "pair-2"):
        machine = cell.machines[(await cell.client.instance(name)).host]
        assert machine.hypervisor.spec(name).files.seed is None
