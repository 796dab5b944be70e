"""All that a decider may know beside the cell and its input."""

from datetime import datetime

from msgspec import Struct

from moorage.domain.fleet.liveness import FencingPolicy, Heartbeats
from moorage.domain.ids import RequestId
from moorage.messages.events import Event

DEFAULT_POLICY = "usable"

_NOTHING_HEARD = Heartbeats()


class Context(Struct, frozen=True, kw_only=True):
    now: datetime
    """The time of the record."""
    seed: str
    """New ids are derived from this."""
    request_id: RequestId
    actor: str
    member: str | None = None
    """The caller's name, if their role is `member`."""
    policy: str = DEFAULT_POLICY
    """How the planner chooses among the places that fit."""
    lost_attempt: tuple[Event, ...] = ()
    """What this decision came to before another writer's record got in its way."""
    user_data: str | None = None
    """The digest under which the command's secrets are stored."""
    was_accepted: bool = False
    """A recorded command is decided again. Its release may have let a user's mistake pass."""
    suggests_moves: bool = True
    """A refusal says which moves would cure it. Nothing in an offline plan moves."""

    # Only a supervisor has these, and the ledger keeps neither.
    heartbeats: Heartbeats = _NOTHING_HEARD
    fencing: FencingPolicy = FencingPolicy()
