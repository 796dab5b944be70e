"""moorage snapshot"""

from collections.abc import Sequence
from typing import Annotated

from cyclopts import App, Parameter

from moorage.cli.commands.instance.changes import DryRun, report
from moorage.cli.flags import WAIT, AllProjects, Change, Timeout, Whole
from moorage.cli.invocation import Call
from moorage.cli.placement import CopyStorage
from moorage.cli.render.output import print_by_project, print_json, say
from moorage.cli.session import asking, changing
from moorage.client import CreateSnapshot, RestoreSnapshot, SnapshotView
from moorage.domain.sizes import show_mib
from moorage.messages.commands import DeleteSnapshot

app = App(name="snapshot")


@app.command
async def create(
    instance: str,
    /,
    *,
    name: Annotated[str | None, Parameter(metavar="NAME")] = None,
    storage: CopyStorage = None,
    keep: Whole | None = None,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Copy an instance's disks, UEFI variables and TPM state. Its guest may be running.

    With qemu-guest-agent, a running guest's file systems are frozen until the copy has begun, for
    20 s at most. Without it, the copy is as after a power cut, and is listed as crash-consistent.
    No memory is saved. A plugin's pool keeps no snapshots. --keep never deletes the snapshots of an
    earlier instance with the same name.

    Parameters
    ----------
    name
        By default the time, in UTC.
    keep
        Afterwards, delete all but this many of its snapshots that were taken with --keep.
    """
    request = CreateSnapshot(instance=instance, name=name, storage=storage, keep=keep)
    async with changing(call, change) as (client, request_id):
        view = await client.create_snapshot(request.with_id(request_id), wait=not change.no_wait)
    if call.json:
        print_json(view)
    else:
        _print_snapshots([view])


@app.command(name="list")
async def list_snapshots(
    instance: str | None = None,
    /,
    *,
    all_projects: AllProjects = False,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """List the snapshots, also those of instances that are gone.

    Parameters
    ----------
    instance
        Only those of this instance.
    """
    async with asking(call, timeout) as client:
        views = await client.snapshots(instance=instance, all_projects=all_projects)
    (print_json if call.json else _print_snapshots)(views)


@app.command
async def restore(
    instance: str, name: str, /, *, dry_run: DryRun = False, change: Change = WAIT, call: Call
) -> None:
    """Put a snapshot's disks in the place of the instance's. A running guest restarts.

    An instance that is gone is made again, and one whose host is fenced starts on another.

    The instance keeps its size, GPUs, addresses, labels and newer disks. A disk that it no longer
    has comes back, under another name and serial if that volume still exists. An instance that is
    made again has a new id, its last owner, and its old MACs and addresses if they are free; if no
    host has room, it queues. A later instance with the same name takes the snapshot only if it has
    the same owner.

    Local volumes that the snapshot lacks stay on a fenced host. A snapshot in another host's local
    pool is fetched from there, so that host must be ready.
    """
    request = RestoreSnapshot(instance=instance, name=name, dry_run=dry_run)
    async with changing(call, change) as (client, request_id):
        restored = await client.restore_snapshot(
            request.with_id(request_id), wait=not change.no_wait
        )
        await report(client, restored, call, dry_run=dry_run)


@app.command
async def delete(instance: str, name: str, /, *, change: Change = WAIT, call: Call) -> None:
    """Delete a snapshot, or give up one that is being taken."""
    DeleteSnapshot(instance=instance, name=name)
    async with changing(call, change) as (client, request_id):
        wait = not change.no_wait
        changed = await client.delete_snapshot(instance, name, wait=wait, request_id=request_id)
    state = "deleted" if wait else "deleting"
    if call.json:
        print_json({"seq": changed.seq, "id": changed.id, "state": state})
    else:
        say(f"snapshot {name} of {instance} is {state}")


def _print_snapshots(views: Sequence[SnapshotView]) -> None:
    print_by_project(
        ("INSTANCE", "NAME", "STATE", "TAKEN", "SIZE", "POOL", "DETAIL"),
        [
            (
                each.project,
                (
                    each.instance,
                    each.name,
                    each.state,
                    each.taken_at.isoformat(" ", "seconds"),
                    show_mib(each.size_mib),
                    each.storage if each.shared else f"{each.storage} on {each.host}",
                    each.detail or "crash-consistent" * each.crash_consistent,
                ),
            )
            for each in views
        ],
        empty="no snapshots",
    )
