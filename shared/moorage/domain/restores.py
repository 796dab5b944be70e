"""A ledger that lacks its last records, and what its hosts know of them.

Each agent remembers the last desired state that it was given. After a restore from an export, or
after NATS's store has gone back, that is all that is left of the lost records.
"""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain.gpus.cards import Vgpu
from moorage.domain.guests.claims import ClaimStatus, Order
from moorage.domain.guests.descriptions import Description
from moorage.domain.guests.slots import Disk
from moorage.domain.guests.specs import GpuPolicy
from moorage.domain.ids import InstanceId, PoolId, VolumeId
from moorage.domain.storage.images import Image
from moorage.domain.storage.snapshots import Snapshot
from moorage.domain.storage.volumes import Stored


class HistoryPoint(Struct, frozen=True):
    """A record that someone has acted on. Its number alone would not do: a store that has gone
    back gives the same numbers to other records."""

    origin: str
    """The id of the cell's first ledger."""
    ledger: str
    seq: int
    id: str
    """Empty if the agent knows only the number, as one of release 0.1 does."""


class Restore(Struct, frozen=True, kw_only=True):
    origin: str
    """The id of the cell's first ledger, which all that are restored from it have in common."""
    time: datetime
    exported: str
    """The id of the ledger that was exported."""
    seq: int
    """The last record of it that this ledger has; 0 if the store went back, to who knows where."""


class HeldClaim(Struct, frozen=True, kw_only=True, omit_defaults=True):
    instance: InstanceId
    epoch: int
    vcpus: int
    memory_mib: int
    gpus: tuple[Vgpu, ...] = ()
    gpu_policy: GpuPolicy | None = None
    disks: tuple[Disk, ...] = ()
    order: Order
    status: ClaimStatus
    ended: bool = False
    standby: bool = False
    left_behind: bool = False
    deleting: bool = False
    generation: int
    description: Description | None = None
    """Release 0.1 noted none, nor which disks go with the instance."""


class HeldVolume(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: VolumeId
    name: str
    """As its host knows it, and so with its project."""
    pool: PoolId
    size_mib: int
    image: Image | None = None
    parameters: dict[str, str] = {}
    instance: InstanceId | None = None
    deleting: bool = False
    stored: Stored | None = None
    own_serial: str = ""
    set_aside_by: InstanceId | None = None
    snapshot: Snapshot | None = None
    generation: int


class LastDesired(Struct, frozen=True, omit_defaults=True):
    """The gist of a host's last desired state."""

    ledger: str = ""
    generation: int = 0
    claims: tuple[HeldClaim, ...] = ()
    volumes: tuple[HeldVolume, ...] = ()
    point: HistoryPoint | None = None
    standby_disks: tuple[HeldVolume, ...] = ()
    """Those of its standby claims, which are in the care of each move's other host."""


class SeenDomain(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    active: bool
    serials: tuple[str, ...] = ()
    migrating: bool = False
    migrated: bool = False
    """It has left by a live move."""


class HostMemory(Struct, frozen=True, omit_defaults=True):
    """What a host says to a paused cell. That of a host that was fenced instead is empty."""

    memory: LastDesired = LastDesired()
    domains: tuple[SeenDomain, ...] = ()
    page: int = 1
    pages: int = 1
    digest: str = ""
    """Of the whole, so that the pages of two memories are never joined."""
    is_in_ledger: bool | None = None
    """Whether the ledger holds `memory.point`. The supervisor looks that up, if there is one."""

    @property
    def is_whole(self) -> bool:
        return self.page == self.pages

    def powered_off(self) -> "HostMemory":
        """What still holds of it once the host is fenced."""
        if not self.is_whole:
            return HostMemory()
        domains = tuple(replace(each, active=False) for each in self.domains)
        return replace(self, domains=domains, digest="")

    def joined(self, page: "HostMemory") -> "HostMemory":
        memory = replace(
            self.memory,
            claims=self.memory.claims + page.memory.claims,
            volumes=self.memory.volumes + page.memory.volumes,
            standby_disks=self.memory.standby_disks + page.memory.standby_disks,
        )
        return replace(page, memory=memory, domains=self.domains + page.domains)
