"""Checking a whole ledger with the invariants that guard each append."""

from msgspec import Struct

from moorage.domain.errors import Failed
from moorage.messages.records import Record
from moorage.replay.seeking import beginning, take, unfoldable
from moorage.replay.source import Source
from moorage.state.cell import Cell
from moorage.state.deciding.draft import drafting
from moorage.state.deciding.invariants import violations
from moorage.state.fold import Stamp, apply
from moorage.state.history.concerns import kind_of


class Verified(Struct, frozen=True):
    ledger: str
    seq: int
    events: int
    first: int = 1
    """The records before this one are compacted."""


async def verify(source: Source) -> Verified:
    """Raise at the first record that breaks the chain or an invariant."""
    cell, events = (await beginning(source)).cell, 0
    first = cell.seq + 1
    async for record in source.records(cell.seq):
        try:
            _judge(cell, record)
        except (LookupError, ValueError) as error:
            raise unfoldable(record, error) from error
        take(cell, record)
        events += sum(len(decision.events) for decision in record.decisions)
    return Verified(cell.ledger, cell.seq, events, first)


def _judge(cell: Cell, record: Record) -> None:
    with drafting(cell):
        for decision in record.decisions:
            stamp = Stamp(record.seq, record.time, decision.request_id, decision.actor)
            for event in decision.events:
                apply(cell, event, stamp)
                if broken := next(violations(cell, event), None):
                    raise Failed(
                        f"record {record.seq} breaks an invariant: {broken} (by {kind_of(event)} "
                        f"of request {decision.request_id}, written by Moorage {record.code})",
                        seq=record.seq,
                    )
