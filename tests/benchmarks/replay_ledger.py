"""A long ledger for the benchmarks of history.

200 hosts with eight T4s hold 2,000 instances, each with a vGPU and a disk. The oldest is stopped,
started and deleted, and another is created in its place, again and again. Every decision has a
record to itself, which is the slowest way to store them.

The services' own code decides one life for each place. Later lives are copies of its text with
other names and ids, since deciding a million events would take minutes.
"""

import functools
import hashlib
import json
import re
import tempfile
from datetime import UTC, datetime, timedelta
from itertools import chain, count
from pathlib import Path

from moorage.control.tables import COMMANDS
from moorage.domain.guests.claims import ClaimStatus
from moorage.domain.storage.volumes import Stored, VolumeStatus
from moorage.ledger.composer import compose
from moorage.messages.events import CellCreated, HostReported
from moorage.messages.operations import OPERATIONS
from moorage.messages.records import FORMAT
from moorage.messages.reports import ClaimReport, Report, VolumeReport
from moorage.replay import exports
from moorage.replay.exports import ExportWriter, Header
from moorage.simulation.fleet import parse_fleet
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.proposal import Proposal
from moorage.state.deciding.tables import propose_command
from moorage.state.fold import fold
from moorage.supervisor.table import REPORTS
from tests.harness import host, pool, vm

HOSTS = 200
LIVE = 2000
START = datetime(2026, 1, 1, tzinfo=UTC)
BETWEEN_RECORDS = timedelta(seconds=2)
"""100,000 events then last over a day, and leave as many requests remembered as a million."""


class Ledger:
    """Decides one record at a time, and keeps each one's decisions as a pattern for copies."""

    def __init__(self):
        self.cell, self.stored, self._patterns = Cell(), [], []

    def context(self, actor):
        id = f"{self.cell.seq:032x}"
        return Context(now=START, seed=id, request_id=id, actor=actor)

    def commit(self, proposal):
        composition = compose(self.cell, [proposal], START)
        assert composition.record, composition.outcomes
        fold(self.cell, composition.record)
        self.stored.append(composition.data)
        text = composition.data.partition(b'"decisions":')[2].replace(b"%", b"%%")
        text = re.sub(rb'"request_id":"\w+"', b'"request_id":"%(saw)032x"', text)
        text = re.sub(rb'saw":\d+', b'saw":%(saw)d', text)
        text = re.sub(rb'"\w{8}(?=(-\w{4}){3}-\w{12}")', b'"%(life)08x', text)
        text = re.sub(rb'("vm-\d+)', rb"\1-%(life)d", text)
        self._patterns.append((text, len(composition.record.decisions[0].events)))

    def patterns(self):
        """Those since the last call, each with its number of events."""
        patterns, self._patterns = self._patterns, []
        return patterns

    def record(self, actor, *events):
        self.commit(Proposal("benchmark", lambda cell, context: events, self.context(actor)))

    def ask(self, verb, command):
        self.commit(propose_command(COMMANDS, OPERATIONS[verb], command, self.context("anonymous")))

    def order(self, verb, name):
        self.ask(verb, OPERATIONS[verb].request(names=(name,)))

    def report(self, on, **found):
        report = Report(identity=on, ledger=self.cell.ledger, **found)
        self.commit(REPORTS.propose((on, report), self.context(f"host:{on}")))

    def guest_is(self, name, state):
        instance = self.cell.instance(name)
        (claim,) = instance.claims
        status = state and ClaimStatus(state, instance.order.number, (0,) * (state == "running"))
        found = ClaimReport(instance.id, claim.epoch, claim.generation, status)
        self.report(claim.host, claims=(found,))

    def disk_is(self, name, status):
        volume = self.cell.volume(f"{name}-disk1")
        self.report(volume.host, volumes=(VolumeReport(volume.id, volume.generation, status),))

    def create(self, name):
        command = vm(name, gpu="T4-4Q", disks_mib=(1024,))
        self.ask("instance.create", command)
        self.disk_is(name, VolumeStatus(Stored("qcow2", 1024)))
        self.guest_is(name, "running")

    def retire(self, name):
        self.order("instance.stop", name)
        self.guest_is(name, "stopped")
        self.order("instance.start", name)
        self.guest_is(name, "running")
        self.order("instance.delete", name)
        self.guest_is(name, None)
        self.disk_is(name, None)


@functools.cache
def _decided(hosts, live):
    ledger, names = Ledger(), [f"vm-{number}" for number in range(1, live + 1)]
    ledger.record("init", CellCreated("default", "benchmark"))
    fleet = {"hosts": [host("gpu", count=hosts, gpus=["T4"] * 8, storage=[pool()])]}
    for each in parse_fleet(fleet).hosts:
        ledger.record(f"host:{each.name}", HostReported(each.name, each.name, each.inventory))
    opening = ledger.patterns()
    births = [ledger.create(name) or ledger.patterns() for name in names]
    deaths = [ledger.retire(name) or ledger.patterns() for name in names]
    return opening, births, deaths


def _steps(hosts, live):
    """Patterns, and the life to fill in."""
    opening, births, deaths = _decided(hosts, live)
    yield [(each, 1) for each in chain(opening, *births)]
    for life in count(1):
        for birth, death in zip(births, deaths, strict=True):
            yield [*((each, life) for each in death), *((each, life + 1) for each in birth)]


def records(events, hosts=HOSTS, live=LIVE, format=FORMAT):
    """The bytes of each. The instances are vm-PLACE-LIFE."""
    seq, id = 0, ""
    for step in _steps(hosts, live):
        for (text, size), life in step:
            time = (START + seq * BETWEEN_RECORDS).strftime("%Y-%m-%dT%H:%M:%SZ")
            start = f'"format":{format},"seq":{seq + 1},"previous":"{id}","time":"{time}",'
            body = f'{start}"code":"benchmark","decisions":'.encode()
            body += text % {b"saw": seq, b"life": life}
            seq, id, events = seq + 1, hashlib.sha256(b"{" + body).hexdigest()[:32], events - size
            yield b'{"id":"%s",%s' % (id.encode(), body)
            if events <= 0:
                return


def write_export(path, events, hosts=HOSTS, live=LIVE):
    with path.open("wb") as file:
        writer = ExportWriter(file)
        writer.line(Header(exports.FORMAT, "benchmark", START))
        for data in records(events, hosts, live):
            writer.record(data)
        last = json.loads(data)
        writer.end(last["seq"], last["id"])


def export_of(events):
    """The file is kept among the temporary files."""
    path = Path(tempfile.gettempdir(), f"moorage-benchmark-{events}.jsonl")
    if not path.exists():
        print(f"writing {path}", flush=True)
        write_export(path.with_suffix(".part"), events)
        path.with_suffix(".part").replace(path)
    return path
