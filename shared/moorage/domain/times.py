"""What a reader needs in order to find a time in a ledger."""

from datetime import datetime

from msgspec import Struct

MOST_SETTINGS = 100


class TimeSetting(Struct, frozen=True):
    """The record of a restore, or of a raised format. Only at such a record can a ledger's time go
    back, so the records before it may be dated later than it is."""

    seq: int
    time: datetime


class CellTime(Struct, frozen=True):
    now: datetime
    settings: tuple[TimeSetting, ...] = ()
    """The last 100 at most."""
