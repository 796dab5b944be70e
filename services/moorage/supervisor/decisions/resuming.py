"""Letting the agents of a paused cell work again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from moorage.domain.errors import Conflict
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import MAY_BE_RUNNING
from moorage.domain.ids import HostName, InstanceId, VolumeId
from moorage.domain.names import natural_order, spare_name
from moorage.domain.projects import name_from_host
from moorage.domain.reasons import CellPaused
from moorage.messages import events as e
from moorage.messages.codec import encode
from moorage.messages.commands import Request
from moorage.messages.history import Finding, Resume, Resumption
from moorage.messages.paging import in_parts
from moorage.state.cell import Cell
from moorage.state.copies import abandon, captured_image
from moorage.state.deciding.context import Context
from moorage.state.deciding.draft import drafting, try_events
from moorage.supervisor.decisions import restore_merge as merge
from moorage.supervisor.decisions.lost_updates import as_remembered, untangle
from moorage.supervisor.decisions.restore_evidence import Evidence

_MOST_FINDINGS = 1000
_STEP_BYTES = 4096
"""The most that a step's events take, beside what its hosts remember."""


class Step(NamedTuple):
    take: Callable[[Cell], Iterable[e.Event]]
    remembered: object = None

    @property
    def most_bytes(self) -> int:
        return _STEP_BYTES + len(encode(self.remembered))


def preview(cell: Cell, query: Request, context: Context) -> Resumption:
    evidence = _evidence(cell)
    before = {each.id: each for each in cell.instances.values()}
    known_volumes = {each.id for each in cell.volumes.values()}
    findings: list[Finding] = []
    with drafting(cell):
        for event in try_events(cell, take_steps(cell, _steps(cell, evidence), context), context):
            match event:
                case e.VolumeFound(id, host, held) if id not in known_volumes:
                    noun = "snapshot" if held.snapshot else "volume"
                    findings.append(Finding(noun, name_from_host(held.name), host, "adopted"))
                case e.DiskAttached(volume=id) if id in known_volumes:
                    volume = cell.volumes[id]
                    findings.append(Finding("volume", volume.full_name, volume.host, "updated"))
                case e.ProjectCreated(name):
                    findings.append(Finding("project", name, None, "adopted"))
                case e.NetworkCreated(network):
                    findings.append(Finding("network", network.name, None, "adopted"))
                case e.InstanceUpdated(id) if id in before:
                    findings.append(
                        Finding("instance", cell.instances[id].full_name, None, "updated")
                    )
                case e.ImageAdded(image):
                    findings.append(Finding("image", image.name, None, "adopted"))
                case e.InstanceFound(id, kept=None) if id in cell.instances:
                    findings += _finding(before.get(id), cell.instances[id], event.host)
        findings += _unknown(cell, evidence)
        obstacles = list(_obstacles(cell, evidence))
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
    refuse(list(_obstacles(cell, _evidence(cell))))
    yield from _end_copies(cell)
    yield e.CellResumed()


def _end_copies(cell: Cell) -> Iterator[e.Event]:
    """Lost records may have finished any of them, so no disk that was made is thrown away."""
    for instance in sorted(cell.instances.values(), key=lambda each: each.id):
        snapshot = cell.snapshots.get(instance.snapshot) if instance.snapshot else None
        if instance.snapshot and snapshot and snapshot.is_finished:
            yield e.SnapshotFinished(instance.id, instance.snapshot)
        elif instance.snapshot and (not snapshot or cell.volumes[instance.snapshot].deleting):
            yield from abandon(cell, instance, CellPaused())
        elif instance.replacement and instance.replacement.swapped_at is not None:
            yield e.ReplacementFinished(instance.id)
        elif instance.replacement:
            yield from abandon(cell, instance, CellPaused())
    for id in sorted(cell.snapshots_unfinished):
        yield from _save_snapshot(cell, id)
    for volume in sorted(cell.volumes.values(), key=lambda each: each.id):
        may_be_made = volume.status.stored or cell.is_unheard(volume.host)
        if volume.set_aside_by and may_be_made and not volume.deleting:
            yield e.VolumeKept(volume.id, spare_name(volume.name, volume.id))


def _save_snapshot(cell: Cell, id: VolumeId) -> Iterator[e.Event]:
    """Its host may not have heard that it was finished, and that older ones went for it."""
    snapshot, volume = cell.snapshots[id], cell.volumes[id]
    instance = cell.instances.get(snapshot.instance)
    if volume.deleting or not instance or instance.last_epoch != snapshot.epoch:
        return
    if volume.status.stored:
        yield e.SnapshotFinished(instance.id, id)
        if image := captured_image(volume, snapshot):
            yield e.ImageAdded(image)
    elif instance.snapshot is None:
        yield e.SnapshotResumed(instance.id, id)


def merge_steps(cell: Cell) -> list[list[Step]]:
    """What brings the ledger up to its hosts' memories, in parts that each fit a record."""
    return in_parts(_steps(cell, _evidence(cell)), lambda step: step.most_bytes)


def _evidence(cell: Cell) -> Evidence:
    if not (cell.restore and cell.is_paused):
        raise Conflict("the cell is not paused, so there is nothing to resume")
    return Evidence(cell, cell.restore)


def _steps(cell: Cell, evidence: Evidence) -> list[Step]:
    changed = sorted(
        each.id
        for each in cell.instances.values()
        if each.deleting or merge.found(cell, evidence, each)
    )
    # Of two with one name, the later one gets it.
    adopted = sorted(
        evidence.adoptions, key=lambda id: (-evidence.adoptions[id].held.generation, id)
    )
    described = sorted(evidence.descriptions().items())
    running = {id for id, places in evidence.domains.items() if any(places.values())}
    successors = sorted(id for id, seen in evidence.volumes.items() if seen.held.own_serial)

    def weighing(take: Callable[..., Iterator[e.Event]], key: object, seen: object = None) -> Step:
        return Step(lambda now: take(now, evidence, key), seen)

    return [
        *(weighing(merge.of_volume, id, each) for id, each in sorted(evidence.volumes.items())),
        *(weighing(merge.of_tombstone, key) for key in sorted(dict(cell.stale.items()))),
        *(weighing(merge.of_instance, id, evidence.claims[id]) for id in changed),
        *(weighing(merge.of_adoption, id, evidence.claims[id]) for id in adopted),
        *(Step(partial(as_remembered, id=id, described=each), each) for id, each in described),
        *(Step(partial(untangle, id=id, running=running), each) for id, each in described),
        *(weighing(merge.of_attachment, id) for id in sorted(evidence.attachments)),
        *(Step(partial(_rename_predecessors, id=id)) for id in successors),
        *(Step(partial(merge.of_unmade_volume, id=id)) for id in sorted(evidence.unmade)),
    ]


def _rename_predecessors(cell: Cell, id: VolumeId) -> Iterator[e.Event]:
    """A disk of a lost rebuild or restore has its name from the one that it replaced."""
    if (new := cell.volumes.get(id)) and cell.holder(id):
        for old in [cell.volumes[each] for each in sorted(cell.volumes_named[new.full_name])]:
            if old.serial == new.serial and not (cell.holder(old.id) or old.deleting):
                yield e.VolumeKept(old.id, spare_name(old.name, old.id))


def take_steps(cell: Cell, steps: Sequence[Step], context: Context) -> Iterator[e.Event]:
    for step in steps if cell.is_paused else ():
        yield from step.take(cell)


def _obstacles(cell: Cell, evidence: Evidence) -> Iterator[str]:
    """Once every step is taken."""
    for name in sorted(host.name for host in cell.hosts.values()):
        if not ((memory := cell.host_memories.get(name)) and memory.is_whole):
            yield f"{name} has not reported; start its agent, or fence it"
    for name, memory in sorted(cell.host_memories.items()):
        for domain in memory.domains:
            if domain.active and domain.migrating:  # It could arrive after the cell has gone on.
                yield (
                    f"{domain.name} is migrating on {name}; wait until that has ended, or run "
                    "`virsh domjobabort` there"
                )
            elif domain.migrated:  # Its target may have reported just before it arrived.
                for target in evidence.expecting(cell, InstanceId(domain.id)):
                    yield (
                        f"{domain.name} has migrated from {name}, and {target} has not reported "
                        f"it yet; wait, or fence {target}"
                    )
    for id, places in sorted(evidence.domains.items()):
        if instance := cell.instances.get(InstanceId(id)):
            claims = instance.claims
            homes = {each.host for each in claims if instance.move or each.role in MAY_BE_RUNNING}
            for host in (host for host, active in places.items() if active and host not in homes):
                yield (
                    f"{instance.full_name} is active on {host}, where it does not belong; wait if "
                    "it is migrating, and otherwise shut it down there"
                )


def _finding(before: Instance | None, now: Instance, host: HostName | None) -> Iterator[Finding]:
    was_on = before.claim.host if before and before.claim else None
    if before is None:
        yield Finding("instance", now.full_name, host, "adopted")
    elif host is None:
        yield Finding("instance", now.full_name, was_on, "missing")
    elif host != was_on:
        yield Finding("instance", now.full_name, host, "moved")
    elif _outline(before) != _outline(now):
        yield Finding("instance", now.full_name, host, "updated")


def _outline(instance: Instance) -> tuple[object, ...]:
    disks = [(disk.volume, disk.slot, disk.boot, disk.detaching) for disk in instance.disks]
    return instance.order, instance.spec.shape, disks, instance.deleting


def _unknown(cell: Cell, evidence: Evidence) -> Iterator[Finding]:
    for host, held in cell.host_memories.items():
        remembered = {claim.instance for claim in held.memory.claims}
        for domain in held.domains:
            id = InstanceId(domain.id)
            if id in remembered and id not in cell.instances and id not in evidence.adoptions:
                yield Finding("guest", domain.name, host, "unknown")
    for volume in cell.volumes.values():
        if evidence.is_missing(cell, volume):
            yield Finding("volume", volume.full_name, volume.host, "missing")


def refuse(obstacles: Sequence[str]) -> None:
    if obstacles:
        more = f" (and {len(obstacles) - 1} more; see --dry-run)" if len(obstacles) > 1 else ""
        raise Conflict(f"the cell cannot be resumed yet: {obstacles[0]}{more}")
