"""Events of the ledger itself, and of a restore."""

from moorage.domain.guests.descriptions import Description
from moorage.domain.ids import HostName, InstanceId, VolumeId
from moorage.domain.restores import HeldClaim, HeldVolume, HostMemory
from moorage.messages.events.base import BaseEvent


class CellCreated(BaseEvent, frozen=True, tag="cell.created"):
    cell: str
    ledger: str


class FormatRaised(BaseEvent, frozen=True, tag="cell.format-raised"):
    """From this record on, the ledger has this format. Older services stop here."""

    format: int


class LedgerCompacted(BaseEvent, frozen=True, tag="ledger.compacted"):
    """The records before `first` are archived. No record follows until NATS has dropped them."""

    first: int


class CellRestored(BaseEvent, frozen=True, tag="cell.restored"):
    """The records before come from an export. The ledger has a new id, and the cell is paused."""

    ledger: str


class CellWentBack(BaseEvent, frozen=True, tag="cell.went-back"):
    """The store has lost a record that was acted on. The ledger has a new id, and is paused."""

    ledger: str
    lost: int
    host: HostName | None = None
    """The one that had acted on it, unless a service noticed first."""


class CellResumed(BaseEvent, frozen=True, tag="cell.resumed"):
    """Ends every drain too, and no instance counts as never having run any more."""


class HostMemoryReported(BaseEvent, frozen=True, tag="host.accounted"):
    """A first page replaces what the host said before, and a later one adds to it."""

    host: HostName
    account: HostMemory


class VolumeFound(BaseEvent, frozen=True, tag="volume.found"):
    """It is as its host remembers it, whether or not the export had it."""

    volume: VolumeId
    host: HostName
    held: HeldVolume
    stranger: str | None = None


class VolumeFreed(BaseEvent, frozen=True, tag="volume.freed"):
    """The guest that had it, and that the ledger does not know, no longer runs."""

    volume: VolumeId


class InstanceAdopted(BaseEvent, frozen=True, tag="instance.adopted"):
    """Only a host remembers its creation. It holds nothing until it is found there."""

    instance: InstanceId
    description: Description


class InstanceRenamed(BaseEvent, frozen=True, tag="instance.renamed"):
    """Its name has gone to an instance that was created in the lost records."""

    instance: InstanceId
    name: str


class InstanceFound(BaseEvent, frozen=True, tag="instance.found"):
    """It is as `host` remembers it, or keeps a claim, or with neither is stopped and released.

    Any move is over. Its other claims go at once, but for those that become tombstones.
    """

    instance: InstanceId
    name: str
    last_epoch: int
    host: HostName | None = None
    held: HeldClaim | None = None
    kept: int | None = None
    ended: tuple[int, ...] = ()
    leftovers: tuple[tuple[HostName, HeldClaim], ...] = ()
    """Claims that only their hosts remember. They become tombstones too."""


RestoreEvent = (
    CellRestored
    | CellWentBack
    | HostMemoryReported
    | VolumeFound
    | VolumeFreed
    | InstanceAdopted
    | InstanceRenamed
    | InstanceFound
    | CellResumed
)
