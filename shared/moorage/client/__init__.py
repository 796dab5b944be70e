"""The public Python API: exactly the names in `__all__`. See docs/api.md."""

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
from moorage.domain.images import Image
from moorage.domain.instances import GpuRequest
from moorage.messages.commands import (
    AddImage,
    CreateInstances,
    CreateVolume,
    ResizeInstance,
    UpdateInstances,
)
from moorage.messages.history import Refusal, Resumption
from moorage.messages.records import Record
from moorage.messages.replies import (
    Batch,
    DrainPlan,
    HostView,
    InstancesChanged,
    InstanceView,
    ProjectView,
    QueuedView,
    Relocation,
    VolumeView,
)
from moorage.messages.usage import UsageRow

__all__ = [
    "AddImage",
    "Batch",
    "Busy",
    "Client",
    "Conflict",
    "Console",
    "Constraint",
    "CreateInstances",
    "CreateVolume",
    "DrainPlan",
    "Failed",
    "Forbidden",
    "GpuRequest",
    "History",
    "HostView",
    "Image",
    "InstanceView",
    "InstancesChanged",
    "Internal",
    "Invalid",
    "MoorageError",
    "NoCapacity",
    "NotFound",
    "OutcomeUnknown",
    "OverQuota",
    "Patience",
    "ProjectView",
    "QueuedView",
    "Record",
    "Refusal",
    "Relocation",
    "ResizeInstance",
    "Resumption",
    "Unavailable",
    "Undecided",
    "UpdateInstances",
    "UsageRow",
    "VolumeView",
    "connect",
    "describe_image",
]
