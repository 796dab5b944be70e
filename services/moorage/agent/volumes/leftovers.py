"""What the agent has yet to remove from its host, and the ledger no longer waits for."""

import structlog
from msgspec.structs import replace

from moorage.agent.errors import PoolUnreachable
from moorage.agent.notes import Notes
from moorage.agent.ports import Storage
from moorage.domain.ids import InstanceId, PoolId, VolumeId
from moorage.domain.storage.volumes import is_shared
from moorage.messages.reports import DesiredVolume

log = structlog.get_logger()


class Leftovers:
    def __init__(self, storage: Storage, notes: Notes) -> None:
        self.pools: frozenset[PoolId] | None = None
        """Those that the last survey found; None before the first."""
        self._storage = storage
        self._notes = notes

    def tombstones(self) -> dict[VolumeId, DesiredVolume]:
        """Never for a failed creation in a shared pool: once such a volume is not this host's,
        another may have made it."""
        return {
            volume.id: replace(volume, deleting=True, instance=None)
            for volume in self._notes.pages.leftovers.values()
            if volume.deleting or not is_shared(volume.pool)
        }

    def __contains__(self, id: VolumeId) -> bool:
        return id in self._notes.pages.leftovers

    def lacks_pool_of(self, volume: DesiredVolume) -> bool:
        return self.pools is not None and volume.pool not in self.pools

    async def add(self, volume: DesiredVolume) -> None:
        self._notes.pages.leftovers[volume.id] = volume
        await self._notes.save()

    async def forget(self, volume: DesiredVolume) -> None:
        if self._notes.pages.leftovers.pop(volume.id, None):
            await self._notes.save()

    async def delete(self, volume: DesiredVolume) -> None:
        """Delete it now, or if the host has lost its pool, whenever that is back."""
        try:
            await self._storage.delete(volume)
        except PoolUnreachable:
            if not self.lacks_pool_of(volume):
                raise
            self._notes.pages.leftovers[volume.id] = replace(volume, deleting=True)
            await self._notes.save_for_sure()
            log.info("will delete the volume if its pool comes back", volume=volume.id)
        else:
            await self.forget(volume)

    def park(self, id: InstanceId, disk: DesiredVolume | None) -> None:
        """A released guest's UEFI variables stay on the host if their disk is a block device, or
        its pool is away. The host may not hear of the instance again, so they go with the disk."""
        self._notes.pages.parked.pop(id, None)
        if disk and not is_shared(disk.pool):
            self._notes.pages.parked[id] = disk.id

    def parked_with(self, volume: VolumeId) -> list[InstanceId]:
        return [id for id, disk in self._notes.pages.parked.items() if disk == volume]

    async def remove_parked(self, id: InstanceId, volume: VolumeId, *, is_back: bool) -> None:
        """The caller holds the instance's lock."""
        pages = self._notes.pages
        if pages.parked.get(id) == volume:
            if not (is_back or id in pages.runs):
                await self._storage.remove_guest_files(id)
            del pages.parked[id]
            await self._notes.save()
