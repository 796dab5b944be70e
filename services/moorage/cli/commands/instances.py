"""moorage instance"""

import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Annotated

from cyclopts import App, Parameter
from msgspec.structs import replace

from moorage.cli.commands.console import console
from moorage.cli.commands.instance_request import InstanceFlags, build_request, parse_gpu
from moorage.cli.commands.placement import ANYWHERE, Placement
from moorage.cli.flags import (
    WAIT,
    AllProjects,
    Amount,
    Change,
    Duration,
    Grace,
    Pairs,
    Repeated,
    Size,
    Switch,
    Timeout,
    parse_amount,
    parse_duration,
    parse_pairs,
    parse_whole,
)
from moorage.cli.invocation import Call, Invocation
from moorage.cli.loop import until_stopped
from moorage.cli.render.console import ConsolePrinter
from moorage.cli.render.instances import (
    Reached,
    print_batch,
    print_instance,
    print_instances,
    print_reached,
)
from moorage.cli.render.output import note, print_json
from moorage.cli.session import asking, changing
from moorage.client import (
    Client,
    InstancesChanged,
    InstanceView,
    Invalid,
    NotFound,
    UpdateInstances,
)
from moorage.domain.instances import GpuPolicy
from moorage.domain.sizes import parse_mib
from moorage.messages.commands import InstanceCommand, MoveInstance, ResizeInstance, ShutdownCommand

app = App(name="instance")

Name = Annotated[str, Parameter(name="NAME", help="One or more; or choose them by --label.")]
Labels = Annotated[Pairs, Parameter(help="All instances that carry this label. Repeatable.")]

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
    """Show an instance, and the address at which its guest sees each device."""
    async with asking(call, timeout) as client:
        instance = await client.instance(name)
    (print_json if call.json else print_instance)(instance)


@app.command
async def start(*names: Name, label: Labels = (), change: Change = WAIT, call: Call) -> None:
    """Start instances."""
    await _change(Client.start_instances, names, label, change, call)


@app.command
async def stop(
    *names: Name,
    label: Labels = (),
    force: Switch = False,
    grace: Grace = None,
    release: Switch = False,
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
    await _change(action, names, label, change, call)


@app.command
async def reboot(
    *names: Name,
    label: Labels = (),
    force: Switch = False,
    grace: Grace = None,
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
    await _change(action, names, label, change, call)


@app.command
async def delete(*names: Name, label: Labels = (), change: Change = WAIT, call: Call) -> None:
    """Delete instances, with the disks that were made with them."""
    await _change(Client.delete_instances, names, label, change, call)


@app.command
async def update(
    *names: Name,
    label: Labels = (),
    lease: Duration | None = None,
    no_lease: Switch = False,
    owner: Annotated[str | None, Parameter(metavar="USER")] = None,
    no_owner: Switch = False,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Change instances' leases or owners.

    Parameters
    ----------
    lease
        It ends this long from now, as in 8h; or with +8h, that much later than it would.
    no_lease
        Let them run for good.
    owner
        A user who may see, start, stop and reboot them.
    no_owner
        Leave them to their project's members.
    """
    text = (lease or "").strip()
    seconds = None if lease is None else parse_duration(text.removeprefix("+"), "--lease")
    request = UpdateInstances(
        names=names,
        labels=parse_pairs(label, "--label"),
        lease_s=None if text.startswith("+") else seconds,
        add_lease_s=seconds if text.startswith("+") else None,
        no_lease=no_lease,
        owner=owner,
        no_owner=no_owner,
    )

    async def action(client: Client, *_: str, request_id: str, **__: object) -> InstancesChanged:
        return await client.update_instances(request.with_id(request_id))

    await _change(action, names, label, change, call)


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
        await _report(client, changed, call)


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
        await _report(client, await client.resize_instance(request, wait=not change.no_wait), call)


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
        client: Client, name: str, *, labels: object, wait: bool, request_id: str
    ) -> InstancesChanged:
        return await client.evacuate_instance(
            name, accept_data_loss=accept_data_loss, wait=wait, request_id=request_id
        )

    await _change(action, [name], (), change, call)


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


app.command(console)


async def _change(
    action: Callable[..., Awaitable[InstancesChanged]],
    names: Sequence[str],
    label: Sequence[str],
    change: Change,
    call: Invocation,
) -> None:
    # Made only to check it, so that a wrong choice is `invalid` even with no cell in reach.
    choice = InstanceCommand(names=tuple(names), labels=parse_pairs(label, "--label"))
    async with changing(call, change) as (client, request_id):
        changed = await action(
            client, *names, labels=choice.labels, wait=not change.no_wait, request_id=request_id
        )
        views = {view.id: view for view in await _look_up(client, choice)}
    for each in views.values():
        if each.waits_for or each.paused_by or each.power_cut_after_s is not None:
            note(f"{each.name}: {each.detail}")
    reached = [
        Reached(each.id, each.name, view.state, view.host)
        if (view := views.get(each.id))
        else Reached(each.id, each.name, "deleted")
        for each in changed.instances
    ]
    print_reached(changed.seq, reached, as_json=call.json)


async def _report(client: Client, changed: InstancesChanged, call: Invocation) -> None:
    (asked,) = changed.instances
    reached = Reached(asked.id, asked.name, "deleted")
    with contextlib.suppress(NotFound):
        view = await client.instance(asked.name)
        reached = Reached(view.id, view.name, view.state, view.host)
        if view.detail and view.state != "moving":
            note(f"{view.name}: {view.detail}")
    print_reached(changed.seq, [reached], as_json=call.json)


async def _look_up(client: Client, choice: InstanceCommand) -> list[InstanceView]:
    if choice.labels:
        return await client.instances(labels=choice.labels)
    views = []
    for name in choice.names:
        with contextlib.suppress(NotFound):
            views.append(await client.instance(name))
    return views
