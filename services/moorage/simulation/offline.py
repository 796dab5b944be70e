"""The scheduler's own decisions on a cell that exists only in memory, for `moorage plan`."""

from collections.abc import Iterable
from datetime import UTC, datetime

from moorage.domain.errors import Conflict
from moorage.domain.hosts import Inventory
from moorage.domain.ids import HostName, RequestId
from moorage.messages.commands import CreateInstances
from moorage.messages.events import Event, HostReported
from moorage.messages.records import FORMAT, Decision, Record
from moorage.messages.replies import Batch, HostView
from moorage.planning.scoring import require_policy
from moorage.scheduler.decisions.create import Creation, batch_of
from moorage.state.cell import DEFAULT_POLICY, Cell
from moorage.state.draft import try_decision, undone_afterwards
from moorage.state.fold import fold
from moorage.state.views import host_view

_REQUEST = RequestId("plan")
_TIME = datetime.fromtimestamp(0, UTC)


class OfflineCell:
    """The same fleet and requests always give the same replies, ids included."""

    def __init__(
        self, hosts: Iterable[tuple[HostName, Inventory]], policy: str = DEFAULT_POLICY
    ) -> None:
        self.cell = Cell()
        self.cell.policy = require_policy(policy)
        self._answered: dict[str, tuple[CreateInstances, Batch]] = {}
        self.record(*(HostReported(name, name, inventory) for name, inventory in hosts))

    def create(self, command: CreateInstances) -> Batch:
        if command.request_id in self._answered:
            first, batch = self._answered[command.request_id]
            if first != command:
                raise Conflict(f"request id {command.request_id} was used for another request")
            return batch
        creation = Creation(command, seed=f"plan/{self.cell.seq}")
        with undone_afterwards(self.cell):
            events = try_decision(self.cell, creation.decide, _REQUEST, _TIME)
        if command.dry_run:
            return batch_of(self.cell.seq, events)
        self.record(*events)
        batch = batch_of(self.cell.seq, events)
        if command.request_id is not None:
            self._answered[command.request_id] = command, batch
        return batch

    def hosts(self) -> list[HostView]:
        return [host_view(self.cell, host) for host in self.cell.hosts.values()]

    def record(self, *events: Event) -> None:
        decision = Decision(request_id=_REQUEST, actor="plan", events=events)
        seq = self.cell.seq + 1
        fold(
            self.cell,
            Record(format=FORMAT, seq=seq, previous="", time=_TIME, code="", decisions=(decision,)),
        )
