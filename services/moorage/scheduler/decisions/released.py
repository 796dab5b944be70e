"""Placing released instances again, all of a request's or none."""

from collections.abc import Sequence
from dataclasses import dataclass

from moorage.domain.errors import Busy, Undecided
from moorage.domain.instances import Instance
from moorage.domain.volumes import Volume, is_shared
from moorage.messages.events import Event
from moorage.planning.batch import plan
from moorage.planning.fits import Fit, NoFit, require_fit
from moorage.planning.trial import Need
from moorage.scheduler.decisions.placing_again import new_claim, required_host
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.draft import drafting, try_events

_MOST_ORDERS_TRIED = 8


@dataclass
class _Batch:
    need: Need
    members: list[Instance]


def place_released(cell: Cell, released: Sequence[Instance], context: Context) -> list[Event]:
    """Like instances are one batch. A batch that finds its places taken by others goes first next
    time; the refusal is believed only of one that does not fit even then."""
    batches = _like_with_like(cell, released)
    for _ in range(_MOST_ORDERS_TRIED):
        events: list[Event] = []
        with drafting(cell):
            for index, batch in enumerate(batches):
                answer = _plan(cell, batch, context)
                if isinstance(answer, NoFit) and index:
                    batches.insert(0, batches.pop(index))
                    break
                claims = map(new_claim, batch.members, require_fit(answer).placements)
                events += try_events(cell, claims, context)
            else:
                return events
    raise Undecided(
        f"the planner found no way to place {batches[0].members[0].name} together with the "
        "others; start those that matter most first"
    )


def _plan(cell: Cell, batch: _Batch, context: Context) -> Fit | NoFit:
    count = len(batch.members)
    name = batch.members[0].name + " or the like" * (count > 1)
    return plan(cell, batch.need, context.policy, name=name, count=count, min_count=count)


def _like_with_like(cell: Cell, released: Sequence[Instance]) -> list[_Batch]:
    batches: list[_Batch] = []
    for instance in released:
        if instance.claims:
            raise Busy(f"{instance.name} is still being released by {instance.claims[0].host}")
        volumes = [cell.volumes[disk.volume] for disk in instance.disks]
        if any(_is_being_worked_on(cell, volume) for volume in volumes):
            raise Busy(f"a host is still working on a disk of {instance.name}")
        pools = frozenset(volume.pool for volume in volumes)
        need = Need(
            spec=instance.spec,
            host=required_host(cell, instance),
            machine=instance.machine,
            pools=pools,
        )
        if alike := next((batch for batch in batches if batch.need == need), None):
            alike.members.append(instance)
        else:
            batches.append(_Batch(need, [instance]))
    # Those that their disks tie to one host choose first.
    return sorted(batches, key=lambda batch: all(map(is_shared, batch.need.pools)))


def _is_being_worked_on(cell: Cell, volume: Volume) -> bool:
    idle = volume.is_at_rest or cell.hosts[volume.host].state == "fenced"
    return is_shared(volume.pool) and not idle
