"""What an event concerns. History is selected, and checkpoints are indexed, by these names."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from moorage.domain.projects import DEFAULT_PROJECT, full_name, split_name
from moorage.messages import events as e
from moorage.messages.records import Asked, Record
from moorage.state.cell import Cell

_IN_A_PROJECT = ("instance.", "volume.", "snapshot.", "image.create")


@dataclass
class Concerns:
    """Full names by id."""

    instances: dict[str, str] = field(default_factory=dict)
    volumes: dict[str, str] = field(default_factory=dict)
    hosts: dict[str, None] = field(default_factory=dict)
    project: str | None = None
    """No event concerns two."""


class Named(Struct):
    name: object = None
    names: tuple[object, ...] = ()
    project: str | None = None


def kind_of(event: e.Event) -> str:
    return str(event.__struct_config__.tag)


def look_up(cell: Cell, event: e.Event, concerns: Concerns) -> None:
    """Events name things in the same fields, so a new kind needs nothing here.

    What a record removes is known only before it, and what it makes only after: look at both.
    """
    if project := getattr(getattr(event, "image", event), "project", None):
        concerns.project = project
    if host := getattr(event, "host", None):
        concerns.hosts[host] = None
    for name in ("volume", "old_volume"):
        if volume := cell.volumes.get(getattr(event, name, None)):  # type: ignore[arg-type]
            concerns.volumes[volume.id] = volume.full_name
            concerns.project = volume.project
            concerns.hosts[volume.host] = None
            if holder := cell.holder(volume.id):
                concerns.instances[holder.id] = holder.full_name
    if (id := getattr(event, "instance", None)) is None:
        return
    epoch = getattr(event, "epoch", None)
    for instance in filter(None, (cell.instances.get(id), cell.stale.get((id, epoch or 0)))):
        concerns.instances[id] = instance.full_name
        concerns.project = instance.spec.project
        claims = (claim for claim in instance.claims if epoch in (None, claim.epoch))
        concerns.hosts |= dict.fromkeys(claim.host for claim in claims)


def of_members(batch: e.InstancesCreated, members: Iterable[e.Member]) -> Concerns:
    concerns = Concerns(project=batch.spec.project)
    for member in members:
        concerns.instances[member.id] = full_name(concerns.project, member.name)
        if member.host:
            concerns.hosts[member.host] = None
        for id, name in _disks_of(batch, member):
            concerns.volumes[id] = full_name(concerns.project, name)
    return concerns


def named_in(asked: Asked) -> Named:
    """The instances or volumes that a command names, which need not exist."""
    if not asked.verb.startswith(_IN_A_PROJECT):
        return Named()
    return msgspec.json.decode(asked.command, type=Named)


def project_asked(asked: Asked) -> str | None:
    """The project of a command on instances or volumes."""
    if not asked.verb.startswith(_IN_A_PROJECT):
        return None
    return named_in(asked).project or DEFAULT_PROJECT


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
    names = (split_name(each)[1] for each in (*instances.values(), *volumes.values()))
    return (*instances, *volumes, *names, *concerns.hosts)


def _disks_of(batch: e.InstancesCreated, member: e.Member) -> Iterator[tuple[str, str]]:
    for id, new in zip(member.new_volumes, batch.new_disks, strict=False):
        yield id, f"{member.name}-{new.suffix}"
    for id, old in zip(member.existing_volumes, batch.existing_disks, strict=False):
        yield id, old.name
