"""Why no more fit: how many hosts each rule removed, and the nearest misses with their numbers."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from moorage.domain.cards import CardUse, vacancies
from moorage.domain.errors import NoCapacity
from moorage.domain.hosts import Host
from moorage.domain.ids import HostName
from moorage.domain.instances import GpuPolicy, Shape
from moorage.domain.room import Room
from moorage.domain.sizes import show_mib
from moorage.planning.gpus.packing import Cards, Gpus, ways
from moorage.planning.ranking_cache import verdicts
from moorage.planning.trial import Trial

NEAREST = 3

_NO_GPU = "have no room left on their cards"
_NO_CPU = "have too few free CPUs"
_NO_MEMORY = "have too little free memory"
_NO_STORAGE = "have too little free storage"
_RESOURCES = {_NO_GPU: "GPU", _NO_CPU: "CPUs", _NO_MEMORY: "memory", _NO_STORAGE: "storage"}
_NO_MISS = 101
"""The percentage missing on a host that lacks the thing altogether."""
_SINGULAR = {"are": "is", "have": "has", "do": "does"}


class Shortfall(NamedTuple):
    """What a host lacks. The nearest miss sorts first."""

    missing_percent: int
    fewer_seats: int
    """Minus the members that it took before it ran short."""
    reason: str


def refusal(
    headline: str, removed: Mapping[str, int], nearest: Sequence[str], cure: str, **detail: object
) -> NoCapacity:
    hosts = sum(removed.values())
    ranked = dict(sorted(removed.items(), key=lambda pair: (-pair[1], pair[0])))
    tally = ", ".join(_counted(count, reason) for reason, count in ranked.items())
    lines = [
        headline,
        f"{hosts} host{'s' * (hosts > 1)}: {tally}" if hosts else "the cell has no hosts yet",
        *(f"nearest: {miss}" for miss in nearest),
        *filter(None, [cure]),
    ]
    return NoCapacity("\n  ".join(lines), removed=ranked, nearest=list(nearest), **detail)


def _counted(count: int, reason: str) -> str:
    if count > 1:
        return f"{count} {reason}"
    verb, rest = reason.split(" ", 1)
    return f"1 {_SINGULAR.get(verb, verb)} {rest.replace('their cards', 'its cards')}"


def refuse_batch(trial: Trial, name: str, count: int, min_count: int) -> NoCapacity:
    """Explain why each host takes no member beyond those that the trial has seated."""
    fits, shape = len(trial.seats), trial.shape
    seated = Counter(seat.host for seat in trial.seats)
    misses = shortfalls(trial)
    removed = Counter(trial.admission.removed.values())
    removed.update(map(attrgetter("reason"), misses.values()))
    nearest = [
        f"{host} {f'would take {seated[host]}, and then ' if host in seated else ''}"
        f"{_numbers(trial, trial.cell.hosts[host], miss.reason)}"
        for miss, host in heapq.nsmallest(NEAREST, zip(misses.values(), misses, strict=True))
        if miss.missing_percent != _NO_MISS
    ]
    asked = f"{min_count} x {name}" if count > 1 else name
    verdict = f"only {fits} fit{'s' * (fits == 1)}" if fits else "no host can take it"
    return refusal(
        f"cannot place {asked} ({_describe(shape)}{' each' * (count > 1)}): {verdict}",
        removed,
        nearest,
        f"try --min-count {fits}" if fits and trial.need.machine is None else "",
        fits=fits,
    )


def ran_out(refused: NoCapacity) -> str | None:
    """The resource that most hosts were short of, if any host got that far."""
    removed = refused.detail.get("removed")
    reasons = removed if isinstance(removed, dict) else {}
    return next((_RESOURCES[reason] for reason in reasons if reason in _RESOURCES), None)


def shortfalls(trial: Trial) -> dict[HostName, Shortfall]:
    """Of the hosts that the filters admit, those that take no further member."""
    admitted = trial.admission.admitted
    seated = Counter(seat.host for seat in trial.seats)
    # Most hosts are settled by their room alone, as the cell has it.
    misses = dict(verdicts(trial.cell, _shortage, trial.shape))
    for name in trial.admission.removed:
        misses.pop(name, None)
    if len(misses) == len(admitted) and not trial.group:
        return misses
    for name in admitted if trial.group else misses.keys() ^ admitted:
        if miss := _shortfall(trial, trial.cell.hosts[name]):
            misses[name] = miss._replace(fewer_seats=-seated[name])
    return misses


def _shortfall(trial: Trial, host: Host) -> Shortfall | None:
    miss = _shortage(trial.shape, trial.room(host.name))
    if trial.is_crowded(host) and not (miss and miss.missing_percent == _NO_MISS):
        return _lacks(_crowding(trial))
    return miss or _disk_shortage(trial, host)


def _lacks(reason: str, covered_percent: int = 100 - _NO_MISS) -> Shortfall:
    return Shortfall(100 - covered_percent, 0, reason)


def _describe(shape: Shape) -> str:
    gpus = " + ".join(f"{gpu.count} x {gpu.profile}" for gpu in shape.gpus)
    policy = {"any": "", "same-card": " on one card", "distinct-cards": " on distinct cards"}
    size = f"{shape.vcpus} vCPU{'s' * (shape.vcpus > 1)}, {show_mib(shape.memory_mib)}"
    return f"{size}, {gpus}{policy[shape.gpu_policy]}" if gpus else size


def _crowding(trial: Trial) -> str:
    where = "" if trial.group_key == "host" else f" in the same {trial.group_key}"
    return f"have a member of group {trial.group}{where}"


def _shortage(shape: Shape, room: Room) -> Shortfall | None:
    if miss := _card_shortage(room.cards, shape.gpus, shape.gpu_policy):
        return miss
    if not room.copies_by_cpu(shape):
        return _lacks(_NO_CPU, 100 * _free_vcpus(room) // shape.vcpus)
    if not room.copies_by_memory(shape):
        return _lacks(_NO_MEMORY, 100 * _free_mib(room, shape) // shape.memory_mib)
    return None


@lru_cache(maxsize=1 << 15)
def _card_shortage(cards: Cards, gpus: Gpus, policy: GpuPolicy) -> Shortfall | None:
    if ways(cards, gpus, policy):
        return None
    places = [sum([vacancies(card, gpu.profile) for card in cards]) for gpu in gpus]
    for gpu in gpus:
        if not any(card.healthy and card.model.profile(gpu.profile) for card in cards):
            offered = any(card.model.profile(gpu.profile) for card in cards)
            return _lacks(f"have no {'healthy ' * offered}card that offers {gpu.profile}")
    covered = min(100 * free // gpu.count for free, gpu in zip(places, gpus, strict=True))
    # A card that is locked to another size is nearer than one that is full.
    return _lacks(_NO_GPU, min(covered, 98) + any(card.free > 0 for card in cards))


def _disk_shortage(trial: Trial, host: Host) -> Shortfall | None:
    need = trial.need
    if need.new_disks_mib:
        free = trial.pools(host)
        if not free:
            return _lacks(f"have no storage pool{f' {need.storage}' if need.storage else ''}")
        if max(free.values()) < need.new_disks_mib:
            return _lacks(_NO_STORAGE, 100 * max(*free.values(), 0) // need.new_disks_mib)
    if trial.free_volumes(host) is not None:
        return None
    scarcest, _ = min(zip(need.volumes, trial.volumes(host), strict=True), key=lambda p: len(p[1]))
    return _lacks(f"cannot reach a free volume {scarcest[0].name}")


def _numbers(trial: Trial, host: Host, reason: str) -> str:
    shape, room = trial.shape, trial.room(host.name)
    if reason == _NO_CPU:
        return f"has {_free_vcpus(room)} vCPUs for one instance, of the {shape.vcpus} needed"
    if reason == _NO_MEMORY:
        free, needed = _free_mib(room, shape), shape.memory_mib
        return f"has {free:,} MiB of memory for one instance, of the {needed:,} MiB needed"
    if reason == _NO_STORAGE:
        free, needed = max(*trial.pools(host).values(), 0), trial.need.new_disks_mib
        return f"has {show_mib(free)} of storage free, of the {show_mib(needed)} needed"
    return _card_numbers(trial, host)


def _card_numbers(trial: Trial, host: Host) -> str:
    shape, cards = trial.shape, trial.room(host.name).cards
    places = {gpu: [vacancies(card, gpu.profile) for card in cards] for gpu in shape.gpus}
    short = next((gpu for gpu in shape.gpus if sum(places[gpu]) < gpu.count), None)
    if short is None:
        each = "; ".join(f"{' + '.join(map(str, places[g]))} x {g.profile}" for g in shape.gpus)
        how = "together" if shape.gpu_policy == "any" else f"as {shape.gpu_policy} asks"
        return f"has cards with room for {each}, but not {how}"
    numbers = f"has room for {sum(places[short])} of the {short.count} x {short.profile} needed"
    for (card, _), use in zip(host.inventory.cards, cards, strict=True):
        if card.problem and use.model.profile(short.profile):
            return f"{numbers}: its {use.model.name} {card.id} is unhealthy ({card.problem})"
        if _is_locked_against(use, short.profile):
            holders = sorted(
                instance.name
                for instance, claim in trial.cell.claims_on(host.name)
                if any(vgpu.card == card.id for vgpu in claim.gpus)
            )
            by = f" by {holders[0]}" if holders else ""
            return (
                f"{numbers}: its {use.model.name} {card.id} has {show_mib(use.free)} free, but is "
                f"locked to {show_mib(use.locked_size or 0)} vGPUs{by}"
            )
    return numbers


def _is_locked_against(card: CardUse, name: str) -> bool:
    profile = card.model.profile(name)
    return bool(
        profile and card.free >= profile.size and card.locked_size not in (None, profile.size)
    )


def _free_vcpus(room: Room) -> int:
    return max(min(room.vcpus, room.terms.max_vcpus), 0)


def _free_mib(room: Room, shape: Shape) -> int:
    free = min(room.free_mib(pinned=bool(shape.gpus)), room.terms.max_memory_mib)
    return max(free - room.terms.overhead_mib, 0)
