"""Pausing a cell whose store has lost records that someone has acted on.

Whoever went on from the older state would start guests that run elsewhere, and delete disks that
have become the only copy.
"""

from collections.abc import Iterator
from typing import NamedTuple

from moorage.domain.ids import HostName, derive_uuid
from moorage.domain.restores import HistoryPoint
from moorage.messages.events import CellWentBack, Event
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.tables import Observer


class Witness(NamedTuple):
    point: HistoryPoint
    host: HostName | None = None
    """None for a service."""


def is_unaccounted(cell: Cell, witness: Witness) -> bool:
    """Whether it would be news that the ledger lacks the witness's point."""
    point = witness.point
    if point.ledger == cell.ledger:
        return True
    if point.origin != cell.origin or cell.is_paused:
        return False
    return not cell.has_accounted_for(point.ledger, witness.host)


def pause(cell: Cell, witness: Witness, context: Context) -> Iterator[Event]:
    """The ledger lacks the witness's point."""
    if is_unaccounted(cell, witness):
        ledger = derive_uuid(context.seed, "ledger").replace("-", "")
        yield CellWentBack(ledger, witness.point.seq, witness.host)


ROLLBACKS = Observer("rollbacks", pause)
