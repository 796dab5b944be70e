"""The instances and volumes that some text stands for, and those that are worth a look."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from moorage.domain.guests.instances import Instance
from moorage.domain.ids import InstanceId
from moorage.domain.names import natural_order
from moorage.domain.storage.volumes import Volume
from moorage.state.cell import Cell
from moorage.state.views.instances import instance_view, shown_state
from moorage.state.views.volumes import volume_view

TROUBLE = "worth a look"
"""Finds all that the panel of this name has."""

_AT_REST = ("running", "stopped")
_WORST = ("failed", "paused", "unknown", *_AT_REST)
"""One that is at rest is in trouble only for its card."""


class Row(Struct, frozen=True):
    kind: str
    name: str
    state: str
    host: str | None
    instance: str | None
    """Whose page tells more."""
    detail: str


class Found(Struct, frozen=True):
    rows: list[Row]
    total: int
    hosts: list[str]
    """Those of all that was found."""


def states_of(cell: Cell) -> dict[InstanceId, str]:
    return {each.id: shown_state(cell, each) for each in cell.instances.values()}


def in_trouble(cell: Cell, states: Mapping[InstanceId, str]) -> list[Instance]:
    """The worst come first."""
    ids = {id for id, state in states.items() if state not in _AT_REST} | {*_on_sick_cards(cell)}
    return sorted(
        (cell.instances[id] for id in ids),
        key=lambda each: (states[each.id] not in _WORST, natural_order(each.full_name)),
    )


def find(cell: Cell, text: str, most: int) -> Found:
    wanted, states = text.strip().casefold(), states_of(cell)
    if wanted == TROUBLE:
        return _listed(cell, in_trouble(cell, states), [], most)

    def has(*words: str | None) -> bool:
        return any(wanted in word.casefold() for word in words if word)

    instances = [
        each
        for each in cell.instances.values()
        if wanted == each.id or has(states[each.id], *_words_of(each))
    ]
    volumes = [
        each
        for each in cell.volumes.values()
        if each.is_listed and (wanted in (each.id, each.state) or has(each.full_name))
    ]
    instances.sort(key=lambda each: natural_order(each.full_name))
    volumes.sort(key=lambda each: natural_order(each.full_name))
    return _listed(cell, instances, volumes, most)


def rows_of(cell: Cell, instances: Sequence[Instance]) -> list[Row]:
    return [_of_instance(cell, each) for each in instances]


def _listed(
    cell: Cell, instances: Sequence[Instance], volumes: Sequence[Volume], most: int
) -> Found:
    rows = rows_of(cell, instances[:most])
    rows += [_of_volume(cell, each) for each in volumes[: most - len(rows)]]
    hosts = {claim.host for each in instances for claim in each.claims}
    hosts |= {each.host for each in volumes}
    return Found(rows, len(instances) + len(volumes), sorted(hosts))


def _on_sick_cards(cell: Cell) -> Iterator[InstanceId]:
    for host in cell.hosts.values():
        if sick := {card.id for card, _ in host.inventory.cards if card.problem}:
            for instance, claim in cell.claims_on(host.name):
                if any(vgpu.card in sick for vgpu in claim.gpus):
                    yield instance.id


def _words_of(instance: Instance) -> Iterator[str | None]:
    spec = instance.spec
    yield from (instance.full_name, spec.owner, *instance.addresses, *instance.macs)
    yield from (f"{key}={value}" for key, value in spec.labels.items())
    yield from (gpu.profile for gpu in spec.shape.gpus)
    yield from (vgpu.card for claim in instance.claims for vgpu in claim.gpus)
    yield None if instance.claims or instance.waiting else "released"


def _of_instance(cell: Cell, instance: Instance) -> Row:
    view, name = instance_view(cell, instance), instance.full_name
    return Row("instance", name, view.state, view.host, name, view.detail)


def _of_volume(cell: Cell, volume: Volume) -> Row:
    view, holder = volume_view(cell, volume), cell.holder(volume.id)
    page = holder.full_name if holder else None
    return Row("volume", volume.full_name, view.state, view.host, page, view.detail)
