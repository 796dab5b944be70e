"""Why no more fit: how many hosts each rule removed, and the nearest misses with their numbers."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter

from moorage.domain.errors import NoCapacity, plain, shortened
from moorage.domain.fleet.hosts import Host
from moorage.domain.gpus.card_use import CardUse, vacancies
from moorage.domain.gpus.cards import Profile
from moorage.domain.guests.specs import Shape, Spec
from moorage.domain.limits import MAX_TEXT_CHARS
from moorage.domain.reasons import Excluded, Exclusion, NoRoom, Rule
from moorage.domain.sizes import show_mib
from moorage.messages.wording import hosts_by_words, show_cordon, show_exclusion, show_tally
from moorage.planning.explain.shortfalls import (
    NO_MISS,
    Misses,
    free_mib_for,
    free_vcpus,
    shortfalls,
)
from moorage.planning.trial import Trial

NEAREST = 3

_RESOURCES: dict[Rule, str] = {
    "cards": "GPU",
    "cpus": "CPUs",
    "memory": "memory",
    "storage": "storage",
}


class Refused(NoCapacity):
    """The planner's refusal, in words, and as the value that they come from."""

    def __init__(
        self,
        headline: str,
        reason: NoRoom,
        nearest: Sequence[str],
        *notes: str,
        **detail: object,
    ) -> None:
        nearest = [shortened(miss, MAX_TEXT_CHARS) for miss in nearest]
        lines = [headline, show_tally(reason), *(f"nearest: {miss}" for miss in nearest), *notes]
        message = "\n  ".join(plain(line) for line in lines if line)
        super().__init__(message, removed=hosts_by_words(reason), nearest=nearest, **detail)
        self.reason = reason


def tally(hosts: Mapping[Exclusion, int]) -> NoRoom:
    return NoRoom(tuple(Excluded(*pair) for pair in sorted(hosts.items())))


def no_room(trial: Trial, misses: Misses) -> NoRoom:
    excluded = Counter(trial.admission.removed.values())
    for miss, hosts in misses.items():
        excluded[miss.why] += len(hosts)
    return tally(excluded)


def refuse_batch(trial: Trial, name: str, count: int, min_count: int) -> Refused:
    """Explain why each host takes no member beyond those that the trial has placed."""
    fits, misses = len(trial.placements), shortfalls(trial)
    asked = f"{min_count} x {name}" if count > 1 else name
    verdict = f"only {fits} fit{'s' * (fits == 1)}" if fits else "no host can take it"
    return Refused(
        f"cannot place {asked} ({_describe(trial.shape)}{' each' * (count > 1)}): {verdict}",
        no_room(trial, misses),
        _nearest(trial, misses),
        *islice(_cordons(trial), NEAREST),
        f"try --min-count {fits}" if fits and trial.need.machine is None else "",
        fits=fits,
    )


def nearest_miss(trial: Trial) -> str:
    """The refusal in one line."""
    misses = shortfalls(trial)
    miss = next(iter(_nearest(trial, misses)), None) or show_tally(no_room(trial, misses))
    return plain("; ".join([miss, *islice(_cordons(trial), 1)]))


def ran_out(refused: NoCapacity) -> str:
    """The resource that most hosts were short of, or else what stopped those that got furthest."""
    excluded = refused.reason.excluded if isinstance(refused, Refused) else ()
    short = (each for each in excluded if each.why.rule in _RESOURCES)
    if commonest := max(short, key=attrgetter("hosts"), default=None):
        return _RESOURCES[commonest.why.rule]
    furthest = max((each.why for each in excluded), key=attrgetter("stage"), default=None)
    return f"hosts that qualify (they {show_exclusion(furthest)})" if furthest else "hosts"


def _nearest(trial: Trial, misses: Misses) -> list[str]:
    placed = Counter(placement.host for placement in trial.placements)
    near = (miss for miss in sorted(misses) if miss.missing_percent != NO_MISS)
    in_order = ((miss, host) for miss in near for host in heapq.nsmallest(NEAREST, misses[miss]))
    return [
        f"{host} {f'would take {placed[host]}, and then ' if host in placed else ''}"
        f"{_numbers(trial, trial.cell.hosts[host], miss.why.rule)}"
        f"{'; room there is reserved for the queue' * bool(trial.cell.reservations_on[host])}"
        for miss, host in islice(in_order, NEAREST)
    ]


def _cordons(trial: Trial) -> Iterator[str]:
    """Of the hosts and cards that might have served, where the tally does not say it all."""
    cell, profiles = trial.cell, trial.shape.profiles
    for name in sorted({*cell.hosts_cordoned, *cell.hosts_with_cordoned_cards}):
        host, why = cell.hosts[name], trial.admission[name]
        offering = [card.id for card, m in host.inventory.cards if any(map(m.profile, profiles))]
        if why is None:
            cards = (id for id in offering if id in host.cordoned_cards)
            yield from (
                f"card {id} of {name} is {show_cordon(host.cordoned_cards[id])}" for id in cards
            )
        elif why.rule in ("cordoned", "not-ready") and (offering or not profiles):
            reason, is_maintenance = (
                host.maintenance_reason or host.cordon_reason,
                bool(host.maintenance),
            )
            if reason or is_maintenance:
                yield f"{name} is {show_cordon(reason, is_maintenance=is_maintenance)}"


def _describe(shape: Shape) -> str:
    gpus = " + ".join(f"{gpu.count} x {gpu.profile}" for gpu in shape.gpus)
    policy = {"any": "", "same-card": " on one card", "distinct-cards": " on distinct cards"}
    size = f"{shape.vcpus} vCPU{'s' * (shape.vcpus > 1)}, {show_mib(shape.memory_mib)}"
    return f"{size}, {gpus}{policy[shape.gpu_policy]}" if gpus else size


def _numbers(trial: Trial, host: Host, rule: Rule) -> str:
    shape, room = trial.shape, trial.room(host.name)
    if rule == "cpus":
        return f"has {free_vcpus(room)} vCPUs for one instance, of the {shape.vcpus} needed"
    if rule == "memory":
        free, needed = free_mib_for(room, shape), shape.memory_mib
        return f"has {free:,} MiB of memory for one instance, of the {needed:,} MiB needed"
    if rule == "storage":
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
        if (profile := use.model.profile(short.profile)) and _is_in_pieces(use, profile):
            return (
                f"{numbers}: its {use.model.name} {card.id} has {use.free} of "
                f"{use.model.capacity} slots free, but no run of {profile.size} where that "
                "profile may start"
            )
        if _is_locked_against(use, short.profile):
            holders = sorted(
                instance.name
                for instance, claim in trial.cell.claims_on(host.name)
                if any(vgpu.card == card.id for vgpu in claim.gpus)
                and may_be_named(instance.spec, trial.need.spec)
            )
            by = f" by {holders[0]}" if holders else ""
            return (
                f"{numbers}: its {use.model.name} {card.id} has {show_mib(use.free)} free, but is "
                f"locked to {show_mib(use.locked_size or 0)} vGPUs{by}"
            )
    return numbers


def may_be_named(holder: Spec, refused: Spec) -> bool:
    """Whoever may see the refused instance may read its refusal, and that includes its owner."""
    return holder.project == refused.project and refused.owner in (None, holder.owner)


def _is_in_pieces(card: CardUse, profile: Profile) -> bool:
    has_enough = bool(profile.starts) and card.free >= profile.size
    at_its_limit = sum(held == profile.name for held, _, _ in card.held) == profile.max
    return has_enough and not (at_its_limit or vacancies(card, profile.name))


def _is_locked_against(card: CardUse, name: str) -> bool:
    profile = card.model.profile(name)
    return bool(
        profile and card.free >= profile.size and card.locked_size not in (None, profile.size)
    )
