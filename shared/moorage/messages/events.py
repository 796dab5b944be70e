"""The facts that a ledger holds. A tag keeps its meaning for good; a new meaning gets a new tag."""

from typing import Literal

from msgspec import Struct

from moorage.domain.cards import Vgpu
from moorage.domain.hosts import Claimant, Inventory
from moorage.domain.ids import CardId, HostName, InstanceId, PoolId, RequestId, VolumeId
from moorage.domain.images import Image
from moorage.domain.instances import ClaimStatus, Shape, Spec
from moorage.domain.projects import DEFAULT_PROJECT
from moorage.domain.reasons import Obstacle, WhyNotMoved, WhyNotStarted
from moorage.domain.restores import Description, HeldClaim, HeldVolume, HostMemory
from moorage.domain.volumes import VolumeRules, VolumeStatus


class _Event(Struct, frozen=True, tag_field="event", omit_defaults=True):
    pass


class CellCreated(_Event, frozen=True, tag="cell.created"):
    cell: str
    ledger: str


class FormatRaised(_Event, frozen=True, tag="cell.format-raised"):
    """From this record on, the ledger has this format. Older services stop here."""

    format: int


class LedgerCompacted(_Event, frozen=True, tag="ledger.compacted"):
    """The records before `first` are archived. No record follows until NATS has dropped them."""

    first: int


class CellRestored(_Event, frozen=True, tag="cell.restored"):
    """The records before come from an export. The ledger has a new id, and the cell is paused."""

    ledger: str


class CellWentBack(_Event, frozen=True, tag="cell.went-back"):
    """The store has lost a record that was acted on. The ledger has a new id, and is paused."""

    ledger: str
    lost: int
    host: HostName | None = None
    """The one that had acted on it, unless a service noticed first."""


class CellResumed(_Event, frozen=True, tag="cell.resumed"):
    """Ends every drain too, and no instance counts as never having run any more."""


class HostMemoryReported(_Event, frozen=True, tag="host.accounted"):
    """A first page replaces what the host said before, and a later one adds to it."""

    host: HostName
    account: HostMemory


class VolumeFound(_Event, frozen=True, tag="volume.found"):
    """It is as its host remembers it, whether or not the export had it."""

    volume: VolumeId
    host: HostName
    held: HeldVolume
    stranger: str | None = None


class VolumeFreed(_Event, frozen=True, tag="volume.freed"):
    """The guest that had it, and that the ledger does not know, no longer runs."""

    volume: VolumeId


class InstanceAdopted(_Event, frozen=True, tag="instance.adopted"):
    """Only a host remembers its creation. It holds nothing until it is found there."""

    instance: InstanceId
    description: Description


class InstanceRenamed(_Event, frozen=True, tag="instance.renamed"):
    """Its name has gone to an instance that was created in the lost records."""

    instance: InstanceId
    name: str


class InstanceFound(_Event, frozen=True, tag="instance.found"):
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


class HostReported(_Event, frozen=True, tag="host.reported"):
    """A host joined, or its inventory changed."""

    host: HostName
    identity: str
    inventory: Inventory


class HostBound(_Event, frozen=True, tag="host.bound"):
    """From here on, this machine and this boot of it is the host."""

    host: HostName
    claimant: Claimant


class HostDisputed(_Event, frozen=True, tag="host.disputed"):
    host: HostName
    rival: Claimant


class HostDisputeEnded(_Event, frozen=True, tag="host.dispute-ended"):
    host: HostName


class HostFellBehind(_Event, frozen=True, tag="host.fell-behind"):
    """Its agent beats, but has long failed to fetch a newer desired state than this one."""

    host: HostName
    generation: int


class HostCaughtUp(_Event, frozen=True, tag="host.caught-up"):
    host: HostName


class HostSuspected(_Event, frozen=True, tag="host.suspected"):
    host: HostName


class HostRecovered(_Event, frozen=True, tag="host.recovered"):
    host: HostName


class FencingBegun(_Event, frozen=True, tag="host.fencing-begun"):
    """Recorded before the fence agent is called. From here on, the host may start nothing."""

    host: HostName
    attempt: RequestId
    timeout_s: float = 120
    """How long the fence agent may take."""


class FencingFailed(_Event, frozen=True, tag="host.fencing-failed"):
    host: HostName
    cause: str


class HostFenced(_Event, frozen=True, tag="host.fenced"):
    """It is off: a fence agent confirmed that, or an operator attested it."""

    host: HostName
    attested: bool = False


class HostQuarantined(_Event, frozen=True, tag="host.quarantined"):
    """It is back, and has yet to remove what moved away."""

    host: HostName


class HostRemoved(_Event, frozen=True, tag="host.removed"):
    """Its stale claims go with it."""

    host: HostName


class HostCordoned(_Event, frozen=True, tag="host.cordoned"):
    host: HostName


class HostUncordoned(_Event, frozen=True, tag="host.uncordoned"):
    """This ends a drain too."""

    host: HostName


class DrainOrdered(_Event, frozen=True, tag="host.drain-ordered"):
    """Cordons the host, and forgets why its instances could not leave before."""

    host: HostName
    parallel: int
    grace_s: float | None = None


class HostDrained(_Event, frozen=True, tag="host.drained"):
    host: HostName


class ImageAdded(_Event, frozen=True, tag="image.added"):
    image: Image


class ImageDeleted(_Event, frozen=True, tag="image.deleted"):
    name: str


class ProjectCreated(_Event, frozen=True, tag="project.created"):
    project: str


class ProjectDeleted(_Event, frozen=True, tag="project.deleted"):
    project: str


class MemberAdded(_Event, frozen=True, tag="project.member-added"):
    project: str
    user: str


class MemberRemoved(_Event, frozen=True, tag="project.member-removed"):
    project: str
    user: str


class NewDisk(Struct, frozen=True, omit_defaults=True):
    """A disk that each member of a batch gets, as the volume `<member>-<suffix>`."""

    slot: int
    suffix: str
    size_mib: int
    image: Image | None = None
    """A disk with an image is the boot disk."""


class ExistingDisk(Struct, frozen=True, omit_defaults=True):
    """A slot that each member of a batch fills with a volume of this name."""

    slot: int
    name: str
    boot: bool = False


class Member(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: InstanceId
    name: str
    host: HostName
    machine: str
    gpus: tuple[Vgpu, ...] = ()
    macs: tuple[str, ...] = ()
    pool: PoolId | None = None
    new_volumes: tuple[VolumeId, ...] = ()
    existing_volumes: tuple[VolumeId, ...] = ()


class InstancesCreated(_Event, frozen=True, tag="instances.created"):
    """A whole batch, each member with its claim of epoch 1, its disks and an order to start."""

    spec: Spec
    members: tuple[Member, ...]
    new_disks: tuple[NewDisk, ...] = ()
    existing_disks: tuple[ExistingDisk, ...] = ()
    storage: str | None = None
    """The pool that was asked for, which holds for disks that are made again elsewhere too."""
    kept: int = 0
    """How many of the first members have their place from an attempt that met a conflict."""
    named_host: HostName | None = None


class PowerOrdered(_Event, frozen=True, tag="instance.power-ordered"):
    instance: InstanceId
    name: str
    action: Literal["start", "stop", "reboot"]
    force: bool = False
    grace_s: float | None = None


class GuestPoweredOff(_Event, frozen=True, tag="instance.powered-itself-off"):
    instance: InstanceId


class StartFailed(_Event, frozen=True, tag="instance.start-failed"):
    """Ends the claim, whose status has the cause."""

    instance: InstanceId
    epoch: int
    card: CardId | None = None


class StartAbandoned(_Event, frozen=True, tag="instance.start-abandoned"):
    instance: InstanceId
    reason: WhyNotStarted


class InstanceDeletionOrdered(_Event, frozen=True, tag="instance.deletion-ordered"):
    """Ends every claim of the instance but a standby, with its power cut."""

    instance: InstanceId
    name: str


class InstanceRemoved(_Event, frozen=True, tag="instance.removed"):
    instance: InstanceId


class ClaimPlaced(_Event, frozen=True, tag="claim.placed"):
    instance: InstanceId
    epoch: int
    host: HostName
    gpus: tuple[Vgpu, ...] = ()


class ClaimObserved(_Event, frozen=True, tag="claim.observed"):
    instance: InstanceId
    epoch: int
    status: ClaimStatus
    power_cut_after_s: float | None = None


class ClaimEnded(_Event, frozen=True, tag="claim.ended"):
    instance: InstanceId
    epoch: int


class ClaimReleased(_Event, frozen=True, tag="claim.released"):
    """Its host confirmed that it is gone, so what it held is free."""

    instance: InstanceId
    epoch: int
    power_cut_after_s: float | None = None


class ClaimLeftBehind(_Event, frozen=True, tag="claim.left-behind"):
    """The instance is free of its claim on a fenced host, where it lives on only as a tombstone."""

    instance: InstanceId
    epoch: int


class StaleClaimRemoved(_Event, frozen=True, tag="claim.stale-removed"):
    """A host that came back has removed a claim that was left behind on it."""

    instance: InstanceId
    epoch: int


class EvacuationBlocked(_Event, frozen=True, tag="claim.evacuation-blocked"):
    instance: InstanceId
    epoch: int
    obstacle: Obstacle


class EvacuationOrdered(_Event, frozen=True, tag="instance.evacuation-ordered"):
    """Its owner has accepted the loss of its local disks."""

    instance: InstanceId
    name: str


class InstanceResized(_Event, frozen=True, tag="instance.resized"):
    """Its later claims have this shape."""

    instance: InstanceId
    name: str
    shape: Shape


class MoveBegun(_Event, frozen=True, tag="move.begun"):
    """Places the target's claim, as a standby."""

    instance: InstanceId
    name: str
    epoch: int
    host: HostName
    shape: Shape
    gpus: tuple[Vgpu, ...] = ()
    live: bool = False
    copies: dict[VolumeId, PoolId] = {}
    grace_s: float | None = None


class MoveAdvanced(_Event, frozen=True, tag="move.advanced"):
    instance: InstanceId
    phase: Literal["sending", "receiving"]


class MoveCancelled(_Event, frozen=True, tag="move.cancelled"):
    """It is abandoned as soon as that is safe."""

    instance: InstanceId
    name: str


class MoveSwitched(_Event, frozen=True, tag="move.switched"):
    """The target has the instance, its disks and its order; the source becomes the standby."""

    instance: InstanceId


class MoveFinished(_Event, frozen=True, tag="move.finished"):
    """Ends the source's claim."""

    instance: InstanceId


class MoveAbandoned(_Event, frozen=True, tag="move.abandoned"):
    """Ends the target's claim, after switching back if need be. A guest that the move may have
    stopped is ordered to reboot."""

    instance: InstanceId
    cause: WhyNotMoved


class VolumePlaced(_Event, frozen=True, tag="volume.placed"):
    volume: VolumeId
    name: str
    host: HostName
    pool: PoolId
    size_mib: int
    rules: VolumeRules
    parameters: dict[str, str] = {}
    project: str = DEFAULT_PROJECT


class VolumeObserved(_Event, frozen=True, tag="volume.observed"):
    volume: VolumeId
    status: VolumeStatus


class VolumeRetried(_Event, frozen=True, tag="volume.retried"):
    """Its creation failed, and is tried again here."""

    volume: VolumeId
    host: HostName
    pool: PoolId


class VolumeAbandoned(_Event, frozen=True, tag="volume.abandoned"):
    volume: VolumeId


class VolumeHandedOver(_Event, frozen=True, tag="volume.handed-over"):
    """Another host of its shared pool looks after it from now on."""

    volume: VolumeId
    host: HostName


class VolumeResized(_Event, frozen=True, tag="volume.resized"):
    volume: VolumeId
    size_mib: int


class VolumeResizeFailed(_Event, frozen=True, tag="volume.resize-failed"):
    """It claims the size that it really has again."""

    volume: VolumeId


class VolumeDeletionOrdered(_Event, frozen=True, tag="volume.deletion-ordered"):
    volume: VolumeId


class VolumeRemoved(_Event, frozen=True, tag="volume.removed"):
    """It is gone from its pool, and from the slot of the instance that it went with."""

    volume: VolumeId


class DiskAttached(_Event, frozen=True, tag="disk.attached"):
    instance: InstanceId
    volume: VolumeId
    slot: int


class BootDiskChosen(_Event, frozen=True, tag="disk.chosen-to-boot"):
    instance: InstanceId
    volume: VolumeId


class DiskReplaced(_Event, frozen=True, tag="disk.replaced"):
    """A disk that holds nothing to keep is made anew in another place, as `volume`."""

    instance: InstanceId
    volume: VolumeId
    old_volume: VolumeId
    host: HostName
    pool: PoolId
    loss_accepted: bool = False


class DiskDetachOrdered(_Event, frozen=True, tag="disk.detach-ordered"):
    """From here on the volume no longer goes with the instance, though it keeps its slot."""

    instance: InstanceId
    volume: VolumeId


class DiskDetached(_Event, frozen=True, tag="disk.detached"):
    instance: InstanceId
    volume: VolumeId


HostEvent = (
    HostReported
    | HostBound
    | HostDisputed
    | HostDisputeEnded
    | HostFellBehind
    | HostCaughtUp
    | HostSuspected
    | HostRecovered
    | FencingBegun
    | FencingFailed
    | HostFenced
    | HostQuarantined
    | HostRemoved
    | HostCordoned
    | HostUncordoned
    | DrainOrdered
    | HostDrained
)
InstanceEvent = (
    PowerOrdered
    | GuestPoweredOff
    | StartFailed
    | StartAbandoned
    | InstanceDeletionOrdered
    | InstanceRemoved
    | ClaimPlaced
    | ClaimObserved
    | ClaimEnded
    | ClaimReleased
    | ClaimLeftBehind
    | EvacuationBlocked
    | EvacuationOrdered
    | InstanceResized
)
MoveEvent = MoveBegun | MoveAdvanced | MoveCancelled | MoveSwitched | MoveFinished | MoveAbandoned
VolumeEvent = (
    VolumeObserved
    | VolumeRetried
    | VolumeAbandoned
    | VolumeHandedOver
    | VolumeResized
    | VolumeResizeFailed
    | VolumeDeletionOrdered
    | VolumeRemoved
)
DiskEvent = DiskAttached | BootDiskChosen | DiskReplaced | DiskDetachOrdered | DiskDetached
ProjectEvent = ProjectCreated | ProjectDeleted | MemberAdded | MemberRemoved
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
Event = (
    CellCreated
    | FormatRaised
    | LedgerCompacted
    | RestoreEvent
    | HostEvent
    | ImageAdded
    | ImageDeleted
    | ProjectEvent
    | InstancesCreated
    | InstanceEvent
    | MoveEvent
    | StaleClaimRemoved
    | VolumePlaced
    | VolumeEvent
    | DiskEvent
)
