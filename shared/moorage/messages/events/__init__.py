"""The facts that a ledger holds. A tag keeps its meaning for good; a new meaning gets a new tag."""

from moorage.domain.cards import Vgpu
from moorage.domain.descriptions import Description
from moorage.domain.hosts import Claimant, Inventory
from moorage.domain.ids import CardId, HostName, InstanceId, PoolId, RequestId, VolumeId
from moorage.domain.images import Image
from moorage.domain.instances import ClaimStatus, Shape, Spec
from moorage.domain.projects import DEFAULT_PROJECT
from moorage.domain.reasons import Obstacle, WhyNotMoved, WhyNotStarted
from moorage.domain.restores import HeldClaim, HeldVolume, HostMemory
from moorage.domain.volumes import VolumeRules, VolumeStatus
from moorage.messages.events.base import BaseEvent
from moorage.messages.events.cell import (
    CellCreated,
    CellRestored,
    CellResumed,
    CellWentBack,
    FormatRaised,
    HostMemoryReported,
    InstanceAdopted,
    InstanceFound,
    InstanceRenamed,
    LedgerCompacted,
    RestoreEvent,
    VolumeFound,
    VolumeFreed,
)
from moorage.messages.events.consoles import ConsoleOpened
from moorage.messages.events.hosts import (
    DrainOrdered,
    FencingBegun,
    FencingFailed,
    HostBound,
    HostCaughtUp,
    HostCordoned,
    HostDisputed,
    HostDisputeEnded,
    HostDrained,
    HostEvent,
    HostFellBehind,
    HostFenced,
    HostQuarantined,
    HostRecovered,
    HostRemoved,
    HostReported,
    HostSuspected,
    HostUncordoned,
)
from moorage.messages.events.instances import (
    ClaimEnded,
    ClaimLeftBehind,
    ClaimObserved,
    ClaimPlaced,
    ClaimReleased,
    EvacuationBlocked,
    EvacuationOrdered,
    ExistingDisk,
    GuestPoweredOff,
    InstanceDeletionOrdered,
    InstanceEvent,
    InstanceRemoved,
    InstanceResized,
    InstancesCreated,
    InstancesQueued,
    InstanceUpdated,
    LeaseChanged,
    LeaseEnded,
    Member,
    OwnerChanged,
    PowerOrdered,
    StaleClaimRemoved,
    StartAbandoned,
    StartFailed,
)
from moorage.messages.events.moves import (
    MoveAbandoned,
    MoveAdvanced,
    MoveBegun,
    MoveCancelled,
    MoveEvent,
    MoveFinished,
    MoveSwitched,
)
from moorage.messages.events.networks import NetworkCreated, NetworkDeleted
from moorage.messages.events.projects import (
    MemberAdded,
    MemberRemoved,
    ProjectCreated,
    ProjectDeleted,
    ProjectEvent,
    QuotaSet,
)
from moorage.messages.events.queue import (
    InstanceEvicted,
    InstanceProvisioned,
    InstanceQueued,
    QueueEvent,
    ReservationEnded,
    RoomReserved,
)
from moorage.messages.events.snapshots import (
    CopyAbandoned,
    CopyEvent,
    DisksSwapped,
    ReplacementBegun,
    ReplacementFinished,
    SnapshotBegun,
    SnapshotFinished,
    SnapshotResumed,
    VolumeKept,
)
from moorage.messages.events.volumes import (
    BootDiskChosen,
    DiskAttached,
    DiskDetached,
    DiskDetachOrdered,
    DiskEvent,
    DiskReplaced,
    ImageAdded,
    ImageDeleted,
    VolumeAbandoned,
    VolumeDeletionOrdered,
    VolumeEvent,
    VolumeHandedOver,
    VolumeObserved,
    VolumePlaced,
    VolumeRemoved,
    VolumeResized,
    VolumeResizeFailed,
    VolumeRetried,
)

__all__ = [
    "DEFAULT_PROJECT",
    "BaseEvent",
    "BootDiskChosen",
    "CardId",
    "CellCreated",
    "CellRestored",
    "CellResumed",
    "CellWentBack",
    "ClaimEnded",
    "ClaimLeftBehind",
    "ClaimObserved",
    "ClaimPlaced",
    "ClaimReleased",
    "ClaimStatus",
    "Claimant",
    "ConsoleOpened",
    "CopyAbandoned",
    "CopyEvent",
    "Description",
    "DiskAttached",
    "DiskDetachOrdered",
    "DiskDetached",
    "DiskEvent",
    "DiskReplaced",
    "DisksSwapped",
    "DrainOrdered",
    "EvacuationBlocked",
    "EvacuationOrdered",
    "Event",
    "ExistingDisk",
    "FencingBegun",
    "FencingFailed",
    "FormatRaised",
    "GuestPoweredOff",
    "HeldClaim",
    "HeldVolume",
    "HostBound",
    "HostCaughtUp",
    "HostCordoned",
    "HostDisputeEnded",
    "HostDisputed",
    "HostDrained",
    "HostEvent",
    "HostFellBehind",
    "HostFenced",
    "HostMemory",
    "HostMemoryReported",
    "HostName",
    "HostQuarantined",
    "HostRecovered",
    "HostRemoved",
    "HostReported",
    "HostSuspected",
    "HostUncordoned",
    "Image",
    "ImageAdded",
    "ImageDeleted",
    "InstanceAdopted",
    "InstanceDeletionOrdered",
    "InstanceEvent",
    "InstanceEvicted",
    "InstanceFound",
    "InstanceId",
    "InstanceProvisioned",
    "InstanceQueued",
    "InstanceRemoved",
    "InstanceRenamed",
    "InstanceResized",
    "InstanceUpdated",
    "InstancesCreated",
    "InstancesQueued",
    "Inventory",
    "LeaseChanged",
    "LeaseEnded",
    "LedgerCompacted",
    "Member",
    "MemberAdded",
    "MemberRemoved",
    "MoveAbandoned",
    "MoveAdvanced",
    "MoveBegun",
    "MoveCancelled",
    "MoveEvent",
    "MoveFinished",
    "MoveSwitched",
    "NetworkCreated",
    "NetworkDeleted",
    "Obstacle",
    "OwnerChanged",
    "PoolId",
    "PowerOrdered",
    "ProjectCreated",
    "ProjectDeleted",
    "ProjectEvent",
    "QueueEvent",
    "QuotaSet",
    "ReplacementBegun",
    "ReplacementFinished",
    "RequestId",
    "ReservationEnded",
    "RestoreEvent",
    "RoomReserved",
    "Shape",
    "SnapshotBegun",
    "SnapshotFinished",
    "SnapshotResumed",
    "Spec",
    "StaleClaimRemoved",
    "StartAbandoned",
    "StartFailed",
    "Vgpu",
    "VolumeAbandoned",
    "VolumeDeletionOrdered",
    "VolumeEvent",
    "VolumeFound",
    "VolumeFreed",
    "VolumeHandedOver",
    "VolumeId",
    "VolumeKept",
    "VolumeObserved",
    "VolumePlaced",
    "VolumeRemoved",
    "VolumeResizeFailed",
    "VolumeResized",
    "VolumeRetried",
    "VolumeRules",
    "VolumeStatus",
    "WhyNotMoved",
    "WhyNotStarted",
]
Event = (
    CellCreated
    | FormatRaised
    | LedgerCompacted
    | RestoreEvent
    | HostEvent
    | ImageAdded
    | ImageDeleted
    | NetworkCreated
    | NetworkDeleted
    | ProjectEvent
    | InstancesCreated
    | InstancesQueued
    | QueueEvent
    | InstanceEvent
    | ConsoleOpened
    | MoveEvent
    | StaleClaimRemoved
    | VolumePlaced
    | VolumeEvent
    | DiskEvent
    | CopyEvent
)
