"""Requests that change a cell. Each checks itself as it is made or decoded.

What depends on the cell's state, such as whether a profile exists, is checked by the decision.
"""

from moorage.messages.commands.base import (
    Command,
    CommandInProject,
    NamedCommand,
    NamedInProject,
    Request,
    check_placement,
    require_bootable,
)
from moorage.messages.commands.creating import CreateInstances, RosterRow
from moorage.messages.commands.hosts import (
    CordonHost,
    DrainHost,
    FenceHost,
    MaintainHost,
    Rebalance,
    RebindHost,
    RemoveHost,
    UncordonHost,
)
from moorage.messages.commands.images import AddImage, DeleteImage, require_image_source
from moorage.messages.commands.instances import (
    CancelMove,
    DeleteInstances,
    EvacuateInstance,
    InstanceCommand,
    MoveInstance,
    RebootInstances,
    ResizeInstance,
    ShutdownCommand,
    StartInstances,
    StopInstances,
)
from moorage.messages.commands.networks import CreateNetwork, DeleteNetwork
from moorage.messages.commands.projects import (
    ChangeMember,
    CreateProject,
    DeleteProject,
    QuotaCommand,
    UpdateProject,
)
from moorage.messages.commands.snapshots import (
    CancelCopies,
    CaptureImage,
    CreateSnapshot,
    DeleteSnapshot,
    RebuildInstances,
    RestoreSnapshot,
)
from moorage.messages.commands.updating import UpdateInstances
from moorage.messages.commands.volumes import (
    AttachVolume,
    CreateVolume,
    DeleteVolume,
    DetachVolume,
    ResizeVolume,
    VolumeCommand,
)

__all__ = [
    "AddImage",
    "AttachVolume",
    "CancelCopies",
    "CancelMove",
    "CaptureImage",
    "ChangeMember",
    "Command",
    "CommandInProject",
    "CordonHost",
    "CreateInstances",
    "CreateNetwork",
    "CreateProject",
    "CreateSnapshot",
    "CreateVolume",
    "DeleteImage",
    "DeleteInstances",
    "DeleteNetwork",
    "DeleteProject",
    "DeleteSnapshot",
    "DeleteVolume",
    "DetachVolume",
    "DrainHost",
    "EvacuateInstance",
    "FenceHost",
    "InstanceCommand",
    "MaintainHost",
    "MoveInstance",
    "NamedCommand",
    "NamedInProject",
    "QuotaCommand",
    "Rebalance",
    "RebindHost",
    "RebootInstances",
    "RebuildInstances",
    "RemoveHost",
    "Request",
    "ResizeInstance",
    "ResizeVolume",
    "RestoreSnapshot",
    "RosterRow",
    "ShutdownCommand",
    "StartInstances",
    "StopInstances",
    "UncordonHost",
    "UpdateInstances",
    "UpdateProject",
    "VolumeCommand",
    "check_placement",
    "require_bootable",
    "require_image_source",
]
