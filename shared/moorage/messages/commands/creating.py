"""The command that creates instances."""

import re
from collections import Counter
from typing import Self

from msgspec import Struct
from msgspec.json import encode
from msgspec.structs import replace

from moorage.domain import limits
from moorage.domain.constraints import Constraint
from moorage.domain.errors import Invalid, quoted
from moorage.domain.guests.specs import GpuPolicy, GpuRequest
from moorage.domain.limits import require_at_most, require_cpus, require_positive, require_size
from moorage.domain.names import require_name, require_pairs, require_text
from moorage.domain.networks import NicRequest
from moorage.domain.storage.images import Firmware, GuestOs
from moorage.messages.commands import guests
from moorage.messages.commands.base import CommandInProject, check_placement

_SPREAD_BY = re.compile(r"host|meta\.[\w./-]{1,128}", re.ASCII)


class RosterRow(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """One instance of a batch. Its keys and labels come on top of the batch's."""

    name: str
    owner: str | None = None
    ssh_keys: tuple[str, ...] = ()
    labels: dict[str, str] = {}


class CreateInstances(CommandInProject, frozen=True, kw_only=True):
    name: str
    """A DNS label."""
    vcpus: int
    memory_mib: int
    count: int | None = None
    """Create NAME-1, NAME-2 and so on."""
    min_count: int | None = None
    """Settle for as few as this. By default the batch is placed whole or not at all."""
    first: int | None = None
    """The number of the first instance."""
    each: tuple[RosterRow, ...] = ()
    """In place of a count: the instances, with names of their own."""
    gpus: tuple[GpuRequest, ...] = ()
    gpu_policy: GpuPolicy = "any"
    """Whether an instance's vGPUs may be on any cards, on one card, or each on its own."""
    image: str | None = None
    """Without one, the instance has no boot disk unless it reuses one or has a CD-ROM."""
    boot_size_mib: int | None = None
    """By default the image's size."""
    disks_mib: tuple[int, ...] = ()
    """New disks, which are deleted with the instance."""
    volumes: tuple[str, ...] = ()
    """Each instance takes a free volume of each of these names."""
    storage: str | None = None
    """The pool for new disks."""
    networks: tuple[str | NicRequest, ...] = ()
    """A NIC for each: a network's name, or an object that also asks for an address or MAC."""
    cdroms: tuple[str, ...] = ()
    """An ISO image for each drive."""
    user_data: str | None = None
    ssh_keys: tuple[str, ...] = ()
    node_pool: str | None = None
    host: str | None = None
    """Only this host, for the first start."""
    constraints: tuple[Constraint, ...] = ()
    anti_affinity: str | None = None
    """No two instances of this group share a host."""
    spread_by: str = "host"
    """`host`, or `meta.KEY`: what the group's instances may not share."""
    labels: dict[str, str] = {}
    os: GuestOs | None = None
    """This and the next three default to the image's, or to those of a reused boot disk."""
    firmware: Firmware | None = None
    secure_boot: bool | None = None
    tpm: bool | None = None
    owner: str | None = None
    """A user who may use the instance without being a member of its project."""
    queue: bool = False
    """Wait for room or quota instead of being refused, also at later starts."""
    priority: int = 0
    """Within a project, a higher priority starts earlier and is evicted later."""
    preemptible: bool = False
    """The instance may borrow idle cards, and be evicted."""
    restartable: bool = False
    """The instance may be moved, with a restart, to make room for others."""
    make_room: bool = False
    """If it does not fit, move the fewest others that agreed to it, also at later starts."""
    lease_s: float | None = None
    """Stop and release the instance this long after its first start."""
    protect: bool = False
    """Refuse to delete, rebuild or restore it."""
    file_id: str | None = None
    """Set by `moorage apply`: a digest that tells which file asked for it."""
    dry_run: bool = False
    """Answer with the plan, and create nothing."""

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run

    @property
    def members(self) -> int:
        return len(self.each) or self.count or 1

    @property
    def names(self) -> list[str]:
        if self.each:
            return [row.name for row in self.each]
        if self.count is None:
            return [self.name]
        first = 1 if self.first is None else self.first
        return [f"{self.name}-{number}" for number in range(first, first + self.count)]

    def as_recorded(self) -> Self:
        each = tuple([replace(row, ssh_keys=()) for row in self.each])
        return self._unchecked_copy(request_id=None, user_data=None, ssh_keys=(), each=each)

    def check(self) -> None:
        self._check_batch()
        if self.each:
            self._check_roster()
        self._check_shape()
        self._check_sharing()
        self._check_devices()
        guests.check_cloud_init(self.user_data, self.ssh_keys)
        check_placement(self.storage, self.node_pool, self.host, self.constraints)
        require_pairs(self.labels, "labels")
        size = self.members * len(encode((self.labels, self.constraints)))
        what = "bytes of labels and constraints, counted for each instance of the batch,"
        require_at_most(size, limits.MAX_BATCH_TEXT_BYTES, what)
        if self.owner is not None:
            require_name(self.owner, "owner")
        if self.anti_affinity is not None:
            require_name(self.anti_affinity, "anti_affinity")
        if not _SPREAD_BY.fullmatch(self.spread_by):
            raise Invalid(f"spread_by must be host or meta.KEY, not {quoted(self.spread_by)}")
        if self.spread_by != "host" and self.anti_affinity is None:
            raise Invalid("spread_by says how to spread a group: name one with anti_affinity")

    def _check_batch(self) -> None:
        require_name(self.name, "name")
        count = 1 if self.count is None else self.count
        require_positive(count, "count")
        require_at_most(count, limits.MAX_INSTANCES, "instances in a request")
        if self.min_count is not None and not 1 <= self.min_count <= count:
            raise Invalid(f"min_count must be from 1 to the count of {count}, not {self.min_count}")
        if self.first is not None and self.count is None:
            raise Invalid("first numbers the instances of a batch: give a count too")
        if self.first is not None and not 0 <= self.first < 10**18:
            raise Invalid(f"first must be 0 or more, and at most 18 digits long, not {self.first}")
        require_name(self.names[-1], "with its number, the name")

    def _check_roster(self) -> None:
        require_at_most(len(self.each), limits.MAX_INSTANCES, "instances in a request")
        if (self.count, self.min_count, self.first) != (None, None, None):
            raise Invalid(
                "a roster makes all of its rows or none; leave out count, min_count and first"
            )
        for row in self.each:
            require_name(row.name, "a name in the roster")
            if row.owner is not None:
                require_name(row.owner, f"the owner of {row.name}")
            require_pairs(self.labels | row.labels, f"labels of {row.name}")
            guests.check_cloud_init(None, self.ssh_keys + row.ssh_keys)
        ((name, times),) = Counter(self.names).most_common(1)
        if times > 1:
            raise Invalid(f"the roster has {name} {times} times; give each row a name of its own")

    def _check_sharing(self) -> None:
        limits.require_duration(self.lease_s, "lease_s")
        guests.check_priority(self.priority)
        if self.queue and self.min_count not in (None, self.count or 1):
            raise Invalid("a queued batch starts whole; leave out either queue or min_count")

    def _check_shape(self) -> None:
        require_cpus(self.vcpus, "vcpus")
        require_size(self.memory_mib, "memory_mib")
        guests.check_gpus(self.gpus)

    def _check_devices(self) -> None:
        has_boot_disk = self.image is not None or self.boot_size_mib is not None
        disks = has_boot_disk + len(self.disks_mib) + len(self.volumes)
        require_at_most(disks, limits.MAX_DISKS, "disks an instance")
        guests.check_networks(self.networks, is_for_one=self.members == 1)
        guests.check_cdroms(self.cdroms)
        if self.image is not None:
            require_name(self.image, "image")
        if self.boot_size_mib is not None:
            require_size(self.boot_size_mib, "boot_size_mib")
            if self.image is None and not self.cdroms:
                raise Invalid(
                    "an instance with no image has no boot disk to size: name an image, or a "
                    "CD-ROM to install from"
                )
        for size_mib in self.disks_mib:
            require_size(size_mib, "a size in disks_mib")
        for volume in self.volumes:
            require_text(volume, "volume")
