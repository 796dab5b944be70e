"""Which slot a disk takes."""

from collections.abc import Collection

from moorage.domain.errors import Invalid
from moorage.domain.guests.slots import Topology


def lowest_free_slot(topology: Topology, taken: Collection[int], instance: str) -> int:
    for slot in range(topology.disks):
        if slot not in taken:
            return slot
    raise Invalid(
        f"{instance} has {topology.disks} disks, which is the limit for an instance; "
        "detach one first"
    )
