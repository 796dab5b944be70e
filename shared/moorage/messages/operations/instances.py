"""Operations on instances."""

from moorage.messages import commands, queries
from moorage.messages.operations.base import Operation
from moorage.messages.replies import Batch, InstancesChanged, Relocation, Started
from moorage.messages.views import ConsoleText, Differing, GpuLoads, InstanceView, Page, QueuedView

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
    Started,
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
UPDATE_INSTANCES = Operation(
    "instance.update",
    "scheduler",
    commands.UpdateInstances,
    InstancesChanged,
    {
        "POST /v1/instances/{name}/update": "Change its labels, networks, CD-ROMs, lease and more",
        "POST /v1/instances:update": "Change several, or none",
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
LIST_QUEUE = Operation(
    "queue.list",
    "scheduler",
    queries.ListQueue,
    Page[QueuedView],
    {"GET /v1/queue": "List what waits, in order, and why"},
    for_viewers=True,
    for_members="filtered",
)
COMPARE_INSTANCES = Operation(
    "instance.compare",
    "scheduler",
    queries.CompareInstances,
    Differing,
    {"POST /v1/instances:compare": "Say which have other GPUs, user data or keys than these"},
    example={"each": [{"name": "web"}], "gpus": [{"profile": "T4-4Q"}]},
    for_members="project",
)
SHOW_LOAD = Operation(
    "instance.load",
    "supervisor",
    queries.ShowInstance,
    GpuLoads,
    {"GET /v1/instances/{name}/load": "Show how busy its vGPUs are"},
    for_viewers=True,
    for_members="instance",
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
