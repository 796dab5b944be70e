"""Hosts, for people."""

from collections import Counter
from collections.abc import Iterator

from moorage.cli.render.cards import show_fits, show_used, tally
from moorage.cli.render.output import (
    folded,
    note,
    print_fields,
    print_section,
    print_table,
    say,
    show_pairs,
    table,
)
from moorage.domain.errors import plain
from moorage.domain.sizes import show_mib
from moorage.messages.views import DrainPlan, HostView
from moorage.messages.wording import show_cordon


def print_hosts(hosts: list[HostView]) -> None:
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
        note("", "Profiles share the cards: each count holds if no other profile is added.")


def print_host(host: HostView) -> None:
    print_fields(
        {
            "name": host.name,
            "state": _state(host),
            "reason": host.cordon_reason,
            "problem": host.problem,
            "fencing failed": host.fencing_problem,
            "machine": host.hardware,
            "disputed": host.rival and f"{host.rival}, and is refused",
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
    if host.mismatches:
        say("", "It no longer has all that it was given:", *(f"    {m}" for m in host.mismatches))
        say("    Put the hardware back, or move, resize or delete these; `instance show` says how.")
    for card in host.cards:
        node = "" if card.numa_node is None else f", NUMA node {card.numa_node}"
        say("", f"{card.model} {card.id}: {card.sharing}, {show_used(card)} used{node}")
        if not card.healthy:
            say(f"    unhealthy: {card.problem}")
        if card.cordoned:
            say(f"    {show_cordon(card.cordon_reason)}")
        owners = Counter(
            (vgpu.profile + f" at {vgpu.start}" * (vgpu.start is not None), vgpu.instance)
            for vgpu in sorted(card.vgpus, key=lambda vgpu: vgpu.start or 0)
        )
        held = [
            f"{count} x {profile} for {instance or 'someone else'}"
            for (profile, instance), count in owners.items()
        ]
        held += [f"{card.more_vgpus} more"] * bool(card.more_vgpus)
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


def print_cordons(host: HostView) -> None:
    cordon = show_cordon(host.cordon_reason, is_maintenance=host.maintenance)
    say(f"{host.name} is {cordon if host.cordoned else 'not cordoned'}")
    for card in (each for each in host.cards if each.cordoned):
        say(f"its card {card.id} is {show_cordon(card.cordon_reason)}")


def print_drain_plan(plan: DrainPlan) -> None:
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
    for each in (move for move in plan.instances if move.warning):
        note(f"{each.name} fits on no host with as new a driver: {each.warning}")
    if plan.volumes:
        note(f"these local volumes would stay: {', '.join(plan.volumes)}")
    note("a dry run: nothing was moved")


def _state(host: HostView) -> str:
    closed = "draining" if host.draining else "cordoned" if host.cordoned else ""
    closed = "maintenance" if host.maintenance else closed
    return ",".join(filter(None, (host.state, closed, host.rival and "disputed")))


def _is_open(host: HostView) -> bool:
    return host.state == "ready" and not host.cordoned and not host.problem


def _card_summary(host: HostView) -> Iterator[str]:
    if host.cordon_reason:
        yield plain(f"    {show_cordon(host.cordon_reason, is_maintenance=host.maintenance)}")
    if host.problem:
        yield plain(f"    {host.problem}")
    yield from (plain(f"    {mismatch}") for mismatch in host.mismatches)
    for card in host.cards:
        if card.vgpus:
            held = tally(vgpu.profile for vgpu in card.vgpus)
            yield plain(f"    {card.model} {card.id} holds {held} ({show_used(card)})")
        if not card.healthy:
            yield plain(f"    {card.model} {card.id} is unhealthy: {card.problem}")
        if card.cordoned:
            yield plain(f"    {card.model} {card.id} is {show_cordon(card.cordon_reason)}")
    empty = Counter(c.model for c in host.cards if c.healthy and not (c.vgpus or c.cordoned))
    for model, count in empty.items():
        yield plain(f"    {count} x {model} empty")
    if host.cards and _is_open(host):
        yield from folded("    fits ", show_fits(host.fits) or ["no more"])
    elif host.cards:
        yield "    takes nothing new"
