"""Commands on instances."""

import re
from typing import Self

from msgspec.json import encode

from moorage.domain import limits
from moorage.domain.constraints import Constraint
from moorage.domain.errors import Invalid, is_text, quoted
from moorage.domain.images import Firmware, GuestOs
from moorage.domain.instances import GpuPolicy, GpuRequest
from moorage.domain.limits import require_at_most, require_cpus, require_positive, require_size
from moorage.domain.names import require_name, require_pairs, require_text
from moorage.messages.commands.base import (
    CommandInProject,
    NamedInProject,
    check_placement,
)

_SPREAD_BY = re.compile(r"host|meta\.[\w./-]{1,128}", re.ASCII)
_SSH_KEY = re.compile(r"(?:.+ )?(?:ssh|ecdsa|sk)-\S+ AAAA[A-Za-z0-9+/=]+(?: .*)?")


class CreateInstances(CommandInProject, frozen=True, kw_only=True):
    name: str
    vcpus: int
    memory_mib: int
    count: int | None = None
    min_count: int | None = None
    first: int | None = None
    gpus: tuple[GpuRequest, ...] = ()
    gpu_policy: GpuPolicy = "any"
    image: str | None = None
    boot_size_mib: int | None = None
    disks_mib: tuple[int, ...] = ()
    volumes: tuple[str, ...] = ()
    storage: str | None = None
    networks: tuple[str, ...] = ()
    user_data: str | None = None
    ssh_keys: tuple[str, ...] = ()
    node_pool: str | None = None
    host: str | None = None
    constraints: tuple[Constraint, ...] = ()
    anti_affinity: str | None = None
    spread_by: str = "host"
    labels: dict[str, str] = {}
    os: GuestOs | None = None
    firmware: Firmware | None = None
    secure_boot: bool | None = None
    tpm: bool | None = None
    owner: str | None = None
    queue: bool = False
    priority: int = 0
    preemptible: bool = False
    lease_s: float | None = None
    dry_run: bool = False

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run

    @property
    def names(self) -> list[str]:
        if self.count is None:
            return [self.name]
        first = 1 if self.first is None else self.first
        return [f"{self.name}-{number}" for number in range(first, first + self.count)]

    def as_recorded(self) -> Self:
        return self._unchecked_copy(request_id=None, user_data=None, ssh_keys=())

    def check(self) -> None:
        self._check_batch()
        self._check_shape()
        self._check_sharing()
        self._check_devices()
        self._check_cloud_init()
        check_placement(self.storage, self.node_pool, self.host, self.constraints)
        require_pairs(self.labels, "labels")
        size = (self.count or 1) * len(encode((self.labels, self.constraints)))
        what = "bytes of labels and constraints, counted for each member of the batch,"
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
            raise Invalid("first numbers the members of a batch: give a count too")
        if self.first is not None and not 0 <= self.first < 10**18:
            raise Invalid(f"first must be 0 or more, and at most 18 digits long, not {self.first}")
        require_name(self.names[-1], "with its number, the name")

    def _check_sharing(self) -> None:
        limits.require_duration(self.lease_s, "lease_s")
        if abs(self.priority) > (most := limits.MAX_PRIORITY):
            raise Invalid(f"priority must be from -{most:,} to {most:,}")
        if self.queue and self.min_count not in (None, self.count or 1):
            raise Invalid("a queued batch starts whole; leave out either queue or min_count")

    def _check_shape(self) -> None:
        require_cpus(self.vcpus, "vcpus")
        require_size(self.memory_mib, "memory_mib")
        _check_gpus(self.gpus)

    def _check_devices(self) -> None:
        disks = (self.image is not None) + len(self.disks_mib) + len(self.volumes)
        require_at_most(disks, limits.MAX_DISKS, "disks an instance")
        require_at_most(len(self.networks), limits.MAX_NICS, "NICs an instance")
        if self.image is not None:
            require_name(self.image, "image")
        if self.boot_size_mib is not None:
            require_size(self.boot_size_mib, "boot_size_mib")
            if self.image is None:
                raise Invalid("an instance with no image has no boot disk to size: name an image")
        for size_mib in self.disks_mib:
            require_size(size_mib, "a size in disks_mib")
        for volume in self.volumes:
            require_text(volume, "volume")
        for network in self.networks:
            require_name(network, "network")

    def _check_cloud_init(self) -> None:
        size = len((self.user_data or "").encode(errors="replace"))
        require_at_most(size, limits.MAX_USER_DATA_BYTES, "bytes of user data")
        require_at_most(len(self.ssh_keys), limits.MAX_SSH_KEYS, "SSH keys")
        for number, key in enumerate(self.ssh_keys, 1):
            size = len(key.encode(errors="replace"))
            require_at_most(size, limits.MAX_SSH_KEY_BYTES, f"bytes in SSH key {number}")
            # The text is not quoted back: it may be a private key, given by mistake.
            if not is_text(key) or not _SSH_KEY.fullmatch(key):
                raise Invalid(
                    f"SSH key {number} is not an OpenSSH public key; use the .pub file's one line, "
                    "without its line break"
                )


class InstanceCommand(CommandInProject, frozen=True, kw_only=True):
    """Acts on the named instances, or on all that carry the labels; on all of them or on none."""

    names: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    dry_run: bool = False

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run

    def check(self) -> None:
        if bool(self.names) == bool(self.labels):
            raise Invalid("choose the instances either by name or by label")
        require_at_most(len(self.names), limits.MAX_INSTANCES, "instances in a request")
        for name in self.names:
            require_name(name, "name")
        require_pairs(self.labels, "labels")


class StartInstances(InstanceCommand, frozen=True, kw_only=True):
    pass


class UpdateInstances(InstanceCommand, frozen=True, kw_only=True):
    """What is left out stays as it is."""

    owner: str | None = None
    no_owner: bool = False
    lease_s: float | None = None
    """From now, or for an instance that has never run, from its first start."""
    add_lease_s: float | None = None
    """Added to the lease that it has, or to now if that is over."""
    no_lease: bool = False

    def check(self) -> None:
        super().check()
        owners = (self.owner is not None) + self.no_owner
        leases = (self.lease_s is not None) + (self.add_lease_s is not None) + self.no_lease
        if not (owners or leases):
            raise Invalid("say what is to change: the lease or the owner")
        if owners > 1:
            raise Invalid("owner and no_owner contradict each other; keep one")
        if leases > 1:
            raise Invalid("lease_s, add_lease_s and no_lease contradict each other; keep one")
        if self.owner is not None:
            require_name(self.owner, "owner")
        limits.require_duration(self.lease_s, "lease_s")
        limits.require_duration(self.add_lease_s, "add_lease_s")


class ShutdownCommand(InstanceCommand, frozen=True, kw_only=True):
    force: bool = False
    grace_s: float | None = None
    """How long a guest is asked to stop before its power is cut. By default its host says."""

    def check(self) -> None:
        super().check()
        limits.require_grace(self.grace_s)
        if self.force and self.grace_s is not None:
            raise Invalid("force cuts the power at once, with no grace period; keep one of them")


class StopInstances(ShutdownCommand, frozen=True, kw_only=True):
    release: bool = False


class RebootInstances(ShutdownCommand, frozen=True, kw_only=True):
    pass


class DeleteInstances(InstanceCommand, frozen=True, kw_only=True):
    pass


class MoveInstance(NamedInProject, frozen=True, kw_only=True):
    to: str | None = None
    live: bool = False
    grace_s: float | None = None

    def check(self) -> None:
        super().check()
        if self.to is not None:
            require_name(self.to, "to")
        limits.require_grace(self.grace_s)
        if self.live and self.grace_s is not None:
            raise Invalid("a live move stops no guest, so it has no grace period; keep one of them")


class CancelMove(NamedInProject, frozen=True, kw_only=True):
    pass


class ResizeInstance(NamedInProject, frozen=True, kw_only=True):
    """What is left out stays as it is. An empty list of GPUs takes them all away."""

    vcpus: int | None = None
    memory_mib: int | None = None
    gpus: tuple[GpuRequest, ...] | None = None
    gpu_policy: GpuPolicy | None = None
    add_vcpus: int | None = None
    add_memory_mib: int | None = None
    """These are added to what it has when the command is decided. Below zero, they take away."""
    grace_s: float | None = None

    def check(self) -> None:
        super().check()
        amounts = (self.vcpus, self.add_vcpus, self.memory_mib, self.add_memory_mib)
        if all(each is None for each in (*amounts, self.gpus, self.gpu_policy)):
            raise Invalid("say what is to change: the vCPUs, the memory or the GPUs")
        for field, whole, added, require in (
            ("vcpus", self.vcpus, self.add_vcpus, require_cpus),
            ("memory_mib", self.memory_mib, self.add_memory_mib, require_size),
        ):
            if whole is not None and added is not None:
                raise Invalid(f"{field} and add_{field} contradict each other; keep one")
            if whole is not None:
                require(whole, field)
            if added is not None:
                require(abs(added), f"add_{field}", or_zero=True)
        _check_gpus(self.gpus or ())
        limits.require_grace(self.grace_s)


class EvacuateInstance(NamedInProject, frozen=True, kw_only=True):
    accept_data_loss: bool = False

    def check(self) -> None:
        super().check()
        if not self.accept_data_loss:
            raise Invalid(
                "instances leave a fenced host by themselves, unless they have disks on it; "
                "to give those up, add --accept-data-loss"
            )


def _check_gpus(gpus: tuple[GpuRequest, ...]) -> None:
    for gpu in gpus:
        require_text(gpu.profile, "a GPU's profile")
        require_positive(gpu.count, f"the count of GPU {quoted(gpu.profile)}")
    require_at_most(sum(gpu.count for gpu in gpus), limits.MAX_GPUS, "GPUs an instance")
