"""What an instance has while it waits for room, and while it may be evicted."""

from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct

from moorage.domain.gpus.cards import Vgpu
from moorage.domain.ids import HostName, InstanceId
from moorage.domain.storage.images import Image

PATIENCE = timedelta(days=2)
"""How long others may pass a request that does not fit, before room is reserved for it."""

LONGEST_WAIT_FOR_A_GUEST = timedelta(days=7)
"""A guest that has been in a request's way for this long may never end, so no room idles for it."""

MAX_PLANS = 3
"""How often instances are moved for a request, while it waits."""

Ground = Literal["clearing", "moves", "share", "age"]
"""Why room is reserved, the best ground first.

clearing  Whatever is in the way is leaving.
moves     Whatever is in the way is moving elsewhere, since the request asked for room.
share     The request is within its share, and the borrowers in its way are within `min_run_s`.
age       The request has waited for longer than `PATIENCE`.
"""


class NewDisk(Struct, frozen=True, omit_defaults=True):
    """A disk that each member of a batch gets, as the volume `<member>-<suffix>`."""

    slot: int
    suffix: str
    size_mib: int
    image: Image | None = None
    is_to_install_on: bool = False
    """It is blank, and the guest boots from it once a CD has installed a system there."""

    @property
    def boots(self) -> bool:
        return self.image is not None or self.is_to_install_on


class Unmade(Struct, frozen=True, omit_defaults=True):
    """The disks that an instance gets with its first host."""

    disks: tuple[NewDisk, ...] = ()
    storage: str | None = None

    @property
    def size_mib(self) -> int:
        return sum(disk.size_mib for disk in self.disks)

    @property
    def image(self) -> Image | None:
        return next((disk.image for disk in self.disks if disk.image), None)


class Waiting(Struct, frozen=True, omit_defaults=True):
    gang: InstanceId
    """Instances that have the same one start together."""
    since: datetime
    """As if its earlier waits had led up to this one, so that an eviction costs it no turn."""
    was_evicted: bool = False
    make_room: bool = False
    """Its start asked for that."""
    plans: tuple[int, ...] = ()
    """The records that began moves for it."""


class Reservation(Struct, frozen=True):
    """A place that no other instance may take, though others may still hold some of it."""

    host: HostName
    gpus: tuple[Vgpu, ...]
    ground: Ground


class Tenure(Struct, frozen=True, omit_defaults=True):
    """How long a preemptible instance has had its room. A reboot or a move does not renew it."""

    since: datetime
    """When its guest came up, and until then when it was placed."""
    has_run: bool = False
    waited_s: float = 0
    """In the queue, in all."""
