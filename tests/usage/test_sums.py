"""Usage against a sum that looks at the whole cell, as users see it, whenever time passes."""

import contextlib
import random
from collections import Counter, defaultdict
from datetime import timedelta
from itertools import pairwise

import pytest
from msgspec.structs import replace

from moorage.client import Invalid, MoorageError, NotFound
from moorage.domain.times import CellTime
from moorage.ledger.side_stores.readings import Readings
from moorage.messages import commands
from moorage.messages import events as e
from moorage.messages import operations as ops
from moorage.messages.usage import ListUsage
from moorage.replay.usage import usage_in
from moorage.simulation import offline
from moorage.state.fold import fold
from moorage.state.history.checkpoint import checkpoint_of
from moorage.state.history.checkpoint_parts import pack
from moorage.state.sharing.metering import Meter
from moorage.state.sharing.usage import usage_rows
from moorage.state.views.instances import instance_view
from tests.compatibility import formats
from tests.harness import GIB
from tests.replay.stories import export_of
from tests.sharing.fleet import Fleet

HOUR = timedelta(hours=1)
FIGURES = ("card", "borrowed_card", "vcpu", "memory_gib", "storage_gib")
PARTS = {"T4-2Q": 1 / 8, "T4-8Q": 1 / 2, "T4-16Q": 1}


class Past:
    """The records of an offline fleet, and checkpoints of them."""

    def __init__(self, monkeypatch, *cards, **shares):
        self.records, self.headers, self.parts = [], [], {}
        monkeypatch.setattr(offline, "fold", self._fold)
        self.fleet = Fleet(*cards, **shares)
        self.readings = Readings(self._after, self._part)

    def _fold(self, cell, record):
        self.records.append(replace(record, id=f"{record.seq:032x}", previous=cell.head_id))
        fold(cell, self.records[-1])

    async def _after(self, seq):
        assert not (self.headers and self.headers[0].is_base and seq < self.headers[0].seq)
        for record in self.records[seq:]:
            yield record

    async def _part(self, header, name):
        return self.parts[header.key][name]

    def checkpoint(self, **parts):
        time = self.records[-1].time
        header, stored = pack(checkpoint_of(self.fleet.cell), time, time, **parts)
        self.headers = [*self.headers * (not header.is_base), header]
        self.parts[header.key] = stored

    async def compact(self):
        meter = await self.readings.meter_at(self.headers, None)
        self.checkpoint(answers={}, usage=meter.read())

    async def usage(self, member=None, **fields):
        query, time = ListUsage(**fields), CellTime(self.fleet.offline.now)
        period = await self.readings.period(self.headers, query, time, is_live=True)
        rows = usage_rows(self.fleet.cell, period, query, member)
        return {(row.name, f): h for row in rows for f in FIGURES if (h := hours(row, f))}


def hours(row, figure):
    return getattr(row, f"{figure}_hours")


def held(fleet):
    """By grouping, name and figure."""
    cell, sums = fleet.cell, defaultdict(Counter)
    views = [instance_view(cell, each) for each in cell.instances.values()]
    placed = [v for v in views if v.host and cell.host(v.host).state != "fenced"]
    cards = {v.id: sum(PARTS[gpu.profile] for gpu in v.gpus) for v in placed}
    shares = {name: each.share["T4"] for name, each in cell.projects.items() if each.share}
    working = sum(len(h.inventory.cards) for h in cell.hosts.values() if h.state != "fenced")
    rest = max(working - sum(shares.values()), 0)

    def add(project, model, labels, **amounts):
        for by, name in (("project", project), ("model", model), ("label:k", labels.get("k", ""))):
            sums[by].update({(name, figure): amount for figure, amount in amounts.items()})

    for view in placed:
        borrowed = 0
        if view.preemptible and view.gpus and shares:
            peers = [v for v in placed if v.project == view.project]
            if view.project not in shares:
                peers = [v for v in placed if v.project not in shares]
            excess = sum(cards[v.id] for v in peers) - shares.get(view.project, rest)
            lent = sum(cards[v.id] for v in peers if v.preemptible)
            borrowed = cards[view.id] * min(max(excess, 0) / lent, 1)
        amounts = {"card": cards[view.id], "borrowed_card": borrowed, "vcpu": view.vcpus}
        model = "T4" if view.gpus else ""
        add(view.project, model, view.labels, memory_gib=view.memory_mib / GIB, **amounts)
    for volume in cell.volumes.values():
        labels = holder.spec.labels if (holder := cell.holder(volume.id)) else {}
        add(volume.project, "", labels, storage_gib=volume.size_mib / GIB)
    return sums


def act(fleet, rng, step):
    names = sorted(each.full_name for each in fleet.cell.instances.values())
    verb = rng.choice(
        ["create"] * 6 + ["delete", "stop", "start", "resize", "move", "move", "share"]
    )
    if step == 45:
        fleet.offline.record(e.HostFenced("gpu-3", attested=True))
    elif verb == "create" or not names:
        fleet.ask(
            f"{rng.choice(['lab', 'class', 'art', 'default'])}/vm{step}",
            gpu=rng.choice([(), *PARTS, "T4-16Q"]),
            labels=rng.choice([{}, {"k": "a"}, {"k": "b", "other": "c"}]),
            disks_mib=rng.choice([(), (), (3 * GIB,)]),
            preemptible=rng.random() < 0.6,
            queue=True,
        )
    elif verb == "share":
        fleet.update("lab", share={"T4": rng.choice([None, 0, 0.5, 2])})
    else:
        fields = {"resize": {"vcpus": rng.randint(1, 8)}, "stop": {"release": rng.random() < 0.5}}
        fleet.order(verb, rng.choice(names), **fields.get(verb, {}))
    return verb


async def test_usage_is_the_sum_of_what_was_held(monkeypatch):
    happened = set()
    for seed in range(2):
        rng, past = random.Random(seed), Past(monkeypatch, 2, 2, 1, lab=1, art=None, **{"class": 2})
        fleet, stretches, known_from = past.fleet, [], 0
        for step in range(60):
            verb = None
            with contextlib.suppress(MoorageError):
                verb = act(fleet, rng, step)
            if verb != "move":  # Then time passes while it has two claims.
                fleet.settle()
            if step % 12 == 5:
                past.checkpoint()
            if step in (15, 30) and seed % 2:
                await past.compact()
                known_from = step
            span = timedelta(minutes=rng.randint(1, 120))
            stretches.append((fleet.offline.now, span, held(fleet)))
            fleet.offline.now += span
            fleet.settle()
        happened |= {type(v) for each in past.records for v in each.decisions[0].events}

        for by in ("project", "model", "label:k"):
            since, until = sorted(
                time + span / 3 for time, span, _ in rng.sample(stretches[known_from:], 2)
            )
            for period in ({}, {"since": since}, {"since": since, "until": until}):
                expected = Counter()
                for time, span, sums in stretches:
                    start = max(time, period.get("since", time))
                    end = min(time + span, period.get("until", time + span))
                    expected.update(
                        {k: n * max((end - start) / HOUR, 0) for k, n in sums[by].items()}
                    )
                texts = {name: time.isoformat() for name, time in period.items()}
                assert await past.usage(by=by, **texts) == pytest.approx(+expected, abs=1e-6)
        assert any(figure == "borrowed_card" for _, figure in await past.usage())
    assert {e.InstanceEvicted, e.InstanceResized, e.MoveBegun, e.ClaimLeftBehind} <= happened


async def test_a_deleted_project_keeps_its_use_and_its_namesake_does_not_see_it(monkeypatch):
    past = Past(monkeypatch, 1, lab=None)
    fleet = past.fleet
    fleet.run("lab/old", gpu="T4-2Q")
    fleet.wait(8 * 3600)
    fleet.do("delete", "lab/old")
    fleet.offline.obey(ops.DELETE_PROJECT, commands.DeleteProject(name="lab"))
    await past.compact()
    assert (await past.usage(project="lab"))["lab", "card"] == 1

    fleet.offline.obey(ops.CREATE_PROJECT, commands.CreateProject(name="lab"))
    fleet.offline.obey(ops.ADD_MEMBER, commands.ChangeMember(name="lab", user="alice"))
    fleet.run("lab/new")
    fleet.wait(2 * 3600)

    assert (await past.usage(since="1000d"))["lab", "card"] == 3
    assert (await past.usage("alice"))["lab", "card"] == 2
    assert await past.usage("sam") == {}
    for point in ({"since": "5h"}, {"until": "2"}):
        with pytest.raises(NotFound, match=r"compacted.*--since \d+ .*--from"):
            await past.usage(**point)
    with pytest.raises(NotFound, match="no project 'lba'"):
        await past.usage(project="lba")
    with pytest.raises(Invalid, match="lies after"):
        await past.usage(since="30m", until="1h")
    with pytest.raises(Invalid, match="by must be"):
        await past.usage(by="host")


async def test_time_that_goes_back_is_counted_once(monkeypatch):
    past = Past(monkeypatch, 1)
    past.fleet.run("web")
    for step in (2, -1, 2):
        past.fleet.offline.now += step * HOUR
        past.fleet.do("reboot", "web")

    assert (await past.usage())["default", "card"] == 3


@pytest.mark.parametrize("path", formats.exports(), ids=lambda path: path.stem)
async def test_periods_of_a_stored_export_add_up(path):
    export = export_of(path.read_bytes())
    middle = str(len([record async for record in export.records()]) // 2)

    whole, *halves = [
        sum(row.vcpu_hours for row in await usage_in(export, ListUsage(**period)))
        for period in ({}, {"until": middle}, {"since": middle})
    ]

    assert all(halves) and sum(halves) == pytest.approx(whole, abs=1e-8)


async def test_a_chart_reads_each_record_once(monkeypatch):
    past = Past(monkeypatch, 4, lab=2)
    times = []
    for number in range(6):
        times.append(past.fleet.offline.now.isoformat())
        past.fleet.wait(60)
        past.fleet.run(f"lab/vm-{number}", 0)
        past.fleet.wait(3540)
    taken, take = [], Meter.take
    monkeypatch.setattr(Meter, "take", lambda meter, each: taken.append(each) or take(meter, each))

    charts = [[await past.usage(since=a, until=b) for a, b in pairwise(times)] for _ in range(2)]

    vcpu_hours = [2 * (number + 59 / 60) for number in range(5)]
    assert [each["lab", "vcpu"] for each in charts[0]] == pytest.approx(vcpu_hours)
    assert charts[1] == charts[0]
    assert len(taken) == len({each.seq for each in taken})
