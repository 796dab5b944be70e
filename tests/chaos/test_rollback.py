import shutil

import pytest

from moorage import client
from tests.chaos import checks
from tests.chaos.load import Load
from tests.chaos.verdict import judge, settle
from tests.harness import eventually

_WITHIN_S = 120


async def with_nats_down(cell, act):
    for node in cell.cluster.nodes:
        node.kill()
    for node in cell.cluster.nodes:
        act(cell.folder / node.name, cell.folder / f"{node.name}.copy")
    for node in cell.cluster.nodes:
        await node.start()
    await cell.cluster.leader_when_whole(cell.bus)


def put_back(store, copy):
    shutil.rmtree(store)
    copy.rename(store)


async def can_resume(operator):
    try:
        return not (await operator.plan_resume()).obstacles
    except (client.Conflict, client.Unavailable):
        return False


async def delete_released(operator, promises):
    """No host knows of these, so the lost records would take them along."""
    for each in await operator.instances():
        if each.host is None:
            await operator.delete_instances(each.name)
            promises.guests[each.id].state = "deleted"
    kept = {each.id for each in await operator.volumes()}
    promises.volumes = {id: size for id, size in promises.volumes.items() if id in kept}


async def delete_again(operator, promises, findings):
    """What was deleted in the lost records is listed again, and the findings say so."""
    missing = {each.name for each in findings if each.outcome == "missing"}
    for each in await operator.instances():
        if promises.guests[each.id].state == "deleted" and each.state != "deleting":
            assert each.host is None
            await operator.delete_instances(each.name)
    for each in await operator.volumes():
        if each.id not in promises.volumes and each.state != "deleting":
            assert each.name in missing
            await operator.delete_volume(each.id)


@pytest.mark.timeout(600)
async def test_store_that_is_put_back_costs_no_guest_and_no_disk(clustered, seed):
    cell = clustered
    await cell.serve()
    load = Load(cell.cluster.url, seed)
    promises = load.promises
    async with load.running():
        await load.gets_on(100)
        await with_nats_down(cell, shutil.copytree)
        await load.gets_on(150)

    async with client.connect(cell.cluster.url, "default") as operator:
        await settle(cell, operator, promises)
        await delete_released(operator, promises)
        await settle(cell, operator, promises)
        before = await cell.stored()
        checks.check_ledger(before, promises)

        await with_nats_down(cell, put_back)

        await eventually(lambda: can_resume(operator), _WITHIN_S)
        findings = (await operator.resume()).findings
        assert {each.outcome for each in findings} >= {"adopted", "missing"}
        await delete_again(operator, promises, findings)

    now = {record["id"] for record in await cell.stored()}
    promises.acknowledged.clear()
    await judge(cell, promises, lost=[record for record in before if record["id"] not in now])
