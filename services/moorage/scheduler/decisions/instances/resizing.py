"""Resizing an instance where it is, or by a move if it outgrows its host."""

from collections.abc import Iterator

from moorage.domain.errors import Conflict, Invalid, NoCapacity, Undecided
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.specs import Shape
from moorage.domain.limits import require_cpus, require_memory_to_boot, require_size
from moorage.domain.sizes import show_mib
from moorage.messages import events as e
from moorage.messages.commands import ResizeInstance
from moorage.planning.batch import plan
from moorage.planning.fits import Fit, NoFit
from moorage.planning.gpus.profiles import resolve_gpus
from moorage.planning.trial import Need, Placement
from moorage.scheduler.decisions.instances.grace import require_grace_honoured
from moorage.scheduler.decisions.moving.moves import (
    begin_move,
    plan_move,
    require_no_failed_disk,
    require_settled,
)
from moorage.scheduler.decisions.placing.changed_hosts import (
    require_disks,
    require_startable,
    require_tpm_state,
)
from moorage.scheduler.decisions.placing.placing_again import restart_in_place
from moorage.scheduler.decisions.placing.released import require_possible
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.draft import drafting, try_events
from moorage.state.sharing.queue import queue_of
from moorage.state.sharing.quotas import has_quota, require_quota, to_grow


def resize(cell: Cell, command: ResizeInstance, context: Context) -> Iterator[e.Event]:
    instance = cell.instance(command.name, command.project)
    old = instance.spec.shape
    shape = _new_shape(cell, instance, command)
    if instance.has_boot_disk and shape.memory_mib < old.memory_mib and not context.was_accepted:
        require_memory_to_boot(shape.memory_mib, instance.name)
    resized = e.InstanceResized(instance.id, instance.name, shape)
    if not (instance.claims or instance.deleting):
        yield resized
        if instance.waiting:
            gang = queue_of(cell).gangs[instance.waiting.gang]
            require_possible(cell, gang.members, context)
        return
    claim = require_settled(cell, instance)
    if shape == old:
        yield resized
        return
    if command.unless_running and instance.order.action != "stop" and instance.phase != "failed":
        raise Conflict(f"{instance.name} has been started, and a resize would restart it")
    if has_quota(cell, instance.spec.project):
        require_quota(cell, to_grow(cell, instance, shape))
    require_no_failed_disk(cell, instance, "resize")
    require_tpm_state(cell, instance, claim, "resize")
    require_grace_honoured(cell, claim.host, command.grace_s)
    # The new claim may have what the old one holds, since their host removes that first.
    with drafting(cell):
        try_events(cell, [resized, e.ClaimReleased(instance.id, claim.epoch)], context)
        need = Need(
            spec=cell.instances[instance.id].spec, host=claim.host, machine=instance.machine
        )
        here = plan(cell, need, context.policy, name=instance.name)
        if isinstance(here, NoFit) and _gives_back(cell, claim, shape, here):
            here = Fit([Placement(claim.host, claim.gpus, None, ())], kept=0)
        why_not_here = here.nearest_miss() if isinstance(here, NoFit) else ""
    if isinstance(here, Fit):
        if command.grace_s and instance.spec.preemptible:
            raise Conflict(
                f"{instance.name} is preemptible, and others may be waiting for its room, so it "
                "gets its host's grace period; leave out --grace, or stop it before you resize it"
            )
        yield resized
        yield from restart_in_place(instance, claim, here.placements[0], command.grace_s)
        if instance.order.action != "stop":
            require_startable(cell, cell.instances[instance.id])
        return
    require_disks(cell, instance, "move")
    elsewhere = plan_move(cell, instance, claim, context, shape=shape)
    if isinstance(elsewhere, NoFit):
        refusal = elsewhere.refusal()
        kind = Undecided if here.bound or elsewhere.bound else NoCapacity
        raise kind(f"{refusal.message}\n  where it is now: {why_not_here}", **refusal.detail)
    yield begin_move(
        cell, instance, elsewhere.placements[0], shape, live=False, grace_s=command.grace_s
    )


def _new_shape(cell: Cell, instance: Instance, command: ResizeInstance) -> Shape:
    old = instance.spec.shape
    vcpus = command.vcpus or old.vcpus + (command.add_vcpus or 0)
    memory_mib = command.memory_mib or old.memory_mib + (command.add_memory_mib or 0)
    if command.add_vcpus or command.add_memory_mib:
        instance.require_unmoving()  # The move may be a resize, whose size is the one to add to.
        if vcpus < 1 or memory_mib < 1:
            has = (
                f"{old.vcpus} vCPU{'s' * (old.vcpus > 1)}"
                if vcpus < 1
                else show_mib(old.memory_mib)
            )
            raise Invalid(f"{instance.name} has {has}, and would be left with none; take less away")
        require_cpus(vcpus, "the sum of the vCPUs")
        require_size(memory_mib, "the sum of the memory")
    gpus = old.gpus if command.gpus is None else resolve_gpus(cell, command.gpus)
    return Shape(vcpus, memory_mib, gpus, command.gpu_policy or old.gpu_policy)


def _gives_back(cell: Cell, claim: Claim, shape: Shape, no_fit: NoFit) -> bool:
    """An instance may shrink where it is, even on a host that has become too small for all. But
    its vGPUs are made anew, so on a sick card it would stop, and not come back."""
    host = cell.hosts[claim.host]
    if host.inventory.sick_cards(vgpu.card for vgpu in claim.gpus):
        return False
    return shape.is_within(claim.shape) and no_fit.trial.is_open(host)
