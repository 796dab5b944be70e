"""All that the supervisor decides and answers."""

from typing import Any

from moorage.messages import operations
from moorage.state.deciding.tables import Commands, Observer, Queries, Reconciler
from moorage.supervisor.decisions import (
    binding,
    consoles,
    fencing,
    hosts,
    liveness,
    observations,
    queries,
    resuming,
)

COMMANDS: Commands = {
    operations.CORDON_HOST: hosts.cordon,
    operations.UNCORDON_HOST: hosts.uncordon,
    operations.REBIND_HOST: binding.rebind,
    operations.REMOVE_HOST: hosts.remove,
    operations.FENCE_HOST: fencing.fence,
    operations.OPEN_CONSOLE: consoles.open_console,
    operations.RESUME: resuming.resume,
}

QUERIES: Queries = {
    operations.SHOW_HOST: queries.show_host,
    operations.LIST_HOSTS: queries.list_hosts,
    operations.PLAN_RESUME: resuming.preview,
}

RECONCILERS: list[Reconciler[Any]] = [fencing.OVERDUE_FENCINGS]

REPORTS = Observer("reports", observations.observe)
LIVENESS = Observer("liveness", liveness.judge)
AUTOMATIC_FENCING = Observer("automatic-fencing", fencing.fence_the_silent)
FENCING_RESULTS = Observer("fencing-results", fencing.conclude)
RESTORE_MERGE = Observer("restore-merge", resuming.take_steps)
