"""The volumes that are copies: snapshots, restored disks, and disks of captured images."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from moorage.agent.errors import HostError, NotNow
from moorage.agent.jobs import Jobs
from moorage.agent.ports import Machine, Progress
from moorage.agent.volumes.freezing import Freezer
from moorage.domain.ids import VolumeId
from moorage.domain.sizes import MIB
from moorage.domain.storage.snapshots import Snapshot
from moorage.domain.storage.volumes import Stored
from moorage.messages.reports import DesiredVolume

TELL_EVERY_S = 3.0
"""Or after a tenth of the time so far, if that is longer. Each figure is a record in the ledger."""

_AT_ONCE = 4


@dataclass
class _Copy:
    is_wanted: bool = True
    told_mib: int = 0


def is_copy(volume: DesiredVolume) -> bool:
    is_captured = volume.image and volume.image.volume
    return bool(volume.snapshot or volume.is_restored or volume.renews_guest_files or is_captured)


class Copies:
    def __init__(
        self,
        machine: Machine,
        freezer: Freezer,
        tasks: asyncio.TaskGroup,
        lock_of: Callable[[str], asyncio.Lock],
        wake: Callable[[VolumeId], object],
    ) -> None:
        """No guest starts while the lock of its instance is held."""
        self._hypervisor = machine.hypervisor
        self._storage = machine.storage
        self._snapshots = machine.snapshots
        self._freezer = freezer
        self._lock_of = lock_of
        self._wake = wake
        self._jobs: Jobs[VolumeId, Stored] = Jobs(tasks, wake)
        self._copies: dict[VolumeId, _Copy] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)

    def make(self, volume: DesiredVolume) -> Stored:
        """Raises `Unfinished` until it is made, or has failed."""
        copy = self._copies.setdefault(volume.id, _Copy())
        try:
            return self._jobs.result(volume.id, partial(self._make, volume, copy))
        except NotNow:
            self.forget(volume.id)
            raise

    def copied_mib(self, id: VolumeId) -> int:
        return self._copies[id].told_mib

    def forget(self, id: VolumeId) -> None:
        self._jobs.forget(id)
        self._copies.pop(id, None)

    async def cancel(self, volume: DesiredVolume) -> None:
        """Afterwards nothing writes to the volume."""
        if copy := self._copies.get(volume.id):
            copy.is_wanted = False
            await self._jobs.wait(volume.id)
            self.forget(volume.id)
        if volume.snapshot:
            await self._snapshots.let_go(volume)

    async def _make(self, volume: DesiredVolume, copy: _Copy) -> Stored:
        async with self._turns:
            if not copy.is_wanted:
                raise HostError("it is no longer wanted")
            progress = self._progress(volume.id, copy)
            if volume.snapshot:
                return await self._take(volume, volume.snapshot, progress)
            if volume.is_restored:
                stored = await self._snapshots.restore(volume, progress)
            else:
                if volume.origin:
                    await self._snapshots.fetch_image(volume, progress)
                stored = await self._storage.create(volume)
            if volume.renews_guest_files and volume.set_aside_by:
                await self._snapshots.bring_guest_files(volume, volume.set_aside_by)
            return stored

    async def _take(self, volume: DesiredVolume, snapshot: Snapshot, progress: Progress) -> Stored:
        snapshots, id = self._snapshots, snapshot.instance
        if stored := await snapshots.find(volume):
            return stored
        await snapshots.let_go(volume)
        async with self._lock_of(id):
            domain = await self._hypervisor.domain(id)
            if not (domain and domain.active):
                has_crashed = domain is not None and domain.state == "crashed"
                return await snapshots.copy_disks(volume, progress, is_crash_consistent=has_crashed)
        try:
            was_frozen = await self._freezer.while_frozen(
                id, partial(snapshots.begin_backup, volume)
            )
            return await snapshots.finish_backup(
                volume, progress, is_crash_consistent=not was_frozen
            )
        except HostError:
            await snapshots.let_go(volume)
            raise

    def _progress(self, id: VolumeId, copy: _Copy) -> Progress:
        now = asyncio.get_running_loop().time
        began_at = told_at = now()

        def progress(copied_bytes: int) -> bool:
            nonlocal told_at
            if now() - told_at >= max(TELL_EVERY_S, (now() - began_at) / 10):
                told_at, copy.told_mib = now(), copied_bytes // MIB
                self._wake(id)
            return copy.is_wanted

        return progress
