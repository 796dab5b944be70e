"""`moorage plan`: each request takes effect before the next, and nothing ever ends."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from moorage.domain.errors import Invalid, MoorageError, NoCapacity, OverQuota, Undecided
from moorage.domain.fleet.room import Room
from moorage.domain.guests.specs import Shape
from moorage.messages.commands import CreateInstances
from moorage.messages.replies import Batch
from moorage.planning.explain.refusal import ran_out
from moorage.planning.gpus.stranding import GpuUse, gpu_use
from moorage.scheduler.decisions.instances.create import shape_of
from moorage.simulation.offline import OfflineCell
from moorage.simulation.requests import submit, why_left_out
from moorage.simulation.workload import at_line, read_requests


class Answer(NamedTuple):
    line: int
    command: CreateInstances | None
    """None if the line is no valid request."""
    outcome: Batch | MoorageError


def place(offline: OfflineCell, workload: str) -> Iterator[Answer]:
    offline.suggests_moves = False
    for line, request in read_requests(workload):
        if isinstance(request, MoorageError):
            yield Answer(line, None, at_line(line, request))
        elif request.queue or request.preemptible or request.make_room:
            error = Invalid("nothing in a plan waits, moves or is evicted; use `moorage simulate`")
            yield Answer(line, None, at_line(line, error))
        elif isinstance(outcome := submit(offline, request), MoorageError):
            yield Answer(line, request, at_line(line, outcome))
        else:
            yield Answer(line, request, outcome)


class Summary:
    """How much fitted, what was stranded, and which resource ran out."""

    def __init__(self, offline: OfflineCell) -> None:
        self._offline = offline
        self.requests = dict.fromkeys(("placed", "refused", "invalid"), 0)
        self.instances_asked = 0
        self.shortages: Counter[str] = Counter()
        """By resource, the requests that were short of it."""
        self.first_shortage: dict[str, int] = {}
        """By resource, the line of the first of those requests."""
        self.shapes: set[Shape] = set()
        self.refused_shapes: set[Shape] = set()

    def add(self, answer: Answer) -> None:
        """Call this before the next request is placed."""
        line, command, outcome = answer
        if command is None or not isinstance(outcome, Batch | NoCapacity | OverQuota | Undecided):
            self.requests["invalid"] += 1
            return
        if command.dry_run:
            return
        self.instances_asked += len(command.names)
        self.requests["placed" if isinstance(outcome, Batch) else "refused"] += 1
        self.shapes.add(shape := shape_of(self._offline.cell, command))
        if isinstance(outcome, Batch) and len(outcome.instances) < len(command.names):
            outcome = why_left_out(self._offline, command, outcome)
        if isinstance(outcome, NoCapacity):
            resource = ran_out(outcome)
            self.shortages[resource] += 1
            self.first_shortage.setdefault(resource, line)
            self.refused_shapes.add(shape)

    @cached_property
    def rooms(self) -> Counter[Room]:
        """Once all is placed, how many hosts have each room. Most of a large fleet are alike."""
        cell = self._offline.cell
        return Counter(cell.rooms[host.name] for host in cell.hosts.values())

    def cards(self, shapes: Collection[Shape]) -> list[GpuUse]:
        """For like cards together, what is allocated, and what none of the shapes could use."""
        return [
            GpuUse(hosts, hosts * use.allocated, hosts * use.stranded, use.cause)
            for room, hosts in self.rooms.items()
            for use in gpu_use(room, shapes)
        ]
