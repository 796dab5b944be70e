"""What a user asks of an instance: its size, its rules and its platform."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain.constraints import Constraint
from moorage.domain.fleet.abilities import FULL_SEEDS
from moorage.domain.guests.slots import Topology
from moorage.domain.projects import DEFAULT_PROJECT, full_name
from moorage.domain.storage.images import Firmware, GuestOs, Image
from moorage.domain.storage.volumes import BootPlatform

GpuPolicy = Literal["any", "same-card", "distinct-cards"]


class GpuRequest(Struct, frozen=True, forbid_unknown_fields=True):
    profile: str
    count: int = 1


class Shape(Struct, frozen=True, cache_hash=True):
    """What an instance takes from its host."""

    vcpus: int
    memory_mib: int
    gpus: tuple[GpuRequest, ...] = ()
    gpu_policy: GpuPolicy = "any"

    @property
    def profiles(self) -> list[str]:
        """The profile of each vGPU, in the order of the guest's ports."""
        return [gpu.profile for gpu in self.gpus for _ in range(gpu.count)]

    def is_within(self, other: "Shape") -> bool:
        """Whether it has the same vGPUs, and no more of anything else."""
        is_alike = (self.gpus, self.gpu_policy) == (other.gpus, other.gpu_policy)
        return is_alike and self.vcpus <= other.vcpus and self.memory_mib <= other.memory_mib


class Rules(Struct, frozen=True, omit_defaults=True):
    """Where an instance may be placed."""

    node_pool: str | None = None
    constraints: tuple[Constraint, ...] = ()
    anti_affinity: str | None = None
    spread_by: str = "host"


class Platform(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The machine that the guest sees, fixed at creation."""

    os: GuestOs
    firmware: Firmware
    secure_boot: bool
    tpm: bool
    cpu_model: str
    topology: Topology
    full_seed: bool = False
    """It has a cloud-init seed even without user data or keys. That of Linux lists its NICs, and
    that of Windows is a CD-ROM. Otherwise the seed is as release 0.1 made it, if there is one."""

    @property
    def abilities(self) -> tuple[str, ...]:
        """What a host's agent must be able to do to run it."""
        return (FULL_SEEDS,) if self.full_seed else ()

    @property
    def features(self) -> list[str]:
        """What a host must support to run it."""
        return [self.firmware] + ["secure-boot"] * self.secure_boot + ["tpm"] * self.tpm

    @property
    def of_boot_disk(self) -> BootPlatform:
        return BootPlatform(self.os, self.firmware, self.secure_boot, self.tpm)


class Spec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the members of a batch have in common."""

    shape: Shape
    rules: Rules
    platform: Platform
    networks: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    cloud_init: str | None = None
    """The digest under which its user data and keys lie in the object store."""
    project: str = DEFAULT_PROJECT
    owner: str | None = None
    """A user who may see and use the instance without being a member of its project."""
    queue: bool = False
    """If it cannot start at once, it waits."""
    priority: int = 0
    """Within its project, a higher one starts earlier and is evicted later."""
    preemptible: bool = False
    restartable: bool = False
    make_room: bool = False
    """If it does not fit, others are moved for it."""
    lease_s: float | None = None
    cdroms: tuple[Image | None, ...] = ()
    """The medium in each drive."""
    protected: bool = False
    """It is not deleted, rebuilt or restored."""
    abilities: tuple[str, ...] = ()
    """What its host's agent must be able to do, beside what its platform needs."""
    file_id: str | None = None
    """Set if `moorage apply` made it: which file asked for it."""

    @property
    def may_restart(self) -> bool:
        """Whether it has agreed to be restarted elsewhere, to make room."""
        return self.restartable or self.preemptible

    def needing(self, ability: str) -> "Spec":
        return replace(self, abilities=tuple(sorted({*self.abilities, ability})))

    @property
    def group(self) -> str | None:
        """The full name of its anti-affinity group."""
        group = self.rules.anti_affinity
        return group and full_name(self.project, group)
