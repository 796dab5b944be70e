"""The answers to queries. States are plain strings, since later releases add some."""

from datetime import datetime
from typing import Generic, TypeVar

from msgspec import Struct

from moorage.domain.constraints import Constraint
from moorage.domain.fleet.hosts import ForeignDomain
from moorage.domain.guests.claims import Failure
from moorage.domain.guests.specs import GpuRequest
from moorage.domain.projects import DEFAULT_MIN_RUN_S, DEFAULT_PROJECT
from moorage.messages.replies import NicView, PlacedDisk, PlacedGpu

Item = TypeVar("Item")


class Page(Struct, Generic[Item], frozen=True):
    seq: int
    """The last record that the answer takes into account."""
    items: tuple[Item, ...]
    next: str | None
    """Send it as `after` to get the rest; null on the last page."""


class PlannedMove(Struct, frozen=True, kw_only=True):
    name: str
    to: str | None = None
    live: bool = False
    restarts: bool = False
    obstacle: str = ""
    warning: str = ""


class DrainPlan(Struct, frozen=True):
    """What a drain would do if it began now."""

    host: str
    instances: tuple[PlannedMove, ...]
    volumes: tuple[str, ...]
    """The local volumes that would stay, since no instance on the host holds them."""


class GpuView(PlacedGpu, frozen=True, kw_only=True):
    pci: str
    problem: str
    """What is wrong with its card, if anything is."""


class DiskView(PlacedDisk, frozen=True):
    state: str
    """attaching, attached or detaching."""
    size_mib: int
    serial: str
    path: str
    """Where a Linux guest finds it."""
    owned: bool = False
    """It was made with the instance, and goes with it."""


class InstanceView(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    state: str
    """`queued`, `pending`, `running`, `paused`, `stopping`, `stopped`, `rebooting`, `resizing`,
    `moving`, `deleting`, `failed`, or `unknown` while its host is silent or fenced."""
    detail: str
    """For people: why it is in that state, or what it waits for."""
    failures: tuple[Failure, ...]
    """Where the instance failed to start since its last order."""
    holdup: str | None
    """`busy` or `stuck`, while its host cannot get on with it."""
    obstacle: str
    """Why it has not left its fenced or draining host."""
    host: str | None
    moving_to: str | None
    vcpus: int
    memory_mib: int
    gpus: tuple[GpuView, ...]
    """The vGPUs that it holds: none, once it is released."""
    gpu_requests: tuple[GpuRequest, ...]
    gpu_policy: str
    disks: tuple[DiskView, ...]
    nics: tuple[NicView, ...]
    image: str | None
    os: str
    firmware: str
    secure_boot: bool
    tpm: bool
    machine: str
    node_pool: str | None
    constraints: tuple[Constraint, ...]
    anti_affinity: str | None
    spread_by: str
    labels: dict[str, str]
    created_at: datetime
    paused_by: str | None = None
    """`disk-full`, `operator`, `migration`, `sleep` or `error`, while its guest is paused."""
    power_cut_after_s: float | None = None
    """The grace period in which its guest did not shut down for its last order or move. It stays
    until the next start, stop, reboot, resize or move. A forced stop sets none."""
    project: str = DEFAULT_PROJECT
    owner: str | None = None
    queue: bool = False
    priority: int = 0
    preemptible: bool = False
    restartable: bool = False
    make_room: bool = False
    borrowing: bool = False
    """True for just enough of a project's instances to cover what it holds past its share."""
    waits_for: str | None = None
    """While it is queued: `room` on a host; its `turn`; its project's `share` or `limit`; the
    `min-run` of borrowers in its way, or their `evictions`; the `moves` that make room; or its
    `disks` to be ready or back, or their names to be free."""
    suspended: bool = False
    """It was stopped for its host's maintenance, and starts again after that."""
    lease_s: float | None = None
    lease_ends: datetime | None = None
    protect: bool = False
    seed_id: str | None = None
    """What cloud-init knows it by, if that is not its id."""
    cdroms: tuple[str | None, ...] = ()
    """The image in each drive."""
    copying: str | None = None
    """Its snapshot, capture, rebuild or restore, and how far that has come."""
    failed_copy: str | None = None
    """Why the last of those was given up, if it was."""
    changing_media: bool = False
    """Its host has yet to put those into the drives of the running guest."""
    file_id: str | None = None
    """Set if `moorage apply` made it: which file asked for it."""


class Differing(Struct, frozen=True):
    """The names of the instances that have something else than what they were compared with."""

    gpus: tuple[str, ...]
    cloud_init: tuple[str, ...]


class QueuedView(Struct, frozen=True, kw_only=True):
    position: int
    """From 1, among those that are listed. Instances that start together have the same.
    Sort the items of all pages by it."""
    id: str
    name: str
    project: str
    priority: int
    preemptible: bool
    vcpus: int
    memory_mib: int
    gpu_requests: tuple[GpuRequest, ...]
    since: datetime
    waits_for: str
    """As in `InstanceView`."""
    detail: str


class HeldVgpu(Struct, frozen=True, omit_defaults=True):
    profile: str
    size: int
    instance: str | None
    """As PROJECT/NAME outside `default`. Null if someone else made it, or it is another's."""
    start: int | None = None


class CardView(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    model: str
    healthy: bool
    problem: str
    numa_node: int | None
    sharing: str
    capacity: int
    used: int
    vgpus: tuple[HeldVgpu, ...]
    fits: dict[str, int]
    """For each profile, how many more the card takes if it gets no others."""
    more_vgpus: int = 0
    """How many vGPUs are left out, since a host's view lists about 256 KiB of them."""
    cordoned: bool = False
    cordon_reason: str = ""


class PoolView(Struct, frozen=True, kw_only=True):
    name: str
    shared: bool
    size_mib: int
    claimed_mib: int
    free_mib: int
    """What a new volume may take: neither claimed, nor headroom, nor filled by something else."""


class HostView(Struct, frozen=True, kw_only=True):
    name: str
    state: str
    """`ready`, `suspect`, `fencing`, `fenced` or `quarantined`."""
    problem: str
    """Why it takes nothing new though it is alive, as while its libvirtd is down."""
    fencing_problem: str
    """Why the last attempt to fence it failed."""
    cordoned: bool
    draining: bool
    node_pool: str
    instances: int
    vcpus: int
    free_vcpus: int
    memory_mib: int
    free_memory_mib: int
    cards: tuple[CardView, ...]
    fits: dict[str, int]
    """The cards' `fits`, added up."""
    storage: tuple[PoolView, ...]
    networks: tuple[str, ...]
    features: tuple[str, ...]
    meta: dict[str, str]
    attributes: dict[str, str]
    foreign_domains: tuple[ForeignDomain, ...]
    mismatches: tuple[str, ...] = ()
    """What its instances and volumes were given, and it no longer has."""
    hardware: str = ""
    """What identifies its machine."""
    rival: str = ""
    """Another machine that claims to be it, and is refused."""
    maintenance: bool = False
    cordon_reason: str = ""
    """Of its maintenance, or else of its cordon."""


class VolumeView(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    state: str
    """`ready`; `pending`, `resizing` or `deleting` until its host confirms; `missing` if its pool
    or its data is gone; `failed` if no host could create it; or after a restore `foreign`, while a
    guest that the ledger does not know uses it."""
    detail: str
    holdup: str | None
    host: str
    storage: str
    shared: bool
    size_mib: int
    format: str | None
    image: str | None
    instance: str | None
    disk: DiskView | None
    """How `instance` holds it."""
    parameters: dict[str, str]
    project: str = DEFAULT_PROJECT
    file_id: str | None = None


class SnapshotView(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    instance: str
    project: str
    state: str
    """pending, ready, missing or deleting."""
    detail: str
    taken_at: datetime
    crash_consistent: bool
    """The guest had neither shut down nor flushed its file systems."""
    disks: tuple[str, ...]
    size_mib: int
    """What it claims, which is the size of its disks."""
    host: str
    storage: str
    shared: bool
    keep: int | None


class CardsView(Struct, frozen=True, kw_only=True):
    """A project's cards of one model."""

    model: str
    share: float
    """If it has none of its own, the rest of the fleet, which all such projects have together."""
    has_own_share: bool
    held: float
    borrowed: float
    problem: str
    """Why the share cannot be honoured, if so."""


class ProjectView(Struct, frozen=True, kw_only=True):
    name: str
    members: tuple[str, ...]
    instances: int
    volumes: int
    share: dict[str, int | float] = {}
    limits: dict[str, int] = {}
    min_run_s: float = DEFAULT_MIN_RUN_S
    used: dict[str, int] = {}
    """Of all that can have a limit."""
    cards: tuple[CardsView, ...] = ()
    queued: int = 0
    file_id: str | None = None


class HeldAddress(Struct, frozen=True):
    address: str
    mac: str
    instance: str
    """As PROJECT/NAME outside `default`."""


class NetworkView(Struct, frozen=True, kw_only=True):
    name: str
    subnet: str
    gateway: str | None
    dns: tuple[str, ...]
    range: str
    used: int
    free: int
    """Of the range, up to 2^53."""
    hosts: int
    """How many have its bridge."""
    addresses: tuple[HeldAddress, ...] = ()
    """The first thousand of those that the caller may see. A list leaves them out."""
    file_id: str | None = None


class ConsoleText(Struct, frozen=True):
    data: bytes
    offset: int
    """Where the next read starts."""


class GpuLoad(Struct, frozen=True):
    gpu: int
    """Its place among the instance's `gpus`, from 0."""
    card: str
    profile: str
    load_percent: int | None
    memory_used_mib: int | None
    """Each is null where the driver does not tell it."""


class GpuLoads(Struct, frozen=True):
    """Of the vGPUs that ran when their host last looked. There are none if it does not answer."""

    gpus: tuple[GpuLoad, ...]
