"""A ledger that was restored from an export, and what its hosts know that the export did not.

Each agent remembers the last desired state that it was given. After a restore, that is all that
is left of the records beyond the export.
"""

from datetime import datetime

from msgspec import Struct

from moorage.domain.cards import Vgpu
from moorage.domain.ids import InstanceId, PoolId, VolumeId
from moorage.domain.images import Image
from moorage.domain.instances import ClaimStatus, Order
from moorage.domain.slots import Disk
from moorage.domain.volumes import Stored


class Restore(Struct, frozen=True, kw_only=True):
    origin: str
    """The id of the cell's first ledger, which all that are restored from it have in common."""
    time: datetime
    exported: str
    """The id of the ledger that was exported."""
    seq: int
    """The last record of it that this ledger has."""


class HeldClaim(Struct, frozen=True, kw_only=True, omit_defaults=True):
    instance: InstanceId
    epoch: int
    vcpus: int
    memory_mib: int
    gpus: tuple[Vgpu, ...] = ()
    disks: tuple[Disk, ...] = ()
    order: Order
    status: ClaimStatus
    ended: bool = False
    standby: bool = False
    deleting: bool = False
    generation: int


class HeldVolume(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: VolumeId
    name: str
    pool: PoolId
    size_mib: int
    image: Image | None = None
    parameters: dict[str, str] = {}
    instance: InstanceId | None = None
    deleting: bool = False
    stored: Stored | None = None
    generation: int


class LastDesired(Struct, frozen=True, omit_defaults=True):
    """The gist of a host's last desired state."""

    ledger: str = ""
    generation: int = 0
    claims: tuple[HeldClaim, ...] = ()
    volumes: tuple[HeldVolume, ...] = ()


class SeenDomain(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    active: bool
    serials: tuple[str, ...] = ()


class HostMemory(Struct, frozen=True, omit_defaults=True):
    """What a host says to a restored ledger. That of a host that was fenced instead is empty."""

    memory: LastDesired = LastDesired()
    domains: tuple[SeenDomain, ...] = ()
