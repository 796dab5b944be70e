"""Which keys of some reconcilers are worth deciding now."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from moorage.state.cell import Cell
from moorage.state.deciding.tables import Reconciler


class Agenda:
    """It only saves work: forgetting what it knows, at any time, changes no decision."""

    def __init__(self, reconcilers: Sequence[Reconciler[Any]]) -> None:
        self._reconcilers = reconcilers
        self._blocked: dict[tuple[str, str], int] = {}
        """By reconciler and key, the version at which the key last yielded nothing."""

    def is_empty(self, cell: Cell) -> bool:
        return not any(each.pending(cell) for each in self._reconcilers)

    def ready(self, cell: Cell, now: datetime) -> Iterator[tuple[Reconciler[Any], str]]:
        """One pass over the keys. The cell may change between them."""
        for each in self._active(cell):
            keys = [key for key in each.pending(cell) if self._is_ready(cell, each, key, now)]
            for key in sorted(keys, key=partial(each.rank, cell)):
                yield each, key

    def next_due(self, cell: Cell, now: datetime) -> datetime | None:
        times = (r.due(cell, key) for r in self._active(cell) if r.due for key in r.pending(cell))
        return min((time for time in times if time > now), default=None)

    def block(self, cell: Cell, reconciler: Reconciler[Any], key: str) -> None:
        """The key yields nothing in this state."""
        if reconciler.version:
            self._blocked[reconciler.name, key] = reconciler.version(cell, key)

    def forget(self) -> None:
        self._blocked.clear()

    def _active(self, cell: Cell) -> Iterator[Reconciler[Any]]:
        return (each for each in self._reconcilers if each.is_active(cell))

    def _is_ready(self, cell: Cell, reconciler: Reconciler[Any], key: str, now: datetime) -> bool:
        if reconciler.due and reconciler.due(cell, key) > now:
            return False
        blocked_at = self._blocked.get((reconciler.name, key))
        return not (reconciler.version and blocked_at == reconciler.version(cell, key))
