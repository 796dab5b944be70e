"""The lives of an instance and of its claims. Every change of a phase or a role is in a table here.

The fold takes each step, and deciders ask the table which steps a user may ask for. The diagram
in docs/architecture.md is drawn from it.
"""

from enum import StrEnum
from typing import NamedTuple


class Phase(StrEnum):
    """An instance's state, as far as its host has reported."""

    QUEUED = "queued"
    PENDING = "pending"
    RUNNING = "running"
    STOPPING = "stopping"
    STOPPED = "stopped"
    REBOOTING = "rebooting"
    RESIZING = "resizing"
    MOVING = "moving"
    FAILED = "failed"
    DELETING = "deleting"


class Trigger(StrEnum):
    # Orders.
    START = "start"
    STOP = "stop"
    REBOOT = "reboot"
    RESIZE = "resize"
    MOVE = "move"
    DELETE = "delete"
    # What comes of them.
    COMES_UP = "comes up"
    GOES_DOWN = "goes down"
    FAILS = "fails"
    STARTS_OVER = "starts over"
    """The guest has crashed, or the instance has lost its claim."""
    MOVE_ENDS = "move ends"
    WAITS = "waits"
    """It is to run, and has no room: it was queued, or evicted."""


class Transition(NamedTuple):
    sources: tuple[Phase, ...]
    trigger: Trigger
    target: Phase


_ON = (Phase.PENDING, Phase.RUNNING, Phase.REBOOTING)
_IN_PLACE = (*_ON, Phase.STOPPING, Phase.STOPPED, Phase.RESIZING, Phase.FAILED, Phase.QUEUED)

TRANSITIONS = (
    Transition(_IN_PLACE, Trigger.START, Phase.PENDING),
    Transition(_IN_PLACE, Trigger.STOP, Phase.STOPPING),
    Transition((*_ON, Phase.RESIZING), Trigger.REBOOT, Phase.REBOOTING),
    Transition((*_ON, Phase.STOPPING, Phase.STOPPED, Phase.FAILED), Trigger.RESIZE, Phase.RESIZING),
    Transition((*_ON, Phase.STOPPED, Phase.FAILED), Trigger.MOVE, Phase.MOVING),
    Transition((*_IN_PLACE, Phase.MOVING), Trigger.DELETE, Phase.DELETING),
    # A host's report sets the phase, whatever the last order was.
    Transition(_IN_PLACE, Trigger.COMES_UP, Phase.RUNNING),
    Transition(_IN_PLACE, Trigger.GOES_DOWN, Phase.STOPPED),
    Transition(_IN_PLACE, Trigger.FAILS, Phase.FAILED),
    Transition(_IN_PLACE, Trigger.STARTS_OVER, Phase.PENDING),
    Transition(_IN_PLACE, Trigger.WAITS, Phase.QUEUED),
    Transition((Phase.MOVING,), Trigger.MOVE_ENDS, Phase.PENDING),
)

_TARGETS = {(source, row.trigger): row.target for row in TRANSITIONS for source in row.sources}


def allows(phase: Phase, trigger: Trigger) -> bool:
    return (phase, trigger) in _TARGETS


def after(phase: Phase, *triggers: Trigger) -> Phase:
    """A trigger that has no row leaves the phase as it is: the fold refuses no stored fact."""
    for trigger in triggers:
        phase = _TARGETS.get((phase, trigger), phase)
    return phase


class ClaimRole(StrEnum):
    ACTIVE = "active"
    """The one claim of its instance that may run."""
    STANDBY = "standby"
    """The side of a move that may not run: the target at first, and then the source."""
    ENDED = "ended"
    """The tombstone of an active claim. Its guest may run until the host has removed it."""
    DISCARDED = "discarded"
    """The tombstone of a standby."""


TOMBSTONES = (ClaimRole.ENDED, ClaimRole.DISCARDED)
"""The roles of claims that their host is to remove."""

MAY_BE_RUNNING = (ClaimRole.ACTIVE, ClaimRole.ENDED)

ROLE_ONCE_ENDED = {
    ClaimRole.ACTIVE: ClaimRole.ENDED,
    ClaimRole.STANDBY: ClaimRole.DISCARDED,
    ClaimRole.ENDED: ClaimRole.ENDED,
    ClaimRole.DISCARDED: ClaimRole.DISCARDED,
}
