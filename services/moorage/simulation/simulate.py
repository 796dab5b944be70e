"""`moorage simulate`: jobs come and go on a virtual clock, and the services' tables decide.

The cell gets each request at its time, and each deletion at its time. It is told nothing else.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from itertools import count

from moorage.domain.errors import MoorageError
from moorage.domain.ids import InstanceId
from moorage.domain.limits import MAX_INSTANCES
from moorage.domain.projects import DEFAULT_PROJECT
from moorage.messages.commands import DeleteInstances
from moorage.messages.operations import DELETE_INSTANCES
from moorage.messages.records import Decision
from moorage.simulation.lines import Line, Refused, Started, as_number, as_on_the_wire
from moorage.simulation.obedient_hosts import ObedientHosts
from moorage.simulation.offline import START, OfflineCell
from moorage.simulation.requests import submit, why_left_out
from moorage.simulation.timeline import Timeline
from moorage.simulation.usage import Usage, measure
from moorage.simulation.workload import BadJob, Job, at_line, read_jobs

_NEVER = Decimal("Infinity")
_MICROSECOND = timedelta(microseconds=1)


class Simulation:
    def __init__(self, offline: OfflineCell) -> None:
        self.invalid_lines: list[int] = []
        self.idle_lines: list[int] = []
        """Those that asked for no change: dry runs, and repeats under one request id."""
        self._offline = offline
        self._hosts = ObedientHosts(offline)
        self._timeline = Timeline(offline)
        self._now_s = Decimal(0)
        self._refused = Counter[str]()
        self._untold: list[Line] = []
        self._runs_s: dict[InstanceId, Decimal] = {}
        self._end_of: dict[InstanceId, Decimal] = {}
        self._ends: list[tuple[Decimal, int, InstanceId]] = []
        """A heap. An entry is out of date if its instance has stopped since it was made."""
        self._starts = count()
        offline.observe(self._recorded)

    def run(self, workload: str) -> Iterator[Line]:
        yield from self._settle()
        for job in read_jobs(workload):
            yield from self._run_until(job.at_s)
            self._set_clock(job.at_s)
            if isinstance(job, BadJob):
                self.invalid_lines.append(job.line)
                self._refuse(job.line, job.names or [None], job.error)
            else:
                self._arrive(job)
            yield from self._settle()
        yield from self._run_until(_NEVER)

    def still_queued(self) -> list[str]:
        """Once the workload has run, those that nothing will ever let start."""
        cell = self._offline.cell
        return sorted(cell.instances[id].full_name for id in cell.instances_waiting)

    def usage(self) -> Usage:
        """Call this once the workload has run."""
        cards = sum(len(host.inventory.cards) for host in self._offline.cell.hosts.values())
        return measure(self._timeline.members.values(), self._refused, cards)

    def _run_until(self, until_s: Decimal) -> Iterator[Line]:
        """Go through the ends and the reconcilers' deadlines, with those at `until_s` itself."""
        while (next_s := self._next_time()) != _NEVER and next_s <= until_s:
            self._set_clock(next_s)
            self._delete_finished()
            yield from self._settle()

    def _next_time(self) -> Decimal:
        due = self._offline.next_due()
        due_s = Decimal((due - START) // _MICROSECOND).scaleb(-6) if due else _NEVER
        return min(due_s, self._ends[0][0] if self._ends else _NEVER)

    def _set_clock(self, now_s: Decimal) -> None:
        self._now_s = now_s
        self._offline.now = START + int(now_s.scaleb(6)) * _MICROSECOND

    def _arrive(self, job: Job) -> None:
        command, seq = job.command, self._offline.cell.seq
        outcome = submit(self._offline, command)
        if isinstance(outcome, MoorageError):
            self._refuse(job.line, command.names, outcome, command.project)
        elif self._offline.cell.seq == seq:
            self.idle_lines.append(job.line)
        else:
            self._runs_s |= {InstanceId(each.id): job.runs_s for each in outcome.instances}
            if left_out := command.names[len(outcome.instances) :]:
                error = why_left_out(self._offline, command, outcome)
                self._hosts.catch_up()  # The members are told in order.
                self._refuse(job.line, left_out, error, command.project)

    def _refuse(
        self,
        line: int,
        names: Sequence[str | None],
        error: MoorageError,
        project: str | None = None,
    ) -> None:
        at_s, body = as_number(self._now_s), as_on_the_wire(at_line(line, error))
        project = project or DEFAULT_PROJECT
        self._untold += (Refused(at_s, name, body, project) for name in names)
        self._refused += Counter(project for name in names if name is not None)

    def _delete_finished(self) -> None:
        by_project: dict[str, list[str]] = {}
        while self._ends and self._ends[0][0] <= self._now_s:
            end_s, _, id = heapq.heappop(self._ends)
            if id in self._timeline.running and self._end_of.get(id) == end_s:
                del self._end_of[id], self._runs_s[id]
                instance = self._offline.cell.instances[id]
                by_project.setdefault(instance.spec.project, []).append(instance.name)
        for project, names in by_project.items():
            for first in range(0, len(names), MAX_INSTANCES):
                some = tuple(names[first : first + MAX_INSTANCES])
                self._offline.obey(DELETE_INSTANCES, DeleteInstances(names=some, project=project))

    def _settle(self) -> list[Line]:
        """Let the hosts and the reconcilers finish, and give the lines that are new."""
        self._hosts.catch_up()
        for _ in self._offline.reconcile():
            self._hosts.catch_up()
        lines, self._untold = self._untold, []
        return lines

    def _recorded(self, decision: Decision) -> None:
        for line in self._timeline.follow(decision.events, self._now_s):
            self._untold.append(line)
            if isinstance(line, Started):
                self._schedule_end(self._offline.cell.instance(line.instance, line.project).id)

    def _schedule_end(self, id: InstanceId) -> None:
        left_s = self._runs_s[id] - self._timeline.members[id].ran_s
        self._end_of[id] = self._now_s + left_s
        heapq.heappush(self._ends, (self._end_of[id], next(self._starts), id))
