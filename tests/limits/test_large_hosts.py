"""What grows with a host, or with one instance, is sent in pages."""

import pytest
from msgspec.structs import replace

from moorage.client import Constraint
from moorage.messages.codec import decode_reply, encode
from moorage.messages.pieces import Pieces, page_or_piece
from moorage.messages.reports import Desired, DesiredVolume
from tests.harness import eventually, pool, vm, volume
from tests.limits.values import WIDE, constraints, pairs
from tests.replay.stories import exported, plan_with, recover, resume
from tests.replay.test_resume import has_heard


async def create_volumes(cell, count):
    names = [f"data-{number}" for number in range(count)]
    for name in names:
        await cell.client.create_volume(volume(name, 1, parameters=pairs()))
    return names


async def test_host_takes_orders_after_twelve_volumes_of_the_most_parameters_are_attached(cell):
    machine = await cell.add_host("node", storage=[pool()])
    await cell.client.create_instances(vm("web"))

    for name in await create_volumes(cell, 12):
        await cell.client.attach_volume(name, "web")

    assert [disk.state for disk in (await cell.client.instance("web")).disks] == ["attached"] * 12
    await cell.client.create_instances(vm("next"))
    await cell.client.stop_instances("web")
    assert sorted(machine.hypervisor.inspect()) == [("next", "running"), ("web", "stopped")]


async def test_fourteen_such_volumes_that_the_export_lacks_are_adopted(cell):
    await cell.add_host("node", storage=[pool()])
    data = await exported(cell)
    names = await create_volumes(cell, 14)
    await cell.client.create_instances(vm("web", volumes=tuple(names), labels=pairs()))
    before = await cell.client.volumes()

    await recover(cell, data)

    assert await resume(cell) == {(name, "adopted") for name in ("web", *names)}
    assert await cell.client.volumes() == before


async def test_host_with_1500_instances_is_restored_and_resumed(cell):
    """The host is inert: it notes each claim and makes each disk, but booting would take long."""
    machine = await cell.add_host("node", cpus=4000, memory_mib=2**24, storage=[pool()], inert=True)
    small = {"disks_mib": (1,), "networks": ("default",)}
    await cell.client.create_instances(vm("old", count=500, **small), wait=False)
    data = await exported(cell)
    await cell.client.create_instances(vm("new", count=1000, **small), wait=False)
    await eventually(cell.client.volumes, holds=lambda all: {v.state for v in all} == {"ready"})
    await has_heard(cell, machine)
    before = await cell.client.instances(), await cell.client.volumes()

    await recover(cell, data)
    await plan_with(cell)
    await cell.client.resume()

    assert (await cell.client.instances(), await cell.client.volumes()) == before
    await has_heard(cell, machine)


async def test_host_with_thousands_of_vgpus_is_listed(cell):
    model = {"sharing": "pooled", "capacity": 2000, "profiles": {"slice": {"size": 1}}}
    await cell.add_host(
        "node",
        cpus=4000,
        memory_mib=2**24,
        gpus=["X"] * 4,
        inert=True,
        fleet={"cards": {"X": model}},
    )
    for letter in "ab":
        await cell.client.create_instances(vm(letter * 59, count=250, gpu="slice:16"), wait=False)

    (host,) = await cell.client.hosts()

    assert [len(card.vgpus) + card.more_vgpus for card in host.cards] == [2000] * 4


async def test_drain_of_many_instances_with_long_obstacles_is_planned(cell):
    await cell.add_host("node", cpus=4000, memory_mib=2**24, meta={"rack": WIDE * 990})
    await cell.add_host("other")
    rule = Constraint("meta.rack", "=", WIDE * 990)
    await cell.client.create_instances(vm("web", count=250, constraints=(rule,), host="node"))

    plan = await cell.client.plan_drain("node")

    assert [each.obstacle[:15] for each in plan.instances] == ["it fits nowhere"] * 250


async def test_large_item_after_a_nearly_full_page_is_listed(cell):
    await cell.add_host("node")
    await cell.client.create_instances(vm("a", count=3, labels=pairs()))
    rules = tuple(Constraint(**each) for each in constraints())
    await cell.client.create_instances(vm("b", labels=pairs(value=WIDE * 1024), constraints=rules))

    assert [each.name for each in await cell.client.instances()] == ["a-1", "a-2", "a-3", "b"]


@pytest.mark.parametrize("repeats", [2_000_000, 900_000, 10])
def test_page_that_changes_between_its_pieces_is_never_mixed(repeats):
    first = DesiredVolume(
        id="a", name="x" * 2_000_000, pool="p", size_mib=1, request_id="r", generation=1
    )
    second = replace(first, name="y" * repeats)
    pieces, cursor, got, current = Pieces(), None, (), first

    while True:
        whole = Desired(ledger="l", generation=1, volumes=(current,))
        sent = encode(page_or_piece(lambda after, whole=whole: whole, cursor))
        assert len(sent) <= 768 * 1024
        page = pieces.joined(decode_reply(sent, Desired))
        got, cursor, current = got + page.volumes, page.next, second
        if cursor is None:
            break

    assert got == (second,)
