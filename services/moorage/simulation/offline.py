"""The services' own tables, run on a cell that exists only in memory."""

from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from moorage.control.tables import COMMANDS, RECONCILERS
from moorage.domain.fleet.hosts import Inventory
from moorage.domain.ids import HostName, RequestId
from moorage.messages.answers import reply_to
from moorage.messages.commands import Command, CreateInstances
from moorage.messages.events import Event, HostReported
from moorage.messages.operations import CREATE_INSTANCES, Operation, Reply
from moorage.messages.records import FORMAT, Decision, Record
from moorage.messages.replies import Batch
from moorage.messages.views import HostView
from moorage.planning.scoring import require_policy
from moorage.state.cell import Cell
from moorage.state.deciding.context import DEFAULT_POLICY, Context
from moorage.state.deciding.draft import drafting
from moorage.state.deciding.dry_runs import dry_run
from moorage.state.deciding.proposal import Proposal
from moorage.state.deciding.tables import propose_command
from moorage.state.fold import fold
from moorage.state.requests import Committed
from moorage.state.views.hosts import host_view

START = datetime.fromtimestamp(0, UTC)


class OfflineCell:
    """The same fleet and requests always give the same replies, ids included."""

    def __init__(
        self, hosts: Iterable[tuple[HostName, Inventory]], policy: str = DEFAULT_POLICY
    ) -> None:
        self.cell = Cell()
        self.policy = require_policy(policy)
        self.now = START
        """Its owner moves the clock."""
        self.suggests_moves = True
        self._versions: dict[str, int] = {}
        """By reconciler, the version at which its last pass began."""
        self._due: dict[str, datetime | None] = {}
        """By reconciler, its next deadline as of its last pass."""
        self._repeatable: dict[int, Decision] = {}
        """By record, the decisions of commands that had a request id."""
        self._observers: list[Callable[[Decision], None]] = []
        self.record(*(HostReported(name, name, inventory) for name, inventory in hosts))

    def observe(self, recorded: Callable[[Decision], None]) -> None:
        """Call `recorded` with each later decision, once the cell has taken it in."""
        self._observers.append(recorded)

    def context(self, request_id: str | None = None) -> Context:
        seed = f"plan/{self.cell.seq}"
        # No user's id has a space in it.
        own_id = RequestId(request_id or f"plan {self.cell.seq}")
        return Context(
            now=self.now,
            seed=seed,
            request_id=own_id,
            actor="plan",
            policy=self.policy,
            suggests_moves=self.suggests_moves,
        )

    def obey(self, operation: Operation[Any, Reply], command: Command) -> Reply:
        cell, context = self.cell, self.context(command.request_id)
        proposal = propose_command(COMMANDS, operation, command, context)
        if command.is_dry_run:
            return dry_run(cell, operation, proposal)
        outcome = self.commit(proposal)
        if isinstance(outcome, Committed):
            return reply_to(operation, outcome.seq, self._repeatable[outcome.seq].events)
        if outcome and command.request_id:
            self._repeatable[cell.seq] = outcome
        return reply_to(operation, cell.seq, outcome.events if outcome else ())

    def create(self, command: CreateInstances) -> Batch:
        return self.obey(CREATE_INSTANCES, command)

    def reconcile(self) -> Iterator[Decision]:
        """Run the reconcilers until none yields anything. Each decision is given once recorded."""
        seen = None
        while seen != self.cell.seq:
            seen = self.cell.seq
            for reconciler in RECONCILERS.values():
                version = reconciler.version(self.cell)
                due = self._due.get(reconciler.name)
                if self._versions.get(reconciler.name) != version or (due and due <= self.now):
                    self._versions[reconciler.name] = version
                    for key in reconciler.in_turn(self.cell):
                        outcome = self.commit(reconciler.propose(key, self.context()))
                        if isinstance(outcome, Decision):
                            yield outcome
                    # A pass that has changed the version is followed by another.
                    if reconciler.due and reconciler.version(self.cell) == version:
                        self._due[reconciler.name] = reconciler.next_due(self.cell, self.now)

    def next_due(self) -> datetime | None:
        """When a reconciler next has something to decide, as of the last `reconcile`."""
        return min(filter(None, self._due.values()), default=None)

    def commit(self, proposal: Proposal) -> Decision | Committed | None:
        with drafting(self.cell):
            outcome = proposal.attempt(self.cell, self.now)
        if isinstance(outcome, Decision):
            self._fold(outcome)
        return outcome

    def record(self, *events: Event) -> None:
        """Take in facts that nobody decides here, such as the hosts of a fleet file."""
        self._fold(Decision(request_id=self.context().request_id, actor="plan", events=events))

    def hosts(self) -> list[HostView]:
        return [host_view(self.cell, host) for host in self.cell.hosts.values()]

    def _fold(self, decision: Decision) -> None:
        record = Record(
            format=FORMAT,
            seq=self.cell.seq + 1,
            previous="",
            time=self.now,
            code="",
            decisions=(decision,),
        )
        fold(self.cell, record)
        for recorded in self._observers:
            recorded(decision)
