import contextlib
import zlib

import msgspec
import pytest
from msgspec.structs import replace

from moorage.client import NoCapacity, NotFound, ResizeInstance
from moorage.domain import limits
from moorage.domain.storage.images import Image
from moorage.ledger.initialising import lone_record
from moorage.ledger.names import checkpoint_stream, checkpoint_subject
from moorage.ledger.side_stores import checkpointing
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.ledger.stream import Stream
from moorage.messages.checkpoints import CHECKPOINT_FORMAT
from moorage.messages.events import ImageAdded
from moorage.messages.records import decode_record
from moorage.replay import archiving
from moorage.replay.entries import Selection, entries, selected
from moorage.replay.explain import explain
from moorage.replay.redecide import redecide
from moorage.replay.seeking import headers_of
from moorage.replay.source import locate
from moorage.replay.states import Replay
from tests.compatibility.formats import exports, records_of_format_1
from tests.harness import eventually, running_cell, vm
from tests.replay.stories import add_hosts, export_of, exported, lists, recover


class Watched(Stream):
    firsts = []

    @contextlib.asynccontextmanager
    async def delivering(self, first, receive):
        self.firsts.append(first)
        async with super().delivering(first, receive):
            yield


class Counted:
    """A source that notes which records are read."""

    def __init__(self, history):
        self._history, self.read = history, set()

    def __getattr__(self, name):
        return getattr(self._history, name)

    async def records(self, after=0):
        async for record in self._history.records(after):
            self.read.add(record.seq)
            yield record


async def restart(cell, role):
    """The first record that the new replica reads."""
    await cell.stop_service(role)
    Watched.firsts = []
    await cell.start_service(role, Watched)
    return Watched.firsts[0]


def checkpoint_every(monkeypatch, events):
    monkeypatch.setattr(checkpointing, "EVERY_EVENTS", events)
    monkeypatch.setattr(checkpointing, "EVENTS_PER_ROW", 0)


async def newest_at(cell, seq):
    headers = await eventually(
        lambda: headers_of(cell.client.history), holds=lambda all: all and all[-1].seq >= seq
    )
    return headers[-1]


@pytest.fixture
async def header(cell, monkeypatch):
    """That of the only checkpoint, which the supervisor has stored."""
    await add_hosts(cell, 2, inert=True)
    await cell.client.hosts()
    with monkeypatch.context() as patch:
        checkpoint_every(patch, 1)
        web = vm("web", gpu="T4-4Q", request_id="a1")
        return await newest_at(cell, (await cell.client.create_instances(web, wait=False)).seq)


async def test_service_starts_from_the_checkpoint_and_answers_the_same(cell, header):
    await cell.client.create_instances(vm("later", gpu="T4-4Q"), wait=False)
    before = await lists(cell)

    firsts = [await restart(cell, role) for role in ("scheduler", "supervisor")]

    assert firsts == [header.seq + 1] * 2
    assert await lists(cell) == before
    repeat = await cell.client.create_instances(vm("web", gpu="T4-4Q", request_id="a1"), wait=False)
    assert repeat.seq == header.seq


async def store(cell, name, data):
    await cell.bus.nats.jetstream().publish(checkpoint_subject(cell.bus, name), data)


async def damaged(cell, header):
    await store(cell, f"{header.key}.state.{header.parts['state'].digest}.0", bytes(50))


async def without_its_pages(cell, header):
    pages = checkpoint_subject(cell.bus, f"{header.key}.state.>")
    await cell.bus.nats.jetstream().purge_stream(checkpoint_stream(cell.bus), subject=pages)


async def of_another_history(cell, header):
    await store(cell, f"{header.key}.header", msgspec.json.encode(replace(header, id="0" * 32)))


async def beyond_the_head(cell, header):
    await store(cell, f"{header.key}.header", msgspec.json.encode(replace(header, seq=999)))


async def of_a_later_release(cell, header):
    later = replace(header, format=CHECKPOINT_FORMAT + 1)
    await store(cell, f"{header.key}.header", msgspec.json.encode(later))


@pytest.mark.parametrize(
    "spoil", [damaged, without_its_pages, of_another_history, beyond_the_head, of_a_later_release]
)
async def test_checkpoint_that_cannot_be_trusted_falls_back_to_the_ledger(cell, header, spoil):
    before = await lists(cell)
    await spoil(cell, header)

    assert await restart(cell, "scheduler") == 1
    assert await lists(cell) == before
    assert (await Replay(cell.client.history).seek()).instances == before[2]


async def test_supervisor_replaces_a_damaged_checkpoint(cell, header, monkeypatch):
    await damaged(cell, header)
    checkpoint_every(monkeypatch, 1)

    await restart(cell, "supervisor")

    newest = Checkpoints(Stream(cell.bus)).newest
    await eventually(newest, holds=lambda moment: moment.cell.seq == header.seq)


async def test_ledger_with_numbers_past_the_limits_is_served_and_gets_checkpoints(
    cell, monkeypatch
):
    await cell.add_host("node")
    await cell.client.create_instances(vm("web"))
    await cell.client.stop_instances("web", release=True)
    with monkeypatch.context() as unbounded:
        unbounded.setattr(limits, "MAX_SIZE_MIB", 10**40)
        await cell.add_image(size_mib=10**20)
        await cell.client.resize_instance(ResizeInstance(name="web", memory_mib=10**39))

    checkpoint_every(monkeypatch, 1)
    await restart(cell, "supervisor")
    seq = (await newest_at(cell, await cell.head())).seq

    assert [await restart(cell, role) for role in ("scheduler", "volume-placer")] == [seq + 1] * 2
    assert [image.size_mib for image in await cell.client.images()] == [10**20]
    assert (await cell.client.instance("web")).memory_mib == 10**39
    with pytest.raises(NoCapacity):
        await cell.client.start_instances("web")
    await cell.client.resize_instance(ResizeInstance(name="web", memory_mib=512))
    await cell.client.start_instances("web")


async def test_supervisor_outlives_any_failure_to_store_a_checkpoint(cell, logs, monkeypatch):
    def broken(*args, **options):
        raise OverflowError("too long")

    monkeypatch.setattr(checkpointing, "pack", broken)
    checkpoint_every(monkeypatch, 1)
    await restart(cell, "supervisor")

    await eventually(lambda: any(line.get("cause") == "too long" for line in logs))
    await cell.add_host("node")
    assert not cell.services["supervisor"].done()


async def test_service_does_not_read_an_upgraded_ledger_from_its_start(tmp_path, monkeypatch):
    checkpoint_every(monkeypatch, 20)
    old = records_of_format_1()

    async with running_cell(tmp_path, old) as cell:
        assert await restart(cell, "scheduler") > len(old) - 20


@pytest.mark.parametrize("path", exports(), ids=lambda path: path.stem)
async def test_history_from_checkpoints_is_the_history_from_record_1(cell, monkeypatch, path):
    checkpoint_every(monkeypatch, 12)
    await recover(cell, path.read_bytes())
    end = (await lists(cell))[0]
    live, whole = cell.client.history, export_of(await exported(cell, until=end))
    assert len(await headers_of(live)) > 10
    all = [each async for each in entries(whole.records())]

    for name in sorted({name for each in all for name in (*each.instances, *each.volumes)})[::3]:
        assert await explain(live, name) == await explain(whole, name)
    for subject in ("refused", all[len(all) // 2].request_id):
        assert await explain(live, subject) == await explain(whole, subject)
    for point in (0, 11, 12, 13, end // 2, end, await locate(whole, all[len(all) // 2].time)):
        assert await Replay(live).seek(point) == await Replay(whole).seek(point)
        assert await redecide(live, None, point, end) == await redecide(whole, None, point, end)
        for selection in (
            Selection(since=point, until=end),
            Selection(until=point, host="gpu-2"),
            Selection(since=point, until=end, instance="web-1"),
            Selection(until=end, kinds=("move",)),
        ):
            expected = [each async for each in entries(whole.records(), selection)]
            assert [each async for each in selected(live, selection)] == expected


async def test_queries_read_only_the_stretches_that_they_need(cell, monkeypatch):
    checkpoint_every(monkeypatch, 5)
    await cell.add_host("node")
    await cell.client.create_instances(vm("old"))
    await cell.client.delete_instances("old")
    gone = await cell.head()
    for _ in range(30):
        await cell.client.cordon_host("node")
    head = await cell.head()
    await newest_at(cell, head - 5)
    middle = set(range(gone + 6, head - 5))

    told = await explain(source := Counted(cell.client.history), "old")
    assert (told.timeline[0].kind, told.timeline[-1].kind) == (
        "instances.created",
        "instance.removed",
    )
    assert not source.read & middle

    await Replay(source := Counted(cell.client.history)).seek(head - 12)
    assert len(source.read) < 5

    with pytest.raises(NotFound, match="history has no"):
        await explain(source := Counted(cell.client.history), "never")
    assert len(source.read) <= 5


async def test_secret_that_release_1_recorded_is_only_in_the_operators_part(tmp_path):
    first = records_of_format_1()[0]
    record, url = decode_record(first, 1), "https://images.example/a?signature=hunter2"
    added = ImageAdded(Image(name="a", source=url, sha256="0" * 64, format="raw", size_mib=1))
    old = [first, lone_record(added, "anonymous", 2, record.id, record.time)]
    async with running_cell(tmp_path, old) as cell:
        history = cell.client.history
        await cell.add_host("node")
        await archiving.compact(history, 3, tmp_path / "archive")
        await recover(cell, await exported(cell))
        (base,) = await headers_of(history)

        assert b"hunter2" not in zlib.decompress(await history.checkpoint_part(base, "state"))
        page = {"key": base.key, "part": "whole-state", "digest": base.parts["whole-state"].digest}
        assert (await cell.send("ledger.checkpoint", page))["error"]["code"] == "forbidden"
        assert (await Checkpoints(Stream(cell.bus)).newest()).cell.image("a").source == url
