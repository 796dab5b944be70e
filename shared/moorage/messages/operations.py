"""Everything that can be asked of a cell.

NATS's permissions, the gateway's routes and its OpenAPI document all derive from this table.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar, get_args

from moorage.domain.images import Image
from moorage.messages import checkpoints, commands, history, queries
from moorage.messages.checkups import Checkup
from moorage.messages.replies import (
    Batch,
    ConsoleText,
    DrainPlan,
    HostView,
    InstancesChanged,
    InstanceView,
    Page,
    ProjectView,
    Recorded,
    Relocation,
    VolumeChanged,
    VolumeView,
)
from moorage.messages.reports import CloudInit

Role = Literal["scheduler", "volume-placer", "slot-allocator", "supervisor"]
MemberRule = Literal["never", "project", "instance", "filtered"]
"""What a caller in the role `member` needs for an operation.

never     Nothing will do.
project   To be a member of the request's project.
instance  That, or to own each instance that the request names.
filtered  Nothing, since the answer holds only what the caller may see.
"""
Ask = TypeVar("Ask", bound=commands.Request)
Reply = TypeVar("Reply")


@dataclass(frozen=True, eq=False)
class Operation(Generic[Ask, Reply]):
    verb: str
    """The end of its subject."""
    role: Role
    """The service that answers it."""
    request: type[Ask]
    reply: type[Reply]
    routes: Mapping[str, str] = field(default_factory=dict)
    """Each HTTP method and path that stands for it, with a summary."""
    for_viewers: bool = False
    for_members: MemberRule = "never"
    """Operators may call every operation."""
    while_paused: bool = False
    """A paused cell takes this command. It answers every query anyway."""
    example: object = None
    """A request, for the OpenAPI document."""

    @property
    def is_command(self) -> bool:
        return issubclass(self.request, commands.Command)


CREATE_INSTANCES = Operation(
    "instance.create",
    "scheduler",
    commands.CreateInstances,
    Batch,
    {"POST /v1/instances": "Create an instance or a batch"},
    example={
        "name": "web",
        "count": 2,
        "vcpus": 2,
        "memory_mib": 4096,
        "gpus": [{"profile": "T4-4Q"}],
    },
    for_members="project",
)
START_INSTANCES = Operation(
    "instance.start",
    "scheduler",
    commands.StartInstances,
    InstancesChanged,
    {
        "POST /v1/instances/{name}/start": "Start it",
        "POST /v1/instances:start": "Start several, or none",
    },
    for_members="instance",
)
STOP_INSTANCES = Operation(
    "instance.stop",
    "scheduler",
    commands.StopInstances,
    InstancesChanged,
    {
        "POST /v1/instances/{name}/stop": "Stop it",
        "POST /v1/instances:stop": "Stop several, or none",
    },
    for_members="instance",
)
REBOOT_INSTANCES = Operation(
    "instance.reboot",
    "scheduler",
    commands.RebootInstances,
    InstancesChanged,
    {
        "POST /v1/instances/{name}/reboot": "Reboot it",
        "POST /v1/instances:reboot": "Reboot several, or none",
    },
    for_members="instance",
)
DELETE_INSTANCES = Operation(
    "instance.delete",
    "scheduler",
    commands.DeleteInstances,
    InstancesChanged,
    {
        "DELETE /v1/instances/{name}": "Delete an instance",
        "POST /v1/instances:delete": "Delete several, or none",
    },
    for_members="project",
)
RESIZE_INSTANCE = Operation(
    "instance.resize",
    "scheduler",
    commands.ResizeInstance,
    Relocation,
    {"POST /v1/instances/{name}/resize": "Change its vCPUs, memory or GPUs"},
    for_members="project",
)
MOVE_INSTANCE = Operation(
    "instance.move",
    "scheduler",
    commands.MoveInstance,
    Relocation,
    {"POST /v1/instances/{name}/move": "Move it to another host"},
    for_members="project",
)
CANCEL_MOVE = Operation(
    "instance.cancel-move",
    "scheduler",
    commands.CancelMove,
    InstancesChanged,
    {"POST /v1/instances/{name}/cancel-move": "Give up its move"},
    for_members="project",
)
EVACUATE_INSTANCE = Operation(
    "instance.evacuate",
    "scheduler",
    commands.EvacuateInstance,
    InstancesChanged,
    {"POST /v1/instances/{name}/evacuate": "Give up disks on a fenced host"},
    for_members="project",
)
SHOW_INSTANCE = Operation(
    "instance.show",
    "scheduler",
    queries.ShowInstance,
    InstanceView,
    {"GET /v1/instances/{name}": "Show an instance"},
    for_viewers=True,
    for_members="instance",
)
LIST_INSTANCES = Operation(
    "instance.list",
    "scheduler",
    queries.ListInstances,
    Page[InstanceView],
    {"GET /v1/instances": "List instances"},
    for_viewers=True,
    for_members="filtered",
)
# Not for viewers: cloud-init prints the passwords that it makes.
READ_CONSOLE = Operation(
    "instance.logs",
    "supervisor",
    queries.ReadConsole,
    ConsoleText,
    {"GET /v1/instances/{name}/logs": "Read its serial console"},
    for_members="instance",
)

CREATE_VOLUME = Operation(
    "volume.create",
    "volume-placer",
    commands.CreateVolume,
    VolumeChanged,
    {"POST /v1/volumes": "Create a volume"},
    example={"name": "data", "size_mib": 10240},
    for_members="project",
)
RESIZE_VOLUME = Operation(
    "volume.resize",
    "volume-placer",
    commands.ResizeVolume,
    VolumeChanged,
    {"POST /v1/volumes/{volume}/resize": "Grow it"},
    for_members="project",
)
DELETE_VOLUME = Operation(
    "volume.delete",
    "volume-placer",
    commands.DeleteVolume,
    VolumeChanged,
    {"DELETE /v1/volumes/{volume}": "Delete a volume"},
    for_members="project",
)
ATTACH_VOLUME = Operation(
    "volume.attach",
    "slot-allocator",
    commands.AttachVolume,
    VolumeChanged,
    {"POST /v1/volumes/{volume}/attach": "Attach it to an instance"},
    for_members="project",
)
DETACH_VOLUME = Operation(
    "volume.detach",
    "slot-allocator",
    commands.DetachVolume,
    VolumeChanged,
    {"POST /v1/volumes/{volume}/detach": "Detach it"},
    for_members="project",
)
SHOW_VOLUME = Operation(
    "volume.show",
    "volume-placer",
    queries.ShowVolume,
    VolumeView,
    {"GET /v1/volumes/{volume}": "Show a volume, by id, by name or as NAME@HOST"},
    for_viewers=True,
    for_members="project",
)
LIST_VOLUMES = Operation(
    "volume.list",
    "volume-placer",
    queries.ListInProject,
    Page[VolumeView],
    {"GET /v1/volumes": "List volumes"},
    for_viewers=True,
    for_members="filtered",
)

ADD_IMAGE = Operation(
    "image.add", "volume-placer", commands.AddImage, Recorded, {"POST /v1/images": "Add an image"}
)
DELETE_IMAGE = Operation(
    "image.delete",
    "volume-placer",
    commands.DeleteImage,
    Recorded,
    {"DELETE /v1/images/{name}": "Delete an image"},
)
LIST_IMAGES = Operation(
    "image.list",
    "volume-placer",
    queries.ListQuery,
    Page[Image],
    {"GET /v1/images": "List images"},
    for_viewers=True,
    for_members="filtered",
)

CORDON_HOST = Operation(
    "host.cordon",
    "supervisor",
    commands.CordonHost,
    Recorded,
    {"POST /v1/hosts/{name}/cordon": "Place nothing new on it"},
    while_paused=True,
)
UNCORDON_HOST = Operation(
    "host.uncordon",
    "supervisor",
    commands.UncordonHost,
    Recorded,
    {"POST /v1/hosts/{name}/uncordon": "Use it again"},
    while_paused=True,
)
DRAIN_HOST = Operation(
    "host.drain",
    "scheduler",
    commands.DrainHost,
    Recorded,
    {"POST /v1/hosts/{name}/drain": "Move its instances away"},
)
PLAN_DRAIN = Operation(
    "host.plan-drain",
    "scheduler",
    queries.Show,
    DrainPlan,
    {"GET /v1/hosts/{name}/drain": "Say what a drain would do"},
    for_viewers=True,
)
FENCE_HOST = Operation(
    "host.fence",
    "supervisor",
    commands.FenceHost,
    Recorded,
    {"POST /v1/hosts/{name}/fence": "Power it off, or attest that it is off"},
    while_paused=True,
)
REBIND_HOST = Operation(
    "host.rebind",
    "supervisor",
    commands.RebindHost,
    Recorded,
    {"POST /v1/hosts/{name}/rebind": "Let the other machine that claims to be it take its place"},
    while_paused=True,
)
REMOVE_HOST = Operation(
    "host.remove",
    "supervisor",
    commands.RemoveHost,
    Recorded,
    {"DELETE /v1/hosts/{name}": "Remove a host"},
    while_paused=True,
)
SHOW_HOST = Operation(
    "host.show",
    "supervisor",
    queries.Show,
    HostView,
    {"GET /v1/hosts/{name}": "Show a host"},
    for_viewers=True,
    for_members="filtered",
)
LIST_HOSTS = Operation(
    "host.list",
    "supervisor",
    queries.ListQuery,
    Page[HostView],
    {"GET /v1/hosts": "List hosts"},
    for_viewers=True,
    for_members="filtered",
)

CREATE_PROJECT = Operation(
    "project.create",
    "scheduler",
    commands.CreateProject,
    Recorded,
    {"POST /v1/projects": "Create a project"},
    example={"name": "lab"},
)
DELETE_PROJECT = Operation(
    "project.delete",
    "scheduler",
    commands.DeleteProject,
    Recorded,
    {"DELETE /v1/projects/{name}": "Delete an empty project"},
)
ADD_MEMBER = Operation(
    "project.add-member",
    "scheduler",
    commands.ChangeMember,
    Recorded,
    {"POST /v1/projects/{name}/add-member": "Make a user a member of it"},
    example={"user": "alice"},
)
# A restored ledger may have members who were taken out since.
REMOVE_MEMBER = Operation(
    "project.remove-member",
    "scheduler",
    commands.ChangeMember,
    Recorded,
    {"POST /v1/projects/{name}/remove-member": "Take a member out of it"},
    while_paused=True,
    example={"user": "alice"},
)
SHOW_PROJECT = Operation(
    "project.show",
    "scheduler",
    queries.Show,
    ProjectView,
    {"GET /v1/projects/{name}": "Show a project"},
    for_viewers=True,
    for_members="filtered",
)
LIST_PROJECTS = Operation(
    "project.list",
    "scheduler",
    queries.ListQuery,
    Page[ProjectView],
    {"GET /v1/projects": "List projects"},
    for_viewers=True,
    for_members="filtered",
)
READ_PROJECT_HISTORY = Operation(
    "project.history",
    "supervisor",
    history.ReadProjectHistory,
    history.ProjectHistoryPage,
    {"GET /v1/history": "Read what happened to a project's instances and volumes"},
    for_viewers=True,
    for_members="project",
)

READ_LEDGER = Operation(
    "ledger.read",
    "supervisor",
    history.ReadLedger,
    history.LedgerPage,
    {"GET /v1/ledger": "Read records"},
    for_viewers=True,
)
READ_WHOLE_LEDGER = Operation(
    "ledger.read-whole",
    "supervisor",
    history.ReadLedger,
    history.LedgerPage,
    {"GET /v1/ledger/whole": "Read records, with the URLs' queries that 0.1.0 stored in them"},
)
LIST_REFUSALS = Operation(
    "ledger.refusals",
    "supervisor",
    history.ListRefusals,
    history.RefusalPage,
    {"GET /v1/refusals": "List refused commands, newest first"},
    for_viewers=True,
    for_members="filtered",
)
READ_USER_DATA = Operation(
    "ledger.user-data",
    "supervisor",
    history.ReadUserData,
    CloudInit,
    {"GET /v1/ledger/user-data/{digest}": "Read user data"},
)
LIST_CHECKPOINTS = Operation(
    "ledger.checkpoints",
    "supervisor",
    checkpoints.ListCheckpoints,
    checkpoints.CheckpointList,
    {"GET /v1/ledger/checkpoints": "List checkpoints, oldest first"},
    for_viewers=True,
)
READ_CHECKPOINT = Operation(
    "ledger.checkpoint",
    "supervisor",
    checkpoints.ReadCheckpoint,
    checkpoints.CheckpointPage,
    {"GET /v1/ledger/checkpoint": "Read a page of a checkpoint"},
    for_viewers=True,
)
READ_WHOLE_CHECKPOINT = Operation(
    "ledger.checkpoint-whole",
    "supervisor",
    checkpoints.ReadCheckpoint,
    checkpoints.CheckpointPage,
    {"GET /v1/ledger/checkpoint-whole": "Read a page that may hold secrets"},
)
COMPACT_LEDGER = Operation(
    "ledger.compact",
    "supervisor",
    checkpoints.CompactLedger,
    checkpoints.Compaction,
    {"POST /v1/ledger/compact": "Drop the records that the caller has archived"},
    example={"before": 1000, "archived_id": "5c0e41d2" * 4},
)
RESUME = Operation(
    "ledger.resume",
    "supervisor",
    history.Resume,
    history.Resumption,
    {"POST /v1/ledger/resume": "Resume a paused cell"},
    while_paused=True,
)
PLAN_RESUME = Operation(
    "ledger.plan-resume",
    "supervisor",
    commands.Request,
    history.Resumption,
    {"GET /v1/ledger/resume": "Say what resuming would do"},
    for_viewers=True,
)

OPERATIONS: dict[str, Operation[Any, Any]] = {
    each.verb: each for each in list(globals().values()) if isinstance(each, Operation)
}
"""The public ones, by verb."""

CHECKS = {
    role: Operation(f"{role}.check", role, commands.Request, Checkup, for_viewers=True)
    for role in get_args(Role)
}
"""What `moorage doctor` asks of each service."""
