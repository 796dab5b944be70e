"""What an instance needs of the host that it moves to, and what such a move involves."""

from collections.abc import Sequence

from msgspec.structs import replace

from moorage.domain.constraints import Constraint
from moorage.domain.fleet.hosts import Host
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import Phase
from moorage.domain.guests.specs import Shape, Spec
from moorage.domain.storage.volumes import Volume, is_shared
from moorage.planning.trial import Need
from moorage.state.cell import Cell


def need_to_move(cell: Cell, instance: Instance, claim: Claim, shape: Shape | None = None) -> Need:
    local = local_volumes(cell, instance)
    return Need(
        spec=_with_rules_of(local, replace(instance.spec, shape=shape or claim.shape)),
        machine=instance.machine,
        pools=frozenset(filter(is_shared, (cell.volumes[d.volume].pool for d in instance.disks))),
        leaving=claim.host,
        copies=tuple(local),
    )


def local_volumes(cell: Cell, instance: Instance) -> list[Volume]:
    volumes = (cell.volumes[disk.volume] for disk in instance.disks if not disk.detaching)
    return [volume for volume in volumes if not is_shared(volume.pool)]


def why_not_live(cell: Cell, instance: Instance) -> str:
    local = local_volumes(cell, instance)
    reasons = [
        "it is not running" if instance.phase is not Phase.RUNNING else "",
        "it has a GPU" if instance.spec.shape.gpus else "",
        "it has a medium in a CD-ROM drive" if any(instance.spec.cdroms) else "",
        f"its disk {local[0].name} is not in a shared pool" if local else "",
    ]
    return ", and ".join(filter(None, reasons))


def older_driver(shape: Shape, source: Host, target: Host) -> int | None:
    """The target's branch, if it is older. A guest's driver may be no newer than its host's."""
    old, new = source.driver_branch, target.driver_branch
    return new if shape.gpus and old and new and new < old else None


def _with_rules_of(volumes: Sequence[Volume], spec: Spec) -> Spec:
    """A volume's rules last for life too, so they bind the instance that takes it along."""
    constraints = list(spec.rules.constraints)
    for rules in (volume.rules for volume in volumes):
        constraints += rules.constraints
        if rules.node_pool is not None:
            constraints.append(Constraint("node.pool", "=", rules.node_pool))
    return replace(spec, rules=replace(spec.rules, constraints=tuple(constraints)))
