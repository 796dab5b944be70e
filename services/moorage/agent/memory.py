"""What a host can tell a ledger that was restored from an older export."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorage.agent.ports import Domain
from moorage.domain.cards import Vgpu
from moorage.domain.instances import Order
from moorage.domain.restores import HeldClaim, HeldVolume, HostMemory, LastDesired, SeenDomain
from moorage.domain.slots import Disk
from moorage.messages.reports import Desired, DesiredClaim, DesiredVolume


def gist_of(desired: Desired) -> LastDesired:
    claims, volumes = map(_claim, desired.claims), map(_volume, desired.volumes)
    return LastDesired(desired.ledger, desired.generation, tuple(claims), tuple(volumes))


def host_memory_of(memory: LastDesired, domains: Iterable[Domain]) -> HostMemory:
    seen = (
        SeenDomain(each.id, each.name, each.active, tuple(sorted(each.disks.values())))
        for each in sorted(domains, key=lambda each: each.id)
    )
    return HostMemory(memory, tuple(seen))


def _claim(claim: DesiredClaim) -> HeldClaim:
    return HeldClaim(
        instance=claim.instance,
        epoch=claim.epoch,
        vcpus=claim.vcpus,
        memory_mib=claim.memory_mib,
        gpus=tuple(Vgpu(gpu.card, gpu.profile, gpu.size) for gpu in claim.gpus),
        disks=tuple(
            Disk(disk.volume.id, disk.slot, disk.boot, detaching=disk.detaching)
            for disk in claim.disks
        ),
        order=_order_without_its_move(claim),
        status=replace(claim.status, handover=None, holdup=None),
        ended=claim.ended,
        standby=claim.standby,
        deleting=claim.deleting,
        generation=claim.generation,
    )


def _order_without_its_move(claim: DesiredClaim) -> Order:
    """Resuming ends a move. A guest that its source has stopped for it is then to run again."""
    is_leaving = claim.move and claim.move.task != "starting" and not claim.standby
    return claim.order.then("start") if is_leaving and claim.order.action != "stop" else claim.order


def _volume(volume: DesiredVolume) -> HeldVolume:
    return HeldVolume(
        id=volume.id,
        name=volume.name,
        pool=volume.pool,
        size_mib=volume.size_mib,
        image=volume.image,
        parameters=volume.parameters,
        instance=volume.instance,
        deleting=volume.deleting,
        stored=volume.status.stored,
        generation=volume.generation,
    )
