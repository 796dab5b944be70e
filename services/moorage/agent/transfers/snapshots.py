"""The `Snapshots` port of a real host."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from moorage.agent.errors import HostError
from moorage.agent.hypervisor import backups, downloads
from moorage.agent.hypervisor.connection import visiting
from moorage.agent.hypervisor.driver import LibvirtHypervisor
from moorage.agent.ports import Progress
from moorage.agent.storage.copying import Advance
from moorage.agent.storage.pools import HostStorage
from moorage.agent.storage.snapshots import Copied, SnapshotFolder, SnapshotReader, Write
from moorage.agent.transfers.port import require_peer
from moorage.agent.transfers.progress import UNWANTED, pulsing
from moorage.bus.backoff import pauses
from moorage.domain.guests.transfers import FileDigest
from moorage.domain.ids import InstanceId
from moorage.domain.storage.volumes import Stored
from moorage.messages.reports import DesiredOrigin, DesiredVolume

T = TypeVar("T")


class LibvirtSnapshots:
    def __init__(
        self, hypervisor: LibvirtHypervisor, storage: HostStorage, *, pulse_s: float = 1.0
    ) -> None:
        self._hypervisor = hypervisor
        self._storage = storage
        self._pulse_s = pulse_s
        self._fetching: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, snapshot: DesiredVolume) -> Stored | None:
        return await self._in_folder(snapshot, SnapshotFolder.find)

    async def copy_disks(
        self, snapshot: DesiredVolume, progress: Progress, *, is_crash_consistent: bool
    ) -> Stored:
        def copy(copied: Copied) -> None:
            SnapshotFolder(self._storage, snapshot).copy_disks(copied)

        await self._copying(snapshot, copy, progress)
        return await self._finish(snapshot, is_crash_consistent=is_crash_consistent)

    async def begin_backup(self, snapshot: DesiredVolume) -> None:
        saved, paths = await self._in_folder(snapshot, lambda each: (each.snapshot, each.begin()))
        targets = {disk.slot: path for disk, path in zip(saved.disks, paths, strict=True)}
        begin = partial(backups.begin, id=saved.instance, targets=targets)
        await self._hypervisor.change(_lane(snapshot), begin)

    async def finish_backup(
        self, snapshot: DesiredVolume, progress: Progress, *, is_crash_consistent: bool
    ) -> Stored:
        look = partial(backups.copied_bytes, id=_instance_of(snapshot))
        for pause_s in pauses(0.02, self._pulse_s / 4):
            if (copied := await self._hypervisor.ask(_lane(snapshot), look)) is None:
                break
            if not progress(copied):
                raise HostError(UNWANTED)
            await asyncio.sleep(pause_s)
        return await self._finish(snapshot, is_crash_consistent=is_crash_consistent)

    async def let_go(self, snapshot: DesiredVolume) -> None:
        abort = partial(backups.abort, id=_instance_of(snapshot), volume=snapshot.id)
        await self._hypervisor.ask(_lane(snapshot), abort)
        await self._hypervisor.ask(_lane(snapshot), partial(downloads.drop_pool, id=snapshot.id))

    async def restore(self, volume: DesiredVolume, progress: Progress) -> Stored:
        return await self._copying(
            volume, lambda copied: self._reader(volume, copied).restore(), progress
        )

    async def fetch_image(self, volume: DesiredVolume, progress: Progress) -> None:
        # The members of a batch wait for the first one's copy.
        async with self._fetching[volume.pool]:
            await self._copying(
                volume, lambda copied: self._reader(volume, copied).fetch_image(), progress
            )

    async def bring_guest_files(self, volume: DesiredVolume, id: InstanceId) -> None:
        def bring() -> None:
            files = self._reader(volume, lambda _: None).guest_files() if volume.is_restored else {}
            self._storage.guests.put_successor(id, self._storage.room_beside(volume), files)

        await self._storage.on_guest(id, bring)

    async def _finish(self, snapshot: DesiredVolume, *, is_crash_consistent: bool) -> Stored:
        return await self._in_folder(
            snapshot, lambda each: each.finish(is_crash_consistent=is_crash_consistent)
        )

    async def _in_folder(self, snapshot: DesiredVolume, call: Callable[[SnapshotFolder], T]) -> T:
        storage = self._storage
        return await storage.on_volume(snapshot, lambda _: call(SnapshotFolder(storage, snapshot)))

    async def _copying(
        self, volume: DesiredVolume, work: Callable[[Copied], T], progress: Progress
    ) -> T:
        so_far = 0

        def copied(advance: Advance, size_bytes: int) -> None:
            nonlocal so_far
            so_far = size_bytes
            advance()

        return await pulsing(
            lambda advance: self._storage.on_volume(
                volume, lambda _: work(partial(copied, advance))
            ),
            lambda: progress(so_far),
            self._pulse_s,
        )

    def _reader(self, volume: DesiredVolume, copied: Copied) -> SnapshotReader:
        def download(origin: DesiredOrigin, file: FileDigest, write: Write) -> None:
            require_peer(self._hypervisor, origin.peer)
            visiting(
                origin.peer,
                lambda peer: downloads.download_kept(peer, origin.snapshot, file, write),
            )

        return SnapshotReader(self._storage, volume, download, copied)


def _instance_of(volume: DesiredVolume) -> InstanceId:
    assert volume.snapshot
    return volume.snapshot.instance


def _lane(snapshot: DesiredVolume) -> str:
    return f"the backup of {_instance_of(snapshot)}"
