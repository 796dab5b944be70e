"""moorage instance rebuild and cancel-copy"""

from typing import Annotated

from cyclopts import Parameter

from moorage.cli.commands.instance.changes import DryRun, Labels, Name, change_instances, report
from moorage.cli.flags import WAIT, Change, parse_pairs
from moorage.cli.invocation import Call
from moorage.cli.session import changing
from moorage.client import Client, InstancesChanged, RebuildInstances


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

    The image must boot on the instance's firmware. An instance on a fenced host is rebuilt on
    another, unless it has other disks there. Several instances are checked together, and then each
    is rebuilt by itself.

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
