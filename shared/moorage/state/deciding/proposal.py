"""A decider with its input and context, on its way into a record."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from moorage.domain.errors import Conflict
from moorage.domain.ids import RequestId
from moorage.domain.reasons import Cause
from moorage.messages.events import Event, InstancesCreated
from moorage.messages.records import Asked, Basis, Decision, request_key
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.draft import try_events
from moorage.state.requests import Committed


@dataclass(eq=False)
class Proposal:
    decider: str
    decide: Callable[[Cell, Context], Iterable[Event]]
    context: Context
    asked: Asked | None = None
    key: str | None = None
    cause: Callable[[Cell], Cause | None] | None = None
    authorize: Callable[[Cell], None] | None = None
    """Raises `Forbidden`. It comes before the look for a repeat, which would be answered too."""
    saw: tuple[int, str] = field(default=(0, ""), init=False)
    """The number and id of the last record that its last attempt saw."""
    _last: Decision | None = field(default=None, init=False)

    @property
    def request_key(self) -> RequestId:
        return request_key(self.context.request_id, self.asked)

    def has_work(self, cell: Cell) -> bool:
        return next(iter(self.decide(cell, self.context)), None) is not None

    def attempt(self, cell: Cell, now: datetime) -> Decision | Committed | None:
        """Within a draft, decide: a decision, an earlier commit of the same request, or nothing.

        After a conflict this is called again, on the state that the other writer left.
        """
        self.saw = cell.seq, cell.head_id
        request_id = self.context.request_id
        if self.authorize:
            self.authorize(cell)
        if self.asked and (committed := cell.requests.get(self.request_key)):
            if committed.digest != self.asked.digest:
                raise Conflict(
                    f"request id {request_id} was used for another request; choose a new one"
                )
            return committed
        cause = self.cause(cell) if self.cause else None
        lost_attempt = self._last.events if self._last else ()
        context = replace(self.context, now=now, lost_attempt=lost_attempt)
        if not (events := try_events(cell, self.decide(cell, context), context)):
            return None
        self._last = Decision(
            request_id=request_id,
            actor=context.actor,
            decider=self.decider,
            asked=self.asked,
            key=self.key,
            cause=cause,
            # An observer's input is not recorded, so a basis would not let it be run again.
            basis=self._basis(cell, events[0]) if self.asked or self.key else None,
            events=events,
        )
        return self._last

    def _basis(self, cell: Cell, first: Event) -> Basis:
        before = self._last.basis if self._last else None
        return Basis(
            saw=cell.seq,
            policy=self.context.policy,
            seed=self.context.seed,
            first_saw=before.first_saw if before else cell.seq,
            conflicts=before.conflicts + 1 if before else 0,
            kept=first.kept if isinstance(first, InstancesCreated) else 0,
        )
