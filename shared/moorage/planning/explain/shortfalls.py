"""What each host lacks to take one more member of a batch."""

from collections import Counter, defaultdict
from functools import lru_cache
from itertools import filterfalse
from typing import NamedTuple

from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.room import Room
from moorage.domain.gpus.card_use import vacancies
from moorage.domain.guests.specs import GpuPolicy, Shape
from moorage.domain.ids import HostName
from moorage.domain.reasons import Exclusion, Rule
from moorage.planning.filters import first_failed
from moorage.planning.gpus.packing import Cards, Gpus, ways
from moorage.planning.ranking_cache import hosts_by
from moorage.planning.trial import Trial

NO_MISS = 101
"""The percentage missing on a host that lacks the thing altogether."""


class Shortfall(NamedTuple):
    """What a host lacks. The nearest miss sorts first."""

    missing_percent: int
    fewer_members: int
    """Minus the members that it took before it ran short."""
    why: Exclusion


Misses = dict[Shortfall, list[HostName]]


def shortfalls(trial: Trial) -> Misses:
    """Of the hosts that the filters admit, those that take no further member."""
    admitted, removed = trial.admission.admitted, trial.admission.removed
    misses = defaultdict[Shortfall, list[HostName]](list)
    if not trial.group:  # Most hosts are then settled by their room alone, as the cell has it.
        for lack, alike in hosts_by(trial.cell, _shortage, trial.shape).items():
            if hosts := [*filterfalse(removed.__contains__, alike)] if removed else alike:
                misses[lack] = hosts
    if sum(map(len, misses.values())) < len(admitted):
        placed = Counter(placement.host for placement in trial.placements)
        for name in set(admitted).difference(*misses.values()):
            if miss := _shortfall(trial, trial.cell.hosts[name]):
                misses[miss._replace(fewer_members=-placed[name])].append(name)
    return misses


def _shortfall(trial: Trial, host: Host) -> Shortfall | None:
    miss = _shortage(trial.shape, trial.room(host.name))
    if trial.group and trial.is_crowded(host) and not (miss and miss.missing_percent == NO_MISS):
        return _crowding(trial.group, trial.group_key)
    return miss or _disk_shortage(trial, host)


def _lacks(rule: Rule, *subjects: str) -> Shortfall:
    return Shortfall(NO_MISS, 0, Exclusion(rule, subjects))


def _short_of(rule: Rule, covered_percent: int) -> Shortfall:
    return Shortfall(100 - covered_percent, 0, Exclusion(rule))


def _crowding(group: str, key: str) -> Shortfall:
    return _lacks("group-on-host", group) if key == "host" else _lacks("group-in-place", group, key)


def _shortage(shape: Shape, room: Room) -> Shortfall | None:
    if miss := _card_shortage(room.cards, shape.gpus, shape.gpu_policy):
        return miss
    if not room.copies_by_cpu(shape):
        return _short_of("cpus", 100 * free_vcpus(room) // shape.vcpus)
    if not room.copies_by_memory(shape):
        return _short_of("memory", 100 * free_mib_for(room, shape) // shape.memory_mib)
    return None


@lru_cache(maxsize=1 << 15)
def _card_shortage(cards: Cards, gpus: Gpus, policy: GpuPolicy) -> Shortfall | None:
    if ways(cards, gpus, policy):
        return None
    places = [sum([vacancies(card, gpu.profile) for card in cards]) for gpu in gpus]
    for gpu in gpus:
        if not any(card.healthy and card.model.profile(gpu.profile) for card in cards):
            offered = any(card.model.profile(gpu.profile) for card in cards)
            return _lacks("no-healthy-card" if offered else "no-card", gpu.profile)
    covered = min(100 * free // gpu.count for free, gpu in zip(places, gpus, strict=True))
    # A card that is locked to another size is nearer than one that is full.
    return _short_of("cards", min(covered, 98) + any(card.free > 0 for card in cards))


def _disk_shortage(trial: Trial, host: Host) -> Shortfall | None:
    need = trial.need
    if why := first_failed(trial.takes_copies, host):
        return _lacks(why.rule, *why.subjects)
    if need.new_disks_mib:
        free = trial.pools(host)
        if max(free.values()) < need.new_disks_mib:
            return _short_of("storage", 100 * max(*free.values(), 0) // need.new_disks_mib)
    if trial.free_volumes(host) is not None:
        return None
    scarcest, _ = min(zip(need.volumes, trial.volumes(host), strict=True), key=lambda p: len(p[1]))
    return _lacks("no-free-volume", scarcest[0].name)


def free_vcpus(room: Room) -> int:
    return max(min(room.vcpus, room.terms.max_vcpus), 0)


def free_mib_for(room: Room, shape: Shape) -> int:
    free = min(room.free_mib(pinned=bool(shape.gpus)), room.terms.max_memory_mib)
    return max(free - room.terms.overhead_mib, 0)
