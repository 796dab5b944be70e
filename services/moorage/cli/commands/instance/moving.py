"""moorage instance move, resize and evacuate"""

from typing import Annotated

from cyclopts import Parameter
from msgspec.structs import replace

from moorage.cli.commands.instance.changes import change_instances, report
from moorage.cli.commands.instance.request import parse_gpu
from moorage.cli.flags import (
    WAIT,
    Amount,
    Change,
    Grace,
    Repeated,
    Size,
    Switch,
    parse_amount,
    parse_whole,
)
from moorage.cli.invocation import Call
from moorage.cli.session import changing
from moorage.client import Client, InstancesChanged, Invalid
from moorage.domain.guests.specs import GpuPolicy
from moorage.domain.sizes import parse_mib
from moorage.messages.commands import MoveInstance, ResizeInstance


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

    The target is chosen under all the rules of the instance and of its local volumes. Each local
    disk goes to the pool of the same name. The guest keeps its slots, MACs, UEFI variables and TPM
    state. A stopped instance stays stopped.

    A move can be cancelled until the target starts the guest. Other commands on the instance wait
    for it, except delete, and stop --force while the move is held up.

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

    What the instance holds already counts as room. If its move fails, it keeps its old size; if it
    fits nowhere, nothing changes. A released instance only takes the new size. A resize evicts
    nobody: to take lent cards back, release the instance first.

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


async def evacuate(
    name: str, /, *, accept_data_loss: Switch = False, change: Change = WAIT, call: Call
) -> None:
    """Give up an instance's disks that are on its fenced host, or are missing.

    It also lets a guest whose TPM state is lost start with a blank TPM. If the target of a move
    died or lost its copy as it started the guest, this goes back to the source's copy, and loses
    only what was written since. If the target is alive and the source's copy is out of reach, it
    deletes that copy instead.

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
