"""Events of snapshots, rebuilds and restores."""

from moorage.domain.ids import InstanceId, PoolId, VolumeId
from moorage.domain.reasons import FailedCopy
from moorage.domain.storage.replacements import Replacement
from moorage.domain.storage.snapshots import Snapshot
from moorage.messages.events.base import BaseEvent


class SnapshotBegun(BaseEvent, frozen=True, tag="snapshot.begun"):
    instance: InstanceId
    volume: VolumeId
    pool: PoolId
    snapshot: Snapshot


class SnapshotResumed(BaseEvent, frozen=True, tag="snapshot.resumed"):
    """It was begun in lost records. Its host finds it whole, or else takes it again."""

    instance: InstanceId
    volume: VolumeId


class SnapshotFinished(BaseEvent, frozen=True, tag="snapshot.finished"):
    instance: InstanceId
    volume: VolumeId


class ReplacementBegun(BaseEvent, frozen=True, tag="replacement.begun"):
    instance: InstanceId
    name: str
    replacement: Replacement


class DisksSwapped(BaseEvent, frozen=True, tag="replacement.swapped"):
    """An order to stop comes just before it, if the instance has a claim."""

    instance: InstanceId


class ReplacementFinished(BaseEvent, frozen=True, tag="replacement.finished"):
    instance: InstanceId


class CopyAbandoned(BaseEvent, frozen=True, tag="instance.copy-abandoned"):
    """Ends its snapshot or its replacement. Their volumes are deleted by events of their own."""

    instance: InstanceId
    name: str
    reason: FailedCopy


class VolumeKept(BaseEvent, frozen=True, tag="volume.kept"):
    """One that was set aside becomes an ordinary volume, since lost records may have used it.
    It gets a serial of its own, so that a guest can have it beside its successor."""

    volume: VolumeId
    name: str


CopyEvent = (
    SnapshotBegun
    | SnapshotResumed
    | SnapshotFinished
    | ReplacementBegun
    | DisksSwapped
    | ReplacementFinished
    | CopyAbandoned
    | VolumeKept
)
