"""Sizes and numbers as people type them: with a plus, a minus or a point."""

import shlex

import pytest

from moorage.cli.app import bind
from moorage.cli.invocation import Invocation
from moorage.client import Failed, Invalid, ResizeInstance
from moorage.messages.operations import RESIZE_INSTANCE
from tests.harness import GIB, host, offline, pool, vm, volume


async def moorage(command, server):
    await bind(shlex.split(command), Invocation(server=server, cell=None, json=False))()


async def shape(cell):
    web = await cell.client.instance("web")
    return web.state, web.vcpus, web.memory_mib


async def test_a_plus_adds_once_for_each_request_id_and_a_minus_takes_away(cell):
    await cell.add_host("gpu-1", storage=[pool()])
    await cell.client.create_instances(vm("web", vcpus=4, memory_mib=8 * GIB))
    await cell.client.create_volume(volume("data", 10))

    for _ in range(2):
        await moorage("instance resize web --memory +2G --vcpus +1 --request-id a", cell.nats.url)
        await moorage("volume resize data --size +20G --request-id b", cell.nats.url)

        assert await shape(cell) == ("running", 5, 10 * GIB)
        assert (await cell.client.volume("data")).size_mib == 30 * GIB

    await moorage("instance resize web --memory -2G --vcpus -3", cell.nats.url)
    assert await shape(cell) == ("running", 2, 8 * GIB)
    await moorage("instance resize web --memory '+ 0.5 GiB' --vcpus 3.0", cell.nats.url)
    assert await shape(cell) == ("running", 3, 8 * GIB + 512)


async def test_an_addition_that_the_host_refuses_fails_even_if_the_volume_is_larger_than_it(cell):
    machine = await cell.add_host("gpu-1", storage=[pool()])
    await cell.client.create_volume(volume("data", 10))
    machine.storage.refuse("grow", "the disk is full")

    with pytest.raises(Failed, match="the disk is full"):
        await cell.client.resize_volume("data", GIB, add=True)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"add_vcpus": -2}, "web has 2 vCPUs, and would be left with none"),
        ({"add_memory_mib": -5 * GIB}, "web has 4 GiB, and would be left with none"),
        ({"add_memory_mib": 2**50}, "past the limit"),
        ({"add_vcpus": 1, "vcpus": 1}, "keep one"),
    ],
)
def test_a_sum_must_be_a_size_that_could_be_asked_for(change, words):
    planner = offline(host("gpu-1"))
    planner.create(vm("web"))

    with pytest.raises(Invalid, match=words):
        planner.obey(RESIZE_INSTANCE, ResizeInstance(name="web", **change))


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("instance create web --vcpus 1 --memory +2G", "--memory .* nothing to add to"),
        ("instance create web --vcpus +1 --memory 2G", "--vcpus .* nothing to add to"),
        ("instance create web --vcpus 1 --memory 2G --boot-size +9G", "nothing to add to"),
        ("instance create web --vcpus 1 --memory 2G --count +2", "nothing to add to"),
        ("instance create web --vcpus 1 --memory 2G --count 1.000", "whole number"),
        ("instance resize web --gpu T4-4Q:+1", "give the whole amount"),
        ("instance resize web --vcpus +-1", "give the whole amount"),
        ("instance resize web --memory +50%", "a number and a unit"),
        ("volume create data --size +20G", "nothing to add to"),
        ("volume resize data --size -20G", "can only grow"),
    ],
)
async def test_a_sign_is_never_dropped(command, words, silent_port):
    with pytest.raises(Invalid, match=words):
        await moorage(command, f"nats://127.0.0.1:{silent_port.getsockname()[1]}")


async def test_a_whole_number_may_have_a_point_on_the_wire_too(cell):
    await cell.add_host("gpu-1")
    request = {"name": "web", "vcpus": 1, "memory_mib": 1.5 * GIB}

    batch = await cell.send("instance.create", request | {"count": 2.0})
    refused = await cell.send("instance.create", request | {"count": 2.5})

    assert [each["name"] for each in batch["instances"]] == ["web-1", "web-2"]
    assert (await cell.client.instance("web-1")).memory_mib == 1536
    assert "count must be a whole number" in refused["error"]["message"]
