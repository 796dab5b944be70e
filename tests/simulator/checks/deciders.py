"""Checks on the services' tables. Unlike the other checkers, these run the product's deciders."""

import asyncio
from datetime import timedelta

from msgspec.structs import asdict, replace

from moorage.control.tables import RECONCILERS
from moorage.messages.records import decode_record
from moorage.replay.redecide import redecide
from moorage.replay.rerun import is_placement
from moorage.runtime.reconciling import SWEEP_EVERY_S
from moorage.scheduler.decisions.queueing.queue import QUEUE
from moorage.state.cell import Cell
from moorage.state.fold import fold
from moorage.state.history.checkpoint import checkpoint_of
from moorage.state.table import Table
from tests.simulator.checks.violations import Violation, require
from tests.simulator.randomness import drawing_for

_JUMP = timedelta(seconds=SWEEP_EVERY_S)


class Idleness:
    """A service that is idle has left no reconciler with anything to do."""

    def __init__(self, world):
        self._world = world
        self._checked = set()

    async def watch(self):
        while True:
            await asyncio.sleep(0.7)
            try:
                self.check()
            except Violation as violation:
                self._world.network.loop.fail(violation)

    def check(self):
        for replica in self._world.replicas:
            service = replica.is_up and replica.service
            for reconciling in service.reconciling if service else ():
                # Once for each state. A deadline that passes later is for the ending to find.
                moment = replica.name, reconciling.reconciler.name, service.cell.seq
                if (
                    reconciling.idle_since
                    and reconciling.reconciler.is_active(service.cell)
                    and moment not in self._checked
                ):
                    self._checked.add(moment)
                    self._world.counts["idle reconcilers that were checked"] += 1
                    _require_nothing_left(service, reconciling.reconciler, reconciling.idle_since)


def _require_nothing_left(service, reconciler, since):
    """Every key is tried, pending or not, so that a wrong index shows too."""
    with drawing_for(reconciler):
        cell, now = service.cell, service.context("checker")
    then = replace(now, now=since)
    keys = [key for rows in (cell.instances, cell.volumes, cell.hosts) for key, _ in rows.items()]
    for key in ["queue"] if reconciler is QUEUE else keys:  # It has one key for all that waits.
        event = next(iter(reconciler.decide(cell, key, then)), None)
        # If the clock jumped during the pass, that went by the later time.
        if event and (now.now - since < _JUMP or any(reconciler.decide(cell, key, now))):
            story = f"after record {cell.seq}, {reconciler.name} would still decide {event}"
            raise Violation("sleeps with work left", story)


class Ledger(list):
    """The stored records, as a source of history. Compaction takes none from it."""

    async def records(self, after=0):
        for seq, data in enumerate(self[after:], after + 1):
            yield decode_record(data, seq)

    async def checkpoints(self, about=None):
        return []

    async def require_folded_alike(self, replicas):
        """However a service came by its state, that is what the records give from the first on."""
        cells = {r.name: r.service.cell for r in replicas if r.is_up and r.service}
        folded = Cell()
        async for record in self.records():
            fold(folded, record)
            for name, cell in cells.items():
                if cell.seq == folded.seq:
                    wanted, held = _contents(folded), _contents(cell)
                    wrong = [part for part in wanted if held[part] != wanted[part]]
                    require(not wrong, "state differs", f"{name} has other {wrong} than the ledger")

    async def require_decided_alike(self, counts):
        differences = (await redecide(self)).differences
        require(not differences, "replay differs", differences[:1])
        async for record in self.records():
            for decision in filter(is_placement, record.decisions):
                counts[f"placements decided again: {decision.decider}"] += 1
                # The queue carries out requests, and `queue broken` sees that it does no more.
                is_asked = decision.asked or decision.decider == QUEUE.name
                is_explained = is_asked or (decision.decider in RECONCILERS and decision.cause)
                require(is_explained, "replay differs", f"record {record.seq} names no cause")


def _contents(cell):
    """Its tables are read directly, so that one that checkpoints leave out shows too."""
    tables = {
        name: dict(each.items()) for name, each in vars(cell).items() if isinstance(each, Table)
    }
    return asdict(checkpoint_of(cell)) | tables
