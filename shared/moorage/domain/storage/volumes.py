"""Storage pools, and the volumes in them."""

from typing import Literal, Self

from msgspec import Struct

from moorage.domain.constraints import Constraint
from moorage.domain.guests.holdups import Holdup
from moorage.domain.ids import HostName, InstanceId, PoolId, RequestId, VolumeId, derive_uuid
from moorage.domain.projects import DEFAULT_PROJECT, full_name
from moorage.domain.storage.images import DiskFormat, Firmware, GuestOs, Image

VolumeState = Literal["pending", "ready", "resizing", "failed", "deleting", "foreign"]

MAX_PLACEMENTS = 3
"""On how many hosts a volume's creation is tried."""

_SHARED = "shared:"


class Pool(Struct, frozen=True, kw_only=True):
    name: str
    size_mib: int
    marker: str | None = None
    """Set if the pool is shared: the id in its marker file, which every host reads alike."""
    takes_parameters: bool = False
    """A plugin makes its volumes. A plain folder would ignore parameters."""
    keeps_snapshots: bool = False
    """It is a plain folder, on a host whose agent takes snapshots."""
    headroom_percent: int = 5
    outside_mib: int = 0
    """Roughly how much of the pool is taken by things other than volumes.

    Free space would move with every write to a thin volume. This figure does not, and it can be
    added to what volumes have claimed without counting any byte twice.
    """

    @property
    def usable_mib(self) -> int:
        """How much may be promised to volumes in all."""
        return self.size_mib * (100 - self.headroom_percent) // 100 - self.outside_mib

    def id_on(self, host: HostName) -> PoolId:
        return PoolId(f"{_SHARED}{self.marker}" if self.marker else f"{host}/{self.name}")


def unseen_pool(id: PoolId) -> Pool:
    """All that its id tells of a pool that no host has reported."""
    if is_shared(id):
        return Pool(name=id, size_mib=0, marker=id.removeprefix(_SHARED))
    return Pool(name=id.partition("/")[2], size_mib=0)


def is_shared(pool: PoolId) -> bool:
    return pool.startswith(_SHARED)


class VolumeRules(Struct, frozen=True, omit_defaults=True):
    """Where a volume may go. They are kept, for when its creation fails and is tried elsewhere."""

    storage: str | None = None
    node_pool: str | None = None
    host: HostName | None = None
    constraints: tuple[Constraint, ...] = ()


class BootPlatform(Struct, frozen=True):
    """The machine that the system on a disk expects."""

    os: GuestOs = "linux"
    firmware: Firmware = "uefi"
    secure_boot: bool = False
    tpm: bool = False

    @classmethod
    def of_image(cls, image: Image) -> Self:
        return cls(image.os, image.firmware, image.secure_boot, image.tpm)

    def __str__(self) -> str:
        parts = [self.os, self.firmware, *["Secure Boot"] * self.secure_boot, *["TPM"] * self.tpm]
        return ", ".join(parts)

    def boots_on(self, machine: "BootPlatform") -> bool:
        """Linux does not mind what a machine has for Windows, so it can rescue one."""
        return (
            self.os in ("linux", machine.os)
            and self.firmware == machine.firmware
            and self.secure_boot <= machine.secure_boot
            and self.tpm <= machine.tpm
        )


class SavedFile(Struct, frozen=True):
    file_bytes: int
    disk_mib: int


class Contents(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a host made for a snapshot."""

    folder: str
    disks: tuple[SavedFile, ...]
    firmware_bytes: int = 0
    """Of the file with the guest's UEFI variables and TPM state, if it had any."""
    is_crash_consistent: bool = False
    """The guest had neither shut down nor flushed its file systems."""
    sha256: str = ""
    """Of a captured image."""


class Origin(Struct, frozen=True):
    """A disk of a snapshot."""

    snapshot: VolumeId
    index: int


class Stored(Struct, frozen=True, omit_defaults=True):
    """What a host made for a volume."""

    format: DiskFormat
    size_mib: int
    plugin_path: str | None = None
    """The block device or directory that a plugin answered with."""
    contents: Contents | None = None


class VolumeStatus(Struct, frozen=True, omit_defaults=True):
    """What a host last said of a volume."""

    stored: Stored | None = None
    problem: str = ""
    """Why the host could not create, grow or delete it."""
    leftover: bool = False
    """Creation failed, and the host is still cleaning up after it."""
    holdup: Holdup | None = None
    missing: bool = False
    """The pool is there, and no longer holds what was stored."""
    copied_mib: int = 0
    """How far a long copy has come."""


class Attempt(Struct, frozen=True):
    """A place where a volume could not be created."""

    host: HostName
    pool: PoolId
    status: VolumeStatus


class Volume(Struct, frozen=True, kw_only=True):
    id: VolumeId
    name: str
    project: str = DEFAULT_PROJECT
    pool: PoolId
    host: HostName
    """The one host that may act on it. In a shared pool, this follows the volume's instance."""
    size_mib: int
    image: Image | None = None
    booted_as: BootPlatform | None = None
    """The platform of the last instance that was created to boot from it, or else of the first
    that was given it to boot from."""
    parameters: dict[str, str] = {}
    rules: VolumeRules = VolumeRules()
    status: VolumeStatus = VolumeStatus()
    attempts: tuple[Attempt, ...] = ()
    abandoned: bool = False
    """No host could create it, and none will try again."""
    deleting: bool = False
    stranger: str | None = None
    """The running guest that has it, and that a restored ledger does not know."""
    own_serial: str = ""
    """That of the disk whose place it takes, since a guest may mount a disk by its serial."""
    origin: Origin | None = None
    set_aside_by: InstanceId | None = None
    """It is to become a disk of that instance, or has just stopped being one."""
    renews_guest_files: bool = False
    """It brings that instance other UEFI variables and TPM state: its origin's, or blank ones."""
    is_snapshot: bool = False
    file_id: str | None = None
    """Set if `moorage apply` made it: which file asked for it."""
    request_id: RequestId
    generation: int

    @property
    def full_name(self) -> str:
        return full_name(self.project, self.name)

    @property
    def is_listed(self) -> bool:
        """Users know it as a volume, and its name is taken."""
        return not (self.is_snapshot or self.set_aside_by)

    @property
    def serial(self) -> str:
        return self.own_serial or serial_of(self.id)

    @property
    def platform(self) -> BootPlatform | None:
        """After a restore, its image may be all that is known of a former boot disk."""
        return self.booted_as or (BootPlatform.of_image(self.image) if self.image else None)

    @property
    def creation_failed(self) -> bool:
        return self.status.stored is None and bool(self.status.problem) and not self.deleting

    @property
    def is_troubled(self) -> bool:
        """Whether its host has failed to create or grow it, and nothing has been decided since."""
        if not self.status.problem:
            return False
        if self.creation_failed:
            # While one host cleans up in a shared pool, it could remove what another one makes.
            return not self.abandoned and not (self.status.leftover and is_shared(self.pool))
        return self.state == "resizing"

    @property
    def state(self) -> VolumeState:
        if self.deleting:
            return "deleting"
        if self.stranger is not None:
            return "foreign"
        if self.status.stored is None:
            return "failed" if self.abandoned else "pending"
        return "resizing" if self.status.stored.size_mib < self.size_mib else "ready"

    @property
    def is_at_rest(self) -> bool:
        """Its host is doing nothing to it, so another host of a shared pool may take it over."""
        return self.state == "ready" or (self.state == "failed" and not self.status.leftover)

    @property
    def claimed_mib(self) -> int:
        return 0 if self.abandoned else self.size_mib

    @property
    def scope(self) -> str:
        """Where its name must be unique."""
        return name_scope(self.host, self.pool)


def name_scope(host: HostName, pool: PoolId) -> str:
    """A volume's name exists once on a host, or once in a shared pool."""
    return pool if is_shared(pool) else host


def spare_serial(serial: str, volume: VolumeId) -> str:
    """For a disk that is kept beside another that has its serial."""
    return serial_of(VolumeId(derive_uuid(volume, serial)))


def serial_of(volume: VolumeId) -> str:
    """The disk's serial number in the guest. virtio allows 20 characters."""
    return volume.replace("-", "")[:20]
