"""Which place is best. A policy only orders the places that fit, so each is as complete as any."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from moorage.domain.errors import Invalid, quoted
from moorage.domain.fleet.room import Room
from moorage.domain.gpus.cards import WHOLE_CARD, Amount, ratio
from moorage.domain.guests.specs import Shape, Spec
from moorage.planning.gpus.packing import Cards, Choice, ways
from moorage.planning.gpus.worth import worth
from moorage.state.mix import Mix

Score = tuple[Amount, ...]
"""Lower is better, and each part counts only among places that are equal in those before it."""


class Policy(NamedTuple):
    parts: tuple[str, ...]
    """The names of a score's parts."""
    score: Callable[[Mix, Room, Room, Choice], Score]
    """Of going from one room to the other by taking the chosen cards."""


class Offer(NamedTuple):
    score: Score
    free_vcpus: int
    choice: Choice


def _usable(mix: Mix, room: Room, left: Room, choice: Choice) -> Score:
    """Destroy the least of what the hosts are worth to the demand seen so far."""
    lost = _worth_before(mix, room) - worth(mix, left)
    return _numa_nodes(left, choice), lost, _free_gpu(left.cards), len(dict(choice))


def _pack(mix: Mix, room: Room, left: Room, choice: Choice) -> Score:
    """Best fit: the fullest host, and its fullest cards."""
    return _numa_nodes(left, choice), _free_gpu(left.cards), _free_gpu(_chosen(left, choice))


def _spread(mix: Mix, room: Room, left: Room, choice: Choice) -> Score:
    """The least busy cards, on the least busy host."""
    chosen = _chosen(left, choice)
    taken_vcpus = left.terms.all_vcpus - left.vcpus
    return (
        _numa_nodes(left, choice),
        _load(chosen),
        _load(left.cards if choice else ()),
        ratio(WHOLE_CARD * taken_vcpus, left.terms.all_vcpus),
    )


POLICIES = {
    "usable": Policy(("numa_nodes", "worth_lost", "free_gpu", "cards_used"), _usable),
    "pack": Policy(("numa_nodes", "free_gpu", "free_on_cards"), _pack),
    "spread": Policy(("numa_nodes", "card_load", "gpu_load", "cpu_load"), _spread),
}


def shown_score(policy: str, score: Score) -> dict[str, int]:
    """By the names of its parts, with GPU and loads rounded to thousandths."""
    return {
        name: round(
            part if name in ("numa_nodes", "cards_used") else ratio(1000 * part, WHOLE_CARD)
        )
        for name, part in zip(POLICIES[policy].parts, score, strict=True)
    }


def require_policy(name: str) -> str:
    if name not in POLICIES:
        raise Invalid(f"there is no policy {quoted(name)}; use one of {', '.join(POLICIES)}")
    return name


def policy_for(spec: Spec, policy: str) -> str:
    """`usable` spares a nearly full host to keep a few cards together, and puts the instance on an
    emptier one. But what waits longest, and what a share takes back, is a whole host."""
    return "pack" if policy == "usable" and spec.preemptible else policy


def rank(policy: str, mix: Mix, shape: Shape, room: Room) -> Score | None:
    """Orders rooms as their best offers do."""
    best = _best_way(policy, mix, shape, room)
    return best and (*best[0], room.vcpus)


@lru_cache(maxsize=1 << 12)
def best_offer(policy: str, mix: Mix, shape: Shape, room: Room) -> Offer | None:
    """Cached for the members of a batch, which take one host after another through equal rooms."""
    best = _best_way(policy, mix, shape, room)
    return best and Offer(best[0], room.vcpus - shape.vcpus, best[1])


def _best_way(policy: str, mix: Mix, shape: Shape, room: Room) -> tuple[Score, Choice] | None:
    # This is `room.copies` and `room.after`, worked out once for all the ways: 3% of a plan.
    terms, vcpus = room.terms, room.vcpus - shape.vcpus
    if vcpus < 0 or not (possible := ways(room.cards, shape.gpus, shape.gpu_policy)):
        return None
    points = room.memory_points - terms.points(shape.memory_mib, pinned=bool(shape.gpus))
    if points < 0 or not terms.allow(shape):
        return None
    score, best = POLICIES[policy].score, None
    for choice, cards in possible:
        way = score(mix, room, Room(terms, vcpus, points, cards), choice), choice
        if best is None or way < best:
            best = way
    return best


_worth_before = lru_cache(maxsize=1 << 14)(worth)


def _numa_nodes(room: Room, choice: Choice) -> int:
    """GPUs that span NUMA nodes slow the guest for life, so every policy counts that first."""
    if len(choice) < 2:
        return len(choice)
    return len({room.cards[index].numa_node for index, _ in choice})


def _chosen(room: Room, choice: Choice) -> Cards:
    return tuple(room.cards[index] for index in dict(choice))


@lru_cache(maxsize=1 << 15)
def _free_gpu(cards: Cards) -> Amount:
    return sum(card.model.share(card.free) for card in cards)


def _load(cards: Cards) -> Amount:
    return WHOLE_CARD - ratio(_free_gpu(cards), len(cards)) if cards else 0
