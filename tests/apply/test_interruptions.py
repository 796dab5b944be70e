"""A run may end anywhere, and the next one finishes."""

import asyncio
import json

import pytest

from moorage.client import Conflict
from tests.apply.examples import WHOLE, one
from tests.cli.program import Program
from tests.harness import eventually


async def test_runs_that_each_end_after_one_change_get_there(cell, plan, apply):
    for text, instances, volumes in ((WHOLE, 3, 5), ("instances: []", 0, 0)):
        while (made := await plan(text, prune=True)).changes:
            for step in made.steps:
                await step.take()
                if step.changes:
                    break
        await apply(text, prune=True)

        states = [each.state for each in await cell.client.instances(all_projects=True)]
        assert states == instances * ["running"]
        assert len(await cell.client.volumes(all_projects=True)) == volumes


async def test_a_late_request_of_an_earlier_run_makes_no_second_volume(cell, plan):
    text = "volumes: [{name: data, size: 8MiB}]"
    earlier, later = await plan(text), await plan(text)
    await later.carry_out()

    with pytest.raises(Conflict, match="has made a volume named data meanwhile"):
        await earlier.carry_out()
    assert len(await cell.client.volumes()) == 1


async def test_an_instance_that_is_being_deleted_is_made_again(cell, plan, apply):
    await apply(one())
    await cell.stop_agent("gpu-1")
    await cell.client.delete_instances("web", wait=False)
    made = await plan(one())

    await asyncio.gather(made.carry_out(), cell.start_agent("gpu-1"))

    assert (await cell.client.instance("web")).state == "running"


async def test_the_program_is_killed_while_a_host_works_and_then_finishes(cell, machine, tmp_path):
    moorage = Program(cell.nats.url, tmp_path)
    moorage.write("cell.yaml", WHOLE)
    await cell.stop_agent("gpu-1")
    with moorage.started("apply --file cell.yaml") as killed:
        await eventually(lambda: cell.client.volumes(all_projects=True))
        killed.kill()
    await cell.start_agent("gpu-1")

    out = await asyncio.to_thread(moorage.text, "apply --file cell.yaml --json")

    assert [each["name"] for each in json.loads(out)["changes"]] == ["desk-1", "desk-2", "db"]
    assert {each.state for each in await cell.client.instances(all_projects=True)} == {"running"}
    moorage.write("cell.yaml", WHOLE.replace("vcpus: 1,", "vcpus: 2,"))
    refusal = await asyncio.to_thread(moorage.error, "apply --file cell.yaml", 1)
    assert (refusal["line"], (await cell.client.in_project("lab").instance("db")).vcpus) == (23, 1)
