import asyncio
import itertools
import json
from datetime import UTC, datetime
from functools import partial

import pytest

from moorage.client import Busy, Conflict, NoCapacity, OutcomeUnknown
from moorage.domain.errors import Internal
from moorage.domain.storage.volumes import VolumeRules
from moorage.ledger import follower
from moorage.ledger.composer import compose
from moorage.ledger.writer import Writer
from moorage.messages import events
from moorage.messages.answers import reply_to
from moorage.messages.codec import decode_reply, encode
from moorage.messages.records import UnreadableLedger
from moorage.messages.replies import Batch
from moorage.messages.subjects import TIMEOUT_HEADER
from moorage.scheduler import service as scheduler
from moorage.state.deciding.proposal import Proposal
from tests.harness import end, eventually, host, offline, vm
from tests.ledger.faults import (
    DeliversFirst,
    Interrupted,
    Leaderless,
    LosesFirstAnswer,
    Silent,
    Slow,
)

NOW = datetime(2030, 1, 1, tzinfo=UTC)


async def replace_scheduler(cell, stream):
    await cell.stop_service("scheduler")
    await cell.start_service("scheduler", stream)


async def create_by_deadline(cell, request, deadline_ms):
    """Only the scheduler is in a hurry, so its answer is heard however late it comes."""
    subject, headers = cell.bus.subjects.of("instance.create"), {TIMEOUT_HEADER: str(deadline_ms)}
    reply = await cell.bus.nats.request(subject, encode(request), timeout=30, headers=headers)
    return decode_reply(reply.data, Batch)


async def basis_of(cell, batch):
    return (await cell.records())[batch.seq - 1].decisions[0].basis


async def test_repeat_gets_the_first_answer_even_from_a_new_replica(cell):
    await cell.add_host("gpu-1", gpus=["T4"], inert=True)
    request = vm("web", gpu="T4-16Q", labels={"a": "1", "b": "2"}, request_id="a1")
    first = await cell.client.create_instances(request, wait=False)
    await cell.stop_service("scheduler")
    await cell.start_service("scheduler")

    reordered = vm("web", gpu="T4-16Q", labels={"b": "2", "a": "1"}, request_id="a1")
    assert await cell.client.create_instances(reordered, wait=False) == first

    await cell.client.delete_instances("web")
    await cell.stop_service("scheduler")
    await cell.start_service("scheduler")
    with pytest.raises(Conflict, match=f"carried out in record {first.seq},"):
        await cell.client.create_instances(reordered, wait=False)
    assert await cell.client.instances() == []


async def test_same_id_with_another_body_is_a_conflict_in_any_service(cell):
    await cell.add_host("gpu-1")
    await cell.client.create_instances(vm("web", request_id="a1"))

    with pytest.raises(Conflict, match="a1 was used for another request"):
        await cell.client.create_instances(vm("web", vcpus=4, request_id="a1"))
    with pytest.raises(Conflict, match="a1 was used for another request"):
        await cell.client.cordon_host("gpu-1", request_id="a1")


async def test_one_request_sent_many_times_at_once_is_done_once(cell):
    await cell.add_host("gpu-1", inert=True)
    await cell.start_service("scheduler")

    create = partial(cell.client.create_instances, vm("web", request_id="a1"), wait=False)
    replies = await asyncio.gather(*(create() for _ in range(20)))

    assert len(set(replies)) == 1


async def test_decisions_that_queue_share_a_record_and_see_each_other(cell):
    await cell.add_host("gpu-1", gpus=["T4"], inert=True)
    head = await cell.head()

    replies = await asyncio.gather(
        *(cell.client.create_instances(vm(f"vm{n}", gpu="T4-1Q"), wait=False) for n in range(20)),
        return_exceptions=True,
    )

    assert sorted(type(reply).__name__ for reply in replies) == ["Batch"] * 16 + ["NoCapacity"] * 4
    assert await cell.head() - head < 16


async def test_reply_is_on_its_way_before_the_record_is_folded(cell, monkeypatch):
    take, steps = follower.Follower.take, []

    def note_take(self, record, stored):
        if isinstance(self.stream, DeliversFirst):
            steps.append("fold with nothing unsent" * (not self.stream.bus.nats.pending_data_size))
        take(self, record, stored)

    await cell.add_host("gpu-1", inert=True)
    await replace_scheduler(cell, DeliversFirst)
    monkeypatch.setattr(follower, "_ACKNOWLEDGED_WITHIN_S", 30)
    monkeypatch.setattr(follower.Follower, "take", note_take)
    monkeypatch.setattr(
        scheduler, "reply_to", lambda *given: steps.append("reply") or reply_to(*given)
    )

    await cell.client.create_instances(vm("web"), wait=False)

    assert [each.name for each in await cell.client.instances()] == ["web"]
    assert steps == ["reply", "fold with nothing unsent"]


async def test_after_a_conflict_members_keep_their_places(cell):
    await cell.add_host("gpu", count=4, gpus=["T4"], inert=True)
    meanwhile = partial(cell.client.cordon_host, "gpu-4")
    await replace_scheduler(cell, partial(Interrupted, meanwhile=meanwhile))

    batch = await cell.client.create_instances(vm("web", count=3, gpu="T4-16Q"), wait=False)

    basis = await basis_of(cell, batch)
    assert (basis.kept, basis.conflicts, basis.saw) == (3, 1, batch.seq - 1)
    assert basis.first_saw < basis.saw


async def test_after_a_conflict_only_the_member_that_lost_its_place_moves(cell):
    await cell.add_host("gpu", count=4, gpus=["T4"], inert=True)
    meanwhile = partial(cell.client.cordon_host, "gpu-2")
    await replace_scheduler(cell, partial(Interrupted, meanwhile=meanwhile))

    batch = await cell.client.create_instances(vm("web", count=3, gpu="T4-16Q"), wait=False)

    assert [member.host for member in batch.instances] == ["gpu-1", "gpu-3", "gpu-4"]
    assert (await basis_of(cell, batch)).kept == 2


async def test_conflict_that_takes_the_last_room_ends_in_a_refusal(cell):
    await cell.add_host("gpu", count=2, gpus=["T4"], inert=True)
    meanwhile = partial(cell.client.cordon_host, "gpu-2")
    await replace_scheduler(cell, partial(Interrupted, meanwhile=meanwhile))

    with pytest.raises(NoCapacity, match="only 1 fits"):
        await cell.client.create_instances(vm("web", count=2, gpu="T4-16Q"), wait=False)


@pytest.mark.parametrize("landing", [True, False])
@pytest.mark.parametrize("overtaken", [True, False])
async def test_append_of_unknown_outcome_is_recorded_exactly_once(cell, landing, overtaken):
    await cell.add_host("gpu", count=2, inert=True)
    meanwhile = partial(cell.client.cordon_host, "gpu-2") if overtaken else None
    await replace_scheduler(cell, partial(LosesFirstAnswer, landing=landing, meanwhile=meanwhile))

    batch = await cell.client.create_instances(vm("web"), wait=False)

    creating = [
        record.seq
        for record in await cell.records()
        if isinstance(record.decisions[0].events[0], events.InstancesCreated)
    ]
    assert creating == [batch.seq]


async def test_request_in_flight_is_unknown_and_one_behind_it_is_busy(cell):
    await cell.add_host("gpu-1", inert=True)
    healed = asyncio.Event()
    await replace_scheduler(cell, partial(Silent, healed=healed))

    with pytest.raises(OutcomeUnknown, match="repeat the request with id first"):
        await create_by_deadline(cell, vm("first", request_id="first"), 1500)
    with pytest.raises(Busy):
        await create_by_deadline(cell, vm("second"), 200)
    with pytest.raises(OutcomeUnknown):
        await create_by_deadline(cell, vm("first", request_id="first"), 200)
    healed.set()

    await cell.client.create_instances(vm("first", request_id="first"), wait=False)
    assert [each.name for each in await cell.client.instances()] == ["first"]


async def test_command_waits_out_an_election_until_its_deadline(cell):
    await cell.add_host("gpu-1", inert=True)
    elected, missed = asyncio.Event(), []
    await replace_scheduler(cell, partial(Leaderless, elected=elected, missed=missed))

    with pytest.raises(Busy, match="nothing was done"):
        await create_by_deadline(cell, vm("hasty"), 500)
    patient = asyncio.create_task(create_by_deadline(cell, vm("patient"), 30_000))
    await eventually(lambda: any(b"patient" in record for record in missed))
    elected.set()
    await patient

    assert [each.name for each in await cell.client.instances()] == ["patient"]


async def test_slow_writer_is_not_starved_by_quick_ones(cell):
    await cell.add_host("gpu-1", inert=True)
    await replace_scheduler(cell, Slow)

    async def keep_writing():
        for number in itertools.count():
            await cell.add_image(f"image-{number}")

    head, writing = await cell.head(), asyncio.create_task(keep_writing())
    await eventually(cell.client.images)
    batch = await cell.client.create_instances(vm("web"), wait=False)
    await end(writing)

    assert batch.seq > head + 1
    assert 1 <= (await basis_of(cell, batch)).conflicts <= 10


async def test_writer_that_loses_again_keeps_its_place(cell):
    await cell.add_host("gpu-1", inert=True)
    names, said = map("image-{}".format, itertools.count()), []

    async def hear(message):
        said.append(json.loads(message.data))

    await replace_scheduler(
        cell, partial(Interrupted, meanwhile=lambda: cell.add_image(next(names)), times=3)
    )
    async with cell.bus.subscribed(cell.bus.subjects.turns, hear):
        batch = await cell.client.create_instances(vm("web"), wait=False)
        await eventually(lambda: any(each["seq"] == batch.seq for each in said))

    *asks, done = (each for each in said if each["writer"] == said[0]["writer"])
    assert [(each["seq"], bool(each["pause_ms"])) for each in asks] == [(asks[0]["seq"], True)] * 3
    assert (done["seq"], done["pause_ms"]) == (batch.seq, 0)


def test_decision_that_breaks_an_invariant_is_stopped_and_leaves_no_trace():
    planner = offline(host("gpu-1", storage=[{"name": "local", "size_gib": 1}]))
    before = planner.hosts()
    rules = VolumeRules()

    def overfill(cell, context):
        yield events.HostCordoned("gpu-1")
        yield events.VolumePlaced("id", "data", "gpu-1", "gpu-1/local", 1024, rules)

    def look(cell, context):
        assert planner.hosts() == before
        return []

    proposals = [
        Proposal("test", each, planner.context(each.__name__)) for each in (overfill, look)
    ]
    composition = compose(planner.cell, proposals, NOW)

    refusal, nothing = composition.outcomes
    assert isinstance(refusal, Internal)
    assert "past its headroom" in refusal.message
    assert (nothing, composition.record) == (None, None)


def test_record_that_could_not_be_read_back_is_never_appended():
    proposal = Proposal("test", lambda *_: [events.ImageDeleted(5)], offline().context())

    with pytest.raises(UnreadableLedger):
        compose(offline().cell, [proposal], NOW)


async def test_a_request_that_is_given_up_during_a_cut_is_never_recorded(cell, monkeypatch):
    async def once_the_cut_has_ended(writer):
        return await cut_ended.wait()

    cut_ended = asyncio.Event()
    await cell.add_host("gpu-1", inert=True)
    monkeypatch.setattr(Writer, "_may_follow_head", once_the_cut_has_ended)

    with pytest.raises(Busy, match="nothing was done"):
        await create_by_deadline(cell, vm("late"), deadline_ms=300)
    cut_ended.set()

    await cell.client.create_instances(vm("next"), wait=False)
    assert [each.name for each in await cell.client.instances()] == ["next"]
