"""Events of the queue. None names another instance, since that may be another project's."""

from moorage.domain.gpus.cards import Vgpu
from moorage.domain.guests.queueing import Ground
from moorage.domain.ids import HostName, InstanceId, PoolId, VolumeId
from moorage.messages.events.base import BaseEvent


class InstanceQueued(BaseEvent, frozen=True, tag="instance.queued"):
    """A released instance is to start once it can. One that waits already keeps its place."""

    instance: InstanceId
    name: str
    gang: InstanceId
    make_room: bool = False


class InstanceProvisioned(BaseEvent, frozen=True, tag="instance.provisioned"):
    """An instance that was created in the queue gets its machine type and its new disks."""

    instance: InstanceId
    host: HostName
    machine: str
    pool: PoolId | None = None
    new_volumes: tuple[VolumeId, ...] = ()


class InstanceEvicted(BaseEvent, frozen=True, tag="instance.evicted"):
    """Orders a clean stop and ends its claim. Unless it was stopped already, it is queued."""

    instance: InstanceId
    name: str
    project: str
    host: HostName


class RoomReserved(BaseEvent, frozen=True, tag="reservation.made"):
    instance: InstanceId
    host: HostName
    ground: Ground
    gpus: tuple[Vgpu, ...] = ()


class ReservationEnded(BaseEvent, frozen=True, tag="reservation.ended"):
    """A stop, a resize or a deletion ends it too."""

    instance: InstanceId


class WaitAbandoned(BaseEvent, frozen=True, tag="instance.wait-abandoned"):
    """It did not ask to wait, and the room that was being made for it will not come."""

    instance: InstanceId


QueueEvent = (
    WaitAbandoned
    | InstanceQueued
    | InstanceProvisioned
    | InstanceEvicted
    | RoomReserved
    | ReservationEnded
)
