"""Where a volume goes: to the pool in which the most room stays free."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from moorage.domain.errors import NoCapacity
from moorage.domain.ids import HostName, PoolId, VolumeId
from moorage.domain.projects import full_name
from moorage.domain.reasons import Exclusion
from moorage.domain.sizes import show_mib
from moorage.domain.storage.volumes import Volume, VolumeRules, is_shared, name_scope
from moorage.messages.events import Event, VolumeHandedOver
from moorage.planning.explain.refusal import NEAREST, Refused, tally
from moorage.planning.explain.survey import Candidate, Survey, tell_watcher
from moorage.planning.filters import excluding, first_failed, host_filters
from moorage.state.cell import Cell

_Place = tuple[int, int, HostName, PoolId]
"""The pool's free MiB, negated, and the host's number of volumes: the least is the best."""


class PoolFit(NamedTuple):
    host: HostName
    pool: PoolId


class NoPoolFit(NamedTuple):
    """It is explained only when asked, which must be before the cell changes."""

    cell: Cell
    excluded: Mapping[HostName, Exclusion]
    nearest: list[_Place]

    def refusal(self, name: str, size_mib: int) -> NoCapacity:
        misses = {pool: _free_in(self.cell, host, pool) for *_, host, pool in self.nearest}
        headline = f"cannot place volume {name} ({show_mib(size_mib)})"
        return Refused(headline, tally(Counter(self.excluded.values())), list(misses.values()))


def choose_pool(
    cell: Cell,
    name: str,
    size_mib: int,
    rules: VolumeRules,
    *,
    project: str,
    has_parameters: bool,
    moving: VolumeId | None = None,
    tried: Collection[HostName] = (),
) -> PoolFit | NoPoolFit:
    """A volume that is `moving` is not in its own way."""
    filters = [
        *host_filters(cell, rules.host, rules.node_pool, rules.constraints),
        excluding("failed-to-create", lambda host: host.name not in tried),
    ]
    own = cell.volumes[moving] if moving else None
    taken = Counter(cell.scopes_of(full_name(project, name))) - Counter([own.scope] if own else [])
    out: dict[HostName, Exclusion] = {}
    places: list[_Place] = []
    for host in cell.hosts.values():
        if why := first_failed(filters, host):
            out[host.name] = why
            continue
        pools = [id for id, pool in host.pools.items() if rules.storage in (None, pool.name)]
        able = [pool for pool in pools if cell.pools[pool].takes_parameters or not has_parameters]
        vacant = [pool for pool in able if name_scope(host.name, pool) not in taken]
        if not pools:
            out[host.name] = (
                Exclusion("no-named-pool", (rules.storage,))
                if rules.storage
                else Exclusion("no-pool")
            )
        elif not able:
            out[host.name] = Exclusion("no-plugin")
        elif not vacant:
            out[host.name] = Exclusion("name-of-volume", (name,))
        else:
            out[host.name] = Exclusion("storage")  # Unless it has enough.
            for pool in vacant:
                free_mib = cell.free_mib(pool) + (
                    own.claimed_mib if own and own.pool == pool else 0
                )
                # Among the hosts of a shared pool, the one with the least to look after.
                places.append((-free_mib, len(cell.volumes_on[host.name]), host.name, pool))
    tell_watcher(name, lambda: _survey(out, [each for each in places if -each[0] >= size_mib]))
    best = heapq.nsmallest(NEAREST, places)
    if best and -best[0][0] >= size_mib:
        return PoolFit(*best[0][2:])
    return NoPoolFit(cell, out, best)


def _survey(out: Mapping[HostName, Exclusion], roomy: Collection[_Place]) -> Survey:
    able = {host for _, _, host, _ in roomy}
    places = heapq.nsmallest(NEAREST, roomy)
    best = [
        Candidate(host, (), {"free_storage_mib": -shortage, "volumes": volumes}, pool)
        for shortage, volumes, host, pool in places
    ]
    excluded = {host: out[host] for host in out.keys() - able}
    return Survey.of(excluded, len(able), best, [place[:2] for place in places])


def require_room(cell: Cell, volume: Volume, size_mib: int) -> None:
    """Refuse unless the volume's pool can promise it `size_mib` in all."""
    more_mib = size_mib - volume.claimed_mib
    if cell.free_mib(volume.pool) < more_mib:
        raise NoCapacity(
            f"volume {volume.name} needs {show_mib(more_mib)} more, "
            f"but {_free_in(cell, volume.host, volume.pool)}"
        )


def ensure_keeper(cell: Cell, volume: Volume) -> Iterator[Event]:
    """Let a ready host look after a shared volume whose own is silent.

    A deletion can safely be done by both; anything else that is under way must finish first,
    unless its host is fenced.
    """
    holder = cell.holder(volume.id)
    is_off = cell.hosts[volume.host].state == "fenced"
    safe = is_off or volume.is_at_rest or (volume.deleting and volume.status.stored)
    if not is_shared(volume.pool) or not safe or (holder and holder.claims):
        return
    able = [h.name for h in cell.hosts.values() if h.state == "ready" and volume.pool in h.pools]
    if able and volume.host not in able:
        yield VolumeHandedOver(volume.id, min(able))


def heir_of(cell: Cell, volume: Volume) -> HostName | None:
    """Another host that has the volume's pool: a ready one, if there is any."""
    heirs = (h for h in cell.hosts.values() if h.name != volume.host and volume.pool in h.pools)
    heir = min(heirs, key=lambda each: (each.state != "ready", each.name), default=None)
    return heir.name if heir else None


def _free_in(cell: Cell, host: HostName, id: PoolId) -> str:
    pool = cell.pools[id]
    return (
        f"pool {pool.name}{'' if is_shared(id) else f' on {host}'} has "
        f"{show_mib(max(cell.free_mib(id), 0))} free beside its {pool.headroom_percent}% headroom"
    )
