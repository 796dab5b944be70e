"""Which claim has which device, in an order that a crash may cut anywhere.

A device's owner is on disk before the device is made, and stays there until the device is seen to
be gone. So a device with no owner is someone else's, and no two claims ever have one handle.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

import structlog
from msgspec.structs import replace

from moorage.agent.gpus.devices import Gpus, serves
from moorage.agent.gpus.discovery import Discovery
from moorage.agent.gpus.kind import CardNotReady, Device
from moorage.agent.gpus.memory import GpuMemory, Holding
from moorage.agent.notes import Notes
from moorage.agent.ports import Domain, Hostdev, HostError, Machine, NotNow
from moorage.domain.ids import InstanceId, VgpuId
from moorage.messages.reports import DesiredClaim, DesiredVgpu

log = structlog.get_logger()


class Custody:
    def __init__(
        self,
        machine: Machine,
        gpus: Gpus,
        notes: Notes,
        surprised: Callable[[], None],
        is_unclaimed: Callable[[InstanceId], bool],
    ) -> None:
        """`surprised` is called when a card turns out not to be as the last discovery had it."""
        self._is_unclaimed = is_unclaimed
        self._hypervisor = machine.hypervisor
        self._offload = machine.offload
        self._gpus = gpus
        self._notes = notes
        self._surprised = surprised
        # Discovery reads several files, which add up only while no vGPU comes or goes.
        self._turn = asyncio.Lock()
        self._warnings: dict[str, str] = {}

    async def discover(self, claims: Collection[DesiredClaim]) -> Discovery:
        found = await self._look(claims)
        if found.dormant:
            # The other cards need not wait for this, which takes seconds.
            for card in found.dormant:
                await self._offload(partial(self._gpus.enable, card))
            found = await self._look(claims)
        self._warn(found)
        return found

    async def claim(self, owner: InstanceId, vgpus: Collection[DesiredVgpu]) -> tuple[Hostdev, ...]:
        """Have each device exist. After a failure, `release` removes those that came to."""
        if not vgpus:
            return ()
        hostdevs = []
        async with self._turn:
            boot_id, domains = await self._this_boot()
            try:
                # The cell has given their room away, and the next survey may come too late.
                for id, holding in self._memory.holdings.items():
                    on_a_card = any(each.card == holding.device.vgpu.card for each in vgpus)
                    if holding.abandoned and on_a_card:
                        await self._remove(id, holding.device, domains)
                for vgpu in vgpus:
                    choose = partial(self._gpus.choose, vgpu, self._memory, domains)
                    device = await self._offload(choose)
                    await self._record(vgpu.id, Holding(device, owner, boot_id))
                    if self._notes.problem:
                        raise NotNow(self._notes.problem)
                    create = partial(self._gpus.create, device, self._memory)
                    hostdevs.append(await self._offload(create))
            except HostError:
                self._surprised()
                raise
        return tuple(hostdevs)

    async def release(self, owner: InstanceId, vgpus: Collection[DesiredVgpu]) -> None:
        """A card that is down does not hold this up."""
        if not vgpus:
            return
        async with self._turn:
            boot_id, domains = await self._this_boot()
            for vgpu in vgpus:
                if holding := self._memory.holdings.get(vgpu.id):
                    device: Device | None = holding.device
                else:
                    device = await self._offload(partial(self._gpus.find, vgpu, self._memory))
                if device is None:
                    continue
                try:
                    await self._remove(vgpu.id, device, domains)
                except CardNotReady as error:
                    log.warning("will remove a vGPU when its card is back", cause=str(error))
                    await self._record(vgpu.id, Holding(device, owner, boot_id, abandoned=True))
                    self._surprised()

    async def _look(self, claims: Collection[DesiredClaim]) -> Discovery:
        async with self._turn:
            boot_id, domains = await self._this_boot()
            defined = {domain.id for domain in domains}
            for id, holding in self._memory.holdings.items():
                # A store that goes back can lose a claim before its host has removed all of it.
                is_orphan = holding.owner not in defined and self._is_unclaimed(holding.owner)
                if holding.abandoned or is_orphan:
                    try:
                        await self._remove(id, holding.device, domains)
                    except HostError as error:
                        log.debug("an abandoned vGPU stays for now", cause=str(error))
            found = await self._offload(partial(self._gpus.discover, self._memory))
            holdings = await self._offload(partial(self._surviving, found))
            for id, device, owner in _recovered(claims, found, holdings, domains):
                holdings[id] = Holding(device, owner, boot_id)
            await self._keep(GpuMemory(found.card_sets, found.traits, holdings))
        ids = {holding.device.handle: id for id, holding in holdings.items()}
        return replace(found, vgpus={ids.get(at, at): vgpu for at, vgpu in found.vgpus.items()})

    def _surviving(self, found: Discovery) -> dict[VgpuId, Holding]:
        return {
            id: holding
            for id, holding in self._memory.holdings.items()
            if holding.device.vgpu.card not in found.seen or self._gpus.may_exist(holding.device)
        }

    async def _remove(self, id: VgpuId, device: Device, domains: Collection[Domain]) -> None:
        await self._offload(partial(self._gpus.remove, device, self._memory, domains))
        await self._record(id, None)

    async def _this_boot(self) -> tuple[str, list[Domain]]:
        """The boot's id and the domains, once the holdings that these void are forgotten."""
        boot_id = (await self._hypervisor.capabilities()).boot_id
        domains = await self._hypervisor.domains()
        # A stranger who runs on one of our functions may have set its type itself.
        users = {address: each.id for each in domains if each.active for address in each.pci}
        holdings = {
            id: each
            for id, each in self._memory.holdings.items()
            if each.boot_id == boot_id and users.get(each.device.handle, each.owner) == each.owner
        }
        self._notes.pages.gpus = replace(self._memory, holdings=holdings)
        return boot_id, domains

    @property
    def _memory(self) -> GpuMemory:
        return self._notes.pages.gpus

    async def _record(self, id: VgpuId, holding: Holding | None) -> None:
        others = {other: each for other, each in self._memory.holdings.items() if other != id}
        holdings = others if holding is None else others | {id: holding}
        await self._keep(replace(self._memory, holdings=holdings))

    async def _keep(self, memory: GpuMemory) -> None:
        self._notes.pages.gpus = memory
        await self._notes.save()

    def _warn(self, found: Discovery) -> None:
        warnings = found.skipped | {
            card.id: card.problem for card, _ in found.cards if card.problem
        }
        for name, cause in warnings.items() - self._warnings.items():
            log.warning("not offered", card=name, cause=cause)
        for name in (self._warnings.keys() - warnings.keys()) & found.seen.keys():
            log.info("offered again", card=name)
        self._warnings = warnings


def _recovered(
    claims: Collection[DesiredClaim],
    found: Discovery,
    holdings: Mapping[VgpuId, Holding],
    domains: Collection[Domain],
) -> Iterator[tuple[VgpuId, Device, InstanceId]]:
    """The owners that lost notes had: an mdev's id tells its own, and a running guest its own."""
    owned = {holding.device.handle for holding in holdings.values()}
    running = {domain.id: domain.pci for domain in domains if domain.active}
    for claim in claims:
        for vgpu in claim.gpus:
            seen = found.seen.get(vgpu.card)
            if seen is None or vgpu.id in holdings:
                continue
            for handle in (vgpu.id, *running.get(claim.instance, ())):
                device = seen.devices.get(handle)
                if device and handle not in owned and serves(device, vgpu):
                    owned.add(handle)
                    yield vgpu.id, device, claim.instance
                    break
