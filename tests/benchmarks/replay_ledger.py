"""A long ledger for the replay benchmarks, decided by the services' own code.

200 hosts with eight T4s hold 2,000 instances, each with a vGPU and a disk. The oldest is stopped,
started and deleted, and another is created, again and again. Every decision has a record to
itself, which is the slowest way to store them.
"""

import tempfile
from collections import deque
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from moorage.control.tables import COMMANDS
from moorage.domain.instances import ClaimStatus
from moorage.domain.volumes import Stored, VolumeStatus
from moorage.ledger.composer import compose
from moorage.messages.events import CellCreated, HostReported
from moorage.messages.operations import OPERATIONS
from moorage.messages.reports import ClaimReport, Report, VolumeReport
from moorage.replay.exports import FORMAT, ExportWriter, Header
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
_START = datetime(2026, 1, 1, tzinfo=UTC)


class Ledger:
    """Decides one record at a time, and hands its bytes to `writer.record`."""

    def __init__(self, writer):
        self.cell, self.events, self._writer = Cell(), 0, writer

    def context(self, actor):
        id, now = f"{self.cell.seq:032x}", _START + timedelta(seconds=self.cell.seq / 10)
        return Context(now=now, seed=id, request_id=id, actor=actor)

    def commit(self, proposal):
        composition = compose(self.cell, [proposal], proposal.context.now)
        assert composition.record, composition.outcomes
        fold(self.cell, composition.record)
        self._writer.record(composition.data)
        self.events += len(composition.record.decisions[0].events)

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


def write_export(path, events, hosts=HOSTS, live=LIVE):
    with path.open("wb") as file:
        writer = ExportWriter(file)
        writer.line(Header(FORMAT, "benchmark", _START))
        ledger, names = Ledger(writer), deque()
        ledger.record("init", CellCreated("default", "benchmark"))
        fleet = {"hosts": [host("gpu", count=hosts, gpus=["T4"] * 8, storage=[pool()])]}
        for each in parse_fleet(fleet).hosts:
            joined = HostReported(each.name, each.name, each.inventory)
            ledger.record(f"host:{each.name}", joined)
        for number in count(1):
            if ledger.events >= events:
                break
            names.append(f"vm-{number}")
            ledger.create(names[-1])
            if len(names) > live:
                ledger.retire(names.popleft())
        writer.end(ledger.cell.seq, ledger.cell.head_id)


def export_of(events):
    """Making a million events takes minutes, so the file is kept among the temporary files."""
    path = Path(tempfile.gettempdir(), f"moorage-benchmark-{events}.jsonl")
    if not path.exists():
        print(f"writing {path}", flush=True)
        write_export(path.with_suffix(".part"), events)
        path.with_suffix(".part").replace(path)
    return path
