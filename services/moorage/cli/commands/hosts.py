"""moorage host"""

from collections import Counter
from collections.abc import Iterator

from cyclopts import App

from moorage.cli.commands.moves import drain
from moorage.cli.flags import WAIT, Change, Switch, Timeout
from moorage.cli.invocation import Call, Invocation
from moorage.cli.render.cards import show_fits, show_used, tally
from moorage.cli.render.output import (
    folded,
    note,
    plain,
    print_fields,
    print_json,
    print_section,
    say,
    show_pairs,
    table,
)
from moorage.cli.session import asking, changing
from moorage.client import HostView
from moorage.domain.sizes import show_mib

app = App(name="host")
app.command(drain)


@app.command(name="list")
async def list_hosts(*, timeout: Timeout = None, call: Call) -> None:
    """List the hosts, what their cards hold, and how many of each profile still fit."""
    async with asking(call, timeout) as client:
        hosts = await client.hosts()
    if call.json:
        print_json(hosts)
    elif hosts:
        _print_hosts(hosts)
    else:
        note("no hosts; run `moorage agent` on one")


@app.command
async def show(name: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """Show a host, card by card and pool by pool."""
    async with asking(call, timeout) as client:
        host = await client.host(name)
    (print_json if call.json else _print_host)(host)


@app.command
async def cordon(name: str, /, *, change: Change = WAIT, call: Call) -> None:
    """Place nothing new on a host. What runs there stays."""
    async with changing(call, change) as (client, request_id):
        host = await client.cordon_host(name, request_id=request_id)
    _print_cordon(host, call)


@app.command
async def uncordon(name: str, /, *, change: Change = WAIT, call: Call) -> None:
    """Let a host take new instances and volumes again. This ends a drain."""
    async with changing(call, change) as (client, request_id):
        host = await client.uncordon_host(name, request_id=request_id)
    _print_cordon(host, call)


@app.command
async def fence(
    name: str, /, *, already_off: Switch = False, change: Change = WAIT, call: Call
) -> None:
    """Power a host off through its fence agent. Its instances then move by themselves.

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
async def remove(name: str, /, *, change: Change = WAIT, call: Call) -> None:
    """Forget a silent or fenced host that has no instances or volumes left."""
    async with changing(call, change) as (client, request_id):
        await client.remove_host(name, request_id=request_id)
    if call.json:
        print_json({"name": name, "state": "removed"})
    else:
        say(f"{name} is removed")


def _print_cordon(host: HostView, call: Invocation) -> None:
    if call.json:
        print_json(host)
    else:
        say(f"{host.name} is {'cordoned' if host.cordoned else 'not cordoned'}")


def _state(host: HostView) -> str:
    if host.draining:
        return f"{host.state},draining"
    return f"{host.state},cordoned" if host.cordoned else host.state


def _is_open(host: HostView) -> bool:
    return host.state == "ready" and not host.cordoned and not host.problem


def _print_hosts(hosts: list[HostView]) -> None:
    heading, *lines = table(
        ("NAME", "STATE", "POOL", "INSTANCES", "FREE VCPUS", "FREE MEMORY", "FREE DISK"),
        (
            (
                host.name,
                _state(host),
                host.node_pool,
                host.instances,
                f"{host.free_vcpus}/{host.vcpus}",
                show_mib(host.free_memory_mib),
                show_mib(sum(pool.free_mib for pool in host.storage)) if host.storage else None,
            )
            for host in hosts
        ),
    )
    print(heading)
    for host, line in zip(hosts, lines, strict=True):
        print(line, *_card_summary(host), sep="\n")
    if any(_is_open(host) and any(host.fits.values()) for host in hosts):
        note("\nProfiles share the cards: each count holds if no other profile is added.")


def _card_summary(host: HostView) -> Iterator[str]:
    if host.problem:
        yield plain(f"    {host.problem}")
    for card in host.cards:
        if card.vgpus:
            held = tally(vgpu.profile for vgpu in card.vgpus)
            yield plain(f"    {card.model} {card.id} holds {held} ({show_used(card)})")
        if not card.healthy:
            yield plain(f"    {card.model} {card.id} is unhealthy: {card.problem}")
    empty = Counter(card.model for card in host.cards if card.healthy and not card.vgpus)
    for model, count in empty.items():
        yield plain(f"    {count} x {model} empty")
    if host.cards and _is_open(host):
        yield from folded("    fits ", show_fits(host.fits) or ["no more"])
    elif host.cards:
        yield "    takes nothing new"


def _print_host(host: HostView) -> None:
    print_fields(
        {
            "name": host.name,
            "state": _state(host),
            "problem": host.problem,
            "fencing failed": host.fencing_problem,
            "node pool": host.node_pool,
            "instances": host.instances,
            "vCPUs": f"{host.free_vcpus} free of {host.vcpus}",
            "memory": f"{show_mib(host.free_memory_mib)} free of {show_mib(host.memory_mib)}",
            "networks": ", ".join(host.networks),
            "features": ", ".join(host.features),
            "meta": show_pairs(host.meta),
            "attributes": show_pairs(host.attributes),
        }
    )
    for card in host.cards:
        node = "" if card.numa_node is None else f", NUMA node {card.numa_node}"
        say(f"\n{card.model} {card.id}: {card.sharing}, {show_used(card)} used{node}")
        if not card.healthy:
            say(f"    unhealthy: {card.problem}")
        owners = Counter((vgpu.profile, vgpu.instance) for vgpu in card.vgpus)
        held = [
            f"{count} x {profile} for {instance or 'someone else'}"
            for (profile, instance), count in owners.items()
        ]
        print(*folded("    holds ", held or ["nothing"]), sep="\n")
        print(*folded("    fits  ", show_fits(card.fits) or ["no more"]), sep="\n")
    print_section(
        ("STORAGE", "KIND", "SIZE", "CLAIMED", "FREE"),
        (
            (
                pool.name,
                "shared" if pool.shared else "local",
                *map(show_mib, (pool.size_mib, pool.claimed_mib, pool.free_mib)),
            )
            for pool in host.storage
        ),
    )
    print_section(
        ("FOREIGN DOMAIN", "VCPUS", "MEMORY"),
        ((each.name, each.vcpus, show_mib(each.memory_mib)) for each in host.foreign_domains),
    )
