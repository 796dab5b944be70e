"""Showing and listing instances, and the queue."""

from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from moorage.domain.errors import MoorageError, shortened
from moorage.domain.guests.instances import Instance
from moorage.domain.ids import InstanceId
from moorage.domain.limits import MAX_DETAIL_CHARS
from moorage.messages.paging import page_of
from moorage.messages.queries import ListInstances, ListQueue, ShowInstance
from moorage.messages.views import InstanceView, Page, QueuedView
from moorage.messages.wording import show_reason
from moorage.planning.fits import NoFit
from moorage.scheduler.decisions.instances.selection import has_labels
from moorage.scheduler.decisions.placing.changed_hosts import require_disks
from moorage.scheduler.decisions.placing.released import place_released, require_at_rest
from moorage.state.cell import Cell
from moorage.state.deciding.authorization import project_listed, sees_instance
from moorage.state.deciding.context import Context
from moorage.state.sharing.queue import Gang, in_turn, queue_of
from moorage.state.views.instances import instance_view
from moorage.state.views.sharing import Wait, wait_of


def show_instance(cell: Cell, query: ShowInstance, context: Context) -> InstanceView:
    instance = cell.instance(query.name, query.project)
    view = instance_view(cell, instance)
    if view.state != "queued":
        return view
    what, words = _Waits(cell, context).of(instance)
    return replace(view, waits_for=what, detail=words)


def list_instances(cell: Cell, query: ListInstances, context: Context) -> Page[InstanceView]:
    instances: Iterable[Instance] = cell.instances.values()
    if query.ids is not None:
        instances = filter(None, (cell.instances.get(InstanceId(id)) for id in set(query.ids)))
    if query.host is not None:
        on_host = cell.instances_on[cell.host(query.host).name]
        instances = (instance for instance in instances if instance.id in on_host)
    if project := project_listed(cell, query, context.member):
        instances = (instance for instance in instances if instance.spec.project == project)
    if context.member:
        instances = (each for each in instances if sees_instance(cell, context.member, each))
    return page_of(
        (instance for instance in instances if has_labels(instance, query.labels)),
        key=lambda instance: instance.full_name,
        view=lambda instance: instance_view(cell, instance),
        after=query.after,
        seq=cell.seq,
    )


def list_queue(cell: Cell, query: ListQueue, context: Context) -> Page[QueuedView]:
    project, waits = project_listed(cell, query, context.member), _Waits(cell, context)
    gangs = [gang for gang in queue_of(cell).gangs.values() if project in (None, gang.project)]
    seen = (
        (gang, [each for each in gang.members if sees_instance(cell, context.member, each)])
        for gang in in_turn(cell, gangs, context.now)
    )
    rows = (
        (position, gang, instance)
        for position, (gang, members) in enumerate((each for each in seen if each[1]), 1)
        for instance in members
    )

    def view(row: tuple[int, Gang, Instance]) -> QueuedView:
        position, gang, instance = row
        spec, wait = instance.spec, waits.of(instance)
        return QueuedView(
            position=position,
            id=instance.id,
            name=instance.name,
            project=spec.project,
            priority=spec.priority,
            preemptible=spec.preemptible,
            vcpus=spec.shape.vcpus,
            memory_mib=spec.shape.memory_mib,
            gpu_requests=spec.shape.gpus,
            since=gang.since,
            waits_for=wait.what,
            detail=wait.words,
        )

    # By id, since positions shift between pages.
    return page_of(rows, key=lambda row: row[2].id, view=view, after=query.after, seq=cell.seq)


class _Waits:
    """What queued instances wait for, with the planner's word on why there is no room."""

    def __init__(self, cell: Cell, context: Context) -> None:
        self._cell = cell
        self._context = context
        self._no_room: dict[Hashable, str] = {}
        self._troubles: dict[InstanceId, str] = {}

    def of(self, instance: Instance) -> Wait:
        wait = wait_of(self._cell, instance)
        assert wait and instance.waiting
        if wait.what != "room" or instance.reservation or instance.claims:
            return wait
        gang = queue_of(self._cell).gangs[instance.waiting.gang]
        if gang.id not in self._troubles:
            self._troubles[gang.id] = self._look_at(gang)
        if trouble := self._troubles[gang.id]:
            return Wait("disks", shortened(trouble, MAX_DETAIL_CHARS))
        if not self._no_room[gang.needs]:
            return Wait("turn", "there is room for it, and it waits for its turn")
        return Wait("room", shortened(wait.words + self._no_room[gang.needs], MAX_DETAIL_CHARS))

    def _look_at(self, gang: Gang) -> str:
        """Note why it has no room, or else return what is wrong with it."""
        cell = self._cell
        try:
            require_at_rest(cell, gang.members)
            for member in gang.members:
                require_disks(cell, member, "start")
            if gang.needs not in self._no_room:
                answer = place_released(cell, gang.members, self._context)
                why = f": {show_reason(answer.reason())}" if isinstance(answer, NoFit) else ""
                self._no_room[gang.needs] = why
        except MoorageError as error:
            return error.message
        return ""
