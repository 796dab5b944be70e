"""Snapshots of simulated machines. A copy takes as long as a transfer does."""

import hashlib
import itertools

from moorage.agent.errors import GuestFilesMissing, HostError, NotNow
from moorage.agent.ports import Progress
from moorage.domain.ids import InstanceId, VolumeId
from moorage.domain.sizes import MIB
from moorage.domain.storage.snapshots import Snapshot
from moorage.domain.storage.volumes import Contents, SavedFile, Stored
from moorage.messages.reports import DesiredOrigin, DesiredVolume
from moorage.simulation.hardware.hypervisor import SimHypervisor
from moorage.simulation.hardware.storage import SimSnapshot, SimVolume
from moorage.simulation.hardware.transfers import SimTransfers

_BYTES_A_PULSE = 16 * MIB


class SimSnapshots:
    def __init__(self, hypervisor: SimHypervisor, transfers: SimTransfers) -> None:
        self._hypervisor = hypervisor
        self._transfers = transfers
        self._storage = transfers.storage
        self._backups: dict[InstanceId, tuple[VolumeId, int, SimSnapshot]] = {}
        """Like QEMU's, they outlive an agent. Each has its volume, and the guest's start."""

    async def find(self, snapshot: DesiredVolume) -> Stored | None:
        found = self._storage.whole(snapshot.pool, snapshot.id)
        if not (found and found.saved):
            return None
        described = _described(snapshot)
        contents = Contents(
            folder=f"/sim/{snapshot.pool}/volumes/{snapshot.id}",
            disks=tuple(SavedFile(MIB, disk.size_mib) for disk in described.disks),
            firmware_bytes=MIB * (found.saved.guest is not None),
            is_crash_consistent=found.saved.is_crash_consistent,
            sha256=hashlib.sha256(snapshot.id.encode()).hexdigest() * described.is_image,
        )
        return Stored("qcow2", snapshot.size_mib, contents=contents)

    async def copy_disks(
        self, snapshot: DesiredVolume, progress: Progress, *, is_crash_consistent: bool
    ) -> Stored:
        for source in snapshot.sources:
            self._hypervisor.require_closed((await self._storage.open(source)).path)
        self._storage.write(snapshot, None)
        await self._copy(None, progress)
        # Last, so that whatever a guest has written meanwhile shows.
        return await self._finish(snapshot, self._read(snapshot), is_crash_consistent)

    async def begin_backup(self, snapshot: DesiredVolume) -> None:
        id = _described(snapshot).instance
        start, disks = await self._hypervisor.boot_of(id)
        if id in self._backups and self._backups[id][1] == start:
            raise NotNow("the domain is busy with another backup")
        if any(disk.slot not in disks for disk in _described(snapshot).disks):
            raise HostError("the domain has no such disk")
        self._storage.write(snapshot, None)
        self._backups[id] = snapshot.id, start, self._read(snapshot)

    async def finish_backup(
        self, snapshot: DesiredVolume, progress: Progress, *, is_crash_consistent: bool
    ) -> Stored:
        id = _described(snapshot).instance
        await self._copy(None, progress)
        start, _ = await self._hypervisor.boot_of(id)
        if self._backups.get(id, ())[:2] != (snapshot.id, start):
            raise NotNow("the guest went down while its disks were being copied")
        return await self._finish(snapshot, self._backups.pop(id)[2], is_crash_consistent)

    async def let_go(self, snapshot: DesiredVolume) -> None:
        id = _described(snapshot).instance
        await self._hypervisor.domain(id)
        if id in self._backups and self._backups[id][0] == snapshot.id:
            del self._backups[id]

    async def restore(self, volume: DesiredVolume, progress: Progress) -> Stored:
        self._storage.write(volume, None)
        contents = await self._fetch(volume.origin, progress)
        made = SimVolume(volume.id, volume.pool, volume.size_mib, contents=contents)
        return self._storage.write(volume, made)

    async def fetch_image(self, volume: DesiredVolume, progress: Progress) -> None:
        if volume.image and volume.image.sha256 not in self._storage.local.images:
            self._storage.keep_image(
                volume.image.sha256, await self._fetch(volume.origin, progress)
            )

    async def bring_guest_files(self, volume: DesiredVolume, id: InstanceId) -> None:
        contents = self._saved(volume.origin).guest if volume.is_restored else None
        self._storage.put_successor(id, volume, contents or "")

    def reboot(self) -> None:
        self._backups.clear()

    def _read(self, snapshot: DesiredVolume) -> SimSnapshot:
        described = _described(snapshot)
        disks = [self._storage.read(source).contents for source in snapshot.sources]
        guest = self._storage.find_folder(described.instance, snapshot.sources)
        if guest is None and described.has_tpm_state:
            raise GuestFilesMissing("its folder")
        return SimSnapshot(disks, None if described.is_image else guest)

    async def _finish(
        self, snapshot: DesiredVolume, saved: SimSnapshot, is_crash_consistent: bool
    ) -> Stored:
        saved.is_crash_consistent = is_crash_consistent
        self._storage.write(
            snapshot, SimVolume(snapshot.id, snapshot.pool, snapshot.size_mib, saved=saved)
        )
        stored = await self.find(snapshot)
        assert stored
        return stored

    async def _fetch(self, origin: DesiredOrigin | None, progress: Progress) -> str:
        self._saved(origin)
        assert origin
        await self._copy(origin.peer or None, progress)
        return self._saved(origin).disks[origin.index]

    def _saved(self, origin: DesiredOrigin | None) -> SimSnapshot:
        if origin:
            storage = self._transfers.peer(origin.peer or None).storage
            if (found := storage.whole(origin.pool, origin.snapshot)) and found.saved:
                return found.saved
        raise HostError("its snapshot is gone")

    async def _copy(self, peer: str | None, progress: Progress) -> None:
        pulses = itertools.count(1)
        await self._transfers.transfer(
            peer, lambda: progress(next(pulses) * _BYTES_A_PULSE), pace=self._transfers
        )


def _described(volume: DesiredVolume) -> Snapshot:
    assert volume.snapshot
    return volume.snapshot
