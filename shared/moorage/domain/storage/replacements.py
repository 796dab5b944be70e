"""A rebuild or a restore. The new disks are made first, and the old ones are given up last.

    making     the new disks are set aside, and the guest goes on with its old ones
    swapped    the old disks are set aside, until the guest has gone down on them

Until the swap, giving up costs nothing.
"""

from msgspec import Struct

from moorage.domain.guests.slots import Disk
from moorage.domain.ids import HostName, PoolId, VolumeId
from moorage.domain.storage.images import Image
from moorage.domain.storage.volumes import Origin


class NewVolume(Struct, frozen=True, kw_only=True, omit_defaults=True):
    disk: Disk
    name: str
    serial: str
    pool: PoolId
    size_mib: int
    image: Image | None = None
    origin: Origin | None = None
    replaces: VolumeId | None = None


class Replacement(Struct, frozen=True, kw_only=True, omit_defaults=True):
    volumes: tuple[NewVolume, ...]
    host: HostName
    epoch: int
    """It is given up unless that host makes them, and the instance gets no later claim first."""
    seed_id: str
    snapshot: str | None = None
    """The name of the one that is restored. Otherwise it is a rebuild."""
    starts: bool = False
    """The instance is on no host that lives, and is to run afterwards."""
    swapped_at: int | None = None
    """The order with which the guest leaves its old disks."""

    @property
    def label(self) -> str:
        return f"restore of {self.snapshot}" if self.snapshot else "rebuild"
