"""Making one volume match what is wanted of it, a step at a time."""

import structlog
from msgspec.structs import replace

from moorage.agent.errors import HostError, PoolUnreachable, VolumeMissing
from moorage.agent.jobs import Unfinished
from moorage.agent.ports import Machine
from moorage.agent.volumes.copies import Copies, is_copy
from moorage.agent.volumes.leftovers import Leftovers
from moorage.agent.workers import Found
from moorage.domain.ids import PoolId, VolumeId
from moorage.domain.storage.volumes import Stored, VolumeStatus, is_shared
from moorage.messages.reports import DesiredVolume

_RETRY_S = 10.0

log = structlog.get_logger()

Step = Found[VolumeStatus]


class Volumes:
    def __init__(self, machine: Machine, leftovers: Leftovers, copies: Copies) -> None:
        self._copies = copies
        self._storage = machine.storage
        self._hypervisor = machine.hypervisor
        self._leftovers = leftovers
        self._found: dict[VolumeId, PoolId] = {}
        """The volumes that were seen to be there since their pool last appeared."""
        self._failures: dict[VolumeId, tuple[int, str]] = {}
        """Failures to create that the ledger has yet to hear of, with their generation."""
        self._made: dict[VolumeId, tuple[DesiredVolume, Stored]] = {}
        """Shared volumes that were made, and that the ledger may have handed on already."""

    def note_pools(self, pools: frozenset[PoolId]) -> bool:
        """Returns whether the host's pools have changed. One that comes back may be empty."""
        before, self._leftovers.pools = self._leftovers.pools, pools
        self._found = {id: pool for id, pool in self._found.items() if pool in pools}
        return pools != before

    def doubt(self, id: VolumeId) -> None:
        """Have the volume's next step look whether it is still there."""
        self._found.pop(id, None)

    async def step(self, volume: DesiredVolume) -> Step:
        status = volume.status
        if (made := self._made.pop(volume.id, None)) and made[0] == volume:
            # Made again, it could come back after another host has deleted it.
            self._made[volume.id] = made
            return Found(VolumeStatus(made[1]))
        if volume.deleting:
            await self._copies.cancel(volume)
            if volume.instance and status.stored:
                await self._storage.remove_guest_files(volume.instance)
            try:
                await self._leftovers.delete(volume)
            except HostError as error:
                return Found(replace(status, problem=_not_deleted(error)), _RETRY_S)
            self.doubt(volume.id)
            log.info("deleted the volume")
            return Found(None)
        if status.stored or status.problem:
            self._copies.forget(volume.id)
        if status.stored is None:
            return await self._create(volume)
        if status.stored.size_mib < volume.size_mib and not status.problem:
            return await self._grow(volume, status.stored)
        return await self._look_for(volume)

    async def _look_for(self, volume: DesiredVolume) -> Step:
        """Only in a pool that has answered the survey, since another may hang."""
        status = volume.status
        is_known = volume.id in self._found and not status.missing
        if is_known or volume.pool not in (self._leftovers.pools or ()):
            return Found(status)
        try:
            await self._storage.open(volume)
        except VolumeMissing as error:
            if not status.missing:
                log.warning("the volume is missing", cause=str(error))
            self.doubt(volume.id)
            return Found(replace(status, missing=True), _RETRY_S)
        except HostError:
            return Found(status, _RETRY_S)  # That proves nothing, and a start would show the cause.
        self._found[volume.id] = volume.pool
        return Found(replace(status, missing=False))

    async def _create(self, volume: DesiredVolume) -> Step:
        generation, problem = self._failures.pop(volume.id, (0, ""))
        problem = volume.status.problem or (problem if generation == volume.generation else "")
        if not problem:
            if volume.snapshot and not volume.sources:
                return Found(volume.status)
            try:
                stored = (
                    self._copies.make(volume)
                    if is_copy(volume)
                    else await self._storage.create(volume)
                )
            except Unfinished:
                return Found(VolumeStatus(copied_mib=self._copies.copied_mib(volume.id)))
            except HostError as error:
                log.warning("cannot create the volume", cause=str(error))
                problem = str(error) or "the host refused"
                if not isinstance(error, PoolUnreachable):
                    await self._leftovers.add(volume)
            else:
                log.info("created the volume")
                await self._leftovers.forget(volume)
                self._found[volume.id] = volume.pool
                if is_shared(volume.pool):
                    self._made[volume.id] = volume, stored
                return Found(VolumeStatus(stored))
        if not volume.status.problem:
            self._failures[volume.id] = volume.generation, problem
        if volume.id in self._leftovers:
            try:
                await self._storage.delete(volume)
            except HostError as error:
                _not_deleted(error)
                return Found(VolumeStatus(problem=problem, leftover=True), _RETRY_S)
            await self._leftovers.forget(volume)
        return Found(VolumeStatus(problem=problem))

    async def _grow(self, volume: DesiredVolume, before: Stored) -> Step:
        instance = volume.instance
        domain = await self._hypervisor.domain(instance) if instance else None
        held = domain.disks.items() if domain and domain.active else ()
        slot = next((slot for slot, serial in held if serial == volume.serial), None)
        try:
            stored = await self._storage.grow(volume, in_use=slot is not None)
            if instance and slot is not None:
                await self._hypervisor.grow_disk(instance, slot, volume.size_mib)
        except HostError as error:
            log.warning("cannot grow the volume", cause=str(error))
            self.doubt(volume.id)
            # An earlier attempt may have grown it unheard, and then those bytes must stay claimed.
            now = before if isinstance(error, VolumeMissing) else await self._storage.create(volume)
            is_done = now.size_mib >= volume.size_mib and slot is None
            return Found(VolumeStatus(now, problem="" if is_done else str(error)))
        log.info("grew the volume", size_mib=volume.size_mib)
        return Found(VolumeStatus(stored))


def _not_deleted(error: HostError) -> str:
    log.warning("cannot delete the volume", cause=str(error))
    return str(error) or "the host refused"
