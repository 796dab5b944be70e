"""The narrow ways in which the agent reaches its machine.

Real hosts and `moorage.simulation.hardware` implement these, and one contract suite tests both.
No method blocks the event loop, except those of `Sysfs`, which go through `Machine.offload`.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from msgspec import Struct

from moorage.agent.domains import (
    NO_FACTS,
    DiskSource,
    Domain,
    DomainDisk,
    DomainSpec,
    GuestFiles,
    SeedFacts,
)
from moorage.domain.guests.consoles import ConsoleKind
from moorage.domain.guests.transfers import TargetPaths, TransferManifest
from moorage.domain.ids import InstanceId, VolumeId
from moorage.domain.storage.images import Image
from moorage.domain.storage.volumes import Pool, Stored
from moorage.messages.reports import CloudInit, DesiredVolume

T = TypeVar("T")


class Capabilities(Struct, frozen=True, kw_only=True):
    cpus: int
    memory_mib: int
    machines: tuple[str, ...]
    """Versioned q35 machine types, newest first."""
    features: tuple[str, ...]
    """Any of uefi, bios, secure-boot and tpm."""
    networks: tuple[str, ...]
    """The declared networks whose bridges exist."""
    attributes: dict[str, str]
    boot_id: str
    """Changes when the host reboots."""
    address: str = ""
    """The URI at which other hosts reach its libvirt."""


class ConsoleStream(Protocol):
    """The bytes of a serial port, or those of a VNC server that asks for no password."""

    async def read(self, limit: int) -> bytes:
        """Wait for up to `limit` bytes. There are none once the guest or the hypervisor has ended
        the stream. A serial port whose output is left unread past a bound raises `HostError`."""

    async def write(self, data: bytes) -> None:
        """It may wait for as long as the guest does not read. After the end, it does nothing."""

    def close(self) -> None: ...


class Hypervisor(Protocol):
    """Every method may raise `HostError` or `NotNow`. Those that change things can be repeated."""

    async def watch(self, changed: Callable[[str | None], None]) -> None:
        """Until cancelled, call `changed` with a domain's id whenever its state or disks change,
        and with None whenever changes may have been missed."""

    async def capabilities(self) -> Capabilities:
        """Raises `HostShuttingDown` from before the host's shutdown presses any power button."""

    async def domains(self) -> list[Domain]:
        """Every domain on the host, whoever made it."""

    async def domain(self, id: InstanceId) -> Domain | None: ...

    async def define(self, spec: DomainSpec) -> None:
        """Define or redefine a domain that is not active. It never starts by itself."""

    async def start(self, id: InstanceId) -> None:
        """It may raise `DiskLocked`, as may `plug_disk`."""

    async def retry_writes(self, id: InstanceId) -> None:
        """Resume a guest that is paused for a full disk, and no other. QEMU repeats the write that
        failed, and pauses the guest again a moment later if there is still no room."""

    async def ask_to_stop(self, id: InstanceId) -> None:
        """Press the power button, which the guest may ignore."""

    async def cut_power(self, id: InstanceId) -> None: ...

    async def undefine(self, id: InstanceId) -> None:
        """Remove a domain that is not active, and its console log. Its `GuestFiles` stay."""

    async def plug_disk(self, id: InstanceId, disk: DomainDisk) -> None:
        """Add a disk to the active domain. Its definition is rewritten at each start anyway."""

    async def unplug_disk(self, id: InstanceId, slot: int) -> None:
        """Ask the guest to let go of a disk. Only `domain` tells whether it has."""

    async def grow_disk(self, id: InstanceId, slot: int, size_mib: int) -> None:
        """Grow a disk that the active domain holds, and tell the guest."""

    async def change_medium(self, id: InstanceId, drive: int, path: str | None) -> None:
        """In a drive of the active domain, also if the guest has locked its tray."""

    async def addresses(self, id: InstanceId) -> dict[str, list[str]]:
        """By MAC, whatever the guest's agent says. Nothing if there is none."""

    async def freeze(self, id: InstanceId) -> bool:
        """Have the guest's agent flush its file systems, and hold all writes until `thaw`. False if
        it has none. After an error the guest may be frozen too."""

    async def thaw(self, id: InstanceId) -> None:
        """Raises `NotNow` unless the guest is thawed, or has no agent that could do so."""

    async def console(self, id: InstanceId, offset: int, limit: int) -> tuple[bytes, int]:
        """Up to `limit` bytes of the serial console from `offset`, and the offset after them.

        An offset past the end, as after the log was rotated, reads from the start.
        """

    async def open_console(self, id: InstanceId, kind: ConsoleKind) -> ConsoleStream:
        """Of an active domain. A serial port has one stream, so this ends any other."""


class Storage(Protocol):
    """Every method may raise `HostError` or `NotNow`. Those that change things can be repeated."""

    async def probe(self) -> tuple[tuple[Pool, ...], dict[str, str]]:
        """The pools that can be used now, with exact `outside_mib`, and the plugins' attributes."""

    async def create(self, volume: DesiredVolume) -> Stored:
        """Make the volume, from its image if it has one. After a failure, call `delete`."""

    async def grow(self, volume: DesiredVolume, *, in_use: bool) -> Stored:
        """Grow it to `size_mib`. If it is in use, `Hypervisor.grow_disk` must finish the job."""

    async def delete(self, volume: DesiredVolume) -> None:
        """Remove all that exists of it, and the `GuestFiles` beside it.

        A pool that cannot be reached is an error, and never passes for an empty one.
        """

    async def open(self, volume: DesiredVolume) -> DiskSource:
        """Find a volume that was created. One that is missing is an error, never made anew."""

    async def fetch_medium(self, image: Image) -> str:
        """The path of a verified copy in one of the host's pools. The file's name is its digest."""

    async def ensure_guest_files(
        self,
        id: InstanceId,
        name: str,
        disks: tuple[DesiredVolume, ...],
        boot: DesiredVolume | None,
        cloud_init: CloudInit | None,
        *,
        facts: SeedFacts = NO_FACTS,
        must_exist: bool = False,
    ) -> GuestFiles:
        """Put the guest's folder beside `boot`, or on the host if it has no boot disk.

        A folder that lies beside another of `disks`, or on the host, is moved. With `cloud_init`,
        the seed is written, unless the host has it under the id in `facts`.
        The domain is not active. A folder that is nowhere is made, unless it `must_exist`: then
        this raises `GuestFilesMissing`.
        """

    async def has_seed(self, id: InstanceId, seed_id: str = "") -> bool:
        """Whether the seed is written, under `seed_id` if there is one, so that
        `ensure_guest_files` finds it without being told."""

    async def read_seed(self, id: InstanceId) -> CloudInit | None:
        """What the seed was written from, if there is one. Empty user data reads as none."""

    async def remove_guest_files(self, id: InstanceId, *, only_seed: bool = False) -> None:
        """Remove the seed, and a folder that is on the host. One beside a volume goes with that."""


Pulse = Callable[[], bool]
"""Called on the event loop every second or so, but only while a long call is advancing. If it
returns False, the call is no longer wanted: it gives up, with `HostError`."""


class Transfers(Protocol):
    """Moves between hosts. An `address` is the other host's `Capabilities.address`.

    Every method may raise `NotNow`, and `HostError`, after which nothing of the call is under way.
    """

    async def probe(self, address: str) -> None:
        """Raise `HostError` unless the other host's libvirt answers."""

    async def pack(
        self,
        id: InstanceId,
        volumes: tuple[DesiredVolume, ...],
        files: GuestFiles | None,
        pulse: Pulse,
    ) -> TransferManifest:
        """Describe local volumes, and the guest's folder unless it is None. It changes none of
        them, and the domain is not active."""

    async def fetch(
        self,
        id: InstanceId,
        address: str,
        manifest: TransferManifest,
        copies: tuple[DesiredVolume, ...],
        boot: VolumeId | None,
        pulse: Pulse,
    ) -> dict[VolumeId, Stored]:
        """Copy the files that the manifest lists here from scratch, durably, and verify them.

        Each copy has its volume's id and a pool of this host; `Storage.delete` removes it, whole
        or not. The guest's folder is put where `Storage.ensure_guest_files` finds it.
        """

    async def target_paths(self, spec: DomainSpec) -> TargetPaths:
        """Make ready to receive the running guest as `spec`, without defining it."""

    async def migrate(self, id: InstanceId, address: str, paths: TargetPaths, pulse: Pulse) -> None:
        """Send the running guest, which the other host then has defined.

        However this ends, only the domain tells afterwards whether the guest is still here.
        """

    async def is_migrating(self, id: InstanceId) -> bool:
        """Whether the domain is on its way in or out, even if an earlier agent sent it."""

    async def abort(self, id: InstanceId) -> None:
        """Ask an earlier agent's migration to give up. It may arrive all the same."""


Progress = Callable[[int], bool]
"""A `Pulse` that is told how many bytes have been copied."""


class Snapshots(Protocol):
    """A snapshot appears whole or not at all, and `Storage.delete` removes whatever there is of it.

    Every method may raise `HostError` or `NotNow`.
    """

    async def find(self, snapshot: DesiredVolume) -> Stored | None:
        """What an earlier call has made of it, if that is whole."""

    async def copy_disks(
        self, snapshot: DesiredVolume, progress: Progress, *, is_crash_consistent: bool
    ) -> Stored:
        """Copy its `sources`, which no guest has, and unless it is an image, the guest's files."""

    async def begin_backup(self, snapshot: DesiredVolume) -> None:
        """The same for an active domain. The copy is of the moment at which this returns."""

    async def finish_backup(
        self, snapshot: DesiredVolume, progress: Progress, *, is_crash_consistent: bool
    ) -> Stored:
        """Raises `NotNow` if the guest has gone down meanwhile."""

    async def let_go(self, snapshot: DesiredVolume) -> None:
        """End its backup, which outlives an agent, and stop serving it to other hosts."""

    async def restore(self, volume: DesiredVolume, progress: Progress) -> Stored:
        """Make the volume as a copy of its `origin`. After a failure, call `Storage.delete`."""

    async def fetch_image(self, volume: DesiredVolume, progress: Progress) -> None:
        """Put a verified copy of its image's `origin` where `Storage.create` finds it."""

    async def bring_guest_files(self, volume: DesiredVolume, id: InstanceId) -> None:
        """Put those of its origin with the volume, or blank ones unless it `is_restored`. They take
        the place of the guest's once `Storage.ensure_guest_files` has it as the first disk."""


class Sysfs(Protocol):
    """Paths are relative to /sys. Every method blocks, and raises OSError as the kernel does."""

    def read(self, path: str) -> str: ...

    def peek(self, path: str, count: int) -> bytes:
        """The first bytes of a binary attribute. No more than these are asked of the device."""

    def write(self, path: str, text: str) -> None: ...

    def entries(self, path: str) -> list[str]:
        """The names in a directory, sorted."""

    def resolve(self, path: str) -> str:
        """The path, which must exist, with every link followed."""


class RunTool(Protocol):
    def __call__(self, command: Sequence[str], limit_s: float, /) -> str:
        """Run a program of the GPU driver's and return its output. It blocks, like `Sysfs`."""


class Notebook(Protocol):
    """The little that the agent must remember across its own restarts."""

    async def read(self) -> bytes | None: ...

    async def write(self, data: bytes) -> None:
        """Replace the contents, atomically and durably."""


class Offload(Protocol):
    def __call__(self, call: Callable[[], T], /) -> asyncio.Future[T]:
        """Start a blocking call away from the event loop. It may never return."""


class Nameplate(Struct, frozen=True):
    """What a copy of a machine's disk does not take along."""

    hardware: str
    """It lasts until the mainboard is replaced."""
    boot: str


@dataclass(frozen=True)
class Machine:
    hypervisor: Hypervisor
    storage: Storage
    sysfs: Sysfs
    notebook: Notebook
    offload: Offload
    transfers: Transfers
    nameplate: Callable[[], Nameplate]
    snapshots: Snapshots
