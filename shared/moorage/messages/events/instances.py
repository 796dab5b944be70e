"""Events of instances and their claims."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from moorage.domain.gpus.cards import Vgpu
from moorage.domain.guests.claims import ClaimStatus
from moorage.domain.guests.queueing import NewDisk
from moorage.domain.guests.specs import Shape, Spec
from moorage.domain.ids import CardId, HostName, InstanceId, PoolId, VolumeId
from moorage.domain.reasons import Obstacle, WhyNotStarted
from moorage.messages.events.base import BaseEvent


class ExistingDisk(Struct, frozen=True, omit_defaults=True):
    """A slot that each member of a batch fills with a volume of this name."""

    slot: int
    name: str
    boot: bool = False


class Member(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: InstanceId
    name: str
    host: HostName | None
    """None in a batch that is queued."""
    machine: str
    gpus: tuple[Vgpu, ...] = ()
    macs: tuple[str, ...] = ()
    pool: PoolId | None = None
    new_volumes: tuple[VolumeId, ...] = ()
    existing_volumes: tuple[VolumeId, ...] = ()
    addresses: tuple[str, ...] = ()
    owner: str | None = None
    labels: dict[str, str] = {}
    """A roster gives these two, which come before the batch's."""


class InstancesCreated(BaseEvent, frozen=True, tag="instances.created"):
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


class InstancesQueued(InstancesCreated, frozen=True, tag="instances.queued"):
    """A whole batch that waits to start together. Its members have only their existing disks."""


class InstanceUpdated(BaseEvent, frozen=True, tag="instance.updated"):
    instance: InstanceId
    name: str
    changes: tuple[str, ...]
    """In words, what differs."""
    spec: Spec
    macs: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    seed_id: str = ""


class OwnerChanged(BaseEvent, frozen=True, tag="instance.owner-changed"):
    instance: InstanceId
    name: str
    owner: str | None


class LeaseChanged(BaseEvent, frozen=True, tag="instance.lease-changed"):
    instance: InstanceId
    name: str
    lease_s: float | None
    ends: datetime | None = None
    """None until the guest has run."""


class LeaseEnded(BaseEvent, frozen=True, tag="instance.lease-ended"):
    """The instance may not start again until it has another lease."""

    instance: InstanceId


class PowerOrdered(BaseEvent, frozen=True, tag="instance.power-ordered"):
    instance: InstanceId
    name: str
    action: Literal["start", "stop", "reboot"]
    force: bool = False
    grace_s: float | None = None


class InstanceSuspended(BaseEvent, frozen=True, tag="instance.stopped-for-maintenance"):
    """Orders a clean stop. It is started again, unless it gets another order first."""

    instance: InstanceId
    grace_s: float | None = None


class InstanceMakesWay(BaseEvent, frozen=True, kw_only=True, tag="instance.makes-way"):
    """Says why the events that follow move it. It names no taker, who may be another project's."""

    instance: InstanceId
    name: str
    project: str
    host: HostName
    to: HostName
    live: bool = False
    restarts: bool = False
    older_driver: int | None = None
    is_bounded: bool = False
    """The search reached its bound, so fewer moves might have done."""


class GuestPoweredOff(BaseEvent, frozen=True, tag="instance.powered-itself-off"):
    instance: InstanceId


class StartFailed(BaseEvent, frozen=True, tag="instance.start-failed"):
    """Ends the claim, whose status has the cause."""

    instance: InstanceId
    epoch: int
    card: CardId | None = None


class StartAbandoned(BaseEvent, frozen=True, tag="instance.start-abandoned"):
    instance: InstanceId
    reason: WhyNotStarted


class InstanceDeletionOrdered(BaseEvent, frozen=True, tag="instance.deletion-ordered"):
    """Ends every claim of the instance but a standby, with its power cut."""

    instance: InstanceId
    name: str


class InstanceRemoved(BaseEvent, frozen=True, tag="instance.removed"):
    instance: InstanceId


class ClaimPlaced(BaseEvent, frozen=True, tag="claim.placed"):
    instance: InstanceId
    epoch: int
    host: HostName
    gpus: tuple[Vgpu, ...] = ()


class ClaimObserved(BaseEvent, frozen=True, tag="claim.observed"):
    instance: InstanceId
    epoch: int
    status: ClaimStatus
    power_cut_after_s: float | None = None


class ClaimShifted(BaseEvent, frozen=True, tag="claim.shifted"):
    """The driver has put some of its vGPUs at other starts of their cards."""

    instance: InstanceId
    epoch: int
    gpus: tuple[Vgpu, ...]


class ClaimEnded(BaseEvent, frozen=True, tag="claim.ended"):
    instance: InstanceId
    epoch: int


class ClaimReleased(BaseEvent, frozen=True, tag="claim.released"):
    """Its host confirmed that it is gone, so what it held is free."""

    instance: InstanceId
    epoch: int
    power_cut_after_s: float | None = None


class ClaimLeftBehind(BaseEvent, frozen=True, tag="claim.left-behind"):
    """The instance is free of its claim on a fenced host, where it lives on only as a tombstone."""

    instance: InstanceId
    epoch: int


class StaleClaimRemoved(BaseEvent, frozen=True, tag="claim.stale-removed"):
    """A host that came back has removed a claim that was left behind on it."""

    instance: InstanceId
    epoch: int


class EvacuationBlocked(BaseEvent, frozen=True, tag="claim.evacuation-blocked"):
    instance: InstanceId
    epoch: int
    obstacle: Obstacle


class EvacuationOrdered(BaseEvent, frozen=True, tag="instance.evacuation-ordered"):
    """Its owner has accepted the loss of its local disks."""

    instance: InstanceId
    name: str


class InstanceResized(BaseEvent, frozen=True, tag="instance.resized"):
    """Its later claims have this shape."""

    instance: InstanceId
    name: str
    shape: Shape


InstanceEvent = (
    PowerOrdered
    | InstanceSuspended
    | InstanceMakesWay
    | GuestPoweredOff
    | StartFailed
    | StartAbandoned
    | InstanceDeletionOrdered
    | InstanceRemoved
    | ClaimPlaced
    | ClaimObserved
    | ClaimShifted
    | ClaimEnded
    | ClaimReleased
    | ClaimLeftBehind
    | EvacuationBlocked
    | EvacuationOrdered
    | InstanceResized
    | InstanceUpdated
    | OwnerChanged
    | LeaseChanged
    | LeaseEnded
)
