"""What events do to a paused cell, until it is resumed."""

from datetime import datetime, timedelta
from itertools import groupby
from typing import assert_never

from msgspec.structs import replace

from moorage.domain.gpus.cards import profile_key
from moorage.domain.guests.claims import Claim, Order
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import ClaimRole, Phase, Trigger
from moorage.domain.guests.specs import GpuRequest, Shape
from moorage.domain.ids import HostName
from moorage.domain.projects import name_from_host, split_name
from moorage.domain.restores import HeldClaim, Restore
from moorage.domain.storage.volumes import Volume, VolumeRules, VolumeStatus, unseen_pool
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.fold.instances import has_its_disks, having_run, seen_running, store
from moorage.state.fold.stamp import Stamp


def apply(cell: Cell, event: e.RestoreEvent, stamp: Stamp) -> None:
    match event:
        case e.CellRestored() | e.CellWentBack():
            _forget_memories(cell)
            _tell_every_host(cell)
            _set_clocks_back(cell, stamp.time)
        case e.HostMemoryReported(host, memory):
            earlier = cell.host_memories.get(host) if memory.page > 1 else None
            cell.host_memories.put(host, earlier.joined(memory) if earlier else memory)
        case e.VolumeFound():
            _find_volume(cell, event, stamp)
        case e.VolumeFreed(id):
            cell.volumes.put(id, replace(cell.volumes[id], stranger=None))
        case e.InstanceAdopted():
            _adopt(cell, event, stamp)
        case e.InstanceRenamed(id, name):
            renamed = replace(cell.instances[id], name=name)
            store(cell, renamed, renamed.claims, event, stamp)
        case e.InstanceFound():
            _find_instance(cell, event, stamp)
        case e.CellResumed():
            _tell_every_host(cell)
            for name in sorted(cell.hosts_draining):
                cell.hosts.put(name, replace(cell.hosts[name], draining=0))
            _end_overtaken_maintenance(cell)
            # Any of them may have run since the export.
            for instance in [each for each in cell.instances.values() if each.pristine]:
                cell.instances.put(instance.id, replace(instance, pristine=False))
            _note_unheard_runs(cell)
            _spare_unheard_copies(cell)
        case _:
            assert_never(event)


def _set_clocks_back(cell: Cell, now: datetime) -> None:
    """A restore sets the time right. If it had run ahead, nothing waits for the difference."""
    for before in list(cell.instances.values()):
        instance, waiting, tenure = before, before.waiting, before.tenure
        if instance.lease_ends and (lease_s := instance.spec.lease_s):
            ends = min(instance.lease_ends, now + timedelta(seconds=lease_s))
            instance = replace(instance, lease_ends=ends)
        if waiting and waiting.since > now:
            instance = replace(instance, waiting=replace(waiting, since=now))
        if tenure and tenure.since > now:
            instance = replace(instance, tenure=replace(tenure, since=now))
        if instance.started_at and instance.started_at > now:
            instance = replace(instance, started_at=now)
        if instance != before:
            cell.instances.put(instance.id, instance)


def _end_overtaken_maintenance(cell: Cell) -> None:
    """A guest that is to run there shows that lost records may have ended it."""
    for name in sorted(cell.hosts_maintained):
        if any(each.order.action != "stop" for each, _ in cell.claims_on(name)):
            cell.hosts.put(name, replace(cell.hosts[name], maintenance=None))


def _note_unheard_runs(cell: Cell) -> None:
    """A host that remembers its claims will say which have run. For the others, nobody can."""
    memories = dict(cell.host_memories.items())
    is_nothing_lost = all(each.is_in_ledger for each in memories.values())
    for instance in [each for each in cell.instances.values() if not each.ran_in_epoch]:
        if claim := instance.claim:
            may_have_run = claim.host not in memories or cell.is_unheard(claim.host)
        else:
            may_have_run = not is_nothing_lost and has_its_disks(cell, instance)
        if may_have_run:
            cell.instances.put(instance.id, having_run(instance, instance.last_epoch))


def _spare_unheard_copies(cell: Cell) -> None:
    """A tombstone deletes the copies of a move that was given up. In the lost records that move
    may have finished, and made them the only ones."""
    for key, stale in list(cell.stale.items()):
        (claim,) = stale.claims
        if claim.copies and cell.is_unheard(claim.host):
            cell.stale.put(key, replace(stale, claims=(replace(claim, copies=()),)))


def begin(cell: Cell, event: e.CellRestored | e.CellWentBack, stamp: Stamp) -> None:
    """The part that is no row of a table, and that no draft therefore has."""
    time = stamp.time
    if cell.restore:  # An agent of release 1 follows only a later restore than its last.
        time = max(time, cell.restore.time + timedelta.resolution)
    if cell.restore and cell.is_paused:  # The hosts have never worked for the exported ledger.
        cell.restore = replace(cell.restore, time=time)
    else:
        seq = cell.seq if isinstance(event, e.CellRestored) else 0
        cell.restore = Restore(origin=cell.origin, time=time, exported=cell.ledger, seq=seq)
    cell.former_ledgers[cell.ledger] = 0
    cell.ledger, cell.is_paused = event.ledger, True


def end(cell: Cell, event: e.CellResumed, stamp: Stamp) -> None:
    left = [ledger for ledger, resumed in cell.former_ledgers.items() if not resumed]
    remembered = [each.memory.ledger for each in cell.host_memories.values() if each.memory.ledger]
    cell.former_ledgers |= dict.fromkeys(left + remembered, stamp.seq)
    cell.is_paused = False
    _forget_memories(cell)


def _forget_memories(cell: Cell) -> None:
    for name, _ in list(cell.host_memories.items()):
        cell.host_memories.put(name, None)


def _tell_every_host(cell: Cell) -> None:
    for host in list(cell.hosts.values()):
        cell.hosts.put(host.name, host)  # A new generation, so that its agent hears of it.


def _find_volume(cell: Cell, event: e.VolumeFound, stamp: Stamp) -> None:
    held, known = event.held, cell.volumes.get(event.volume)
    if held.pool not in cell.pools:  # Its host is without it at present.
        cell.pools.put(held.pool, unseen_pool(held.pool))
    project, name = split_name(name_from_host(held.name))
    volume = Volume(
        id=event.volume,
        name=name,
        project=project,
        pool=held.pool,
        host=event.host,
        size_mib=held.size_mib,
        image=held.image,
        booted_as=known.booted_as if known else None,
        parameters=held.parameters,
        rules=known.rules if known else VolumeRules(),
        status=VolumeStatus(held.stored),
        deleting=held.deleting,
        stranger=event.stranger,
        own_serial=held.own_serial,
        set_aside_by=held.set_aside_by,
        is_snapshot=held.snapshot is not None,
        request_id=stamp.request_id,
        generation=stamp.seq,
    )
    cell.volumes.put(volume.id, volume)
    if held.snapshot:
        cell.snapshots.put(volume.id, held.snapshot)


def _adopt(cell: Cell, event: e.InstanceAdopted, stamp: Stamp) -> None:
    described = event.description
    instance = Instance(
        id=event.instance,
        name=described.name,
        phase=Phase.STOPPED,
        spec=described.spec,
        machine=described.machine,
        macs=described.macs,
        addresses=described.addresses,
        seed_id=described.seed_id,
        disks=(),
        order=Order(0, "stop"),
        claims=(),
        last_epoch=0,
        pristine=False,
        request_id=stamp.request_id,
        created_at=described.created_at,
    )
    cell.instances.put(instance.id, instance)


def _find_instance(cell: Cell, event: e.InstanceFound, stamp: Stamp) -> None:
    instance = cell.instances[event.instance]
    kept = [claim for claim in instance.claims if claim.epoch == event.kept]
    # One that is being released or deleted may run until its host has heard so.
    ending = (claim.host for claim in instance.claims if claim.role is ClaimRole.ENDED)
    home = kept[0].host if kept else event.host or next(ending, None)

    def role_on(host: HostName) -> ClaimRole:
        return ClaimRole.ENDED if host == home else ClaimRole.DISCARDED

    claims = [
        claim if claim in kept else replace(claim, role=role_on(claim.host), copies=())
        for claim in instance.claims
        if claim in kept or claim.epoch in event.ended
    ]
    claims += (_claim(instance, host, held, role_on(host)) for host, held in event.leftovers)
    if instance.lease_is_over and event.held and not event.held.ended:
        # It was renewed in the lost records, which alone said until when.
        instance = replace(instance, lease_ends=None, lease_is_over=False)
    if event.held and event.held.status.shows_a_run:
        instance = seen_running(instance, event.held.epoch, stamp.time)
    elif event.last_epoch > instance.last_epoch:  # Claims have ended in the lost records.
        instance = having_run(instance, event.last_epoch - 1)
    instance = replace(
        instance,
        last_epoch=event.last_epoch,
        move=None,
        failed_moves=(),
        failures=(),
        gave_up_because=None,
        is_suspended=instance.is_suspended
        and (event.held.order == instance.order if event.held else bool(kept)),
    )
    triggers = [Trigger.MOVE_ENDS, Trigger.STARTS_OVER]
    if event.host and (held := event.held):
        triggers += [Trigger.DELETE] * held.deleting
        spec = replace(instance.spec, shape=_shape(instance, held))
        instance = replace(instance, spec=spec, disks=held.disks, order=held.order)
        if instance.unmade:  # It left the queue in the lost records.
            newest = cell.hosts[event.host].inventory.machines[:1]
            machine = held.description.machine if held.description else "".join(newest)
            instance = replace(instance, machine=machine, unmade=None)
        if held.deleting or not (held.ended and held.order.action == "stop"):
            instance = replace(instance, waiting=None, reservation=None)
        role = ClaimRole.ENDED if held.ended else ClaimRole.ACTIVE
        claims.append(_claim(instance, event.host, held, role))
    elif event.kept is None:
        instance = replace(instance, order=instance.order.then("stop", force=True))
    store(cell, instance, claims, event, stamp, *triggers)


def _claim(instance: Instance, host: HostName, held: HeldClaim, role: ClaimRole) -> Claim:
    return Claim(
        epoch=held.epoch,
        host=host,
        shape=_shape(instance, held),
        gpus=held.gpus,
        role=role,
        status=held.status,
        generation=0,
    )


def _shape(instance: Instance, held: HeldClaim) -> Shape:
    shape, profiles = instance.spec.shape, [gpu.profile for gpu in held.gpus]
    gpus = shape.gpus
    if list(map(profile_key, profiles)) != list(map(profile_key, shape.profiles)):
        gpus = tuple(GpuRequest(profile, len(list(run))) for profile, run in groupby(profiles))
    return Shape(held.vcpus, held.memory_mib, gpus, held.gpu_policy or shape.gpu_policy)
