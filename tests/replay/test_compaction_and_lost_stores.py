"""NATS's store is put back to a copy from before or after a compaction."""

import shutil

import pytest

from moorage.ledger.stream import Stream
from moorage.replay import archiving
from moorage.replay.states import Replay
from moorage.replay.verify import verify
from tests.harness import ROLES, eventually, vm
from tests.replay.stories import add_hosts, resume, start_services
from tests.replay.test_checkpoints import checkpoint_every, newest_at


async def copy_while_down(cell, source, target):
    for role in ROLES:
        await cell.stop_service(role)
    reconnects = cell.bus.reconnects
    await cell.nats.stop()
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target)
    await cell.nats.start()
    await eventually(lambda: cell.bus.reconnects > reconnects)
    await start_services(cell)


@pytest.mark.parametrize("copy_is_compacted", [False, True])
@pytest.mark.parametrize("part", [".", "$G/streams/MOORAGE_LEDGER_default"], ids=["all", "ledger"])
async def test_checkpoints_of_the_lost_records_are_not_believed(
    cell, tmp_path, monkeypatch, copy_is_compacted, part
):
    checkpoint_every(monkeypatch, 2)
    store, copy, history = (
        tmp_path / "nats/jetstream" / part,
        tmp_path / "copy",
        cell.client.history,
    )

    async def compact():
        return await archiving.compact(history, await cell.head(), tmp_path / "archive")

    await add_hosts(cell, 2)
    await cell.client.create_instances(vm("kept"))
    first = (await compact()).first if copy_is_compacted else 1
    await copy_while_down(cell, store, copy)
    await cell.client.create_instances(vm("later"))
    for name in ("lost-1", "lost-2"):
        await cell.add_image(name)
    await newest_at(cell, await cell.head() - 1)
    if not copy_is_compacted:
        await compact()

    await copy_while_down(cell, copy, store)

    assert await resume(cell) == {("later", "adopted")}
    assert await cell.client.images() == []
    assert (await verify(history)).first == (await Stream(cell.bus).info()).state.first_seq == first
    assert [each.name for each in (await Replay(history).seek()).instances] == ["kept", "later"]
