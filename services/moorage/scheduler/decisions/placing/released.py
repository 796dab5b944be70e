"""Placing released instances, all of a request's or none."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from msgspec import structs

from moorage.domain.errors import Busy, Conflict, Undecided
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.queueing import Unmade
from moorage.domain.ids import VolumeId, derive_uuid
from moorage.domain.projects import full_name
from moorage.domain.storage.volumes import Volume, is_shared
from moorage.messages.events import Event, InstanceProvisioned
from moorage.planning.batch import plan
from moorage.planning.empty_fleet import empty_fleet
from moorage.planning.fits import Fit, NoFit
from moorage.planning.trial import Need, Placement
from moorage.scheduler.decisions.placing.placing_again import new_claim, required_host
from moorage.scheduler.decisions.placing.steering import within_share_first
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.deciding.draft import drafting, try_events

_MOST_ORDERS_TRIED = 8


@dataclass
class Alike:
    """Instances that the planner can place as one batch."""

    need: Need
    members: list[Instance]

    @property
    def name(self) -> str:
        return self.members[0].name + " or the like" * (len(self.members) > 1)

    @property
    def reserved(self) -> list[Placement]:
        places = (each.reservation for each in self.members)
        return [Placement(place.host, place.gpus, None, ()) for place in places if place]

    def plan(self, cell: Cell, context: Context) -> Fit | NoFit:
        """Members take the places that they had reserved, where they can."""
        count = len(self.members)
        whole = partial(
            plan, cell, policy=context.policy, name=self.name, count=count, min_count=count
        )
        return within_share_first(cell, self.need, count, partial(whole, earlier=self.reserved))

    def try_placing(self, cell: Cell, fit: Fit, context: Context) -> list[Event]:
        """Within a draft, so that the next batch finds hosts, pools and groups as they will be."""
        events: list[Event] = []
        for member, placement in zip(self.members, fit.placements, strict=True):
            events += try_events(cell, _placed(cell, member, placement, context), context)
        return events


def place_released(
    cell: Cell, released: Sequence[Instance], context: Context
) -> list[Event] | NoFit:
    """Like instances are one batch. A batch that finds its places taken by others goes first next
    time; the refusal is believed only of one that does not fit even then."""
    batches = like_with_like(cell, released)
    for _ in range(_MOST_ORDERS_TRIED):
        events: list[Event] = []
        with drafting(cell):
            for index, batch in enumerate(batches):
                answer = batch.plan(cell, context)
                if isinstance(answer, NoFit):
                    if not index:
                        return answer
                    batches.insert(0, batches.pop(index))
                    missed = answer
                    break
                events += batch.try_placing(cell, answer, context)
            else:
                return events
    bound = Undecided(
        f"the planner found no way to place {batches[0].members[0].name} together with the "
        "others; start those that matter most first"
    )
    return missed._replace(bound=bound)


def require_possible(cell: Cell, released: Sequence[Instance], context: Context) -> None:
    """Refuse what would wait for ever, since the fleet could not take it even if it were empty."""
    for batch in _batches(cell, released):
        require_fit_when_empty(batch.plan(empty_fleet(cell), context))


def require_fit_when_empty(answer: Fit | NoFit) -> Fit:
    if isinstance(answer, NoFit):
        refusal = answer.refusal()
        refusal.message += "\n  that is with the whole fleet empty, so waiting would not help"
        raise refusal
    return answer


def like_with_like(cell: Cell, released: Sequence[Instance]) -> list[Alike]:
    require_at_rest(cell, released)
    return _batches(cell, released)


def require_at_rest(cell: Cell, released: Sequence[Instance]) -> None:
    for instance in released:
        instance.require_uncopied()
        if instance.claims:
            raise Busy(f"{instance.name} is still being released by {instance.claims[0].host}")
        if any(_is_being_worked_on(cell, cell.volumes[disk.volume]) for disk in instance.disks):
            raise Busy(f"a host is still working on a disk of {instance.name}")
        for disk in instance.unmade.disks if instance.unmade else ():
            require_free_disk_name(cell, instance.spec.project, instance.name, disk.suffix)


def require_free_disk_name(cell: Cell, project: str, instance: str, suffix: str) -> None:
    namesakes = cell.volumes_named[full_name(project, f"{instance}-{suffix}")]
    if any(not cell.volumes[id].deleting for id in namesakes):
        raise Conflict(
            f"a disk of {instance} would be named {instance}-{suffix}, like a volume that "
            "exists; choose another name, or delete that volume"
        )


def _batches(cell: Cell, released: Sequence[Instance]) -> list[Alike]:
    batches: list[Alike] = []
    for instance in released:
        unmade = instance.unmade or Unmade()
        need = Need(
            spec=instance.spec,
            host=required_host(cell, instance),
            machine=instance.machine or None,
            pools=frozenset(cell.volumes[disk.volume].pool for disk in instance.disks),
            new_disks_mib=unmade.size_mib,
            storage=unmade.storage,
            image=unmade.image,
        )
        if alike := next((batch for batch in batches if _is_alike(batch.need, need)), None):
            alike.members.append(instance)
        else:
            batches.append(Alike(need, [instance]))
    # Those that their disks tie to one host choose first.
    return sorted(batches, key=lambda batch: all(map(is_shared, batch.need.pools)))


def _is_alike(one: Need, other: Need) -> bool:
    """But for what the planner does not read, in which the members of a batch may differ."""
    own = one.spec
    unread = ("labels", "owner", "lease_s", "priority", "restartable", "make_room")
    spec = structs.replace(other.spec, **{field: getattr(own, field) for field in unread})
    return one == replace(other, spec=spec)


def _placed(cell: Cell, instance: Instance, at: Placement, context: Context) -> Iterator[Event]:
    if unmade := instance.unmade:
        seed, machine = f"{context.seed}/{instance.id}", cell.hosts[at.host].inventory.machines[0]
        ids = tuple(VolumeId(derive_uuid(seed, disk.suffix)) for disk in unmade.disks)
        yield InstanceProvisioned(instance.id, at.host, machine, at.pool, ids)
    yield new_claim(instance, at)


def _is_being_worked_on(cell: Cell, volume: Volume) -> bool:
    idle = volume.is_at_rest or cell.hosts[volume.host].state == "fenced"
    return is_shared(volume.pool) and not idle
