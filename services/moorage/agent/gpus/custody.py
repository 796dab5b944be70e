"""Which claim has which device, in an order that a crash may cut anywhere.

A device's owner is on disk before the device is made, and stays there until the device is seen to
be gone. So a device with no owner is someone else's, and no two claims ever have one handle.
A MIG partition is noted in the same way, and is destroyed whenever it is found without a vGPU.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial

import structlog
from msgspec.structs import replace

from moorage.agent.domains import Domain, Hostdev
from moorage.agent.errors import HostError, NotNow
from moorage.agent.gpus.devices import Gpus, serves
from moorage.agent.gpus.discovery import Discovery, Listing, Look
from moorage.agent.gpus.kind import CardNotReady, Device
from moorage.agent.gpus.memory import GpuMemory, Holding, OwnPartition, Xid
from moorage.agent.gpus.turns import CardTurns
from moorage.agent.notes import Notes
from moorage.agent.ports import Machine
from moorage.domain.ids import CardId, InstanceId, VgpuId, derive_uuid
from moorage.messages.reports import DesiredClaim, DesiredVgpu

log = structlog.get_logger()


class Custody:
    def __init__(
        self,
        machine: Machine,
        gpus: Gpus,
        notes: Notes,
        driver_timeout_s: float,
        surprised: Callable[[], None],
        claims: Callable[[], Collection[DesiredClaim] | None],
    ) -> None:
        """`surprised` is called when a card turns out not to be as the last discovery had it.
        `claims` gives the host's, or None while it must not act on them."""
        self._claims = claims
        self._hypervisor = machine.hypervisor
        self._offload = machine.offload
        self._gpus = gpus
        self._notes = notes
        self._surprised = surprised
        # A look at a card reads several files, which add up only while no vGPU comes or goes.
        self._turns = CardTurns(machine.offload, driver_timeout_s, surprised)
        self._warnings: dict[str, str] = {}

    async def discover(self, claims: Collection[DesiredClaim]) -> Discovery:
        found = await self._discover(claims)
        if found.to_set_up:
            # The other cards need not wait for this, which takes seconds.
            for card in found.to_set_up:
                claimed = [vgpu for each in claims for vgpu in each.gpus if vgpu.card == card]
                with contextlib.suppress(CardNotReady):
                    async with self._turns.of_card(card):
                        attempt = partial(self._gpus.set_up.attempt, card, claimed, self._memory)
                        await self._turns.call(card, attempt)
            found = await self._discover(claims)
        self._warn(found)
        return found

    async def claim(self, owner: InstanceId, vgpus: Collection[DesiredVgpu]) -> tuple[Hostdev, ...]:
        """Have each device exist. After a failure, `release` removes those that came to."""
        if not vgpus:
            return ()
        async with self._turns.of_host():
            boot_id, domains = await self._this_boot()
            try:
                # The cell has given their room away, and the next survey may come too late.
                for id, card in self._abandoned():
                    if any(each.card == card for each in vgpus):
                        await self._remove_abandoned(id, card, domains)
                return tuple([await self._make(each, owner, boot_id, domains) for each in vgpus])
            except HostError:
                self._surprised()
                raise

    async def release(self, owner: InstanceId, vgpus: Collection[DesiredVgpu]) -> None:
        """A card that is down, or hangs, does not hold this up."""
        if not vgpus:
            return
        async with self._turns.of_host():
            boot_id, domains = await self._this_boot()
            for vgpu in vgpus:
                device = None
                try:
                    async with self._turns.of_card(vgpu.card):
                        find = partial(self._gpus.find, vgpu, self._memory)
                        device = self._held(vgpu.id) or await self._turns.call(vgpu.card, find)
                        if device:
                            await self._remove(vgpu.id, device, domains)
                        device = None
                        await self._tidy(vgpu.card)
                except CardNotReady as error:
                    if device := device or self._held(vgpu.id):
                        log.warning("will remove a vGPU when its card is back", cause=str(error))
                        await self._record(vgpu.id, Holding(device, owner, boot_id, abandoned=True))
                        self._surprised()

    async def _make(
        self, vgpu: DesiredVgpu, owner: InstanceId, boot_id: str, domains: Collection[Domain]
    ) -> Hostdev:
        async with self._turns.of_card(vgpu.card):
            card, settings = vgpu.card, self._gpus.settings
            if card not in (*settings.managed_mig, *settings.mixed_sizes):
                return await self._make_one(vgpu, owner, boot_id, domains)
            await self._tidy(card)
            prepare = partial(self._gpus.prepare, vgpu, self._waiting_beside(vgpu), self._memory)
            if (plan := await self._turns.call(card, prepare)) is None:
                return await self._make_one(vgpu, owner, boot_id, domains)
            if plan.start != vgpu.start:
                self._surprised()  # The survey waits for this turn, and then tells the cell.
            if plan.partition_profile is not None:
                await self._partition(
                    vgpu, OwnPartition(card, plan.partition_profile, plan.start, boot_id)
                )
            # In mixed-size mode the driver picks the first free start, so the lower ones are filled
            # for a moment. Being noted as abandoned, those vGPUs go whatever happens next.
            ids = [VgpuId(derive_uuid(vgpu.id, f"stand-in/{n}")) for n in range(plan.stand_ins)]
            for id in ids:
                await self._make_one(replace(vgpu, id=id), owner, boot_id, domains, abandoned=True)
            hostdev = await self._make_one(replace(vgpu, start=plan.start), owner, boot_id, domains)
            for id in ids:
                await self._remove(id, self._memory.holdings[id].device, domains)
            return hostdev

    def _waiting_beside(self, vgpu: DesiredVgpu) -> list[DesiredVgpu]:
        claimed = (each for claim in self._claims() or () if not claim.ended for each in claim.gpus)
        made = {vgpu.id, *self._memory.holdings}
        return [each for each in claimed if each.card == vgpu.card and each.id not in made]

    async def _make_one(
        self,
        vgpu: DesiredVgpu,
        owner: InstanceId,
        boot_id: str,
        domains: Collection[Domain],
        *,
        abandoned: bool = False,
    ) -> Hostdev:
        choose = partial(self._gpus.choose, vgpu, self._memory, domains)
        device = await self._turns.call(vgpu.card, choose)
        await self._record(vgpu.id, Holding(device, owner, boot_id, abandoned))
        if self._notes.problem:
            raise NotNow(self._notes.problem)
        return await self._turns.call(vgpu.card, partial(self._gpus.create, device, self._memory))

    async def _partition(self, vgpu: DesiredVgpu, own: OwnPartition) -> None:
        await self._keep(replace(self._memory, partitions=(*self._memory.partitions, own)))
        if self._notes.problem:
            raise NotNow(self._notes.problem)
        create = partial(self._gpus.create_partition, vgpu, own, self._memory)
        await self._turns.call(vgpu.card, create)

    async def _tidy(self, card: CardId) -> None:
        if any(each.card == card for each in self._memory.partitions):
            self._forget(await self._turns.call(card, partial(self._gpus.tidy, card, self._memory)))
            await self._notes.save()

    def _forget(self, gone: Collection[OwnPartition]) -> None:
        """By identity, since an equal partition may have been noted again meanwhile."""
        left = (each for each in self._memory.partitions if all(each is not it for it in gone))
        self._notes.pages.gpus = replace(self._memory, partitions=tuple(left))

    async def _discover(self, claims: Collection[DesiredClaim]) -> Discovery:
        async with self._turns.of_host():
            boot_id, domains = await self._this_boot()
            self._abandon_orphans(domains)
            for id, card in self._abandoned():
                try:
                    await self._remove_abandoned(id, card, domains)
                except HostError as error:
                    log.debug("an abandoned vGPU stays for now", cause=str(error))
            listing = await self._offload(self._gpus.list_cards)
            looks = await self._look_at(listing)
            found = await self._offload(partial(self._gpus.sum_up, listing, looks, self._memory))
            # While a slow card was waited for, the others' holdings may have come and gone.
            kept = {id: each for look in looks.values() for id, each in look.kept.items()}
            gone = {id: each for look in looks.values() for id, each in look.gone.items()}
            holdings = {
                id: each for id, each in self._memory.holdings.items() if each is not gone.get(id)
            }
            for id, device, owner in _recovered(claims, found, kept | holdings, domains):
                holdings[id] = Holding(device, owner, boot_id)
            self._forget([each for look in looks.values() for each in look.gone_partitions])
            heard = {id: Xid(each.xid, boot_id) for id, each in looks.items() if each.xid}
            xids = {id: x for id, x in (self._memory.xids | heard).items() if id in found.traits}
            partitions = self._memory.partitions
            await self._keep(GpuMemory(found.card_sets, found.traits, holdings, partitions, xids))
        ids = {holding.device.handle: id for id, holding in (kept | holdings).items()}
        return replace(found, vgpus={ids.get(at, at): vgpu for at, vgpu in found.vgpus.items()})

    async def _look_at(self, listing: Listing) -> dict[CardId, Look]:
        """All cards at once, so that however many hang, they are waited for only once."""
        calls, looks = [], dict.fromkeys(listing.cards, Look(cause=self._turns.problem))
        for card in listing.cards:
            with contextlib.suppress(CardNotReady):
                async with self._turns.of_card(card):
                    look = partial(self._gpus.look, card, listing, self._memory)
                    calls.append(self._turns.submit(card, look))
        for call in calls:
            with contextlib.suppress(CardNotReady):
                looks[call.card] = await self._turns.result(call)
        return looks

    def _held(self, id: VgpuId) -> Device | None:
        holding = self._memory.holdings.get(id)
        return holding.device if holding else None

    def _abandon_orphans(self, domains: Collection[Domain]) -> None:
        """A store that goes back can lose a claim before its host has removed all of it."""
        if (claims := self._claims()) is None:
            return
        wanted = {*(domain.id for domain in domains), *(claim.instance for claim in claims)}
        orphans = {
            id: replace(each, abandoned=True)
            for id, each in self._memory.holdings.items()
            if not (each.abandoned or each.owner in wanted)
        }
        self._notes.pages.gpus = replace(
            self._memory, holdings={**self._memory.holdings, **orphans}
        )

    def _abandoned(self) -> list[tuple[VgpuId, CardId]]:
        holdings = self._memory.holdings.items()
        return [(id, each.device.vgpu.card) for id, each in holdings if each.abandoned]

    async def _remove_abandoned(
        self, id: VgpuId, card: CardId, domains: Collection[Domain]
    ) -> None:
        async with self._turns.of_card(card):
            # The turn before may have removed it, and given its function to another vGPU.
            if (holding := self._memory.holdings.get(id)) and holding.abandoned:
                await self._remove(id, holding.device, domains)

    async def _remove(self, id: VgpuId, device: Device, domains: Collection[Domain]) -> None:
        remove = partial(self._gpus.remove, device, self._memory, domains)
        await self._turns.call(device.vgpu.card, remove)
        await self._record(id, None)

    async def _this_boot(self) -> tuple[str, list[Domain]]:
        """The boot's id and the domains, once the holdings that these void are forgotten."""
        capabilities = await self._hypervisor.capabilities()
        self._gpus.note_libvirt(capabilities.attributes.get("libvirt.version", ""))
        boot_id = capabilities.boot_id
        domains = await self._hypervisor.domains()
        # A stranger who runs on one of our functions may have set its type itself.
        users = {address: each.id for each in domains if each.active for address in each.pci}
        holdings = {
            id: each
            for id, each in self._memory.holdings.items()
            if each.boot_id == boot_id and users.get(each.device.handle, each.owner) == each.owner
        }
        self._notes.pages.gpus = replace(
            self._memory,
            holdings=holdings,
            partitions=tuple(each for each in self._memory.partitions if each.boot_id == boot_id),
            xids={id: each for id, each in self._memory.xids.items() if each.boot_id == boot_id},
        )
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
