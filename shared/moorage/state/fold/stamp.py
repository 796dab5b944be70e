"""Where an event stands in the ledger."""

from datetime import datetime

from msgspec import Struct

from moorage.domain.ids import RequestId


class Stamp(Struct, frozen=True):
    seq: int
    time: datetime
    request_id: RequestId
    actor: str
