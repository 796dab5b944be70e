"""The answers to commands. States are plain strings, since later releases add some."""

from msgspec import Struct

from moorage.domain.projects import DEFAULT_PROJECT


class Recorded(Struct, frozen=True):
    seq: int
    """The record that holds the command."""


class InstanceRef(Struct, frozen=True):
    id: str
    name: str


class InstancesChanged(Struct, frozen=True):
    seq: int
    instances: tuple[InstanceRef, ...]


class Relocation(InstancesChanged, frozen=True, omit_defaults=True):
    host: str | None
    """Where the instance is moving to; null if it stays."""
    warning: str = ""


class RoomMove(Struct, frozen=True, kw_only=True):
    """A move that makes room."""

    id: str | None
    instance: str | None
    """As PROJECT/NAME outside `default`. Null, like its id, if the caller may not see it."""
    host: str
    to: str
    """The same host, if it moves to other cards or slots."""
    live: bool
    restarts: bool
    warning: str = ""


class Rebalanced(Struct, frozen=True):
    seq: int
    moves: tuple[RoomMove, ...]
    freed_cards: int
    """Of a rebalance that is for no profile."""
    has_more: bool
    """It stopped at a limit, and another may free more."""
    is_bounded: bool
    """The search reached its bound, so fewer moves might have done."""


class VolumeChanged(Struct, frozen=True, omit_defaults=True):
    seq: int
    volume: str
    """Its id."""
    size_mib: int | None = None
    """After a resize, the size that it is to have."""


class PlacedGpu(Struct, frozen=True, omit_defaults=True):
    card: str
    profile: str
    start: int | None = None
    """Its first slot, on a positioned card."""


class PlacedDisk(Struct, frozen=True):
    volume: str
    name: str
    slot: int
    pci: str
    boot: bool


class NicView(Struct, frozen=True):
    network: str
    mac: str
    pci: str
    addresses: tuple[str, ...] = ()
    """The one that it was given; or on a network with no subnet, what its guest reports."""


class PlacedInstance(Struct, frozen=True):
    id: str
    name: str
    host: str | None
    """While it is queued, the host that is reserved for it, if any is."""
    state: str
    gpus: tuple[PlacedGpu, ...]
    disks: tuple[PlacedDisk, ...]
    project: str = DEFAULT_PROJECT
    owner: str | None = None
    nics: tuple[NicView, ...] = ()


class Eviction(Struct, frozen=True):
    instance: str | None
    """As PROJECT/NAME outside `default`. Null for a member, since it is another project's."""
    host: str


class Batch(Struct, frozen=True, omit_defaults=True):
    seq: int
    """The record that holds it; for a dry run, the last record that the plan took into account."""
    instances: tuple[PlacedInstance, ...]
    evicts: tuple[Eviction, ...] = ()
    moves: tuple[RoomMove, ...] = ()
    is_bounded: bool = False
    """The search for those reached its bound, so fewer might have done."""
    waits: str = ""
    """Of a dry run: what they would wait for, if they would."""
    borrows: bool = False
    """Of a dry run: their project would be past its share, so they could be evicted."""


class Started(InstancesChanged, frozen=True, omit_defaults=True):
    evicts: tuple[Eviction, ...] = ()
    moves: tuple[RoomMove, ...] = ()
    is_bounded: bool = False
    waits: str = ""
    borrows: bool = False


class ErasedDisk(Struct, frozen=True):
    instance: str
    volume: str
    """Its name."""


class Replaced(InstancesChanged, frozen=True):
    erases: tuple[ErasedDisk, ...]


class SnapshotChanged(Struct, frozen=True):
    seq: int
    id: str
