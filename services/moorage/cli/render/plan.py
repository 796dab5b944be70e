"""What `moorage plan` tells people: a line for each request, and a summary."""

from moorage.cli.render.output import counted, print_fields
from moorage.domain.errors import MoorageError
from moorage.domain.projects import full_name
from moorage.domain.sizes import show_mib
from moorage.planning.gpus.stranding import total
from moorage.simulation.plan import Answer, Summary
from moorage.state.cell import Cell

_NAMED_HOSTS = 4
_NAMED_SHORTAGES = 6
_CAUSES = {
    "fragments": "in pieces that no request fits",
    "cpu": "on hosts out of CPUs",
    "memory": "on hosts out of memory",
    "health": "unhealthy",
}


def show_refusal(message: str) -> str:
    """An error in one line. Of the planner's, that is its verdict and what ruled the hosts out."""
    return "; ".join(line.strip() for line in message.split("\n")[:2])


def show_answer(answer: Answer) -> str:
    line, command, batch = answer
    if isinstance(batch, MoorageError):
        return show_refusal(batch.message)
    first, last = (full_name(m.project, m.name) for m in (batch.instances[0], batch.instances[-1]))
    names = first if first == last else f"{first} to {last}"
    hosts = list(dict.fromkeys(member.host for member in batch.instances if member.host))
    where = ", ".join(hosts) if len(hosts) <= _NAMED_HOSTS else f"{len(hosts)} hosts"
    placed, asked = len(batch.instances), len(command.names) if command else 0
    verb = "would place" if command and command.dry_run else "placed"
    return f"line {line}: {verb} {names} on {where}" + f" ({placed} of {asked})" * (placed < asked)


def print_summary(summary: Summary, cell: Cell) -> None:
    hosts, rooms = cell.hosts.values(), summary.rooms.items()
    placed = f"{len(cell.instances):,} of {summary.instances_asked:,}"
    in_use = sum(bool(cell.instances_on[host.name]) for host in hosts)
    vcpus = sum(host.inventory.cpus.capacity for host in hosts)
    used_vcpus = vcpus - sum(alike * room.vcpus for room, alike in rooms)
    mib = sum(host.inventory.memory_mib.capacity for host in hosts)
    used_mib = mib - sum(alike * room.free_mib(pinned=False) for room, alike in rooms)
    print_fields(
        {
            "requests": ", ".join(f"{count:,} {kind}" for kind, count in summary.requests.items()),
            "instances": f"{placed}, on {in_use:,} of {len(hosts):,} hosts",
            "vCPUs": f"{used_vcpus / max(vcpus, 1):.1%} of {vcpus:,}",
            "memory": f"{used_mib / max(mib, 1):.1%} of {show_mib(mib)}",
            **_gpus(summary),
            "ran out": _shortages(summary),
        }
    )


def _shortages(summary: Summary) -> str:
    named = [
        f"{resource}, for {counted(count, 'request')} from line {summary.first_shortage[resource]}"
        for resource, count in summary.shortages.most_common(_NAMED_SHORTAGES)
    ]
    if more := len(summary.shortages) - len(named):
        named.append(f"and {more:,} more")
    return "; ".join(named) or "nothing"


def _gpus(summary: Summary) -> dict[str, str]:
    if not (uses := summary.cards(summary.shapes)):
        return {}
    cards, allocated, stranded, _ = total(uses)
    causes = ", ".join(
        f"{part / cards:.1%} {words}"
        for cause, words in _CAUSES.items()
        if (part := total(use for use in uses if use.cause == cause).stranded)
    )
    useless = total(summary.cards(summary.refused_shapes)).stranded
    words = f"{stranded / cards:.1%} of the GPU: {causes}" if causes else "nothing"
    if useless > stranded:
        words += f"; {useless / cards:.1%} is free, but of no use to the refused requests"
    return {
        "GPUs": f"{allocated / cards:.1%} of {counted(cards, 'card')}",
        "stranded": words,
    }
