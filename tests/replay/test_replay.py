import asyncio
import contextlib
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from moorage.cli.render.history import print_explanation
from moorage.client import Client, Invalid, NoCapacity, NotFound, ResizeInstance
from moorage.domain.reasons import Cause
from moorage.ledger.side_stores import refusals
from moorage.messages import events
from moorage.messages.points import Instant, parse_point
from moorage.replay.direct import Direct
from moorage.replay.entries import Selection, entries
from moorage.replay.explain import explain
from moorage.replay.redecide import redecide
from moorage.replay.states import Replay, changes
from moorage.replay.verify import verify
from tests.benchmarks.replay_ledger import write_export
from tests.cli.program import Program
from tests.harness import GIB, PATIENCE, pool, vm, volume
from tests.replay.stories import (
    QUICK,
    add_hosts,
    export_of,
    exported,
    lists,
    lose,
    meet_a_conflict,
    runs_off,
)


async def selected(cell, **fields):
    return [each async for each in entries(cell.client.history.records(), Selection(**fields))]


async def test_replay_gives_what_the_cell_answered_and_decides_the_same(cell, tmp_path):
    client = cell.client
    await add_hosts(cell, 6, fleet=QUICK)
    await cell.add_host("spare", node_pool="spare")
    answered = [await lists(cell)]

    async def then(step):
        await step
        answered.append(await lists(cell))

    await meet_a_conflict(cell, "gpu-2")
    await then(client.create_instances(vm("web", count=3, gpu="T4-8Q", anti_affinity="web")))
    burst = (client.create_instances(vm(f"job-{n}", gpu="T4-2Q")) for n in range(6))
    await then(asyncio.gather(*burst))
    await then(client.create_volume(volume("data", storage="nfs")))
    await then(client.attach_volume("data", "web-1"))
    await then(client.stop_instances("job-0", "job-1", release=True, force=True))
    await then(client.uncordon_host("gpu-2"))
    await then(client.start_instances("job-0", "job-1"))
    planned = await client.create_instances(vm("retried", disks_mib=(GIB,), dry_run=True))
    first_choice = cell.machines[planned.instances[0].host].hypervisor
    first_choice.refuse_starts("no IOMMU")
    await then(client.create_instances(vm("retried", disks_mib=(GIB,))))
    first_choice.refuse_starts(None)
    await then(client.cordon_host("gpu-2"))
    await lose(cell, home := (await client.instance("web-1")).host)
    await then(runs_off(cell, "web-1", home))
    await then(client.delete_instances("job-5"))
    await then(client.resize_instance(ResizeInstance(name="web-2", vcpus=4)))
    await then(client.create_instances(vm("mover", disks_mib=(GIB,), storage="local")))
    await then(client.move_instance("mover"))
    await then(client.create_instances(vm("lodger", host="spare")))
    await then(client.drain_host("spare"))

    data = await exported(cell)
    for source in (client.history, export_of(data)):
        replay = Replay(source)
        for seq, *views in [*answered, answered[1]]:
            state = await replay.seek(seq)
            assert [state.hosts, state.instances, state.volumes] == views
    decisions = [each for record in await cell.records() for each in record.decisions]
    assert any(len(record.decisions) > 1 for record in await cell.records())
    placing = {"instance.create", "instance.start", "instance.resize", "instance.move"}
    placing |= {"volume.create", "drains", "failed-starts"}
    placements = sum(
        each.decider in placing or any(isinstance(e, events.ClaimPlaced) for e in each.events)
        for each in decisions
    )
    assert (await verify(client.history)).seq >= answered[-1][0]

    program = Program("nats://127.0.0.1:1", tmp_path)
    program.write("past.jsonl", data)
    for seed in ("1", "2"):
        program.env["PYTHONHASHSEED"] = seed
        found = await asyncio.to_thread(program.json, "replay --from past.jsonl --redecide")
        assert (found["placements"], found["differences"]) == (placements, [])
        assert found["kept"] >= 2


async def test_another_policy_shows_what_it_would_have_done(cell):
    await add_hosts(cell, 2, inert=True)
    for name in ("first", "second"):
        await cell.client.create_instances(vm(name, gpu="T4-4Q", request_id=name), wait=False)
    head = await cell.head()

    (difference,) = (await redecide(cell.client.history, "spread")).differences

    assert difference.request_id == "second"
    assert [each[0].host for each in (difference.recorded, difference.now)] == ["gpu-1", "gpu-2"]
    assert (await redecide(cell.client.history, "spread", since=head)).placements == 0
    assert await cell.head() == head
    for beyond in ({"since": head + 1}, {"until": head + 1}):
        with pytest.raises(NotFound, match=f"the last is {head}"):
            await redecide(cell.client.history, **beyond)
    with pytest.raises(Invalid, match="no policy 'tetris'"):
        await redecide(cell.client.history, "tetris")


async def test_points_are_numbers_or_times_and_two_of_them_differ(cell):
    await add_hosts(cell, 1)
    batch = await cell.client.create_instances(vm("web"))
    time = (await cell.records())[batch.seq - 1].time
    await cell.client.create_instances(vm("db"))
    await cell.client.stop_instances("web", force=True)
    replay = Replay(cell.client.history)

    now, then = await replay.seek(), await replay.seek(Instant(time))

    assert (then.seq, [each.state for each in then.instances]) == (batch.seq, ["pending"])
    assert (await replay.seek(Instant(time - timedelta(days=1)))).hosts == ()
    found = {each.name: each for each in changes(then, now).changes}
    assert (found["web"].before, found["web"].after) == ({"state": "pending"}, {"state": "stopped"})
    assert (found["db"].before, found["db"].after["host"]) == (None, "gpu-1")
    with pytest.raises(NotFound, match=f"the last is {now.seq}"):
        await replay.seek(now.seq + 1)


async def test_only_going_back_reads_from_the_start(tmp_path):
    write_export(path := tmp_path / "long.jsonl", events=200, hosts=2, live=10)
    export, firsts = export_of(path.read_bytes()), []
    source = SimpleNamespace(
        records=lambda after: firsts.append(after) or export.records(after),
        checkpoints=export.checkpoints,
    )
    replay = Replay(source)
    end = await replay.seek()

    for point in (110, 3, Instant(end.time), 60):
        assert await replay.seek(point) == await Replay(export).seek(point)

    assert firsts == [0, 0, 0, 3, 0]


def test_points_are_read_as_people_type_them():
    earlier = datetime(2026, 3, 1, 10, 30, tzinfo=UTC)

    assert parse_point(" 17 ") == 17
    for text in ("90m", "1.5 H ago", "90 minutes ago", "90min"):
        assert parse_point(text) == timedelta(minutes=90)
    for text in ("2026-03-01t10:30z", "2026-03-01 11:30:00+01:00", "2026-03-01 10:30 UTC"):
        assert parse_point(text) == earlier
    for text in ("2026-03-01T11:30+01:00", "2026-03-01T10:30:00.0Z"):
        assert parse_point(text, is_end=True) == earlier
    for text in ("", "-1", "tuesday", "999999999d", "0001-01-01T00:00+05:00"):
        with pytest.raises(Invalid, match="no point in history"):
            parse_point(text)


async def test_events_are_selected_by_the_names_that_things_had(cell):
    await add_hosts(cell, 2)
    batch = await cell.client.create_instances(
        vm("web", count=2, gpu="T4-16Q", disks_mib=(GIB,), storage="local", request_id="a1")
    )
    await cell.client.delete_instances("web-1")
    gone = batch.instances[0]

    life = await selected(cell, instance="web-1")

    assert (life[0].kind, life[-1].kind) == ("instances.created", "instance.removed")
    assert {each.instances for each in life} == {("web-1",)}
    assert await selected(cell, instance=gone.id) == life
    assert (await selected(cell, host=gone.host))[2:] == life[:-1]
    disk = await selected(cell, volume="web-1-disk1", kinds=("volume",))
    assert [each.kind.split(".")[1] for each in disk] == ["observed", "deletion-ordered", "removed"]
    (created,) = await selected(cell, request_id="a1")
    assert (created.instances, created.verb) == (("web-1", "web-2"), "instance.create")
    assert await selected(cell, since=batch.seq - 1, until=batch.seq) == [created]
    with pytest.raises(Invalid, match=r"did you mean claim\.placed"):
        Selection(kinds=("claim.plased",))


async def test_following_outlasts_the_supervisor(cell):
    records = cell.client.history.records(follow=True)
    async with contextlib.aclosing(records):
        assert (await anext(records)).seq == 1
        await cell.stop_service("supervisor")
        waiting = asyncio.ensure_future(anext(records))
        await cell.add_image()
        await cell.start_service("supervisor")

        assert await waiting == (await cell.records())[1]


async def test_long_ledger_comes_in_pages_that_fit_a_message(cell):
    await cell.add_host("gpu-1", cpus=4000, memory_mib=4000 * GIB, inert=True)
    for number in range(20):
        await cell.add_image(f"image-{number}")
    for name in "abcd":
        batch = vm(name * 55, count=1000, vcpus=1, memory_mib=64, networks=("default",) * 4)
        await cell.client.create_instances(batch, wait=False)

    first = await cell.send("ledger.read", {})

    assert 20 < len(first["records"]) < first["head"] == await cell.client.history.head()
    for source in (cell.client.history, Direct(cell.bus)):
        assert [data async for data in source.stored()] == await cell.stored()


async def test_placement_is_explained_with_its_rules_scores_and_conflicts(cell):
    await add_hosts(cell, 3, inert=True)
    await cell.add_host("plain", inert=True)
    await meet_a_conflict(cell, "gpu-1")
    batch = await cell.client.create_instances(vm("web", count=2, gpu="T4-16Q"), wait=False)
    await cell.client.cordon_host("gpu-2")
    member = batch.instances[1]

    for subject in (member.name, member.id):
        (placement,) = (await explain(cell.client.history, subject)).placements
        assert [(each.name, each.host) for each in placement.now.places] == [("web-2", "gpu-3")]

    own = placement.surveys["web-2"]
    assert own.removed["have no room left on their cards"] == ["gpu-2"]
    assert [each.host for each in own.best] == ["gpu-3"]
    (whole,) = (await explain(cell.client.history, "web")).placements
    survey = whole.surveys["web"]
    assert survey.verdict == "gpu-2 and gpu-3 score the same, and gpu-2 comes first by its name"
    assert survey.removed == {
        "are cordoned": ["gpu-1"],
        "have no card that offers T4-16Q": ["plain"],
    }
    assert [each.host for each in survey.best] == ["gpu-2", "gpu-3"]
    assert (placement.basis.conflicts, placement.basis.kept) == (1, 1)
    assert len(whole.recorded.places) == 2
    with pytest.raises(NotFound, match="no instance, volume or request 'we'"):
        await explain(cell.client.history, "we")


async def test_volume_is_explained_with_the_hosts_that_were_out_and_the_best_pools(cell):
    for name, size_gib in (("small", 10), ("middling", 100), ("large", 1000), ("shut", 1000)):
        await cell.add_host(name, storage=[pool(size_gib=size_gib)], inert=True)
    await cell.client.cordon_host("shut")
    await cell.client.create_volume(volume("data", 50), wait=False)

    (placement,) = (await explain(cell.client.history, "data")).placements

    survey = placement.surveys["data"]
    assert survey.removed == {"are cordoned": ["shut"], "have too little free storage": ["small"]}
    assert (survey.able, [each.pool for each in survey.best]) == (
        2,
        ["large/local", "middling/local"],
    )
    assert survey.best[0].pool == placement.recorded.places[0].pool


async def test_refusal_is_explained_later_from_a_file_on_the_state_that_it_saw(cell):
    await add_hosts(cell, 1, inert=True)
    # They come together, so the last is refused for what the same record gives to the others.
    requests = [vm(f"vm-{n}", gpu="T4-4Q", request_id=f"r{n}", labels={"a": "b"}) for n in range(5)]
    replies = await asyncio.gather(
        *(cell.client.create_instances(each, wait=False) for each in requests),
        return_exceptions=True,
    )
    ((request, error),) = [
        pair for pair in zip(requests, replies, strict=True) if isinstance(pair[1], NoCapacity)
    ]
    await cell.add_host("roomy", gpus=["T4"], inert=True)
    export = export_of(await exported(cell))

    for subject in (request.request_id, request.name):
        (denial,) = (await explain(export, subject)).refusals
        assert denial.refusal.message == denial.now.refusal == error.message
        assert denial.surveys[request.name].removed == {
            "have no room left on their cards": ["gpu-1"]
        }


async def test_refusals_are_bounded_hold_no_secret_and_never_fail_a_request(cell):
    js = cell.bus.nats.jetstream()
    config = (await js.stream_info("MOORAGE_REFUSALS_default")).config
    assert (config.max_msgs, config.max_bytes) == (refusals.MOST_KEPT, refusals.MOST_BYTES)
    await js.update_stream(config, max_msgs=70)
    for number in range(80):
        request = vm("web", request_id=f"r{number}", user_data="#!secret" if number == 79 else None)
        with pytest.raises(NoCapacity):
            await cell.client.create_instances(request)

    kept = [each.request_id async for each in cell.client.history.refusals()]

    assert kept == [f"r{number}" for number in range(79, 9, -1)]
    assert b"secret" not in await exported(cell)
    await js.delete_stream(config.name)
    with pytest.raises(NoCapacity):
        await cell.client.create_instances(vm("web"))
    assert [each async for each in cell.client.history.refusals()] == []


async def test_explain_names_what_caused_each_placement_that_nobody_asked_for(cell, capsys):
    client, ada = cell.client, Client(cell.bus.acting_as("ada"), PATIENCE)
    await add_hosts(cell, 4, fleet=QUICK)
    cell.machines["gpu-1"].hypervisor.refuse_starts("no IOMMU")
    await client.create_instances(vm("web", request_id="make"))
    await client.cordon_host("gpu-1")
    drained = (await client.instance("web")).host
    await ada.drain_host(drained, request_id="empty")
    fenced = (await client.instance("web")).host
    await cell.power_off(fenced)
    await ada.fence_host(fenced, already_off=True, request_id="off")
    await runs_off(cell, "web", fenced)

    placements = (await explain(client.history, "web")).placements

    assert [each.cause for each in placements] == [
        None,
        Cause("failed-start", "gpu-1", "make"),
        Cause("drain", drained, "empty", "user:ada"),
        Cause("fencing", fenced, "off", "user:ada"),
    ]
    assert all(each.now == each.recorded for each in placements)
    print_explanation(await explain(client.history, "web"))
    said = capsys.readouterr().out
    assert f"because of the drain of {drained}, ordered by user:ada in request empty" in said
