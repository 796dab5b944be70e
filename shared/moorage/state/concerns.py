"""What an event concerns. History is selected, and checkpoints are indexed, by these names."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from moorage.messages import events as e
from moorage.messages.records import Asked, Record
from moorage.state.cell import Cell


@dataclass
class Concerns:
    """Names by id."""

    instances: dict[str, str] = field(default_factory=dict)
    volumes: dict[str, str] = field(default_factory=dict)
    hosts: dict[str, None] = field(default_factory=dict)


class Named(Struct):
    name: object = None
    names: tuple[object, ...] = ()


def kind_of(event: e.Event) -> str:
    return str(event.__struct_config__.tag)


def look_up(cell: Cell, event: e.Event, concerns: Concerns) -> None:
    """Events name things in the same fields, so a new kind needs nothing here.

    What a record removes is known only before it, and what it makes only after: look at both.
    """
    if host := getattr(event, "host", None):
        concerns.hosts[host] = None
    for name in ("volume", "old_volume"):
        if volume := cell.volumes.get(getattr(event, name, None)):  # type: ignore[arg-type]
            concerns.volumes[volume.id] = volume.name
            concerns.hosts[volume.host] = None
            if holder := cell.holder(volume.id):
                concerns.instances[holder.id] = holder.name
    if (id := getattr(event, "instance", None)) is None:
        return
    epoch = getattr(event, "epoch", None)
    for instance in filter(None, (cell.instances.get(id), cell.stale.get((id, epoch or 0)))):
        concerns.instances[id] = instance.name
        claims = (claim for claim in instance.claims if epoch in (None, claim.epoch))
        concerns.hosts |= dict.fromkeys(claim.host for claim in claims)


def of_members(batch: e.InstancesCreated, members: Iterable[e.Member]) -> Concerns:
    concerns = Concerns()
    for member in members:
        concerns.instances[member.id] = member.name
        concerns.hosts[member.host] = None
        concerns.volumes |= _disks_of(batch, member)
    return concerns


def named_in(asked: Asked) -> Named:
    """The instances or volumes that a command names, which need not exist."""
    if not asked.verb.startswith(("instance.", "volume.")):
        return Named()
    return msgspec.json.decode(asked.command, type=Named)


def own_terms(record: Record) -> Iterator[str]:
    """The words by which a record can be found, as far as it holds them itself."""
    for decision in record.decisions:
        yield decision.request_id
        if decision.asked and isinstance(name := named_in(decision.asked).name, str):
            yield name
        for event in decision.events:
            kind = kind_of(event)
            yield from (kind, kind.partition(".")[0])
            if isinstance(event, e.InstancesCreated):
                yield from _terms(of_members(event, event.members))


def terms_in(cell: Cell, record: Record) -> tuple[str, ...]:
    """The rest of those words, as the cell before or after the record knows them."""
    concerns = Concerns()
    for decision in record.decisions:
        for event in decision.events:
            look_up(cell, event, concerns)
    return _terms(concerns)


def _terms(concerns: Concerns) -> tuple[str, ...]:
    instances, volumes = concerns.instances, concerns.volumes
    return (*instances, *instances.values(), *volumes, *volumes.values(), *concerns.hosts)


def _disks_of(batch: e.InstancesCreated, member: e.Member) -> Iterator[tuple[str, str]]:
    for id, new in zip(member.new_volumes, batch.new_disks, strict=False):
        yield id, f"{member.name}-{new.suffix}"
    for id, old in zip(member.existing_volumes, batch.existing_disks, strict=False):
        yield id, old.name
