"""Showing and listing instances."""

from collections.abc import Iterable

from moorage.domain.ids import InstanceId
from moorage.domain.instances import Instance
from moorage.messages.paging import page_of
from moorage.messages.queries import ListInstances, ShowInstance
from moorage.messages.replies import InstanceView, Page
from moorage.scheduler.decisions.power import has_labels
from moorage.state.authorization import project_listed, sees_instance
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.views import instance_view


def show_instance(cell: Cell, query: ShowInstance, context: Context) -> InstanceView:
    return instance_view(cell, cell.instance(query.name, query.project))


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
