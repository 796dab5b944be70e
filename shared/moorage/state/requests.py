"""The committed requests that a cell remembers, so that a repeat gets the first answer."""

from collections import deque
from datetime import datetime, timedelta
from typing import NamedTuple

from moorage.domain.ids import RequestId

REMEMBERED_FOR = timedelta(hours=24)
MOST_REMEMBERED = 200_000

LONGEST_GAP = timedelta(minutes=10)
"""The time between two requests counts for no more, since a clock may have jumped."""

_FORGOTTEN_AT = REMEMBERED_FOR + LONGEST_GAP


class Committed(NamedTuple):
    digest: str
    seq: int
    time: datetime


SavedRequests = list[tuple[RequestId, Committed]]
"""Oldest first."""


class Requests:
    def __init__(self) -> None:
        self._committed: dict[RequestId, Committed] = {}
        self._in_order: deque[tuple[RequestId, Committed]] = deque()
        """An id is here twice if release 1, which forgot sooner, took it twice."""
        self._oldest_age = timedelta()
        """The sum of the gaps."""

    def get(self, request_id: RequestId) -> Committed | None:
        return self._committed.get(request_id)

    def remember(self, request_id: RequestId, committed: Committed) -> None:
        if self._in_order:
            _, newest = self._in_order[-1]
            # Or clocks that disagree would open a gap each time that they took turns.
            if committed.time < newest.time:
                committed = committed._replace(time=newest.time)
            self._oldest_age += _gap(newest, committed)
        self._committed[request_id] = committed
        self._in_order.append((request_id, committed))
        while len(self._in_order) > MOST_REMEMBERED or self._oldest_age > _FORGOTTEN_AT:
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        request_id, oldest = self._in_order.popleft()
        self._oldest_age -= _gap(oldest, self._in_order[0][1])
        if self._committed[request_id] is oldest:
            del self._committed[request_id]

    def dump(self) -> SavedRequests:
        return list(self._in_order)

    def load(self, saved: SavedRequests) -> None:
        for request_id, committed in saved:
            self.remember(request_id, committed)


def _gap(earlier: Committed, later: Committed) -> timedelta:
    return min(later.time - earlier.time, LONGEST_GAP)
