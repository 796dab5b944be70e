"""What the scheduler answers."""

import secrets
from collections.abc import Iterable
from functools import partial

import structlog

from moorage.bus.responder import Call
from moorage.domain.ids import HostName, InstanceId
from moorage.domain.instances import Instance
from moorage.messages import operations
from moorage.messages.answers import recorded
from moorage.messages.commands import CreateInstances
from moorage.messages.events import ClaimLeftBehind, ClaimReleased, Event, InstancesCreated
from moorage.messages.paging import page_of
from moorage.messages.queries import ListInstances, Show
from moorage.messages.replies import Batch, InstanceView, Page
from moorage.runtime.service import Service
from moorage.scheduler.decisions import drain, evacuation, handovers, moves, power
from moorage.scheduler.decisions.create import Creation, batch_of
from moorage.scheduler.decisions.failed_starts import try_elsewhere
from moorage.scheduler.decisions.released import basis_of_claims
from moorage.scheduler.user_data import UserData
from moorage.state.cell import Cell
from moorage.state.views import instance_view

log = structlog.get_logger()


async def start(service: Service) -> None:
    user_data = UserData(service)
    service.keep_running(user_data.collect())
    service.keep_running(_follow_up_failed_starts(service))
    service.keep_running(_follow_up_fencing(service))
    service.keep_running(_follow_up_moves(service))
    service.keep_running(_follow_up_drains(service))

    async def create(command: CreateInstances, call: Call) -> Batch:
        seed = secrets.token_hex(16)
        if command.dry_run:
            await service.follower.catch_up()
            return batch_of(service.cell.seq, list(Creation(command, seed).decide(service.cell)))
        async with user_data.stored(command) as digest:
            creation = Creation(command, seed, digest)
            verb = operations.CREATE_INSTANCES.verb
            seq, events = await service.commit(verb, command, call, creation.decide, creation.basis)
        for created in events:
            if isinstance(created, InstancesCreated) and created.spec.cloud_init != digest:
                await user_data.require_same(command, created.spec.cloud_init)
        return batch_of(seq, events)

    await service.serve(operations.CREATE_INSTANCES, create)
    await service.serve_command(
        operations.START_INSTANCES, power.start, power.changed, basis_of_claims
    )
    await service.serve_command(operations.STOP_INSTANCES, power.stop, power.changed)
    await service.serve_command(operations.REBOOT_INSTANCES, power.reboot, power.changed)
    await service.serve_command(operations.DELETE_INSTANCES, power.delete, power.changed)
    await service.serve_command(
        operations.EVACUATE_INSTANCE, evacuation.evacuate_instance, power.changed, basis_of_claims
    )
    await service.serve_command(
        operations.MOVE_INSTANCE, moves.move, moves.relocation, basis_of_claims
    )
    await service.serve_command(operations.CANCEL_MOVE, moves.cancel, power.changed)
    await service.serve_command(
        operations.RESIZE_INSTANCE, moves.resize, moves.relocation, basis_of_claims
    )
    await service.serve_command(operations.DRAIN_HOST, drain.order, recorded)
    await service.serve_query(operations.PLAN_DRAIN, drain.plan)
    await service.serve_query(operations.SHOW_INSTANCE, _show)
    await service.serve_query(operations.LIST_INSTANCES, _list)


async def _follow_up_failed_starts(service: Service) -> None:
    cell = service.cell

    def let_go(event: Event) -> list[InstanceId]:
        instance = (
            cell.instances.get(event.instance)
            if isinstance(event, ClaimReleased | ClaimLeftBehind)
            else None
        )
        return [instance.id] if instance and instance.awaits_a_host else []

    def decided(id: InstanceId) -> None:
        if instance := cell.instances.get(id):
            facts = {"name": instance.name, "state": instance.phase}
            log.info("followed up a failed start", request_id=instance.request_id, **facts)

    waiting = [instance.id for instance in cell.instances.values() if instance.awaits_a_host]
    await service.follow_up("scheduler", waiting, let_go, try_elsewhere, decided, basis_of_claims)


async def _follow_up_fencing(service: Service) -> None:
    cell = service.cell

    def fenced() -> list[HostName]:
        hosts = cell.hosts_in_state["fenced"]
        return sorted(host for host in hosts if cell.instances_on[host] or cell.volumes_on[host])

    await service.follow_up(
        "scheduler",
        fenced(),
        lambda event: fenced() if evacuation.may_let_one_move(event) else (),
        evacuation.evacuate_host,
        lambda host: log.info("evacuating", host=host, left=len(cell.instances_on[host])),
        basis_of_claims,
    )


async def _follow_up_moves(service: Service) -> None:
    cell = service.cell

    def decided(id: InstanceId) -> None:
        if instance := cell.instances.get(id):
            facts = {
                "name": instance.name,
                "phase": instance.move.phase if instance.move else "over",
            }
            log.info("moving", request_id=instance.request_id, **facts)

    moving = sorted(instance.id for instance in cell.instances.values() if instance.move)
    prompted_by = partial(handovers.prompted_by, cell)
    await service.follow_up("scheduler", moving, prompted_by, handovers.advance, decided)


async def _follow_up_drains(service: Service) -> None:
    cell = service.cell

    def prompted_by(event: Event) -> list[HostName]:
        draining = cell.hosts_draining
        return sorted(draining) if draining and drain.may_advance(event) else []

    await service.follow_up(
        "scheduler",
        sorted(cell.hosts_draining),
        prompted_by,
        drain.advance,
        lambda host: log.info("draining", host=host, left=len(cell.instances_on[host])),
        basis_of_claims,
    )


def _show(cell: Cell, query: Show) -> InstanceView:
    return instance_view(cell, cell.instance(query.name))


def _list(cell: Cell, query: ListInstances) -> Page[InstanceView]:
    instances: Iterable[Instance] = cell.instances.values()
    if query.ids is not None:
        instances = filter(None, (cell.instances.get(InstanceId(id)) for id in set(query.ids)))
    if query.host is not None:
        on_host = cell.instances_on[cell.host(query.host).name]
        instances = (instance for instance in instances if instance.id in on_host)
    return page_of(
        (instance for instance in instances if power.has_labels(instance, query.labels)),
        key=lambda instance: instance.name,
        view=lambda instance: instance_view(cell, instance),
        after=query.after,
        seq=cell.seq,
    )
