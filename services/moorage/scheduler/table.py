"""All that the scheduler decides and answers."""

from typing import Any

from moorage.messages import operations
from moorage.scheduler.decisions import networks, projects
from moorage.scheduler.decisions.hosts import drain, evacuation, maintenance
from moorage.scheduler.decisions.instances import (
    create,
    leases,
    power,
    queries,
    rebuilds,
    replacements,
    resizing,
    updates,
)
from moorage.scheduler.decisions.moving import handovers, moves, rebalancing
from moorage.scheduler.decisions.placing import failed_starts
from moorage.scheduler.decisions.queueing import queue
from moorage.state.deciding.tables import Commands, Queries, Reconciler

COMMANDS: Commands = {
    operations.CREATE_INSTANCES: create.create,
    operations.START_INSTANCES: power.start,
    operations.STOP_INSTANCES: power.stop,
    operations.REBOOT_INSTANCES: power.reboot,
    operations.DELETE_INSTANCES: power.delete,
    operations.UPDATE_INSTANCES: updates.update,
    operations.RESIZE_INSTANCE: resizing.resize,
    operations.MOVE_INSTANCE: moves.move,
    operations.CANCEL_MOVE: moves.cancel,
    operations.EVACUATE_INSTANCE: evacuation.evacuate_with_loss,
    operations.REBUILD_INSTANCES: rebuilds.rebuild,
    operations.RESTORE_SNAPSHOT: rebuilds.restore,
    operations.CANCEL_COPIES: replacements.cancel,
    operations.DRAIN_HOST: drain.order,
    operations.MAINTAIN_HOST: maintenance.maintain,
    operations.REBALANCE: rebalancing.rebalance,
    operations.CREATE_NETWORK: networks.create,
    operations.DELETE_NETWORK: networks.delete,
    operations.CREATE_PROJECT: projects.create,
    operations.UPDATE_PROJECT: projects.update,
    operations.DELETE_PROJECT: projects.delete,
    operations.ADD_MEMBER: projects.add_member,
    operations.REMOVE_MEMBER: projects.remove_member,
}

QUERIES: Queries = {
    operations.SHOW_INSTANCE: queries.show_instance,
    operations.LIST_INSTANCES: queries.list_instances,
    operations.LIST_QUEUE: queries.list_queue,
    operations.PLAN_DRAIN: drain.preview,
    operations.SHOW_NETWORK: networks.show,
    operations.LIST_NETWORKS: networks.list_networks,
    operations.SHOW_PROJECT: projects.show,
    operations.LIST_PROJECTS: projects.list_projects,
}

RECONCILERS: list[Reconciler[Any]] = [
    handovers.HANDOVERS,
    evacuation.EVACUATIONS,
    evacuation.STRANDED_VOLUMES,
    failed_starts.FAILED_STARTS,
    drain.DRAINS,
    drain.FINISHED_DRAINS,
    leases.LEASES,
    maintenance.MAINTENANCE,
    replacements.REPLACEMENTS,
    queue.QUEUE,
]
