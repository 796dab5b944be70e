"""The planner's two answers."""

from typing import NamedTuple

from moorage.domain.errors import NoCapacity, Undecided
from moorage.domain.reasons import NoRoom, SearchBound
from moorage.planning.explain.refusal import nearest_miss, no_room, refuse_batch
from moorage.planning.explain.shortfalls import shortfalls
from moorage.planning.trial import Placement, Trial


class Fit(NamedTuple):
    placements: list[Placement]
    kept: int
    """How many of the first placements come from the earlier attempt."""


class NoFit(NamedTuple):
    """It is explained only when asked, which must be before the cell changes."""

    trial: Trial
    name: str
    wanted: int
    min_count: int
    bound: Undecided | None = None
    """Set if the planner gave up its search, so that the members might fit after all."""

    def reason(self) -> NoRoom | SearchBound:
        return SearchBound() if self.bound else no_room(self.trial, shortfalls(self.trial))

    def refusal(self) -> NoCapacity | Undecided:
        return self.bound or refuse_batch(self.trial, self.name, self.wanted, self.min_count)

    def nearest_miss(self) -> str:
        return self.bound.message if self.bound else nearest_miss(self.trial)


def require_fit(answer: Fit | NoFit) -> Fit:
    if isinstance(answer, NoFit):
        raise answer.refusal()
    return answer
