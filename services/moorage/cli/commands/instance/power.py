"""moorage instance start, stop, reboot and delete"""

from functools import partial

from moorage.cli.commands.instance.changes import DryRun, Labels, Name, change_instances
from moorage.cli.flags import WAIT, Change, Grace, Switch, parse_pairs
from moorage.cli.invocation import Call
from moorage.client import Client
from moorage.messages.commands import ShutdownCommand


async def start(
    *names: Name,
    label: Labels = (),
    make_room: Switch = False,
    dry_run: DryRun = False,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Start instances.

    A released instance is placed again under its rules, on a host that reaches its disks, and may
    be refused. Any other keeps its place. With --json there is also evicts or moves, if it does
    either.

    Parameters
    ----------
    make_room
        If released ones do not fit, move the fewest others that agreed to it.
    """
    action = partial(Client.start_instances, make_room=make_room)
    await change_instances(action, names, label, change, call, dry_run=dry_run)


async def stop(
    *names: Name,
    label: Labels = (),
    force: Switch = False,
    grace: Grace = None,
    release: Switch = False,
    dry_run: DryRun = False,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Ask guests to stop, and cut their power after a grace period.

    The power button is pressed every 2 s. The instance keeps its place, so it can always start
    again. A stop with another grace period counts anew, and so does a restart of the agent. A
    queued instance leaves the queue.

    Parameters
    ----------
    force
        Cut the power at once.
    release
        Give up their CPUs, memory and GPUs, to be placed again at the next start.
    """
    ShutdownCommand(names=names, labels=parse_pairs(label, "--label"), force=force, grace_s=grace)
    action = partial(Client.stop_instances, force=force, release=release, grace_s=grace)
    await change_instances(action, names, label, change, call, dry_run=dry_run)


async def reboot(
    *names: Name,
    label: Labels = (),
    force: Switch = False,
    grace: Grace = None,
    dry_run: DryRun = False,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Stop instances and start them again.

    Parameters
    ----------
    force
        Cut the power instead of asking the guest.
    """
    ShutdownCommand(names=names, labels=parse_pairs(label, "--label"), force=force, grace_s=grace)
    action = partial(Client.reboot_instances, force=force, grace_s=grace)
    await change_instances(action, names, label, change, call, dry_run=dry_run)


async def delete(
    *names: Name, label: Labels = (), dry_run: DryRun = False, change: Change = WAIT, call: Call
) -> None:
    """Delete instances, with the disks that were made with them.

    The power is cut. Names and capacity are free once the host has confirmed.
    """
    await change_instances(Client.delete_instances, names, label, change, call, dry_run=dry_run)
