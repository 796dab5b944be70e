"""moorage instance move and resize, and moorage host drain"""

import contextlib
from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import replace

from moorage.cli.commands.instance_request import parse_gpu
from moorage.cli.flags import WAIT, Change, Repeated, Size, Switch, Whole
from moorage.cli.invocation import Call, Invocation
from moorage.cli.render.instances import Reached, print_reached
from moorage.cli.render.output import note, print_json, print_table, say
from moorage.cli.session import asking, changing
from moorage.client import Client, InstancesChanged, Invalid, NotFound
from moorage.domain.instances import GpuPolicy
from moorage.domain.sizes import parse_mib
from moorage.messages.commands import DrainHost, MoveInstance, ResizeInstance
from moorage.messages.replies import DrainPlan


async def move(
    name: str,
    /,
    *,
    to: Annotated[str | None, Parameter(metavar="HOST")] = None,
    live: Switch = False,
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
    if cancel and (to or live):
        raise Invalid("--cancel takes neither --to nor --live")
    MoveInstance(name=name, to=to)  # So that a wrong name is `invalid` with no cell in reach.
    async with changing(call, change) as (client, request_id):
        wait = not change.no_wait
        changed = await (
            client.cancel_move(name, wait=wait, request_id=request_id)
            if cancel
            else client.move_instance(name, to=to, live=live, wait=wait, request_id=request_id)
        )
        await _report(client, changed, call)


async def resize(
    name: str,
    /,
    *,
    vcpus: Whole | None = None,
    memory: Size | None = None,
    gpu: Annotated[Repeated, Parameter(metavar="PROFILE[:N]")] = (),
    no_gpu: Switch = False,
    gpu_policy: Annotated[GpuPolicy | None, Parameter(metavar="POLICY")] = None,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Change an instance's size. It restarts: where it is if it fits, or else on another host.

    Parameters
    ----------
    memory
        As in 4GiB.
    gpu
        All that it is to have, as in T4-4Q:2. Repeatable.
    no_gpu
        Take its GPUs away.
    gpu_policy
        Whether its vGPUs share a card.
    """
    if gpu and no_gpu:
        raise Invalid("--gpu and --no-gpu contradict each other; keep one")
    request = ResizeInstance(
        name=name,
        vcpus=vcpus,
        memory_mib=None if memory is None else parse_mib(memory, "--memory"),
        gpus=tuple(map(parse_gpu, gpu)) if gpu or no_gpu else None,
        gpu_policy=gpu_policy,
    )
    async with changing(call, change) as (client, request_id):
        request = replace(request, request_id=request_id)
        await _report(client, await client.resize_instance(request, wait=not change.no_wait), call)


async def drain(
    name: str, /, *, parallel: Whole = 2, dry_run: Switch = False, change: Change = WAIT, call: Call
) -> None:
    """Cordon a host and move its instances away: live where possible, and otherwise cold.

    Parameters
    ----------
    parallel
        How many move at once.
    dry_run
        Only say where each would go, and which would restart.
    """
    DrainHost(name=name, parallel=parallel)
    if dry_run:
        async with asking(call, change.timeout) as client:
            (print_json if call.json else _print_plan)(await client.plan_drain(name))
        return
    async with changing(call, change) as (client, request_id):
        host = await client.drain_host(
            name, parallel=parallel, wait=not change.no_wait, request_id=request_id
        )
        staying = (await client.plan_drain(name)).volumes if host.state == "ready" else ()
    if call.json:
        print_json(host)
    elif host.instances:
        say(f"{name} is draining, with {host.instances} left; uncordon it to stop")
    else:
        say(f"{name} has no instances, and is cordoned")
    if staying:
        note(f"it still holds these local volumes: {', '.join(staying)}")


async def _report(client: Client, changed: InstancesChanged, call: Invocation) -> None:
    (asked,) = changed.instances
    reached = Reached(asked.id, asked.name, "deleted")
    with contextlib.suppress(NotFound):
        view = await client.instance(asked.name)
        reached = Reached(view.id, view.name, view.state, view.host)
        if view.detail and view.state != "moving":
            note(f"{view.name}: {view.detail}")
    print_reached(changed.seq, [reached], as_json=call.json)


def _print_plan(plan: DrainPlan) -> None:
    print_table(
        ("NAME", "TO", "HOW", "RESTARTS", "OBSTACLE"),
        (
            (
                each.name,
                each.to,
                "live" if each.live else "cold",
                "yes" if each.restarts else "no",
                "",
            )
            if each.to
            else (each.name, "", "stays", "no", each.obstacle)
            for each in plan.instances
        ),
        empty=f"{plan.host} has no instances",
    )
    if plan.volumes:
        note(f"these local volumes would stay: {', '.join(plan.volumes)}")
    note("a dry run: nothing was moved")
