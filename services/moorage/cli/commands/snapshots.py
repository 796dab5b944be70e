"""moorage snapshot, and the other commands that copy or replace an instance's disks."""

from collections.abc import Sequence
from typing import Annotated

from cyclopts import App, Parameter

from moorage.cli.commands.instance.changes import DryRun, Labels, Name, change_instances, report
from moorage.cli.flags import WAIT, AllProjects, Change, Timeout, Whole, parse_pairs
from moorage.cli.invocation import Call
from moorage.cli.render.output import print_by_project, print_json, say
from moorage.cli.session import asking, changing
from moorage.client import (
    Client,
    CreateSnapshot,
    InstancesChanged,
    RebuildInstances,
    RestoreSnapshot,
    SnapshotView,
)
from moorage.domain.sizes import show_mib
from moorage.messages.commands import DeleteSnapshot

app = App(name="snapshot")

Storage = Annotated[
    str | None,
    Parameter(metavar="POOL", help="By default a shared pool, if the instance's host has one."),
]


@app.command
async def create(
    instance: str,
    /,
    *,
    name: Annotated[str | None, Parameter(metavar="NAME")] = None,
    storage: Storage = None,
    keep: Whole | None = None,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Copy an instance's disks, UEFI variables and TPM state. Its guest may be running.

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
    """List the snapshots, also those of instances that are gone."""
    async with asking(call, timeout) as client:
        views = await client.snapshots(instance=instance, all_projects=all_projects)
    (print_json if call.json else _print_snapshots)(views)


@app.command
async def restore(
    instance: str, name: str, /, *, dry_run: DryRun = False, change: Change = WAIT, call: Call
) -> None:
    """Put a snapshot's disks in the place of the instance's. A running guest restarts.

    An instance that is gone is made again, and one whose host is fenced starts on another.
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


async def rebuild(
    *names: Name,
    label: Labels = (),
    image: Annotated[str | None, Parameter(metavar="NAME")] = None,
    dry_run: DryRun = False,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Erase instances' boot disks, UEFI variables and TPM state, and start afresh from an image.

    They keep their names, GPUs, addresses and other disks. Running guests restart.

    Parameters
    ----------
    image
        By default, each one's own.
    """
    labels = parse_pairs(label, "--label")
    request = RebuildInstances(names=names, labels=labels, image=image, dry_run=dry_run)
    async with changing(call, change) as (client, request_id):
        rebuilt = await client.rebuild_instances(
            request.with_id(request_id), wait=not change.no_wait
        )
        await report(client, rebuilt, call, dry_run=dry_run)


async def cancel_copy(
    *names: Name, label: Labels = (), dry_run: DryRun = False, change: Change = WAIT, call: Call
) -> None:
    """Give up instances' snapshots, captures, rebuilds or restores. They keep their old disks."""

    async def action(
        client: Client, *names: str, labels: dict[str, str], request_id: str, **_: object
    ) -> InstancesChanged:
        return await client.cancel_copies(
            *names, labels=labels, dry_run=dry_run, request_id=request_id
        )

    await change_instances(action, names, label, change, call, dry_run=dry_run)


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
