"""The cards that read well, and yet would not make a vGPU.

Only another try shows whether such a card has recovered, and each may cost a guest its start.
"""

from time import monotonic

from msgspec import Struct

from moorage.domain.ids import CardId

FIRST_REST_S = 60.0
LONGEST_REST_S = 900.0


class _Rest(Struct, frozen=True):
    problem: str
    length_s: float
    ends_at: float


class Refusals:
    def __init__(self) -> None:
        self._rests: dict[CardId, _Rest] = {}

    def problems(self) -> dict[CardId, str]:
        """Of the cards that are not to be tried yet."""
        now, rests = monotonic(), self._rests.copy()  # Another card's thread may be adding to it.
        return {card: rest.problem for card, rest in rests.items() if now < rest.ends_at}

    def refused(self, card: CardId, problem: str) -> None:
        last = self._rests.get(card)
        length_s = min(last.length_s * 2, LONGEST_REST_S) if last else FIRST_REST_S
        self._rests[card] = _Rest(problem, length_s, monotonic() + length_s)

    def worked(self, card: CardId) -> None:
        # During a rest nothing is made, so a guest that starts on its old vGPU proves nothing.
        if card not in self.problems():
            self._rests.pop(card, None)
