"""Maintaining a host in place: its guests stop, keep their claims, and start again afterwards."""

from collections.abc import Iterator

from moorage.domain.errors import Busy, Conflict
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import Phase
from moorage.domain.ids import InstanceId
from moorage.messages import events as e
from moorage.messages.commands import MaintainHost
from moorage.messages.wording import show_cordon
from moorage.scheduler.decisions.hosts.leaving import instances_on
from moorage.scheduler.decisions.instances.grace import require_grace_honoured
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.tables import Reconciler


def maintain(cell: Cell, command: MaintainHost, context: Context) -> Iterator[e.Event]:
    host = cell.host(command.name)
    if command.done:
        if not host.maintenance:
            raise Conflict(f"{host.name} is not under maintenance")
        if host.state not in ("ready", "fenced"):  # Once it is uncordoned, it may be fenced.
            raise Busy(f"{host.name} is {host.state}; its maintenance ends once it is back")
        yield e.MaintenanceEnded(host.name)
        return
    if host.state != "ready" and not host.maintenance:
        raise Conflict(
            f"{host.name} is {host.state}, so it cannot stop its guests; cordon it instead"
        )
    require_grace_honoured(cell, host.name, command.grace_s)
    yield e.MaintenanceBegun(host.name, command.reason, command.grace_s)
    for instance in (cell.instances[id] for id in sorted(cell.instances_moving)):
        target = instance.move and instance.claim_at(instance.move.target)
        if target and target.host == host.name and instance.claim is not target:
            yield e.MoveCancelled(instance.id, instance.name)


def follow_its_host(cell: Cell, id: InstanceId, context: Context) -> Iterator[e.Event]:
    """One that has left the host meanwhile starts where it is now."""
    instance = cell.instances.get(id)
    if instance is None or (claim := instance.claim) is None or instance.move:
        return
    is_copied = instance.snapshot or instance.replacement
    is_expired = instance.lease_ends and instance.lease_ends <= context.now
    if maintenance := cell.hosts[claim.host].maintenance:
        if instance.order.action != "stop" and instance.phase is not Phase.FAILED:
            yield e.InstanceSuspended(id, maintenance.grace_s)
    elif instance.is_suspended and not (is_copied or is_expired):
        yield e.PowerOrdered(id, instance.name, "start")


def require_unmaintained(cell: Cell, instance: Instance) -> None:
    if instance.claim and (maintenance := cell.hosts[instance.claim.host].maintenance):
        cure = "it starts by itself after that" if instance.is_suspended else "start it after that"
        raise Conflict(
            f"{instance.claim.host}, which has {instance.name}, is "
            f"{show_cordon(maintenance.reason, is_maintenance=True)}; {cure}, or move it"
        )


MAINTENANCE = Reconciler(
    "maintenance",
    pending=lambda cell: {*instances_on(cell, cell.hosts_maintained), *cell.instances_suspended},
    decide=follow_its_host,
    cause=lambda cell, id: None,
)
