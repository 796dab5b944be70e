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
    """Of any record since the time was last set. Release 1's writers had clocks of their own, so
    an earlier record may have a later time."""

    def date(self, record: Record) -> None:
        """Call this with each record that the cell has taken."""
        if (settings := self.cell.time_settings) and settings[-1].seq == record.seq:
            self.latest = None
        self.time, self.latest = record.time, max(record.time, self.latest or record.time)
