"""Operations that copy an instance's disks, or replace them."""

from moorage.messages import commands, queries
from moorage.messages.operations.base import Operation
from moorage.messages.replies import InstancesChanged, Replaced, SnapshotChanged
from moorage.messages.views import Page, SnapshotView

CREATE_SNAPSHOT = Operation(
    "snapshot.create",
    "volume-placer",
    commands.CreateSnapshot,
    SnapshotChanged,
    {"POST /v1/snapshots": "Take a snapshot of an instance"},
    example={"instance": "web-1", "name": "before-upgrade"},
    for_members="project",
)
DELETE_SNAPSHOT = Operation(
    "snapshot.delete",
    "volume-placer",
    commands.DeleteSnapshot,
    SnapshotChanged,
    {"DELETE /v1/snapshots/{instance}/{name}": "Delete a snapshot"},
    for_members="project",
)
LIST_SNAPSHOTS = Operation(
    "snapshot.list",
    "volume-placer",
    queries.ListSnapshots,
    Page[SnapshotView],
    {"GET /v1/snapshots": "List snapshots"},
    for_viewers=True,
    for_members="filtered",
)
RESTORE_SNAPSHOT = Operation(
    "snapshot.restore",
    "scheduler",
    commands.RestoreSnapshot,
    Replaced,
    {"POST /v1/snapshots/{instance}/{name}/restore": "Put its disks in the place of the present"},
    for_members="project",
)
CAPTURE_IMAGE = Operation(
    "image.create",
    "volume-placer",
    commands.CaptureImage,
    SnapshotChanged,
    {"POST /v1/images:capture": "Make an image of an instance's boot disk"},
    example={"name": "golden", "instance": "web-1"},
    for_members="project",
)
REBUILD_INSTANCES = Operation(
    "instance.rebuild",
    "scheduler",
    commands.RebuildInstances,
    Replaced,
    {
        "POST /v1/instances/{name}/rebuild": "Erase its boot disk, and start it from an image",
        "POST /v1/instances:rebuild": "Rebuild several, or none",
    },
    for_members="project",
)
CANCEL_COPIES = Operation(
    "instance.cancel-copy",
    "scheduler",
    commands.CancelCopies,
    InstancesChanged,
    {
        "POST /v1/instances/{name}/cancel-copy": "Cancel its snapshot, capture, rebuild or restore",
        "POST /v1/instances:cancel-copy": "Give up those of several",
    },
    for_members="project",
)
