"""A batch in the making: what each member needs, and what the members so far have taken."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from moorage.domain.fleet.abilities import CDROMS
from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.room import Room
from moorage.domain.gpus.card_use import held_on, vgpus_on
from moorage.domain.gpus.cards import Vgpu
from moorage.domain.guests.specs import Shape, Spec
from moorage.domain.ids import HostName, PoolId, VolumeId
from moorage.domain.storage.images import Image
from moorage.domain.storage.volumes import Volume, is_shared
from moorage.planning.filters import Filter, excluding, first_failed, host_filters
from moorage.planning.gpus.packing import Choice, after
from moorage.planning.ranking_cache import Admission, admission, ranking
from moorage.planning.scoring import Offer, best_offer, policy_for, rank
from moorage.state.cell import Cell
from moorage.state.groups import group_key, place_of, places_taken


@dataclass(frozen=True, kw_only=True)
class Need:
    """What each member of a batch needs."""

    spec: Spec
    host: str | None = None
    new_disks_mib: int = 0
    """All of a member's new disks go in one pool."""
    storage: str | None = None
    volumes: tuple[tuple[Volume, ...], ...] = ()
    """It takes one out of each of these sets of free volumes."""
    machine: str | None = None
    pools: frozenset[PoolId] = frozenset()
    """An instance that exists already keeps its machine type, and must reach its disks."""
    tried: frozenset[HostName] = frozenset()
    leaving: HostName | None = None
    """The host that it is moving off. Its own place there is not in its way."""
    copies: tuple[Volume, ...] = ()
    """Local disks that move with it, each into the pool of the same name. Only for one member."""
    image: Image | None = None
    """What one of the new disks is made from."""

    @property
    def abilities(self) -> tuple[str, ...]:
        """What its host's agent must be able to do."""
        images = (self.image, *(volume.image for volume in self.copies))
        of_images = {each for image in images if image for each in image.abilities}
        return tuple(sorted({*of_images, *self.spec.abilities, *self.spec.platform.abilities}))


class Placement(NamedTuple):
    """Where one member goes."""

    host: HostName
    gpus: tuple[Vgpu, ...]
    pool: PoolId | None
    volumes: tuple[VolumeId, ...]


class Trial:
    def __init__(self, cell: Cell, need: Need, policy: str) -> None:
        self.cell = cell
        self.policy = policy_for(need.spec, policy)
        self.need = need
        self.shape = need.spec.shape
        self._profiles = self.shape.profiles
        self.placements: list[Placement] = []
        self.group = need.spec.rules.anti_affinity
        self.group_key = "host"
        self._places: set[str | None] = set()
        if group := need.spec.group:
            self.group_key = key = group_key(cell, group, need.spec.rules.spread_by)
            own = [place_of(cell.hosts[need.leaving], key)] if need.leaving else []
            self._places = set(places_taken(cell, group, key) - Counter(own))
        self.admission = _admission(cell, need, self.group_key)
        self.takes_copies = list(_takes_copies(cell, need.copies)) if need.copies else []
        """Filters that depend on more than a host's row, and so are no part of `admission`."""
        self._rooms: dict[HostName, Room] = {}
        self._taken_mib: Counter[PoolId] = Counter()
        self._free_volumes = [_by_pool(volumes) for volumes in need.volumes]
        self._taken_volumes: set[VolumeId] = set()

    def room(self, host: HostName) -> Room:
        return self._rooms.get(host) or self.cell.rooms[host]

    def offer(self, host: HostName) -> Offer | None:
        return best_offer(self.policy, self.cell.demand.mix, self.shape, self.room(host))

    def ranked_hosts(self) -> Iterable[HostName]:
        """Best first, at least those with room before any member is placed, whatever the rules."""
        cell = self.cell
        if self.need.host is None:
            return ranking(cell, rank, self.policy, cell.demand.mix, self.shape)
        return [cell.host(self.need.host).name]

    def is_open(self, host: Host) -> bool:
        """Whether the rules allow one more member there, if there is room."""
        return self.admission[host.name] is None and not self.is_crowded(host)

    def is_crowded(self, host: Host) -> bool:
        return self.group is not None and place_of(host, self.group_key) in self._places

    def pools(self, host: Host) -> dict[PoolId, int]:
        """The pools that may take new disks there, with the MiB that each has free."""
        return {
            id: self.cell.free_mib(id) - self._taken_mib[id]
            for id, pool in host.pools.items()
            if self.need.storage in (None, pool.name)
        }

    def volumes(self, host: Host) -> Iterator[list[VolumeId]]:
        """For each set of free volumes, those that the host reaches; its own come first."""
        for free in self._free_volumes:
            pools = sorted(host.pools, key=is_shared)
            reached = (volume for pool in pools for volume in free.get(pool, ()))
            yield [volume for volume in reached if volume not in self._taken_volumes]

    def free_volumes(self, host: Host) -> list[VolumeId] | None:
        """One out of each set, if the host reaches that many."""
        volumes: list[VolumeId] = []
        for reached in self.volumes(host):
            if not (unused := [volume for volume in reached if volume not in volumes]):
                return None
            volumes.append(unused[0])
        return volumes

    def take(self, host: Host, choice: Choice, pool: PoolId | None = None) -> bool:
        """Place one more member on an open host if it fits: in `pool`, or else the emptiest."""
        left = _left(self.room(host.name), self.shape, choice)
        if left is None or (self.takes_copies and first_failed(self.takes_copies, host)):
            return False
        if self.need.new_disks_mib:
            free = self.pools(host)
            pool = pool or max(free, key=free.__getitem__, default=None)
            if pool is None or free.get(pool, 0) < self.need.new_disks_mib:
                return False
        if (volumes := self.free_volumes(host) if self._free_volumes else []) is None:
            return False

        self._rooms[host.name] = left
        if self.group:
            self._places.add(place_of(host, self.group_key))
        self._taken_volumes.update(volumes)
        if pool is not None:
            self._taken_mib[pool] += self.need.new_disks_mib
        self.placements.append(Placement(host.name, self.vgpus(host, choice), pool, tuple(volumes)))
        return True

    def retake(self, placement: Placement) -> bool:
        """Place a member where an earlier attempt did, if that is still possible."""
        host = self.cell.hosts.get(placement.host)
        if host is None or not self.is_open(host):
            return False
        choice = []
        for vgpu in placement.gpus:
            if (index := host.inventory.card_indexes.get(vgpu.card)) is None:
                return False
            _, model = host.inventory.cards[index]
            if (vgpu.start is None) == (model.sharing == "positioned"):
                return False
            choice.append((index, held_on(model, vgpu)[2]))
        return self.take(host, tuple(choice), placement.pool)

    def vgpus(self, host: Host, choice: Choice) -> tuple[Vgpu, ...]:
        return vgpus_on(host.inventory.cards, self._profiles, choice)


@lru_cache(maxsize=1 << 12)
def _left(room: Room, shape: Shape, choice: Choice) -> Room | None:
    """The members of a batch take one host after another through equal rooms."""
    cards = after(room.cards, shape.gpus, choice)
    return room.after(shape, cards) if cards is not None and room.copies(shape) else None


def _by_pool(volumes: tuple[Volume, ...]) -> dict[PoolId, list[VolumeId]]:
    by_pool: dict[PoolId, list[VolumeId]] = {}
    for volume in volumes:
        by_pool.setdefault(volume.pool, []).append(volume.id)
    return by_pool


def _admission(cell: Cell, need: Need, group_key: str) -> Admission:
    def filters() -> list[Filter]:
        return list(_filters(cell, need, group_key))

    # A need that is tied to one host seldom comes again.
    if need.host is not None or not all(map(is_shared, need.pools)):
        return Admission(cell.hosts, filters())
    spec, rules = need.spec, need.spec.rules
    machine = need.machine, spec.platform, spec.networks, len(spec.shape.profiles), need.abilities
    past = need.pools, need.tried, need.leaving
    wishes = rules.node_pool, rules.constraints, bool(need.new_disks_mib), need.storage
    return admission(cell, (wishes, group_key, machine, past), filters)


def _filters(cell: Cell, need: Need, group_key: str) -> Iterator[Filter]:
    """`_admission` caches these, so its key must hold every part of the need that they read."""
    spec, machine = need.spec, need.machine
    if need.pools:
        yield excluding("unreachable-disks", lambda host: need.pools <= host.pools.keys())
    if need.tried:
        yield excluding("failed-to-start", lambda host: host.name not in need.tried)
    yield from host_filters(cell, need.host, spec.rules.node_pool, spec.rules.constraints)
    if need.leaving:
        yield excluding("source", lambda host: host.name != need.leaving)
    if machine is None:
        yield excluding("no-q35", lambda host: bool(host.inventory.machines))
    else:
        yield excluding("machine", lambda host: machine in host.inventory.machines, machine)
    if (gpus := len(spec.shape.profiles)) > 1:
        yield excluding(
            "gpus-an-instance",
            lambda host: gpus <= (host.inventory.max_gpus_per_instance or gpus),
            str(gpus),
        )
    yield from map(_supports, spec.platform.features)
    yield from map(_is_able, need.abilities)
    yield from map(_has_network, spec.networks)
    yield excluding("no-place", lambda host: place_of(host, group_key) is not None, group_key)
    if need.new_disks_mib or CDROMS in spec.abilities:  # A pool keeps the host's copy of a medium.
        yield _has_pool(need.storage)


def _takes_copies(cell: Cell, volumes: tuple[Volume, ...]) -> Iterator[Filter]:
    sizes: Counter[str] = Counter()
    for volume in volumes:
        sizes[cell.pools[volume.pool].name] += volume.size_mib

    def has_room(host: Host) -> bool:
        local = {pool.name: id for id, pool in host.pools.items() if not is_shared(id)}
        return all(name in local and cell.free_mib(local[name]) >= sizes[name] for name in sizes)

    taken = {scope for volume in volumes for scope in cell.scopes_of(volume.full_name)}
    yield excluding("room-for-copies", has_room, " and ".join(sizes))
    yield excluding("name-of-copy", lambda host: host.name not in taken)


def _has_pool(name: str | None) -> Filter:
    if name is None:
        return excluding("no-pool", lambda host: bool(host.inventory.pools))
    return excluding(
        "no-named-pool", lambda host: any(pool.name == name for pool in host.inventory.pools), name
    )


def _supports(feature: str) -> Filter:
    return excluding("feature", lambda host: feature in host.inventory.features, feature)


def _is_able(ability: str) -> Filter:
    return excluding("old-agent", lambda host: ability in host.inventory.abilities, ability)


def _has_network(network: str) -> Filter:
    return excluding("network", lambda host: network in host.inventory.networks, network)
