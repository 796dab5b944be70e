"""Building a guest's domain and vGPUs from its claim, and taking them away again."""

import contextlib
from collections.abc import Awaitable, Callable

import structlog
from msgspec.structs import replace

from moorage.agent.domains import Domain, DomainDisk, DomainNic, DomainSpec, GuestFiles, SeedFacts
from moorage.agent.errors import (
    GuestFilesMissing,
    HostError,
    NotNow,
    PoolUnreachable,
    VolumeMissing,
)
from moorage.agent.gpus.custody import Custody
from moorage.agent.guests.media import Drives
from moorage.agent.notes import Notes
from moorage.agent.ports import Machine
from moorage.agent.volumes.leftovers import Leftovers
from moorage.domain.guests.claims import ClaimStatus
from moorage.domain.ids import InstanceId, VolumeId
from moorage.domain.storage.volumes import is_shared
from moorage.messages.reports import CloudInit, DesiredClaim, DesiredDisk

log = structlog.get_logger()


class Devices:
    def __init__(
        self,
        machine: Machine,
        gpus: Custody,
        notes: Notes,
        leftovers: Leftovers,
        missed: Callable[[VolumeId], None],
        fetch_cloud_init: Callable[[InstanceId], Awaitable[CloudInit]],
        drives: Drives,
    ) -> None:
        """`missed` is called with a volume that turns out not to be there."""
        self.drives = drives
        self._hypervisor = machine.hypervisor
        self._storage = machine.storage
        self._gpus = gpus
        self._notes = notes
        self._leftovers = leftovers
        self._missed = missed
        self._fetch_cloud_init = fetch_cloud_init

    async def build(self, claim: DesiredClaim) -> None:
        """Every start builds all of its devices from the claim, whatever was there before."""
        await self._hypervisor.define(await self.gather(claim))

    async def gather(self, claim: DesiredClaim) -> DomainSpec:
        """Raises `Unfinished` while a medium is being fetched."""
        media = self.drives.paths(claim)
        disks = [disk for disk in claim.disks if not disk.detaching]
        cloud_init = await self._cloud_init_to_write(claim)
        return DomainSpec(
            id=claim.instance,
            name=claim.name,
            vcpus=claim.vcpus,
            memory_mib=claim.memory_mib,
            machine=claim.machine,
            platform=claim.platform,
            disks=tuple([await self._open(disk) for disk in disks]),
            files=await self._ensure_guest_files(claim, cloud_init),
            nics=tuple(DomainNic(nic.network, nic.mac) for nic in claim.nics),
            vgpus=await self._gpus.claim(claim.instance, claim.gpus),
            media=media,
        )

    async def _cloud_init_to_write(self, claim: DesiredClaim) -> CloudInit | None:
        if not claim.cloud_init:
            # An empty one also takes the place of one whose user data was taken away.
            has_one = claim.seed_id and await self._storage.has_seed(claim.instance)
            return CloudInit() if claim.platform.full_seed or has_one else None
        if await self._storage.has_seed(claim.instance, claim.seed_id):
            return None
        return await self._fetch_cloud_init(claim.instance)

    async def rehome_guest_files(self, claim: DesiredClaim) -> GuestFiles:
        """Put a stopped guest's UEFI variables and TPM state beside the disk that boots now."""
        return await self._ensure_guest_files(claim, None)

    async def rescue_guest_files(self, claim: DesiredClaim) -> GuestFiles | None:
        """The same, as far as the guest's disks are there. None if its files are not found: blank
        ones would hide them, once their pool is back or another host has put them back."""
        with contextlib.suppress(VolumeMissing, PoolUnreachable):
            return await self._find_guest_files(claim)
        present = []
        for disk in claim.disks:
            with contextlib.suppress(VolumeMissing, PoolUnreachable):
                if disk.volume.status.stored:
                    await self._storage.open(disk.volume)
                    present.append(disk)
        return await self._find_guest_files(replace(claim, disks=tuple(present)))

    async def _find_guest_files(self, claim: DesiredClaim) -> GuestFiles | None:
        with contextlib.suppress(GuestFilesMissing):
            return await self._ensure_guest_files(claim, None, must_exist=True)
        return None

    async def discard_blank_files(self, claim: DesiredClaim) -> None:
        """The guest never arrived, and the folder that was made for it would pass for its own."""
        await self._storage.remove_guest_files(claim.instance)

    async def _ensure_guest_files(
        self, claim: DesiredClaim, cloud_init: CloudInit | None, *, must_exist: bool = False
    ) -> GuestFiles:
        # UEFI variables can be made again. With a blank TPM, an encrypted disk stays locked.
        # The target of a live move gets the state from QEMU.
        is_expected = claim.has_tpm_state and not claim.standby
        has_tpm_state = is_expected or (claim.platform.tpm and self._has_run(claim))
        made = [disk for disk in claim.disks if disk.volume.status.stored]
        return await self._storage.ensure_guest_files(
            claim.instance,
            claim.name,
            disks=tuple(disk.volume for disk in made),
            boot=next((disk.volume for disk in made if disk.boot), None),
            cloud_init=cloud_init,
            facts=_seed_facts(claim),
            must_exist=must_exist or has_tpm_state,
        )

    def _has_run(self, claim: DesiredClaim) -> bool:
        run = self._notes.pages.runs.get(claim.instance)
        is_noted = run is not None and run.epoch == claim.epoch and run.has_run
        return is_noted or claim.status.shows_a_run

    async def with_seed_noted(self, claim: DesiredClaim, status: ClaimStatus) -> ClaimStatus:
        """Whether the guest runs, or last ran, with an empty seed in place of its own."""
        is_empty = claim.status.has_empty_seed
        if claim.cloud_init and status.state == "running":
            with contextlib.suppress(HostError, NotNow):
                is_empty = await self._storage.read_seed(claim.instance) == CloudInit()
        return replace(status, has_empty_seed=is_empty)

    async def match_disks(self, claim: DesiredClaim, domain: Domain) -> dict[int, str]:
        """Plug and unplug the disks of an active domain, and return what the machine refused."""
        refusals, wanted = {}, {disk.slot: disk for disk in claim.disks if not disk.detaching}
        # A start that lands late may bring back a disk that the claim no longer has.
        for slot in sorted(wanted.keys() ^ domain.disks.keys()):
            try:
                if slot in wanted:
                    await self._hypervisor.plug_disk(claim.instance, await self._open(wanted[slot]))
                    log.info("plugged a disk", slot=slot)
                else:
                    await self._hypervisor.unplug_disk(claim.instance, slot)
            except HostError as error:
                refusals[slot] = str(error)
        return refusals

    async def remove(self, claim: DesiredClaim) -> None:
        """The domain is not active. A move's copies go; volumes have tombstones of their own."""
        if claim.cloud_init and not claim.deleting and await self._storage.has_seed(claim.instance):
            # The seed may be the last copy. A cell that lacks what it is asked for takes it back.
            with contextlib.suppress(HostError):
                await self._fetch_cloud_init(claim.instance)
        self.drives.forget(claim.instance)
        await self._hypervisor.undefine(claim.instance)
        await self._gpus.release(claim.instance, claim.gpus)
        for copy in claim.copies:
            await self._leftovers.delete(copy)
        if not claim.succeeded:
            claim = self._with_implied_boot_disk(claim)
        made = (d.volume for d in claim.disks if d.boot and d.volume.status.stored)
        home = None if claim.deleting else next(made, None)
        if home:
            await self.rescue_guest_files(claim)
        # A TPM's state cannot be made again, and the instance may outlive the disk.
        goes_with_disk = not (claim.succeeded or claim.platform.tpm)
        self._leftovers.park(claim.instance, home if goes_with_disk else None)
        # A block device has no room beside it, so what belongs with one stays on the host.
        keeps = home is not None or claim.succeeded
        await self._storage.remove_guest_files(claim.instance, only_seed=keeps)

    async def _open(self, disk: DesiredDisk) -> DomainDisk:
        try:
            source = await self._storage.open(disk.volume)
        except (VolumeMissing, PoolUnreachable):
            self._missed(disk.volume.id)
            raise
        return DomainDisk(source, disk.slot, disk.volume.serial, disk.boot)

    def _with_implied_boot_disk(self, claim: DesiredClaim) -> DesiredClaim:
        """With no boot disk, the firmware boots from the first. Its variables wait beside that disk
        while no host has the instance, and the next start finds them there."""
        staying = [disk for disk in claim.disks if not disk.detaching]
        if claim.platform.firmware != "uefi" or any(disk.boot for disk in staying):
            return claim
        # For a shared pool that is away they would wait on this host, where no other finds them.
        homes = (
            disk
            for disk in staying
            if not (is_shared(disk.volume.pool) and self._leftovers.lacks_pool_of(disk.volume))
        )
        if (first := min(homes, key=lambda disk: disk.slot, default=None)) is None:
            return claim
        disks = tuple(replace(disk, boot=disk is first) for disk in claim.disks)
        return replace(claim, disks=disks)


def _seed_facts(claim: DesiredClaim) -> SeedFacts:
    # Windows asks for an address on each NIC by itself.
    is_needless = claim.platform.os == "windows" and not any(nic.address for nic in claim.nics)
    lists_nics = claim.platform.full_seed and not is_needless
    is_clone = any(d.boot and d.volume.image and d.volume.image.volume for d in claim.disks)
    return SeedFacts(
        claim.seed_id, claim.nics if lists_nics else (), is_clone and claim.platform.os == "linux"
    )
