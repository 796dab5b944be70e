"""Trying events on a cell before they are recorded."""

import contextlib
from collections.abc import Iterable, Iterator

from moorage.domain.errors import Internal
from moorage.messages.events import Event
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.invariants import violations
from moorage.state.fold import Stamp, apply


@contextlib.contextmanager
def drafting(cell: Cell) -> Iterator[None]:
    """Take back whatever is applied within. Drafts may nest.

    Nothing in there may await or yield: others would see the draft.
    """
    outer = cell.journal.undo
    cell.journal.undo = []
    try:
        yield
    finally:
        _undo(cell, keep=0)
        cell.journal.undo = outer


@contextlib.contextmanager
def undone_on_error(cell: Cell) -> Iterator[None]:
    """Within a draft, make one decision take effect whole or not at all."""
    start = len(cell.journal.undo or ())
    try:
        yield
    except Exception:
        _undo(cell, keep=start)
        raise


def try_events(cell: Cell, events: Iterable[Event], context: Context) -> tuple[Event, ...]:
    """Within a draft, apply and judge each event as part of the next record.

    So a decider that is a generator finds each of its events applied when it resumes.
    """
    stamp = Stamp(cell.seq + 1, context.now, context.request_id, context.actor)
    tried = []
    for event in events:
        apply(cell, event, stamp)
        if broken := next(violations(cell, event), None):
            raise Internal(f"a bug was stopped before it was recorded: {broken}")
        tried.append(event)
    return tuple(tried)


def rehearse(cell: Cell, events: Iterable[Event], context: Context) -> tuple[Event, ...]:
    """Run a decider to its end, and leave the cell as it was."""
    with drafting(cell):
        return try_events(cell, events, context)


def _undo(cell: Cell, keep: int) -> None:
    undo = cell.journal.undo or []
    while len(undo) > keep:
        undo.pop()()
