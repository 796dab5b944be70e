"""What agents and supervisors say to each other.

The desired state carries what the ledger believes of each thing, and an agent reports only where
it sees otherwise. A lost, late or repeated report is therefore mended by the next exchange.
"""

from datetime import datetime

from msgspec import Struct

from moorage.domain.fleet.hosts import Claimant, Inventory
from moorage.domain.gpus.cards import Start
from moorage.domain.guests.claims import ClaimStatus, Order
from moorage.domain.guests.moves import MovePhase
from moorage.domain.guests.specs import GpuPolicy, Platform, Rules
from moorage.domain.guests.transfers import TargetPaths, TransferManifest
from moorage.domain.ids import CardId, InstanceId, PoolId, RequestId, VgpuId, VolumeId
from moorage.domain.networks import Network
from moorage.domain.projects import DEFAULT_PROJECT
from moorage.domain.restores import HistoryPoint, HostMemory, Restore
from moorage.domain.storage.images import Image
from moorage.domain.storage.snapshots import Snapshot
from moorage.domain.storage.volumes import Contents, VolumeStatus, serial_of


class FromHost(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Who speaks, and the last record that it has acted on."""

    identity: str
    hardware: str = ""
    boot: str = ""
    point: HistoryPoint | None = None

    @property
    def claimant(self) -> Claimant:
        return Claimant(self.identity, self.hardware, self.boot)


class Heartbeat(FromHost, frozen=True, kw_only=True):
    generation: int


class ClaimReport(Struct, frozen=True, omit_defaults=True):
    instance: InstanceId
    epoch: int
    generation: int
    """That of the desired claim which this answers."""
    status: ClaimStatus | None
    """None says that it is gone, and that no call on it is outstanding."""
    power_cut_after_s: float | None = None
    """The grace period in which the guest did not shut down for the claim's last request."""


class StartsReport(Struct, frozen=True):
    """Where the driver has put a claim's vGPUs, if that is not where the claim says."""

    instance: InstanceId
    epoch: int
    generation: int
    starts: tuple[Start | None, ...]
    """None for a vGPU that is not seen to have one."""


class VolumeReport(Struct, frozen=True):
    volume: VolumeId
    generation: int
    status: VolumeStatus | None


class Report(FromHost, frozen=True, kw_only=True):
    ledger: str | None = None
    """The ledger that the host has worked for so far."""
    generation: int = 0
    """The highest generation that the host has seen."""
    former_hardware: str = ""
    """Set if its notes list guests that were given to another machine: that one's hardware id."""
    has_desired: bool = False
    """It holds the desired state of that generation, and needs it only if it has changed."""
    after: str | None = None
    """The `next` of the page before."""
    inventory: Inventory | None = None
    claims: tuple[ClaimReport, ...] = ()
    volumes: tuple[VolumeReport, ...] = ()
    starts: tuple[StartsReport, ...] = ()
    account: HostMemory | None = None
    """Only while the cell is paused."""
    account_page: HostMemory | None = None
    """In its place if it takes several pages, which release 0.1 would take for the whole."""


class DesiredOrigin(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a host finds a disk of a snapshot."""

    snapshot: VolumeId
    index: int
    pool: PoolId
    contents: Contents
    peer: str = ""
    """The address of a host that has that pool, unless this one does."""


class DesiredVolume(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: VolumeId
    name: str
    pool: PoolId
    size_mib: int
    image: Image | None = None
    parameters: dict[str, str] = {}
    instance: InstanceId | None = None
    deleting: bool = False
    status: VolumeStatus = VolumeStatus()
    request_id: RequestId
    generation: int
    own_serial: str = ""
    set_aside_by: InstanceId | None = None
    snapshot: Snapshot | None = None

    # Only while it is to be made.
    sources: tuple["DesiredVolume", ...] = ()
    """The disks of a snapshot. With none, it is not to be taken here."""
    origin: DesiredOrigin | None = None
    """Of the volume if it `is_restored`, and otherwise of its image. None if that is gone."""
    is_restored: bool = False
    renews_guest_files: bool = False

    @property
    def serial(self) -> str:
        return self.own_serial or serial_of(self.id)


class DesiredDisk(Struct, frozen=True, omit_defaults=True):
    volume: DesiredVolume
    slot: int
    boot: bool = False
    detaching: bool = False
    owned: bool = False


class DesiredVgpu(Struct, frozen=True, omit_defaults=True):
    id: VgpuId
    card: CardId
    profile: str
    size: int = 0
    start: Start | None = None


class DesiredNic(Struct, frozen=True, omit_defaults=True):
    network: str
    mac: str
    address: str = ""
    subnet: Network | None = None


class DesiredMove(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A host's part in a move."""

    number: int
    """Tells the instance's moves apart."""
    live: bool
    task: MovePhase | None
    """None while the other host acts, and this one keeps its hands off the guest."""
    peer: str
    """The other host's address."""
    berth: TargetPaths | None = None
    cargo: TransferManifest | None = None
    cancelled: bool = False
    grace_s: float | None = None


class DesiredClaim(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Every choice is made already, so carrying it out twice is harmless."""

    instance: InstanceId
    epoch: int
    name: str
    vcpus: int
    memory_mib: int
    machine: str
    platform: Platform
    gpus: tuple[DesiredVgpu, ...] = ()
    disks: tuple[DesiredDisk, ...] = ()
    nics: tuple[DesiredNic, ...] = ()
    cdroms: tuple[Image | None, ...] = ()
    cloud_init: str | None = None
    seed_id: str = ""
    order: Order
    ended: bool = False
    standby: bool = False
    deleting: bool = False
    """The instance goes too, and with it what would be kept for a later claim."""
    succeeded: bool = False
    """A later claim on this host takes over the guest's files."""
    has_tpm_state: bool = False
    """The guest has run with its TPM, under this claim or an earlier one."""
    move: DesiredMove | None = None
    copies: tuple[DesiredVolume, ...] = ()
    status: ClaimStatus = ClaimStatus()
    request_id: RequestId
    generation: int

    # The host only notes these, for a ledger that has lost the instance.
    gpu_policy: GpuPolicy = "any"
    rules: Rules = Rules()
    labels: dict[str, str] = {}
    project: str = DEFAULT_PROJECT
    owner: str | None = None
    queue: bool = False
    priority: int = 0
    preemptible: bool = False
    restartable: bool = False
    make_room: bool = False
    lease_s: float | None = None
    protected: bool = False
    abilities: tuple[str, ...] = ()
    created_at: datetime | None = None
    left_behind: bool = False
    """The host was fenced, and the instance has gone on without it."""


class Piece(Struct, frozen=True):
    """Some of the JSON of a page's claims and volumes."""

    offset: int
    total_bytes: int
    data: bytes


class Desired(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A page of a host's desired state. Absence from it never means delete."""

    ledger: str
    generation: int
    point: HistoryPoint | None = None
    """The record of that generation, for the host to quote."""
    unchanged: bool = False
    held: bool = False
    """Its instances may be moving away, so it only removes claims, and touches nothing else."""
    restore: Restore | None = None
    """It lets a host come over from the ledger that was lost."""
    paused: bool = False
    """The host changes nothing at all, and reports what it remembers."""
    next: str | None = None
    claims: tuple[DesiredClaim, ...] = ()
    volumes: tuple[DesiredVolume, ...] = ()
    piece: Piece | None = None
    """In place of the claims and volumes, if they do not fit a message."""


class FetchCloudInit(Struct, frozen=True):
    instance: InstanceId


class CloudInit(Struct, frozen=True, omit_defaults=True):
    user_data: str | None = None
    ssh_keys: tuple[str, ...] = ()
    salt: str = ""
    """Random, so that each batch has its own object, and its digest gives nothing away."""
    own_keys: dict[str, tuple[str, ...]] = {}
    """From a roster, by the name of the instance. No host is sent these."""

    def for_instance(self, name: str) -> "CloudInit":
        return CloudInit(self.user_data, self.ssh_keys + self.own_keys.get(name, ()), self.salt)


class FetchImageUrl(Struct, frozen=True, omit_defaults=True):
    """Of the image of a volume, or else of the medium in an instance's drive."""

    volume: VolumeId | None = None
    instance: InstanceId | None = None
    drive: int = 0


class ImageUrl(Struct, frozen=True):
    url: str


class FetchRevocations(Struct, frozen=True):
    pass


class Revocations(Struct, frozen=True):
    pem: str
    """The hosts that libvirt must refuse, as a signed list. Empty while there are none."""


class FetchConsole(Struct, frozen=True):
    instance: InstanceId
    offset: int


class FetchLoads(Struct, frozen=True):
    instance: InstanceId
