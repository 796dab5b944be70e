"""What events do to a restored cell, until it is resumed."""

from itertools import groupby
from typing import assert_never

from msgspec.structs import replace

from moorage.domain.cards import profile_key
from moorage.domain.instances import Claim, GpuRequest, Instance, Shape
from moorage.domain.lifecycle import ClaimRole, Trigger
from moorage.domain.restores import HeldClaim, Restore
from moorage.domain.volumes import Volume, VolumeRules, VolumeStatus
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.fold.instances import store
from moorage.state.fold.stamp import Stamp


def apply(cell: Cell, event: e.RestoreEvent, stamp: Stamp) -> None:
    match event:
        case e.CellRestored():
            _start_afresh(cell)
        case e.HostMemoryReported(host, memory):
            cell.host_memories.put(host, memory)
        case e.VolumeFound():
            _find_volume(cell, event, stamp)
        case e.VolumeFreed(id):
            cell.volumes.put(id, replace(cell.volumes[id], stranger=None))
        case e.InstanceFound():
            _find_instance(cell, event, stamp)
        case e.CellResumed():
            _start_afresh(cell)
            for name in sorted(cell.hosts_draining):
                cell.hosts.put(name, replace(cell.hosts[name], draining=0))
            # Any of them may have run since the export.
            for instance in [each for each in cell.instances.values() if each.pristine]:
                cell.instances.put(instance.id, replace(instance, pristine=False))
        case _:
            assert_never(event)


def begin(cell: Cell, event: e.CellRestored, stamp: Stamp) -> None:
    """The part that is no row of a table, and that no draft therefore has."""
    if cell.restore and cell.is_paused:  # The hosts have never worked for the exported ledger.
        cell.restore = replace(cell.restore, time=stamp.time)
    else:
        origin = cell.restore.origin if cell.restore else cell.ledger
        cell.restore = Restore(origin=origin, time=stamp.time, exported=cell.ledger, seq=cell.seq)
    cell.ledger, cell.is_paused = event.ledger, True


def _start_afresh(cell: Cell) -> None:
    for host in list(cell.hosts.values()):
        cell.host_memories.put(host.name, None)
        cell.hosts.put(host.name, host)  # A new generation, so that its agent hears of it.


def _find_volume(cell: Cell, event: e.VolumeFound, stamp: Stamp) -> None:
    held, known = event.held, cell.volumes.get(event.volume)
    volume = Volume(
        id=event.volume,
        name=held.name,
        pool=held.pool,
        host=event.host,
        size_mib=held.size_mib,
        image=held.image,
        parameters=held.parameters,
        rules=known.rules if known else VolumeRules(),
        status=VolumeStatus(held.stored),
        deleting=held.deleting,
        stranger=event.stranger,
        request_id=stamp.request_id,
        generation=stamp.seq,
    )
    cell.volumes.put(volume.id, volume)


def _find_instance(cell: Cell, event: e.InstanceFound, stamp: Stamp) -> None:
    instance = cell.instances[event.instance]
    claims = [
        claim if claim.epoch == event.kept else replace(claim, role=ClaimRole.DISCARDED, copies=())
        for claim in instance.claims
        if claim.epoch == event.kept or claim.epoch in event.ended
    ]
    instance = replace(
        instance,
        last_epoch=event.last_epoch,
        move=None,
        failed_moves=(),
        failures=(),
        gave_up_because=None,
    )
    triggers = [Trigger.MOVE_ENDS, Trigger.STARTS_OVER]
    if event.host and (held := event.held):
        triggers += [Trigger.DELETE] * held.deleting
        instance = _as_held(instance, held)
        claim = Claim(
            epoch=held.epoch,
            host=event.host,
            shape=instance.spec.shape,
            gpus=held.gpus,
            role=ClaimRole.ENDED if held.ended else ClaimRole.ACTIVE,
            status=held.status,
            generation=stamp.seq,
        )
        claims.append(claim)
    elif event.kept is None:
        instance = replace(instance, order=instance.order.then("stop", force=True))
    store(cell, instance, claims, event, stamp, *triggers)


def _as_held(instance: Instance, held: HeldClaim) -> Instance:
    shape, profiles = instance.spec.shape, [gpu.profile for gpu in held.gpus]
    gpus, policy = shape.gpus, shape.gpu_policy
    if list(map(profile_key, profiles)) != list(map(profile_key, shape.profiles)):
        gpus = tuple(GpuRequest(profile, len(list(run))) for profile, run in groupby(profiles))
    return replace(
        instance,
        spec=replace(instance.spec, shape=Shape(held.vcpus, held.memory_mib, gpus, policy)),
        disks=held.disks,
        order=held.order,
    )
