"""Events of volumes, of the disks that they are to instances, and of images."""

from moorage.domain.ids import HostName, InstanceId, PoolId, VolumeId
from moorage.domain.projects import DEFAULT_PROJECT
from moorage.domain.storage.images import Image
from moorage.domain.storage.volumes import VolumeRules, VolumeStatus
from moorage.messages.events.base import BaseEvent


class ImageAdded(BaseEvent, frozen=True, tag="image.added"):
    image: Image


class ImageDeleted(BaseEvent, frozen=True, tag="image.deleted"):
    name: str
    project: str | None = None


class VolumePlaced(BaseEvent, frozen=True, tag="volume.placed"):
    volume: VolumeId
    name: str
    host: HostName
    pool: PoolId
    size_mib: int
    rules: VolumeRules
    parameters: dict[str, str] = {}
    project: str = DEFAULT_PROJECT
    file_id: str | None = None


class VolumeObserved(BaseEvent, frozen=True, tag="volume.observed"):
    volume: VolumeId
    status: VolumeStatus


class VolumeRetried(BaseEvent, frozen=True, tag="volume.retried"):
    """Its creation failed, and is tried again here."""

    volume: VolumeId
    host: HostName
    pool: PoolId


class VolumeAbandoned(BaseEvent, frozen=True, tag="volume.abandoned"):
    volume: VolumeId


class VolumeHandedOver(BaseEvent, frozen=True, tag="volume.handed-over"):
    """Another host of its shared pool looks after it from now on."""

    volume: VolumeId
    host: HostName


class VolumeResized(BaseEvent, frozen=True, tag="volume.resized"):
    volume: VolumeId
    size_mib: int


class VolumeResizeFailed(BaseEvent, frozen=True, tag="volume.resize-failed"):
    """It claims the size that it really has again."""

    volume: VolumeId


class VolumeDeletionOrdered(BaseEvent, frozen=True, tag="volume.deletion-ordered"):
    volume: VolumeId


class VolumeRemoved(BaseEvent, frozen=True, tag="volume.removed"):
    """It is gone from its pool, and from the slot of the instance that it went with."""

    volume: VolumeId


class DiskAttached(BaseEvent, frozen=True, tag="disk.attached"):
    instance: InstanceId
    volume: VolumeId
    slot: int


class BootDiskChosen(BaseEvent, frozen=True, tag="disk.chosen-to-boot"):
    instance: InstanceId
    volume: VolumeId


class DiskReplaced(BaseEvent, frozen=True, tag="disk.replaced"):
    """A disk that holds nothing to keep is made anew in another place, as `volume`."""

    instance: InstanceId
    volume: VolumeId
    old_volume: VolumeId
    host: HostName
    pool: PoolId
    loss_accepted: bool = False


class DiskDetachOrdered(BaseEvent, frozen=True, tag="disk.detach-ordered"):
    """From here on the volume no longer goes with the instance, though it keeps its slot."""

    instance: InstanceId
    volume: VolumeId


class DiskDetached(BaseEvent, frozen=True, tag="disk.detached"):
    instance: InstanceId
    volume: VolumeId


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
