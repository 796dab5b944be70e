"""Letting the agents of a restored cell work again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from moorage.domain.errors import Conflict
from moorage.domain.ids import InstanceId
from moorage.domain.lifecycle import MAY_BE_RUNNING
from moorage.domain.names import natural_order
from moorage.messages import events as e
from moorage.messages.commands import Request
from moorage.messages.history import Finding, Resume, Resumption
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.draft import drafting, try_events
from moorage.supervisor.decisions.restore_merge import RestoreMerge

# With 16 disks and GPUs each, so many still fit a record.
_STEPS_A_RECORD = 100
_MOST_FINDINGS = 1000

Step = Callable[[Cell], Iterable[e.Event]]


def preview(cell: Cell, query: Request, context: Context) -> Resumption:
    merge = _merge(cell)
    before = {each.id: each for each in cell.instances.values()}
    known_volumes = {each.id for each in cell.volumes.values()}
    findings = [*_unknown(cell, merge)]
    with drafting(cell):
        for event in try_events(cell, take_steps(cell, _steps(cell, merge), context), context):
            if isinstance(event, e.VolumeFound) and event.volume not in known_volumes:
                findings.append(Finding("volume", event.held.name, event.host, "adopted"))
            elif isinstance(event, e.InstanceFound) and event.kept is None:
                claim = before[event.instance].claim
                was_on = claim.host if claim else None
                outcome = "moved" if event.host != was_on else "updated"
                outcome = outcome if event.host else "missing"
                findings.append(Finding("instance", event.name, event.host or was_on, outcome))
        obstacles = list(_obstacles(cell, merge))
    findings.sort(key=lambda each: (each.outcome == "updated", each.noun, natural_order(each.name)))
    return Resumption(
        seq=cell.seq,
        hosts=len(cell.hosts),
        obstacles=tuple(obstacles[:_MOST_FINDINGS]),
        findings=tuple(findings[:_MOST_FINDINGS]),
        more_findings=max(len(findings) - _MOST_FINDINGS, 0),
    )


def resume(cell: Cell, command: Resume, context: Context) -> Iterator[e.Event]:
    """Once the steps of `merge_steps` are recorded."""
    refuse(list(_obstacles(cell, _merge(cell))))
    yield e.CellResumed()


def merge_steps(cell: Cell) -> list[Sequence[Step]]:
    """What brings the ledger up to its hosts' memories, in parts that each fit a record."""
    steps = _steps(cell, _merge(cell))
    return [steps[at : at + _STEPS_A_RECORD] for at in range(0, len(steps), _STEPS_A_RECORD)]


def _merge(cell: Cell) -> RestoreMerge:
    if not (cell.restore and cell.is_paused):
        raise Conflict("the cell is not paused: only a restored one waits to be resumed")
    return RestoreMerge(cell, cell.restore)


def _steps(cell: Cell, merge: RestoreMerge) -> list[Step]:
    changed = sorted(each.id for each in cell.instances.values() if merge.found(cell, each))
    return [
        *(partial(merge.of_volume, id=id) for id in sorted(merge.volumes)),
        *(partial(merge.of_tombstone, key=key) for key in sorted(dict(cell.stale.items()))),
        *(partial(merge.of_instance, id=id) for id in changed),
    ]


def take_steps(cell: Cell, steps: Sequence[Step], context: Context) -> Iterator[e.Event]:
    for step in steps if cell.is_paused else ():
        yield from step(cell)


def _obstacles(cell: Cell, merge: RestoreMerge) -> Iterator[str]:
    """Once every step is taken."""
    for name in sorted(host.name for host in cell.hosts.values()):
        if name not in cell.host_memories:
            yield f"{name} has not reported; start its agent, or fence it"
    for id, places in sorted(merge.domains.items()):
        if instance := cell.instances.get(InstanceId(id)):
            claims = instance.claims
            homes = {each.host for each in claims if instance.move or each.role in MAY_BE_RUNNING}
            for host in (host for host, active in places.items() if active and host not in homes):
                yield (
                    f"{instance.name} is active on {host}, where it does not belong; wait if it is "
                    "migrating, and otherwise shut it down there"
                )


def _unknown(cell: Cell, merge: RestoreMerge) -> Iterator[Finding]:
    for host, held in cell.host_memories.items():
        remembered = {claim.instance for claim in held.memory.claims}
        for domain in held.domains:
            if domain.id in remembered and InstanceId(domain.id) not in cell.instances:
                yield Finding("guest", domain.name, host, "unknown")
    for volume in cell.volumes.values():
        is_unheld = volume.host in merge.knowing and volume.id not in merge.volumes
        if is_unheld and not volume.deleting:
            yield Finding("volume", volume.name, volume.host, "missing")


def refuse(obstacles: Sequence[str]) -> None:
    if obstacles:
        more = f" (and {len(obstacles) - 1} more; see --dry-run)" if len(obstacles) > 1 else ""
        raise Conflict(f"the cell cannot be resumed yet: {obstacles[0]}{more}")
