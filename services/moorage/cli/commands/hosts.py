"""moorage host"""

from typing import Annotated

from cyclopts import App, Parameter

from moorage.cli.flags import WAIT, Change, Grace, Switch, Timeout, Whole
from moorage.cli.invocation import Call
from moorage.cli.render.hosts import print_cordons, print_drain_plan, print_host, print_hosts
from moorage.cli.render.output import note, print_json, say
from moorage.cli.session import asking, changing
from moorage.messages.commands import CordonHost, DrainHost, MaintainHost

app = App(name="host")

Card = Annotated[str | None, Parameter(metavar="ID", help="Only this card, as in 0000:3b:00.0.")]
Reason = Annotated[
    str, Parameter(metavar="TEXT", help="Shown to all who see it.", show_default=False)
]


@app.command(name="list")
async def list_hosts(*, timeout: Timeout = None, call: Call) -> None:
    """List the hosts, what their cards hold, and how many of each profile still fit.

    `4 x T4-4{Q,C,A}` means four T4-4Q, or four T4-4C, or four T4-4A. A profile that is not listed
    does not fit. The counts look only at the cards, not at CPUs or memory.
    """
    async with asking(call, timeout) as client:
        hosts = await client.hosts()
    if call.json:
        print_json(hosts)
    elif hosts:
        print_hosts(hosts)
    else:
        note("no hosts; run `moorage agent` on one")


@app.command
async def show(name: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """Show a host, card by card and pool by pool."""
    async with asking(call, timeout) as client:
        host = await client.host(name)
    (print_json if call.json else print_host)(host)


@app.command
async def cordon(
    name: str, /, *, card: Card = None, reason: Reason = "", change: Change = WAIT, call: Call
) -> None:
    """Place nothing new on a host, or on one card. What runs there stays."""
    CordonHost(name=name, card=card, reason=reason)
    async with changing(call, change) as (client, request_id):
        host = await client.cordon_host(name, card=card, reason=reason, request_id=request_id)
    (print_json if call.json else print_cordons)(host)


@app.command
async def uncordon(name: str, /, *, card: Card = None, change: Change = WAIT, call: Call) -> None:
    """Let a host, or one card, take new instances again. For a host this ends a drain."""
    async with changing(call, change) as (client, request_id):
        host = await client.uncordon_host(name, card=card, request_id=request_id)
    (print_json if call.json else print_cordons)(host)


@app.command
async def maintain(
    name: str,
    /,
    *,
    reason: Reason = "",
    grace: Grace = None,
    done: Switch = False,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Stop a host's guests in place, as for a driver upgrade. It may reboot, and is not fenced.

    The guests keep their cards, CPUs and disks, and cannot be started meanwhile. One that you stop
    stays stopped, and one that you move starts on its new host. A drain of the host ends, and moves
    to it are given up. --done is refused while the host is suspect, and leaves it cordoned only if
    it was before.

    Parameters
    ----------
    done
        End that, and start the guests that were running.
    """
    MaintainHost(name=name, reason=reason, grace_s=grace, done=done)
    async with changing(call, change) as (client, request_id):
        host = await client.maintain_host(
            name,
            reason=reason,
            grace_s=grace,
            done=done,
            wait=not change.no_wait,
            request_id=request_id,
        )
    (print_json if call.json else print_cordons)(host)
    if not done:
        guests = "are being stopped" if change.no_wait else "are stopped"
        note(f"its guests {guests}; `moorage host maintain {name} --done` starts them again")


@app.command
async def drain(
    name: str,
    /,
    *,
    parallel: Whole = 2,
    grace: Grace = None,
    dry_run: Switch = False,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Cordon a host and move its instances away: live where possible, and otherwise cold.

    The cell does the work, so this command may be interrupted. An instance that fits nowhere stays,
    with an obstacle, and leaves when room appears; the command then exits with 1. A failed move is
    tried on up to three hosts, and a live move is never made cold. Run the command again to try
    afresh. Local volumes stay unless an instance on the host holds them.

    Parameters
    ----------
    parallel
        How many move at once, apart from those that are held up.
    dry_run
        Only say where each would go, and which would restart.
    """
    DrainHost(name=name, parallel=parallel, grace_s=grace)
    if dry_run:
        async with asking(call, change.timeout) as client:
            (print_json if call.json else print_drain_plan)(await client.plan_drain(name))
        return
    async with changing(call, change) as (client, request_id):
        host = await client.drain_host(
            name, parallel=parallel, grace_s=grace, wait=not change.no_wait, request_id=request_id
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


@app.command
async def fence(
    name: str, /, *, already_off: Switch = False, change: Change = WAIT, call: Call
) -> None:
    """Power a host off through its fence agent. Its instances then move by themselves.

    The host counts as off once the agent's action=off has succeeded and action=status agrees. After
    a failed attempt it is suspect again. --already-off is refused while the host's agent is heard.

    Parameters
    ----------
    already_off
        You have seen that it is off. If it is not, its guests will run twice.
    """
    async with changing(call, change) as (client, request_id):
        host = await client.fence_host(
            name, already_off=already_off, wait=not change.no_wait, request_id=request_id
        )
    if call.json:
        print_json(host)
    else:
        say(f"{host.name} is {host.state}")


@app.command
async def rebind(name: str, /, *, change: Change = WAIT, call: Call) -> None:
    """Let the machine that is refused as a host be that host, as after a new mainboard.

    The old machine must be off for good. If it is not, its guests will run twice.
    """
    async with changing(call, change) as (client, request_id):
        host = await client.rebind_host(name, request_id=request_id)
    if call.json:
        print_json(host)
    else:
        say(f"{host.name} is now the machine {host.hardware}")


@app.command
async def remove(name: str, /, *, change: Change = WAIT, call: Call) -> None:
    """Forget a silent or fenced host that has no instances or volumes left.

    If the machine returns, it joins as a new host, and leaves alone what it still holds. With
    --json it prints {"name", "state"}.
    """
    async with changing(call, change) as (client, request_id):
        await client.remove_host(name, request_id=request_id)
    if call.json:
        print_json({"name": name, "state": "removed"})
    else:
        say(f"{name} is removed")
