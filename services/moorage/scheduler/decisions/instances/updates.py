"""Changing instances where they are. None of it restarts a guest."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from moorage.domain.errors import Conflict
from moorage.domain.fleet.abilities import CDROMS, RENEWED_SEEDS
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import Phase
from moorage.domain.guests.specs import Spec
from moorage.domain.ids import derive_uuid
from moorage.domain.names import require_pairs
from moorage.domain.networks import NicRequest, as_requests
from moorage.messages import events as e
from moorage.messages.commands import UpdateInstances
from moorage.planning.constraints.slips import require_no_slip
from moorage.scheduler.decisions.instances.leases import new_lease
from moorage.scheduler.decisions.instances.media import medium
from moorage.scheduler.decisions.instances.selection import chosen
from moorage.scheduler.decisions.placing.released import require_possible
from moorage.scheduler.decisions.queueing.displacing import unreserve
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.nics import NicGiver, Nics
from moorage.state.sharing.queue import queue_of


def update(cell: Cell, command: UpdateInstances, context: Context) -> Iterator[e.Event]:
    if not context.was_accepted:
        require_no_slip(cell, command.constraints or ())
    instances, giver = chosen(cell, command), NicGiver(cell)
    for instance in instances:
        if instance.deleting:
            raise Conflict(f"{instance.name} is being deleted")
        if command.changes:
            yield _updated(cell, instance, command, giver, context)
        if command.owner or command.no_owner:
            yield e.OwnerChanged(instance.id, instance.name, command.owner)
        if command.lease_s or command.add_lease_s or command.no_lease:
            yield new_lease(instance, command, context.now)
    if (command.constraints, command.networks, command.cdroms) != (None, None, None):
        for gang in sorted({each.waiting.gang for each in instances if each.waiting}):
            yield from unreserve([queue_of(cell).gangs[gang]])
            require_possible(cell, queue_of(cell).gangs[gang].members, context)


def _updated(
    cell: Cell, instance: Instance, command: UpdateInstances, giver: NicGiver, context: Context
) -> e.InstanceUpdated:
    spec, seed = _with_settings(instance, command), f"{context.seed}/{instance.id}"
    nics, seed_id = Nics(instance.macs, instance.addresses), instance.seed_id
    if command.cdroms is not None:
        spec = _with_media(cell, spec, command.cdroms)
    if command.networks is not None:
        asked = list(_keeping(instance, as_requests(command.networks)))
        spec = replace(spec, networks=tuple(nic.network for nic in asked))
        nics = giver.give(asked, seed, instance.id)
    if command.changes_cloud_init:
        spec = replace(spec, cloud_init=context.user_data)
    has_new_nics = (spec.networks, *nics) != (
        instance.spec.networks,
        instance.macs,
        instance.addresses,
    )
    if has_new_nics and instance.phase not in (Phase.STOPPED, Phase.FAILED, Phase.QUEUED):
        raise Conflict(
            f"{instance.name} is {instance.phase}; stop it before you change its networks"
        )
    if has_new_nics or command.changes_cloud_init:
        if instance.replacement:  # That has chosen the seed that its new disks start with.
            instance.require_uncopied()
        spec, seed_id = spec.needing(RENEWED_SEEDS), derive_uuid(seed, "seed")
        if nics.addresses or spec.cloud_init:
            spec = replace(spec, platform=replace(spec.platform, full_seed=True))
    if replace(spec, labels={}) != replace(instance.spec, labels={}):
        _require_fit_for_its_host(cell, instance, spec)
    return e.InstanceUpdated(instance.id, instance.name, command.changes, spec, *nics, seed_id)


def _with_settings(instance: Instance, command: UpdateInstances) -> Spec:
    spec = instance.spec
    kept = {key: value for key, value in spec.labels.items() if key not in command.unset_labels}
    require_pairs(labels := kept | command.set_labels, f"labels of {instance.name}")
    if command.constraints is not None:
        spec = replace(spec, rules=replace(spec.rules, constraints=command.constraints))
    if (
        command.preemptible
        and not replace(instance, spec=replace(spec, preemptible=True)).is_evictable
    ):
        raise Conflict(
            f"{instance.name} has a TPM and no boot disk, so an eviction would lose the TPM's keys"
        )
    switches = {
        "queue": command.queue,
        "priority": command.priority,
        "preemptible": command.preemptible,
        "restartable": command.restartable,
        "make_room": command.make_room,
        "protected": command.protect,
    }
    spec = replace(spec, labels=labels, **{k: v for k, v in switches.items() if v is not None})
    if command.restartable is False and spec.preemptible:
        raise Conflict(
            f"{instance.name} is preemptible, which allows restarts; add --no-preemptible"
        )
    return spec


def _with_media(cell: Cell, spec: Spec, names: Sequence[str]) -> Spec:
    """A drive stays when it is emptied, so that the next medium needs no restart."""
    cdroms = (
        *(medium(cell, name, spec.project) for name in names),
        *[None] * len(spec.cdroms[len(names) :]),
    )
    return replace(spec, cdroms=cdroms).needing(CDROMS) if cdroms else spec


def _keeping(instance: Instance, asked: Sequence[NicRequest]) -> Iterator[NicRequest]:
    """Each request takes over the first NIC that is left on its network."""
    named = {each for nic in asked for each in (nic.mac, nic.address)}
    left = instance.nics
    for nic in asked:
        if old := next((each for each in left if each.network == nic.network), None):
            left.remove(old)
            mac, address = (None if each in named else each or None for each in old[1:])
            nic = NicRequest(nic.network, nic.mac or mac, nic.address or address)
        yield nic


def _require_fit_for_its_host(cell: Cell, instance: Instance, spec: Spec) -> None:
    new_abilities = set(spec.abilities) - set(instance.spec.abilities)
    if (
        new_abilities
        or spec.cdroms != instance.spec.cdroms
        or spec.cloud_init != instance.spec.cloud_init
    ):
        instance.require_unmoving()
    if (claim := instance.claim) is None:
        return
    has = cell.hosts[claim.host].inventory
    if lacking := new_abilities - set(has.abilities):
        raise Conflict(f"the agent of {claim.host} must be upgraded for {min(lacking)}")
    if lacking := set(spec.networks) - set(instance.spec.networks) - set(has.networks):
        raise Conflict(
            f"{claim.host}, which has {instance.name}, has no network {min(lacking)}; release the "
            "instance first, with `moorage instance stop --release`"
        )
