import contextlib

import pytest

from moorage.client import NoCapacity, ResizeInstance
from moorage.domain import limits
from moorage.ledger import checkpoints
from moorage.ledger.checkpoints import Checkpoints
from moorage.ledger.stream import Stream
from moorage.replay.states import Replay
from tests.harness import eventually, vm
from tests.replay.stories import add_hosts, lists


class Watched(Stream):
    firsts = []

    @contextlib.asynccontextmanager
    async def delivering(self, first, receive):
        self.firsts.append(first)
        async with super().delivering(first, receive):
            yield


async def restart(cell, role):
    """The first record that the new replica reads."""
    await cell.stop_service(role)
    Watched.firsts = []
    await cell.start_service(role, Watched)
    return Watched.firsts[0]


def stored(logs):
    return [line["seq"] for line in logs if line["event"] == "stored a checkpoint"]


@pytest.fixture
async def seq(cell, logs, monkeypatch):
    """That of a checkpoint which the supervisor has stored."""
    await add_hosts(cell, 2, inert=True)
    await cell.client.create_instances(vm("web", gpu="T4-4Q", request_id="a1"), wait=False)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "EVERY_BYTES", 1)
        await restart(cell, "supervisor")
        return (await eventually(lambda: stored(logs)))[0]


async def test_service_starts_from_the_checkpoint_and_answers_the_same(cell, seq):
    await cell.client.create_instances(vm("later", gpu="T4-4Q"), wait=False)
    before = await lists(cell)

    assert [await restart(cell, role) for role in ("scheduler", "supervisor")] == [seq + 1] * 2

    assert await lists(cell) == before
    repeat = await cell.client.create_instances(vm("web", gpu="T4-4Q", request_id="a1"), wait=False)
    assert repeat.seq == seq


async def damaged(cell, store, monkeypatch):
    data = (await store.get(checkpoints.fingerprint())).data
    await store.put(checkpoints.fingerprint(), data[:50] + bytes(4) + data[54:])


async def without_its_chunks(cell, store, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LOAD_WITHIN_S", 0.2)
    bucket = cell.bus.subjects.checkpoint_bucket
    await cell.bus.nats.jetstream().purge_stream(f"OBJ_{bucket}", subject=f"$O.{bucket}.C.>")


async def of_another_history(cell, store, monkeypatch):
    await (replay := Replay(cell.client.history)).seek()
    replay.cell.head_id = "0" * 32
    await Checkpoints(cell.bus).save(replay.cell)


async def of_another_release(cell, store, monkeypatch):
    monkeypatch.setattr(checkpoints, "fingerprint", lambda: "other")


@pytest.mark.parametrize(
    "spoil", [damaged, without_its_chunks, of_another_history, of_another_release]
)
async def test_checkpoint_that_cannot_be_trusted_falls_back_to_the_ledger(
    cell, seq, monkeypatch, spoil
):
    before = await lists(cell)
    store = await cell.bus.nats.jetstream().object_store(cell.bus.subjects.checkpoint_bucket)
    await spoil(cell, store, monkeypatch)

    assert await restart(cell, "scheduler") == 1
    assert await lists(cell) == before


async def test_supervisor_replaces_a_damaged_checkpoint(cell, seq, logs, monkeypatch):
    store = await cell.bus.nats.jetstream().object_store(cell.bus.subjects.checkpoint_bucket)
    await damaged(cell, store, monkeypatch)

    await restart(cell, "supervisor")
    await eventually(lambda: len(stored(logs)) == 2)

    assert await restart(cell, "scheduler") == seq + 1


async def test_ledger_with_numbers_past_the_limits_is_served_and_gets_checkpoints(
    cell, logs, monkeypatch
):
    await cell.add_host("node")
    await cell.client.create_instances(vm("web"))
    await cell.client.stop_instances("web", release=True)
    with monkeypatch.context() as unbounded:
        unbounded.setattr(limits, "MAX_SIZE_MIB", 10**40)
        await cell.add_image(size_mib=10**20)
        await cell.client.resize_instance(ResizeInstance(name="web", memory_mib=10**39))

    monkeypatch.setattr(checkpoints, "EVERY_BYTES", 1)
    await restart(cell, "supervisor")
    seq = (await eventually(lambda: stored(logs)))[0]

    assert [await restart(cell, role) for role in ("scheduler", "volume-placer")] == [seq + 1] * 2
    assert [image.size_mib for image in await cell.client.images()] == [10**20]
    assert (await cell.client.instance("web")).memory_mib == 10**39
    with pytest.raises(NoCapacity):
        await cell.client.start_instances("web")
    await cell.client.resize_instance(ResizeInstance(name="web", memory_mib=512))
    await cell.client.start_instances("web")


async def test_supervisor_outlives_any_failure_to_store_a_checkpoint(cell, logs, monkeypatch):
    def broken(cell):
        raise OverflowError("too long")

    monkeypatch.setattr(checkpoints, "checkpoint_of", broken)
    monkeypatch.setattr(checkpoints, "EVERY_BYTES", 1)
    await restart(cell, "supervisor")

    await eventually(lambda: any(line.get("cause") == "too long" for line in logs))
    await cell.add_host("node")
    assert not cell.services["supervisor"].done()


def test_any_change_to_the_code_that_folds_makes_other_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "files", lambda package: tmp_path)
    (tmp_path / "fold").mkdir()
    (module := tmp_path / "fold" / "hosts.py").write_text("draining: int = 0")
    before = checkpoints.fingerprint.__wrapped__()

    module.write_text("draining: int = 1")

    assert checkpoints.fingerprint.__wrapped__() != before
