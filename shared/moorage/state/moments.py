"""A cell at a record of its history, with the times that tell where that record lies."""

from dataclasses import dataclass, field
from datetime import datetime

from moorage.messages.records import Record
from moorage.state.cell import Cell


@dataclass
class Moment:
    cell: Cell = field(default_factory=Cell)
    time: datetime | None = None
    """Of the cell's last record."""
    latest: datetime | None = None
    """Release 1's writers had clocks of their own, so an earlier record may have a later time."""

    def date(self, record: Record) -> None:
        """Call this with each record that the cell takes."""
        self.time, self.latest = record.time, max(record.time, self.latest or record.time)
