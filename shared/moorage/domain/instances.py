"""Instances, which users see, and claims, which are their incarnations on hosts."""

from datetime import datetime
from itertools import starmap, zip_longest
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain.abilities import FULL_SEEDS
from moorage.domain.cards import Vgpu
from moorage.domain.constraints import Constraint
from moorage.domain.errors import Busy, Conflict
from moorage.domain.holdups import Holdup
from moorage.domain.ids import CardId, HostName, InstanceId, RequestId, VolumeId
from moorage.domain.images import Firmware, GuestOs, Image
from moorage.domain.lifecycle import ClaimRole, Phase, Trigger, allows
from moorage.domain.moves import Handover, Move
from moorage.domain.pauses import PauseCause
from moorage.domain.projects import DEFAULT_PROJECT, full_name
from moorage.domain.queueing import Reservation, Tenure, Unmade, Waiting
from moorage.domain.reasons import FailedCopy, FailedMove, Obstacle, WhyNotStarted
from moorage.domain.replacements import Replacement
from moorage.domain.slots import Disk, Topology
from moorage.domain.volumes import BootPlatform, Volume

GpuPolicy = Literal["any", "same-card", "distinct-cards"]
Action = Literal["start", "stop", "reboot"]

MAX_START_ATTEMPTS = 3
"""In how many places one order to start is tried."""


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


class Order(Struct, frozen=True):
    """The last thing that an instance's power was told to do. Each order is carried out once."""

    number: int
    action: Action
    force: bool = False
    last_stop: int = 0
    """The number of the last order to stop or reboot. A host sees only the newest order, so it
    learns from this that the guest must first go down for an order that the host missed."""
    grace_s: float | None = None
    """How long the guest is asked to stop, in place of its host's `stop_grace_s`."""

    def then(self, action: Action, *, force: bool = False, grace_s: float | None = None) -> "Order":
        number = self.number + 1
        if action == "start":
            return Order(number, action, self.force, self.last_stop, self.grace_s)
        return Order(number, action, force, last_stop=number, grace_s=grace_s)


class ClaimStatus(Struct, frozen=True, omit_defaults=True):
    """What a host last said of a claim."""

    state: Literal["pending", "running", "stopped", "failed"] = "pending"
    order: int = 0
    """The number of the last order that was carried out, or that failed."""
    slots: tuple[int, ...] = ()
    """The slots in which the domain holds a disk."""
    refusals: dict[int, str] = {}
    """By slot, why the host cannot attach or detach a disk."""
    detail: str = ""
    has_run: bool = False
    """The guest has been running, even if the ledger never heard so."""
    handover: Handover | None = None
    holdup: Holdup | None = None
    """During a holdup, the other fields only repeat what was known before it."""
    tpm_missing: bool = False
    """The guest has run, and its last start or move found its TPM state gone."""
    has_empty_seed: bool = False
    """The guest's user data and keys were lost, and it was started without them."""
    paused: PauseCause | None = None
    """Its state stays `running`, since it holds all that a running guest does."""
    addresses: dict[str, tuple[str, ...]] = {}
    """By MAC, what the guest says of its NICs that were given no address."""
    media: tuple[str, ...] = ()
    """For each CD-ROM drive of the running guest, the digest of its medium, or nothing."""
    media_problem: str = ""

    @property
    def shows_a_run(self) -> bool:
        return self.has_run or self.state == "running"

    @property
    def is_waiting(self) -> bool:
        """The host cannot start the guest at present, says why, and keeps trying."""
        return self.state == "pending" and bool(self.detail)


class Nic(NamedTuple):
    network: str
    mac: str
    address: str


class Failure(Struct, frozen=True):
    host: HostName
    cause: str
    card: CardId | None = None
    """An unhealthy card of the claim. It is to blame, and the host's others may be tried."""


class Claim(Struct, frozen=True, kw_only=True):
    """One incarnation of an instance, on one host. It holds its share until it is released."""

    epoch: int
    host: HostName
    shape: Shape
    gpus: tuple[Vgpu, ...]
    role: ClaimRole = ClaimRole.ACTIVE
    status: ClaimStatus = ClaimStatus()
    obstacle: Obstacle | None = None
    """Why it has not left its fenced or draining host."""
    copies: tuple[Volume, ...] = ()
    """A standby's copies of the instance's local disks. They go with it."""
    generation: int
    """The record that last changed it. Only an agent that has seen that record is believed."""


class Instance(Struct, frozen=True, kw_only=True):
    id: InstanceId
    name: str
    phase: Phase
    spec: Spec
    machine: str
    """Empty until it has had a host."""
    macs: tuple[str, ...]
    addresses: tuple[str, ...] = ()
    """That of each NIC, or nothing for a network with no subnet. Empty if no NIC has one."""
    seed_id: str = ""
    """What cloud-init knows it by, in place of its id. A new one has the guest set up anew."""
    disks: tuple[Disk, ...]
    order: Order
    claims: tuple[Claim, ...]
    last_epoch: int
    failures: tuple[Failure, ...] = ()
    """The starts that failed since the instance's last order."""
    gave_up_because: WhyNotStarted | None = None
    """Why no further host is tried for the present order."""
    move: Move | None = None
    failed_moves: tuple[FailedMove, ...] = ()
    """Moves that failed since the instance's last order."""
    pristine: bool = True
    """The guest is known never to have run, so its own disks hold nothing."""
    named_host: HostName | None = None
    """The host that it was created for, unless it has been moved since."""
    ran_in_epoch: int = 0
    """The last claim under which the guest has run, or may have with no host left to tell."""
    tpm_lost_in_epoch: int = 0
    """The last claim whose TPM state an operator has given up."""
    has_tpm_state_to_move: bool = False
    """It was given a boot disk after having none, and the state may still be on its host."""
    power_cut_after_s: float | None = None
    """The grace period in which the guest did not shut down for its last order or move."""
    unmade: Unmade | None = None
    """Set until it has had a host."""
    waiting: Waiting | None = None
    reservation: Reservation | None = None
    tenure: Tenure | None = None
    started_at: datetime | None = None
    """When its host last answered a new claim, first ran the guest in it, or brought that back."""
    made_way_in: int = 0
    """The last record that moved it to make room."""
    is_suspended: bool = False
    """It was stopped for its host's maintenance, and starts again after that."""
    lease_ends: datetime | None = None
    """Known once the guest has run."""
    lease_is_over: bool = False
    snapshot: VolumeId | None = None
    """The one that is being taken."""
    replacement: Replacement | None = None
    failed_copy: FailedCopy | None = None
    """Of the last of those two, since the instance's last order."""
    request_id: RequestId
    """The last request that changed the instance. Reconcilers and agents log it."""
    created_at: datetime

    @property
    def full_name(self) -> str:
        return full_name(self.spec.project, self.name)

    @property
    def claim(self) -> Claim | None:
        """The one claim that may run, if there is one."""
        for claim in self.claims:
            if claim.role is ClaimRole.ACTIVE:
                return claim
        return None

    @property
    def reserved_claim(self) -> Claim | None:
        """The claim that its reservation stands for."""
        if (place := self.reservation) is None:
            return None
        shape, epoch = self.spec.shape, self.last_epoch + 1
        return Claim(epoch=epoch, host=place.host, shape=shape, gpus=place.gpus, generation=0)

    @property
    def nics(self) -> list[Nic]:
        nics = zip_longest(self.spec.networks, self.macs, self.addresses, fillvalue="")
        return list(starmap(Nic, nics))

    def claim_at(self, epoch: int) -> Claim | None:
        return next((claim for claim in self.claims if claim.epoch == epoch), None)

    def disk(self, volume: VolumeId) -> Disk | None:
        return next((disk for disk in self.disks if disk.volume == volume), None)

    def require_unmoving(self) -> None:
        if self.move:
            raise Busy(f"{self.name} is moving")

    def require_uncopied(self) -> None:
        if self.replacement:
            raise Busy(f"the {self.replacement.label} is still under way for {self.name}")
        if self.snapshot:
            raise Busy(f"the disks of {self.name} are being copied")

    def require_disks_at_rest(self) -> None:
        self.require_unmoving()
        self.require_uncopied()

    def require_allowed(self, order: Trigger) -> None:
        """Refuse an order that the lifecycle does not take in the instance's phase."""
        if allows(self.phase, order):
            return
        if self.deleting:
            raise Conflict(f"{self.name} is being deleted")
        if self.phase is Phase.QUEUED:
            raise Conflict(f"{self.name} is queued, and starts by itself")
        if self.phase in (Phase.STOPPING, Phase.STOPPED, Phase.FAILED) and order is Trigger.REBOOT:
            raise Conflict(f"{self.name} is {self.phase}; start it instead")
        raise Busy(f"{self.name} is {self.phase}")

    @property
    def deleting(self) -> bool:
        return self.phase is Phase.DELETING

    @property
    def is_changing_cards(self) -> bool:
        """It is moving within its host, so its two claims share their CPUs and memory."""
        claim = self.claim
        return claim is not None and any(
            (each.role, each.host, each.shape) == (ClaimRole.ENDED, claim.host, claim.shape)
            and each.gpus != claim.gpus
            for each in self.claims
        )

    @property
    def slots_taken(self) -> set[int]:
        unmade = self.unmade.disks if self.unmade else ()
        return {disk.slot for disk in self.disks} | {disk.slot for disk in unmade}

    @property
    def has_boot_disk(self) -> bool:
        return any(disk.boot for disk in self.disks)

    @property
    def has_tpm_state(self) -> bool:
        """Then no host may give the guest a blank TPM."""
        return self.spec.platform.tpm and self.ran_in_epoch > self.tpm_lost_in_epoch

    @property
    def has_tpm_state_on_its_host(self) -> bool:
        """With no boot disk to lie beside, the state is on the host, and goes with the claim."""
        return self.spec.platform.tpm and not self.has_boot_disk

    @property
    def is_evictable(self) -> bool:
        """One that has lost its boot disk would lose its TPM's keys with its claim."""
        will_boot = self.unmade and any(disk.boots for disk in self.unmade.disks)
        return self.spec.preemptible and (bool(will_boot) or not self.has_tpm_state_on_its_host)

    @property
    def has_lease(self) -> bool:
        return self.lease_ends is not None and not self.lease_is_over

    @property
    def keeps_its_claim_on_failure(self) -> bool:
        """The only copy of its TPM's keys would go with the claim."""
        return self.has_tpm_state_on_its_host and not self.pristine

    @property
    def disks_holding_boot_files(self) -> list[Disk]:
        """Former boot disks, beside which the present one's UEFI variables or TPM state may lie."""
        platform = self.spec.platform
        has_files = platform.tpm or platform.firmware == "uefi"
        if not (has_files and self.has_boot_disk):
            return []
        return [disk for disk in self.disks if disk.former_boot and not disk.boot]

    @property
    def awaits_a_host(self) -> bool:
        """The instance should run, and the host that failed to start it has let go of it."""
        return not self.claims and self.phase in (Phase.PENDING, Phase.REBOOTING)
