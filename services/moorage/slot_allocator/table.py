"""All that the slot allocator decides."""

from typing import Any

from moorage.messages import operations
from moorage.slot_allocator.decisions import disks
from moorage.state.deciding.tables import Commands, Queries, Reconciler

COMMANDS: Commands = {
    operations.ATTACH_VOLUME: disks.attach,
    operations.DETACH_VOLUME: disks.detach,
}

QUERIES: Queries = {}

RECONCILERS: list[Reconciler[Any]] = []
