"""Old records move to an archive, and the cell goes on as if they had not."""

import asyncio
import itertools
import json
from datetime import timedelta
from types import SimpleNamespace

import nats.js.errors
import pytest

from moorage.client import Busy, Conflict, Invalid, NotFound
from moorage.domain.restores import HistoryPoint
from moorage.ledger import compaction, cuts
from moorage.ledger.follower import Follower
from moorage.ledger.initialising import initialise
from moorage.ledger.side_stores.checkpoints import Checkpoints
from moorage.ledger.stream import Stream
from moorage.messages.records import Compacted, decode_record
from moorage.replay import archiving
from moorage.replay.direct import Direct
from moorage.replay.entries import EVERYTHING, selected
from moorage.replay.explain import explain
from moorage.replay.exports import open_export
from moorage.replay.source import locate
from moorage.replay.states import Replay
from moorage.replay.verify import verify
from moorage.supervisor.roll_call import RollCall
from tests.cli.program import Program
from tests.harness import ROLES, eventually, vm
from tests.replay.stories import (
    add_hosts,
    export_of,
    exported,
    lists,
    recover,
    resume,
    start_services,
)

WEB = vm("web", gpu="T4-4Q", user_data="#cloud-config", request_id="a1")


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "archive.jsonl"


@pytest.fixture
async def web(cell):
    """The reply to its creation, in a cell that has also had an instance `old`."""
    await add_hosts(cell, 2)
    await cell.client.create_instances(vm("old"))
    await cell.client.delete_instances("old")
    reply = await cell.client.create_instances(WEB, wait=False)
    await cell.reaches("web", "running")
    await cell.client.uncordon_host("gpu-1")
    return reply


async def compact(cell, archive, before=None):
    return await archiving.compact(cell.client.history, before or await cell.head(), archive)


async def first_stored(cell):
    return (await Stream(cell.bus).info()).state.first_seq


async def restart_services(cell):
    for role in ROLES:
        await cell.stop_service(role)
    await start_services(cell)


def records_in(path):
    return [line for line in path.read_bytes().splitlines() if line.startswith(b'{"id":')]


async def test_records_before_the_point_move_to_the_archive_and_the_state_stays(cell, web, archive):
    (_, *before), stored = await lists(cell), await cell.stored()

    done = await compact(cell, archive, web.seq)

    assert (done.first, done.archived, await first_stored(cell)) == (web.seq, web.seq - 1, web.seq)
    assert records_in(archive) == stored[: web.seq - 1]
    with pytest.raises(Compacted):
        await Stream(cell.bus).read(web.seq - 1)
    await restart_services(cell)
    assert list((await lists(cell))[1:]) == before
    await cell.client.create_instances(vm("later"))
    assert await first_stored(cell) == web.seq
    assert (await initialise(cell.bus)).created is False
    for source in (cell.client.history, Direct(cell.bus)):
        assert (await verify(source)).first == web.seq


async def test_nobody_can_purge_the_stream_afterwards(cell, web, archive):
    await compact(cell, archive)

    js, name = cell.bus.nats.jetstream(), cell.bus.subjects.stream
    for attempt in (js.purge_stream(name), js.delete_msg(name, await cell.head())):
        with pytest.raises(nats.js.errors.APIError):
            await attempt
    config = (await js.stream_info(name)).config
    assert (config.max_msgs, config.discard) == (-1, "new")


async def test_history_is_in_the_cell_from_the_cut_on_and_in_the_archive_before(cell, web, archive):
    history = cell.client.history
    old, then = await explain(history, "old"), await Replay(history).seek(web.seq - 1)
    placed = (await explain(history, "web")).placements

    await compact(cell, archive, web.seq)

    assert (await explain(history, "web")).placements == placed
    assert await Replay(history).seek(web.seq - 1) == then
    assert (await anext(selected(history, EVERYTHING))).seq == web.seq
    with pytest.raises(NotFound, match="--from"):
        await explain(history, "old")
    with pytest.raises(NotFound, match=f"before {web.seq} are compacted"):
        await Replay(history).seek(web.seq - 2)
    with open_export(archive) as archived:
        assert await explain(archived, "old") == old


async def test_repeat_of_a_compacted_request_gets_the_first_reply(cell, web, archive):
    for _ in range(2):
        await compact(cell, archive)
        await restart_services(cell)

        assert await cell.client.create_instances(WEB, wait=False) == web
    with pytest.raises(Conflict, match="another request"):
        await cell.client.create_instances(vm("other", request_id="a1"))
    assert [each.name for each in await cell.client.instances()] == ["web"]


async def test_repeat_whose_reply_is_not_kept_still_does_nothing(cell, web, archive, monkeypatch):
    monkeypatch.setattr(compaction, "MOST_ANSWERS", 1)
    await cell.client.delete_instances("web", request_id="d1")
    await cell.client.create_instances(vm("web"))
    await cell.client.uncordon_host("gpu-1")
    await compact(cell, archive)
    await restart_services(cell)

    with pytest.raises(Conflict, match="is not carried out again"):
        await cell.client.delete_instances("web", request_id="d1")

    assert (await cell.client.instance("web")).state == "running"


async def test_compacted_cell_is_exported_and_restored_whole(cell, web, archive):
    await compact(cell, archive)
    first, data = await first_stored(cell), await exported(cell, with_user_data=True)
    assert await Replay(export_of(data)).seek() == await Replay(cell.client.history).seek()

    await recover(cell, data)

    assert await resume(cell) == set()
    assert await first_stored(cell) == first
    assert (await Stream(cell.bus).info()).config.deny_purge
    assert await cell.client.create_instances(WEB, wait=False) == web
    await cell.client.move_instance("web")


async def test_user_data_lasts_as_long_as_its_instance_whose_record_is_gone(cell, web, archive):
    await compact(cell, archive)
    await restart_services(cell)
    bucket = await cell.bus.nats.jetstream().object_store(cell.bus.subjects.cloud_init_bucket)
    (stored,) = await bucket.list(ignore_deletes=True)

    await cell.client.move_instance("web")
    await cell.client.delete_instances("web")

    assert b"cloud-config" not in archive.read_bytes()
    await eventually(lambda: bucket.get_info(stored.name, True), holds=lambda info: info.deleted)


async def test_archive_is_continued_and_never_replaced(cell, web, archive):
    stored = await cell.stored()
    await compact(cell, archive, 4)
    await compact(cell, archive, web.seq)

    assert (await compact(cell, archive, web.seq)).archived == 0
    assert (await compact(cell, archive, 3)).first == web.seq
    assert records_in(archive) == stored[: web.seq - 1]

    await compact(cell, second := archive.with_name("second.jsonl"), web.seq + 1)
    with open_export(second) as archived:
        assert [each.name for each in (await Replay(archived).seek()).instances] == ["web"]
    (notes := archive.with_name("notes.txt")).write_text("mine")
    for taken in (archive, notes):
        kept = taken.read_bytes()
        with pytest.raises(Conflict, match="name a new archive"):
            await compact(cell, taken)
        assert (taken.read_bytes(), await first_stored(cell)) == (kept, web.seq + 1)


async def test_archive_never_shares_its_file_with_a_backup(cell, web, archive, tmp_path):
    (backup := tmp_path / "backup.jsonl").write_bytes(await exported(cell))
    with pytest.raises(Conflict, match="it is an export"):
        await compact(cell, backup)
    moorage = Program(cell.nats.url, tmp_path)

    for before in (4, web.seq):
        await compact(cell, archive, before)
        kept = archive.read_bytes()
        _, error = await asyncio.to_thread(moorage.run, f"ledger export {archive}", status=1)

        assert ("is an archive" in error, archive.read_bytes()) == (True, kept)
    await asyncio.to_thread(moorage.run, f"ledger export {backup}")


async def test_nothing_is_dropped_unless_the_archive_reads_back(cell, web, archive, monkeypatch):
    async def writing_badly(history, path, start, last, real=archiving._write):
        await real(history, path, start, last)
        path.write_bytes(path.read_bytes().replace(b'"old"', b'"odd"'))

    monkeypatch.setattr(archiving, "_write", writing_badly)
    with pytest.raises(Invalid, match="edited or damaged"):
        await compact(cell, archive)
    with pytest.raises(Invalid, match="cannot write"):
        await compact(cell, archive / "no" / "folder")
    with pytest.raises(Conflict, match="not the ledger's"):
        await cell.client.history.compact(web.seq, "0" * 32)

    assert (await first_stored(cell), await cell.client.history.checkpoints()) == (1, [])


async def test_last_record_always_stays(cell, web, archive):
    head, history = await cell.head(), cell.client.history
    with pytest.raises(Invalid, match="always stays"):
        await history.compact(head + 1, (await cell.records())[-1].id)

    done = await archiving.compact(history, await locate(history, timedelta()), archive)

    assert done.first == await first_stored(cell) == head


STEPS = {
    "storing the base": (Checkpoints, "save"),
    "dropping older checkpoints": (Checkpoints, "drop_before"),
    "setting the limit": (cuts, "drop"),
    "lifting it": (cuts, "end"),
}


@pytest.mark.parametrize("step", STEPS)
async def test_crash_before_any_step_loses_nothing(cell, web, archive, monkeypatch, step):
    monkeypatch.setattr(cuts, "ENDED_BY_OTHERS_AFTER_S", 0.1)
    stored, reached = await cell.stored(), asyncio.Event()

    async def dying(*args):
        reached.set()
        if not asyncio.current_task().cancelling():
            await asyncio.Future()
        raise asyncio.CancelledError

    with monkeypatch.context() as patch:
        patch.setattr(*STEPS[step], dying)
        patch.setattr(cuts, "end", dying)
        command = asyncio.create_task(compact(cell, archive, web.seq))
        await reached.wait()
        command.cancel()
        await cell.stop_service("supervisor")
    await restart_services(cell)
    await cell.client.create_instances(vm("later"))
    await compact(cell, archive, web.seq)

    kept = [data async for data in cell.client.history.stored(web.seq - 1)]
    assert (records_in(archive) + kept)[: len(stored)] == stored
    assert await first_stored(cell) == web.seq
    assert [each.name for each in await cell.client.instances()] == ["later", "web"]


async def test_limit_that_reaches_nats_late_drops_nothing(cell, web, archive, monkeypatch):
    """The supervisor stalls between its last look at the ledger and its request."""
    monkeypatch.setattr(cuts, "ENDED_BY_OTHERS_AFTER_S", 0.1)

    meanwhile = [vm("meanwhile")]

    async def late(js, config, real=nats.js.JetStreamContext.update_stream, **changes):
        if changes.get("max_msgs", 0) > 0 and meanwhile:
            await cell.client.create_instances(meanwhile.pop(), wait=False)
        return await real(js, config, **changes)

    with monkeypatch.context() as patch:
        patch.setattr(nats.js.JetStreamContext, "update_stream", late)
        await compact(cell, archive, web.seq)

    assert (await first_stored(cell), meanwhile) == (web.seq, [])


async def test_late_limit_drops_nothing_after_two_late_ends_of_an_earlier_cut(cell, web, archive):
    js, names = cell.bus.nats.jetstream(), list(cuts.cut_subjects(cell.bus, "any"))
    before = [(await js.stream_info(name)).config for name in names]
    await compact(cell, archive, web.seq)
    *_, cut = [record async for record in cell.client.history.records(after=web.seq - 1)]

    for late in itertools.combinations(before, 2):
        for config in late:
            await js.update_stream(config)
        with pytest.raises(Busy, match="each other's way"):
            await cuts.drop(cell.bus, cut.seq, cut.id, cut.seq)
        await cuts.end(cell.bus, cut.id)

    assert await first_stored(cell) == web.seq


async def test_writers_wait_for_each_cut_of_a_long_compaction(cell, web, archive, monkeypatch):
    monkeypatch.setattr(compaction, "MOST_IN_A_CUT", 2)
    compacting = asyncio.create_task(compact(cell, archive, web.seq))

    while not compacting.done():
        await cell.add_image()
        await cell.client.delete_image("tiny")

    assert (await compacting).first == await first_stored(cell) == web.seq


class Deaf(Stream):
    """It hears of no record while `is_deaf`."""

    is_deaf = False

    def delivering(self, first, receive):
        async def hear(seq, data):
            if not self.is_deaf:
                await receive(seq, data)

        return super().delivering(first, hear)


async def test_service_behind_the_cut_recovers(quick_probes, cell, web, archive, monkeypatch):
    await cell.stop_service("volume-placer")
    await cell.start_service("volume-placer", Deaf)

    with monkeypatch.context() as patch:
        patch.setattr(Deaf, "is_deaf", True)
        await cell.client.create_instances(vm("later", disks_mib=(1024,)), wait=False)
        await cell.client.uncordon_host("gpu-1")
        await compact(cell, archive)

    assert [each.name for each in await cell.client.volumes()] == ["later-disk1"]
    await cell.add_image()


async def test_hosts_record_counts_though_it_is_dropped_as_the_supervisor_catches_up(
    cell, web, archive
):
    class CompactsBeforeTheRead(Follower):
        async def catch_up(self):
            for seq, stored in enumerate(records, 1):
                self.take(decode_record(stored, seq), stored)
            await compact(cell, archive)

    records = await cell.stored()
    follower = CompactsBeforeTheRead(Stream(cell.bus))
    roll_call = RollCall(SimpleNamespace(cell=follower.cell, follower=follower), None)
    created = decode_record(records[web.seq - 1], web.seq)
    point = HistoryPoint("", "", web.seq, created.id)

    assert await roll_call.holds(web.instances[0].host, point)
    assert await first_stored(cell) > web.seq


async def test_paused_cell_is_not_compacted(cell, web, archive):
    await recover(cell, await exported(cell))

    with pytest.raises(Conflict, match="ledger resume"):
        await compact(cell, archive)

    assert await first_stored(cell) == 1


async def test_operator_compacts_and_reads_the_archive_from_the_shell(cell, web, tmp_path):
    moorage = Program(cell.nats.url, tmp_path)
    command = f"ledger compact --before {web.seq} --archive a.jsonl --json"

    done, _ = await asyncio.to_thread(moorage.run, command)
    events, note = await asyncio.to_thread(moorage.run, "events")
    _, unchecked = await asyncio.to_thread(moorage.run, "replay --redecide")
    told = await asyncio.to_thread(moorage.text, "explain old --from a.jsonl")

    assert json.loads(done) == {"first": web.seq, "archived": web.seq - 1}
    assert int(events.split()[0]) == web.seq
    assert f"before {web.seq} are compacted" in note
    assert note == unchecked
    assert "instance.removed" in told
