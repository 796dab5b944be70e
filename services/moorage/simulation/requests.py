"""Putting a workload's requests to an offline cell."""

from msgspec.structs import replace

from moorage.domain.errors import MoorageError, NotFound, Undecided
from moorage.messages.commands import CreateInstances
from moorage.messages.replies import Batch
from moorage.simulation.offline import OfflineCell


def submit(offline: OfflineCell, command: CreateInstances) -> Batch | MoorageError:
    try:
        return offline.create(command)
    except MoorageError as error:
        if command.project and command.project not in offline.cell.projects:
            error.message += "; list it under `projects` in the fleet file"
        elif isinstance(error, NotFound) and command.image:
            error.message += "; a fleet file has none, so give the boot disk as one of disks_mib"
        return error


def why_left_out(offline: OfflineCell, command: CreateInstances, batch: Batch) -> MoorageError:
    """Why the rest of a batch did not fit. Ask right after the batch was placed in part."""
    placed = len(batch.instances)
    rest = replace(
        command,
        count=len(command.names) - placed,
        first=(1 if command.first is None else command.first) + placed,
        min_count=None,
        request_id=None,
        dry_run=True,
    )
    outcome = submit(offline, rest)
    if isinstance(outcome, Batch):
        return Undecided(f"the planner placed {placed} x {command.name}, though more may fit")
    return outcome
