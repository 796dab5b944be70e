"""Every command, with values at each limit and past it."""

import json
import random
import time
import tracemalloc

import pytest

from moorage.client import Invalid
from moorage.domain.sizes import MIB
from moorage.messages.codec import decode
from moorage.messages.operations import OPERATIONS
from moorage.replay.archiving import compact
from moorage.replay.explain import explain
from moorage.replay.verify import verify
from tests.harness import eventually, pool, vm
from tests.limits import values as v
from tests.replay.stories import export_of, exported, lists, plan_with, recover

COMMANDS = [each for each in OPERATIONS.values() if each.is_command]
NEED_TROUBLE = {
    *("host.fence", "host.rebind", "host.remove"),
    *("instance.cancel-move", "instance.cancel-copy", "instance.evacuate", "ledger.resume"),
}
"""A healthy cell at rest refuses these. They carry nothing but a name."""
LAST = {"instance.stop": 1, "instance.delete": 2, "volume.delete": 2, "image.delete": 2}
LAST |= {"project.remove-member": 1, "project.delete": 2, "network.delete": 1}
LAST |= {"snapshot.restore": 1, "instance.update": 1.5, "snapshot.delete": 2}
"""These would leave nothing for the others to act on."""


def encoded(body):
    return json.dumps(body, ensure_ascii=False).encode()


@pytest.fixture
def peak_bytes():
    """The most that has been allocated at once since the last call. The services share it."""

    def measure():
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.clear_traces()
        return peak

    tracemalloc.start()
    yield measure
    tracemalloc.stop()


def test_what_is_at_a_limit_is_a_valid_request():
    for operation in COMMANDS:
        for part in (part for at, _ in v.values(operation) for part in at):
            if part != {"accept_data_loss": False}:
                decode(encoded(v.request(operation, part)), operation.request)


async def test_what_is_past_a_limit_is_refused_at_once_and_in_little_memory(cell, peak_bytes):
    head = await cell.head()
    for operation in COMMANDS:
        for part in (part for _, past in v.values(operation) for part in past):
            data, case = encoded(v.request(operation, part)), f"{operation.verb} {part!s:.200}"
            peak_bytes()
            began = time.process_time()

            error = (await cell.send(operation.verb, data))["error"]

            assert time.process_time() - began < 1, case
            assert peak_bytes() < 8 * MIB, case
            assert error["code"] == "invalid", case
            assert len(error["message"]) < 300, case
        assert await cell.head() == head


def test_a_batch_may_not_multiply_long_labels():
    vm("web", count=100, labels=v.pairs())

    with pytest.raises(Invalid, match=r"labels and constraints.* past the limit of 8,388,608"):
        vm("web", count=1000, labels=v.pairs())


@pytest.mark.parametrize("seed", [4, 6])
async def test_what_is_accepted_fits_every_later_message(cell, tmp_path, seed):
    await fill_to_the_limits(cell)
    chance, accepted, names = random.Random(seed), set(), await settle(cell)
    shuffled = chance.sample(COMMANDS, len(COMMANDS))
    for operation in sorted(shuffled, key=lambda each: LAST.get(each.verb, 0)):
        for _ in range(1 if operation.verb in NEED_TROUBLE else 2000):
            body = subject_for(operation, names, chance)
            for at, _ in v.values(operation):
                if at and chance.random() < 0.25:
                    body |= chance.choice(at)
            if len(data := encoded(v.request(operation, body))) >= MIB:
                continue  # NATS itself refuses it.
            if not (error := (await cell.send(operation.verb, data)).get("error")):
                accepted.add(operation.verb)
                break
            assert error["code"] != "internal", error
        if operation.verb not in accepted:
            continue
        for host in await cell.client.hosts() if operation.verb.startswith("host.") else ():
            if host.maintenance:
                await cell.client.maintain_host(host.name, done=True, wait=False)
            await cell.client.uncordon_host(host.name)
        names = await settle(cell)

    assert {each.verb for each in COMMANDS} - accepted <= NEED_TROUBLE
    await everything_still_works(cell, tmp_path)


def subject_for(operation, names, chance):
    """The longest request id, and the longest name of something new or of something that exists."""
    body, (noun, verb) = {"request_id": chance.randbytes(64).hex()}, operation.verb.split(".")
    if verb in ("create", "add"):
        return body | {"name": chance.randbytes(32).hex()[:63]}
    if noun == "snapshot":
        return body | chance.choice(names[noun])
    kinds = {"name": noun, "names": noun, "volume": noun, "instance": "instance"}
    for field in operation.request.__struct_fields__:
        if field in kinds:
            name = chance.choice(names[kinds[field]])
            body[field] = [name] if field == "names" else name
    return body


async def test_the_largest_instance_is_moved_restored_and_deleted(cell, tmp_path):
    await fill_to_the_limits(cell)

    await cell.client.move_instance(v.INSTANCE, to=v.HOSTS[1])
    assert (await explain(cell.client.history, v.INSTANCE)).placements
    await everything_still_works(cell, tmp_path)
    await cell.client.delete_instances(v.INSTANCE)

    guests = [name for each in cell.machines.values() for name, _ in each.hypervisor.inspect()]
    assert guests == ["small"]


async def fill_to_the_limits(cell):
    """Three hosts, an image, and an instance with as much of everything as is accepted."""

    async def accept(verb, body):
        reply = await cell.send(verb, encoded(v.request(OPERATIONS[verb], body)))
        assert "error" not in reply, reply

    for name in v.HOSTS:
        await cell.add_host(
            name,
            cpus=v.CPUS,
            gpus=["T4", "T4"],
            storage=[pool(v.POOL)],
            networks=[v.NETWORK],
            node_pool=v.NODE_POOL,
            meta=v.pairs(value=name.ljust(1024, "x")),
        )
    await accept("image.add", {"source": "/" + v.WIDE * 1023})
    volumes = [v.VOLUME, *(f"{number}".ljust(63, "v") for number in range(14))]
    for name in volumes:
        parameters = v.pairs(value=v.WIDE * 1024) if name == v.VOLUME else v.pairs()
        body = {"name": name, "host": v.HOSTS[0], "constraints": v.constraints()}
        await accept("volume.create", body | {"parameters": parameters})
    for name in v.HOSTS:
        await accept("volume.create", {"name": name, "host": name, "parameters": v.pairs()})
    await accept("instance.create", {"name": "small", "host": v.HOSTS[0]})
    await settle(cell)
    await accept(
        "instance.create",
        {
            "image": v.IMAGE,
            "volumes": volumes,
            "gpus": [{"profile": "T4-1Q", "count": 16}],
            "networks": [v.NETWORK] * 4,
            "labels": v.pairs(value=v.WIDE * 1024),
            "constraints": v.constraints(),
            "user_data": "#!".ljust(64 * v.KIB, "x"),
            "ssh_keys": v.ssh_keys(),
        },
    )
    await cell.reaches(v.INSTANCE, "running")


async def settle(cell):
    """Wait until each host has its whole desired state, and has carried it out.

    Return the names of what exists, by its kind.
    """
    names = {"host": v.HOSTS, "image": [each.name for each in await cell.client.images()]}
    names["project"] = [each.name for each in await cell.client.projects()]
    names["network"] = [each.name for each in await cell.client.networks()]
    snapshots = await cell.client.snapshots()
    names["snapshot"] = [{"instance": each.instance, "name": each.name} for each in snapshots]

    async def unfinished():
        head, hosts, instances, volumes = await lists(cell)
        names.update(instance=[i.name for i in instances], volume=[each.name for each in volumes])
        left = [host.name for host in hosts if not await has_its_orders(cell, host.name)]
        left += [
            (each.name, each.state, each.detail)
            for each in (*instances, *volumes)
            if each.state not in ("running", "stopped", "failed", "ready")
        ]
        left += [each.copying for each in instances if each.copying]
        return left if await cell.head() == head else ["the ledger grows"]

    await eventually(unfinished, 60, holds=lambda left: not left)
    return names


async def has_its_orders(cell, name):
    return (await cell.desired(cell.machines[name], has_desired=True)).get("unchanged")


async def everything_still_works(cell, folder):
    await settle(cell)
    await verify(export_of(await exported(cell)))
    # This stores a checkpoint, from which the next export and the restored services start.
    await compact(cell.client.history, await cell.head(), folder / "archive.jsonl")
    _, _, instances, volumes = await lists(cell)

    await recover(cell, await exported(cell, with_user_data=True))
    await plan_with(cell)
    await cell.client.resume()

    await settle(cell)
    assert (await lists(cell))[2:] == (instances, volumes)
