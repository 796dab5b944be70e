"""The public Python API: exactly the names in `__all__`. See docs/programming.md."""

from moorage.client.calls.consoles import Console
from moorage.client.client import Client
from moorage.client.connecting import connect
from moorage.client.history import History
from moorage.client.images import describe_image
from moorage.client.waiting import Patience
from moorage.domain.constraints import Constraint
from moorage.domain.errors import (
    Busy,
    Conflict,
    Failed,
    Forbidden,
    Internal,
    Invalid,
    MoorageError,
    NoCapacity,
    NotFound,
    OutcomeUnknown,
    OverQuota,
    Unavailable,
    Undecided,
)
from moorage.domain.guests.specs import GpuRequest
from moorage.domain.networks import NicRequest
from moorage.domain.storage.images import Image
from moorage.messages.commands import (
    AddImage,
    CaptureImage,
    CreateInstances,
    CreateNetwork,
    CreateSnapshot,
    CreateVolume,
    RebuildInstances,
    ResizeInstance,
    RestoreSnapshot,
    RosterRow,
    UpdateInstances,
)
from moorage.messages.history import Refusal, Resumption
from moorage.messages.queries import CompareInstances
from moorage.messages.records import Record
from moorage.messages.replies import (
    Batch,
    InstancesChanged,
    Rebalanced,
    Relocation,
    Replaced,
    Started,
)
from moorage.messages.usage import UsageRow
from moorage.messages.views import (
    Differing,
    DrainPlan,
    GpuLoad,
    HostView,
    InstanceView,
    NetworkView,
    ProjectView,
    QueuedView,
    SnapshotView,
    VolumeView,
)

__all__ = [
    "AddImage",
    "Batch",
    "Busy",
    "CaptureImage",
    "Client",
    "CompareInstances",
    "Conflict",
    "Console",
    "Constraint",
    "CreateInstances",
    "CreateNetwork",
    "CreateSnapshot",
    "CreateVolume",
    "Differing",
    "DrainPlan",
    "Failed",
    "Forbidden",
    "GpuLoad",
    "GpuRequest",
    "History",
    "HostView",
    "Image",
    "InstanceView",
    "InstancesChanged",
    "Internal",
    "Invalid",
    "MoorageError",
    "NetworkView",
    "NicRequest",
    "NoCapacity",
    "NotFound",
    "OutcomeUnknown",
    "OverQuota",
    "Patience",
    "ProjectView",
    "QueuedView",
    "Rebalanced",
    "RebuildInstances",
    "Record",
    "Refusal",
    "Relocation",
    "Replaced",
    "ResizeInstance",
    "RestoreSnapshot",
    "Resumption",
    "RosterRow",
    "SnapshotView",
    "Started",
    "Unavailable",
    "Undecided",
    "UpdateInstances",
    "UsageRow",
    "VolumeView",
    "connect",
    "describe_image",
]
