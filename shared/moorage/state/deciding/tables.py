"""The rows of a service's tables: commands, reconcilers and observers."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from moorage.domain.errors import Conflict
from moorage.domain.projects import DEFAULT_PROJECT
from moorage.domain.reasons import Cause
from moorage.messages.commands import Command, CommandInProject, EvacuateInstance
from moorage.messages.events import Event
from moorage.messages.operations import Operation
from moorage.messages.records import Asked
from moorage.state.cell import Cell
from moorage.state.deciding.authorization import authorize
from moorage.state.deciding.context import Context
from moorage.state.deciding.proposal import Proposal
from moorage.state.sharing.quotas import has_quota, within_quota

Input = TypeVar("Input")
Key = TypeVar("Key", bound=str)

Decider = Callable[[Cell, Input, Context], Iterable[Event]]

Commands = Mapping[Operation[Any, Any], Decider[Any]]
"""A command's decider yields an event even if nothing changes. Otherwise its request id would not
be remembered, and a repeat could undo what someone did in between."""

Queries = Mapping[Operation[Any, Any], Callable[[Cell, Any, Context], object]]


def propose_command(
    commands: Commands, operation: Operation[Any, Any], command: Command, context: Context
) -> Proposal:
    def permit(cell: Cell) -> None:
        authorize(cell, operation, command, context.member)

    def decide(cell: Cell, context: Context) -> Iterable[Event]:
        permit(cell)  # Dry runs and replay call only this.
        if cell.is_paused and not (operation.while_paused or command.is_dry_run):
            raise Conflict(
                "the cell is paused, since its ledger was restored or has lost records, and takes "
                "no changes until it knows what its hosts hold; run `moorage ledger resume`"
            )
        events = commands[operation](cell, command, context)
        if isinstance(command, CommandInProject):
            project = command.project or DEFAULT_PROJECT
            if has_quota(cell, project) and not isinstance(command, EvacuateInstance):
                return within_quota(cell, project, events)
        return events

    asked = Asked.of(operation.verb, command, context.member)
    return Proposal(operation.verb, decide, context, asked=asked, authorize=permit)


@dataclass(frozen=True, eq=False)
class Reconciler(Generic[Key]):
    """Work that follows from the state, whatever event brought that state about."""

    name: str
    """The ledger keeps this, so it never changes."""
    pending: Callable[[Cell], Collection[Key]]
    """The keys that may need a decision, from an index."""
    decide: Decider[Key]
    """It takes any key, and yields nothing for one that has nothing to be done."""
    cause: Callable[[Cell, Key], Cause | None]
    version: Callable[[Cell], int] = lambda cell: cell.seq
    """Keys that yielded nothing are not decided again until this changes."""
    due: Callable[[Cell, Key], Iterable[datetime]] | None = None
    """A key is decided again at these times, whether or not anything has changed."""
    rank: Callable[[Cell, Key], Any] = lambda cell, key: key
    """Keys are decided in this order."""
    while_paused: bool = False
    is_promising: Callable[[Cell, Context], bool] = lambda cell, context: False
    """Says at a glance that there is likely to be work, which is then not decided twice."""

    def is_active(self, cell: Cell) -> bool:
        return self.while_paused or not cell.is_paused

    def in_turn(self, cell: Cell) -> list[Key]:
        pending = self.pending(cell) if self.is_active(cell) else ()
        return sorted(pending, key=partial(self.rank, cell))

    def next_due(self, cell: Cell, now: datetime) -> datetime | None:
        due = self.due
        times = (time for key in self.pending(cell) for time in due(cell, key)) if due else ()
        return min((time for time in times if time > now), default=None)

    def propose(self, key: Key, context: Context) -> Proposal:
        def decide(cell: Cell, context: Context) -> Iterable[Event]:
            return self.decide(cell, key, context) if self.is_active(cell) else ()

        return Proposal(self.name, decide, context, key=key, cause=lambda c: self.cause(c, key))


@dataclass(frozen=True, eq=False)
class Observer(Generic[Input]):
    """Turns something from outside the ledger, such as a host's report, into events."""

    name: str
    decide: Decider[Input]

    def propose(self, input: Input, context: Context) -> Proposal:
        return Proposal(self.name, lambda cell, given: self.decide(cell, input, given), context)


class Tables(Protocol):
    """A service's `table` module."""

    COMMANDS: Commands
    QUERIES: Queries
    RECONCILERS: list[Reconciler[Any]]
