"""moorage instance"""

import contextlib
import dataclasses
from functools import partial
from typing import Annotated

from cyclopts import App, Parameter
from msgspec.structs import replace

from moorage.cli.commands.console import console
from moorage.cli.commands.instance_changes import (
    DryRun,
    Labels,
    Name,
    change_instances,
    report,
)
from moorage.cli.commands.instance_request import InstanceFlags, build_request, parse_gpu
from moorage.cli.commands.instance_update import update
from moorage.cli.commands.placement import ANYWHERE, Placement
from moorage.cli.commands.snapshots import cancel_copy, rebuild
from moorage.cli.commands.ssh import ssh
from moorage.cli.flags import (
    WAIT,
    AllProjects,
    Amount,
    Change,
    Grace,
    Repeated,
    Size,
    Switch,
    Timeout,
    parse_amount,
    parse_pairs,
    parse_whole,
)
from moorage.cli.invocation import Call
from moorage.cli.loop import until_stopped
from moorage.cli.render.console import ConsolePrinter
from moorage.cli.render.instances import (
    print_batch,
    print_instance,
    print_instances,
    with_loads,
)
from moorage.cli.render.output import print_json
from moorage.cli.session import asking, changing
from moorage.client import (
    Client,
    InstancesChanged,
    Invalid,
)
from moorage.domain.errors import MoorageError
from moorage.domain.instances import GpuPolicy
from moorage.domain.sizes import parse_mib
from moorage.messages.commands import MoveInstance, ResizeInstance, ShutdownCommand
from moorage.messages.replies import GpuLoad

app = App(name="instance")

app.command(update)
app.command(rebuild)
app.command(cancel_copy)
app.command(ssh)
app.command(console)

_NO_FLAGS = InstanceFlags()


@app.command
async def create(
    name: str | None = None,
    /,
    *,
    flags: InstanceFlags = _NO_FLAGS,
    placement: Placement = ANYWHERE,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Create an instance, or a batch of them, and wait until they run.

    Parameters
    ----------
    name
        A DNS label. Required, here or in the file.
    """
    request = build_request(name, flags, placement)
    if call.project is not None:
        request = replace(request, project=call.project)
    if change.request_id is None:
        change = dataclasses.replace(change, request_id=request.request_id)
    async with changing(call, change) as (client, request_id):
        request = replace(request, request_id=request_id)
        batch = await client.create_instances(request, wait=not change.no_wait)
    if call.json:
        print_json(batch)
    else:
        print_batch(batch, request)


@app.command(name="list")
async def list_instances(
    *,
    label: Labels = (),
    host: Annotated[str | None, Parameter(metavar="HOST", help="Only those on this host.")] = None,
    all_projects: AllProjects = False,
    timeout: Timeout = None,
    call: Call,
) -> None:
    """List the instances."""
    labels = parse_pairs(label, "--label")
    async with asking(call, timeout) as client:
        instances = await client.instances(labels=labels, host=host, all_projects=all_projects)
    (print_json if call.json else print_instances)(instances)


@app.command
async def show(name: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """Show an instance, how busy its GPUs are, and where its guest sees each device."""
    loads: tuple[GpuLoad, ...] = ()
    async with asking(call, timeout) as client:
        instance = await client.instance(name)
        if instance.gpus and instance.state == "running":
            with contextlib.suppress(MoorageError):  # The rest is worth showing without them.
                loads = await client.gpu_loads(name)
    if call.json:
        print_json(with_loads(instance, loads))
    else:
        print_instance(instance, loads)


@app.command
async def start(
    *names: Name,
    label: Labels = (),
    make_room: Switch = False,
    dry_run: DryRun = False,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Start instances.

    Parameters
    ----------
    make_room
        If released ones do not fit, move the fewest others that agreed to it.
    """
    action = partial(Client.start_instances, make_room=make_room)
    await change_instances(action, names, label, change, call, dry_run=dry_run)


@app.command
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


@app.command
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


@app.command
async def delete(
    *names: Name, label: Labels = (), dry_run: DryRun = False, change: Change = WAIT, call: Call
) -> None:
    """Delete instances, with the disks that were made with them."""
    await change_instances(Client.delete_instances, names, label, change, call, dry_run=dry_run)


@app.command
async def move(
    name: str,
    /,
    *,
    to: Annotated[str | None, Parameter(metavar="HOST")] = None,
    live: Switch = False,
    grace: Grace = None,
    cancel: Switch = False,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Move an instance to another host, with its local disks. It restarts there.

    Parameters
    ----------
    to
        By default, the best host that can take it.
    live
        Without a restart. Only on shared storage, and without a GPU.
    cancel
        Give up the move that is under way.
    """
    if cancel and (to or live or grace is not None):
        raise Invalid("--cancel takes neither --to nor --live, and no --grace")
    # So that a wrong name is `invalid` with no cell in reach.
    MoveInstance(name=name, to=to, live=live, grace_s=grace)
    async with changing(call, change) as (client, request_id):
        wait = not change.no_wait
        changed = await (
            client.cancel_move(name, wait=wait, request_id=request_id)
            if cancel
            else client.move_instance(
                name, to=to, live=live, grace_s=grace, wait=wait, request_id=request_id
            )
        )
        await report(client, changed, call)


@app.command
async def resize(
    name: str,
    /,
    *,
    vcpus: Amount | None = None,
    memory: Size | None = None,
    gpu: Annotated[Repeated, Parameter(metavar="PROFILE[:N]")] = (),
    no_gpu: Switch = False,
    gpu_policy: Annotated[GpuPolicy | None, Parameter(metavar="POLICY")] = None,
    grace: Grace = None,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Change an instance's size. It restarts: where it is if it fits, or else on another host.

    Parameters
    ----------
    vcpus
        As in 4; or +1 or -1, for more or fewer than it has.
    memory
        As in 4GiB; or +2GiB or -2GiB.
    gpu
        All that it is to have, as in T4-4Q:2. Repeatable.
    no_gpu
        Take its GPUs away.
    gpu_policy
        Whether its vGPUs share a card.
    """
    if gpu and no_gpu:
        raise Invalid("--gpu and --no-gpu contradict each other; keep one")
    cpus, adds_cpus = (
        (None, False) if vcpus is None else parse_amount(vcpus, "--vcpus", parse_whole)
    )
    mib, adds_mib = (None, False) if memory is None else parse_amount(memory, "--memory", parse_mib)
    request = ResizeInstance(
        name=name,
        vcpus=None if adds_cpus else cpus,
        add_vcpus=cpus if adds_cpus else None,
        memory_mib=None if adds_mib else mib,
        add_memory_mib=mib if adds_mib else None,
        gpus=tuple(map(parse_gpu, gpu)) if gpu or no_gpu else None,
        gpu_policy=gpu_policy,
        grace_s=grace,
    )
    async with changing(call, change) as (client, request_id):
        request = replace(request, request_id=request_id)
        await report(client, await client.resize_instance(request, wait=not change.no_wait), call)


@app.command
async def evacuate(
    name: str, /, *, accept_data_loss: Switch = False, change: Change = WAIT, call: Call
) -> None:
    """Give up an instance's disks that are on its fenced host, or are missing.

    Parameters
    ----------
    accept_data_loss
        Its own such disks start afresh, and are deleted if they return. Other such volumes are
        detached, and stay.
    """

    async def action(
        client: Client, name: str, *, wait: bool, request_id: str, **_: object
    ) -> InstancesChanged:
        return await client.evacuate_instance(
            name, accept_data_loss=accept_data_loss, wait=wait, request_id=request_id
        )

    await change_instances(action, [name], (), change, call)


@app.command
async def logs(
    name: str, /, *, follow: Switch = False, timeout: Timeout = None, call: Call
) -> None:
    """Show what a guest wrote to its serial console.

    Parameters
    ----------
    follow
        Go on showing what it writes, until Ctrl-C.
    """
    printer = ConsolePrinter(as_json=call.json)
    with until_stopped() if follow else contextlib.nullcontext():
        async with asking(call, timeout) as client:
            if follow:
                async for data in client.console(name, follow=True):
                    printer.print(data)
            else:
                printer.print(b"".join([data async for data in client.console(name)]))
