"""What a service sees of its cell, for `moorage doctor`, which may not look at JetStream."""

from collections.abc import Iterable
from datetime import datetime
from typing import Self

from msgspec import Struct

from moorage.domain.errors import shortened

MOST_NAMED = 5
_MOST_CHARS = 300


class Copies(Struct, frozen=True, kw_only=True):
    of: str
    replicas: int
    clustered: bool
    leader: str | None
    behind: tuple[str, ...]
    """The nodes whose copy is not current."""


class Storage(Struct, frozen=True, kw_only=True):
    copies: tuple[Copies, ...]
    hazards: tuple[str, ...]
    """The settings by which the ledger's stream could lose records."""
    ledger_bytes: int = 0


class Sample(Struct, frozen=True):
    count: int
    first: tuple[str, ...]

    @classmethod
    def of(cls, lines: Iterable[str]) -> Self:
        ordered = sorted(lines)
        return cls(
            len(ordered), tuple(shortened(line, _MOST_CHARS) for line in ordered[:MOST_NAMED])
        )


class Fleet(Struct, frozen=True, kw_only=True):
    seq: int
    paused: bool
    hosts: int
    not_ready: Sample
    impaired: Sample
    stuck: Sample
    busy: Sample
    disputed: Sample = Sample(0, ())
    mismatched: Sample = Sample(0, ())
    """The ready hosts that lack what their instances or volumes need."""
    unhealthy_cards: Sample = Sample(0, ())
    failed: Sample = Sample(0, ())
    """Instances."""
    paused_guests: Sample = Sample(0, ())
    shares: int = 0
    shares_not_honoured: Sample = Sample(0, ())


class FenceAgents(Struct, frozen=True, kw_only=True):
    """What one supervisor has found by asking each host's fence agent for its status."""

    machine: str
    listed: int
    unchecked: int
    failing: Sample
    unlisted: Sample
    """The cell's hosts that its fencing file lacks."""
    not_joined: Sample
    """The file's hosts that the cell lacks."""


class Clocks(Struct, frozen=True, kw_only=True):
    """What three clocks said at one moment."""

    machine: str
    own: datetime
    """That machine's, by which the service decides nothing."""
    nats: datetime
    cell: datetime
    """NATS's, unless the ledger is ahead of that."""


class Checkup(Struct, frozen=True, kw_only=True):
    version: str
    problem: str = ""
    """Why it cannot tell the rest."""
    storage: Storage | None = None
    fleet: Fleet | None = None
    clocks: Clocks | None = None
    fence_agents: FenceAgents | None = None
