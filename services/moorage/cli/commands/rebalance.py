"""moorage rebalance"""

from typing import Annotated

from cyclopts import Parameter

from moorage.cli.commands.instance.request import parse_gpu
from moorage.cli.flags import WAIT, Change, Repeated, Switch, Whole
from moorage.cli.invocation import Call
from moorage.cli.render.moves import print_rebalance
from moorage.cli.render.output import print_json
from moorage.cli.session import changing
from moorage.messages.commands import Rebalance


async def rebalance(
    *,
    profiles: Annotated[Repeated, Parameter(name="--for", metavar="PROFILE[:N]")] = (),
    count: Whole = 1,
    dry_run: Switch = False,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Free whole cards, by moving instances that agreed to it onto cards that are in use.

    Every move helps to empty a card, or to make the room that --for names. A run makes at most 64
    moves, and reserves the room for nobody. --for counts only the GPUs, and the least CPU and
    memory that an instance can have.

    Parameters
    ----------
    profiles
        Make room instead for an instance that has these vGPUs, as in T4-16Q:2.
    count
        For so many such instances.
    dry_run
        Only say what would move.
    """
    gpus = tuple(parse_gpu(text, "--for") for text in profiles)
    Rebalance(gpus=gpus, count=count)
    async with changing(call, change) as (client, request_id):
        done = await client.rebalance(
            *gpus, count=count, dry_run=dry_run, wait=not change.no_wait, request_id=request_id
        )
    if call.json:
        print_json(done)
    else:
        print_rebalance(done, dry_run=dry_run)
