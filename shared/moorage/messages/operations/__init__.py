"""Everything that can be asked of a cell.

NATS's permissions, the gateway's routes and its OpenAPI document all derive from this table.
"""

from typing import Any, get_args

from moorage.messages.checkups import Checkup
from moorage.messages.commands import Request
from moorage.messages.operations.base import Ask, MemberRule, Operation, Reply, Role
from moorage.messages.operations.consoles import (
    CLOSE_SESSION,
    OPEN_CONSOLE,
    READ_SESSION,
    WRITE_SESSION,
)
from moorage.messages.operations.hosts import (
    CORDON_HOST,
    DRAIN_HOST,
    FENCE_HOST,
    LIST_HOSTS,
    MAINTAIN_HOST,
    PLAN_DRAIN,
    REBALANCE,
    REBIND_HOST,
    REMOVE_HOST,
    SHOW_HOST,
    UNCORDON_HOST,
)
from moorage.messages.operations.instances import (
    CANCEL_MOVE,
    COMPARE_INSTANCES,
    CREATE_INSTANCES,
    DELETE_INSTANCES,
    EVACUATE_INSTANCE,
    LIST_INSTANCES,
    LIST_QUEUE,
    MOVE_INSTANCE,
    READ_CONSOLE,
    REBOOT_INSTANCES,
    RESIZE_INSTANCE,
    SHOW_INSTANCE,
    SHOW_LOAD,
    START_INSTANCES,
    STOP_INSTANCES,
    UPDATE_INSTANCES,
)
from moorage.messages.operations.ledger import (
    COMPACT_LEDGER,
    LIST_CHECKPOINTS,
    LIST_REFUSALS,
    PLAN_RESUME,
    READ_CHECKPOINT,
    READ_LEDGER,
    READ_USER_DATA,
    READ_WHOLE_CHECKPOINT,
    READ_WHOLE_LEDGER,
    RESUME,
)
from moorage.messages.operations.networks import (
    CREATE_NETWORK,
    DELETE_NETWORK,
    LIST_NETWORKS,
    SHOW_NETWORK,
)
from moorage.messages.operations.projects import (
    ADD_MEMBER,
    CREATE_PROJECT,
    DELETE_PROJECT,
    LIST_PROJECTS,
    LIST_USAGE,
    READ_PROJECT_HISTORY,
    REMOVE_MEMBER,
    SHOW_PROJECT,
    UPDATE_PROJECT,
)
from moorage.messages.operations.snapshots import (
    CANCEL_COPIES,
    CAPTURE_IMAGE,
    CREATE_SNAPSHOT,
    DELETE_SNAPSHOT,
    LIST_SNAPSHOTS,
    REBUILD_INSTANCES,
    RESTORE_SNAPSHOT,
)
from moorage.messages.operations.volumes import (
    ADD_IMAGE,
    ATTACH_VOLUME,
    CREATE_VOLUME,
    DELETE_IMAGE,
    DELETE_VOLUME,
    DETACH_VOLUME,
    LIST_IMAGES,
    LIST_VOLUMES,
    RESIZE_VOLUME,
    SHOW_VOLUME,
)

__all__ = [
    "ADD_IMAGE",
    "ADD_MEMBER",
    "ATTACH_VOLUME",
    "CANCEL_COPIES",
    "CANCEL_MOVE",
    "CAPTURE_IMAGE",
    "CHECKS",
    "CLOSE_SESSION",
    "COMPACT_LEDGER",
    "COMPARE_INSTANCES",
    "CORDON_HOST",
    "CREATE_INSTANCES",
    "CREATE_NETWORK",
    "CREATE_PROJECT",
    "CREATE_SNAPSHOT",
    "CREATE_VOLUME",
    "DELETE_IMAGE",
    "DELETE_INSTANCES",
    "DELETE_NETWORK",
    "DELETE_PROJECT",
    "DELETE_SNAPSHOT",
    "DELETE_VOLUME",
    "DETACH_VOLUME",
    "DRAIN_HOST",
    "EVACUATE_INSTANCE",
    "FENCE_HOST",
    "LIST_CHECKPOINTS",
    "LIST_HOSTS",
    "LIST_IMAGES",
    "LIST_INSTANCES",
    "LIST_NETWORKS",
    "LIST_PROJECTS",
    "LIST_QUEUE",
    "LIST_REFUSALS",
    "LIST_SNAPSHOTS",
    "LIST_USAGE",
    "LIST_VOLUMES",
    "MAINTAIN_HOST",
    "MOVE_INSTANCE",
    "OPEN_CONSOLE",
    "OPERATIONS",
    "PLAN_DRAIN",
    "PLAN_RESUME",
    "READ_CHECKPOINT",
    "READ_CONSOLE",
    "READ_LEDGER",
    "READ_PROJECT_HISTORY",
    "READ_SESSION",
    "READ_USER_DATA",
    "READ_WHOLE_CHECKPOINT",
    "READ_WHOLE_LEDGER",
    "REBALANCE",
    "REBIND_HOST",
    "REBOOT_INSTANCES",
    "REBUILD_INSTANCES",
    "REMOVE_HOST",
    "REMOVE_MEMBER",
    "RESIZE_INSTANCE",
    "RESIZE_VOLUME",
    "RESTORE_SNAPSHOT",
    "RESUME",
    "SHOW_HOST",
    "SHOW_INSTANCE",
    "SHOW_LOAD",
    "SHOW_NETWORK",
    "SHOW_PROJECT",
    "SHOW_VOLUME",
    "START_INSTANCES",
    "STOP_INSTANCES",
    "UNCORDON_HOST",
    "UPDATE_INSTANCES",
    "UPDATE_PROJECT",
    "WRITE_SESSION",
    "Ask",
    "MemberRule",
    "Operation",
    "Reply",
    "Role",
]

OPERATIONS: dict[str, Operation[Any, Any]] = {
    each.verb: each for each in list(globals().values()) if isinstance(each, Operation)
}
"""The public ones, by verb."""

CHECKS = {
    role: Operation(f"{role}.check", role, Request, Checkup, for_viewers=True)
    for role in get_args(Role)
}
"""What `moorage doctor` asks of each service."""
