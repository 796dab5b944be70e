"""Turning the proposals that wait into one record."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from moorage.domain.ids import RequestId
from moorage.domain.limits import MAX_MESSAGE_BYTES
from moorage.ledger.stream import CODE_VERSION
from moorage.messages.codec import encode, require_sendable
from moorage.messages.records import FORMAT, Decision, Record, decode_record, encode_record
from moorage.state.cell import Cell
from moorage.state.deciding.draft import drafting, undone_on_error
from moorage.state.deciding.proposal import Proposal
from moorage.state.requests import Committed

_ENVELOPE_BYTES = 512


@dataclass
class Composition:
    outcomes: list[Decision | Committed | Exception | None] = field(default_factory=list)
    """For the first proposals, in order: a decision, an earlier commit of the same request, a
    refusal, or nothing to record. The rest must wait for the next record."""
    record: Record | None = None
    data: bytes = b""


def compose(cell: Cell, proposals: Sequence[Proposal], time: datetime) -> Composition:
    """Decide each proposal on the state that those before it leave. The cell ends up unchanged."""
    composition = Composition()
    decisions: dict[RequestId, Decision] = {}
    size = _ENVELOPE_BYTES
    with drafting(cell):
        for proposal in proposals:
            if proposal.request_key in decisions:
                break
            try:
                outcome, added = _decide(cell, proposal, time)
            except Exception as error:
                outcome, added = error, 0
            if (size := size + added) > MAX_MESSAGE_BYTES:
                break
            if isinstance(outcome, Decision):
                decisions[proposal.request_key] = outcome
            composition.outcomes.append(outcome)
    if decisions:
        record = Record(
            format=FORMAT,
            seq=cell.seq + 1,
            previous=cell.head_id,
            time=time,
            code=CODE_VERSION,
            decisions=tuple(decisions.values()),
        )
        composition.data = encode_record(record)
        # msgspec encodes values that it would refuse to read, and one such record would stop
        # every reader for good.
        composition.record = decode_record(composition.data, record.seq)
    return composition


def _decide(
    cell: Cell, proposal: Proposal, time: datetime
) -> tuple[Decision | Committed | Exception | None, int]:
    """The outcome, and the bytes that it adds to the record."""
    with undone_on_error(cell):
        outcome = proposal.attempt(cell, time)
        size = len(encode(outcome)) + len(",") if isinstance(outcome, Decision) else 0
        require_sendable(_ENVELOPE_BYTES + size, "the record of this request")
    return outcome, size
