"""What a card holds, as a value, and what more it takes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from operator import or_

from msgspec import Struct

from moorage.domain.gpus.cards import Card, CardModel, Profile, Vgpu
from moorage.domain.gpus.positions import Run, fit_together, side_by_side, slots

NO_START = -1
"""On a positioned card, that of a vGPU which is yet to be given one. Room is kept for it."""

Held = tuple[str, int, int]
"""A vGPU's profile, size and start."""
Spot = tuple[int, int]
"""The index of one of a host's cards, and a start on it."""


class CardUse(Struct, frozen=True, cache_hash=True):
    """A card of some model, and what it holds."""

    model: CardModel
    numa_node: int | None = None
    healthy: bool = True
    held: tuple[Held, ...] = ()
    """Sorted."""
    used: int = 0

    @property
    def free(self) -> int:
        return self.model.capacity - self.used

    @property
    def locked_size(self) -> int | None:
        """The only size that the card takes until it is empty again, if there is one."""
        return self.held[0][1] if self.held and self.model.sharing == "equal-size" else None


@lru_cache(maxsize=1 << 16)
def card_use(
    model: CardModel, numa_node: int | None, healthy: bool, held: tuple[Held, ...]
) -> CardUse:
    """One object for all cards that are alike, which makes comparing rooms cheap."""
    used = sum(size for _, size, start in held if start == NO_START)
    # A reservation lies on the slots of the guests that it waits for.
    return CardUse(model, numa_node, healthy, held, used + _taken(held).bit_count())


def held_on(model: CardModel, vgpu: Vgpu) -> Held:
    """A card that has become positioned, or has ceased to be, counts in another unit."""
    if (vgpu.start is not None) == (model.sharing == "positioned"):
        return vgpu.profile, vgpu.size, NO_START if vgpu.start is None else vgpu.start
    profile = model.profile(vgpu.profile)
    return vgpu.profile, profile.size if profile else model.capacity, NO_START


def vgpus_on(
    cards: Sequence[tuple[Card, CardModel]], profiles: Sequence[str], spots: Sequence[Spot]
) -> tuple[Vgpu, ...]:
    vgpus = []
    for name, (index, start) in zip(profiles, spots, strict=True):
        card, model = cards[index]
        if profile := model.profile(name):
            at = None if start == NO_START else start
            vgpus.append(Vgpu(card.id, profile.name, profile.size, at))
    return tuple(vgpus)


def holding(card: CardUse, profile: Profile, start: int = NO_START) -> CardUse:
    """The card with one vGPU more, whether or not it fits."""
    held = tuple(sorted((*card.held, (profile.name, profile.size, start))))
    return card_use(card.model, card.numa_node, card.healthy, held)


@lru_cache(maxsize=1 << 14)
def without(card: CardUse, vgpus: tuple[Held, ...]) -> CardUse:
    held = tuple(sorted((Counter(card.held) - Counter(vgpus)).elements()))
    return card_use(card.model, card.numa_node, card.healthy, held)


@lru_cache(maxsize=1 << 16)
def vacancies(card: CardUse, name: str) -> int:
    """How many more vGPUs of the named profile the card takes."""
    profile, most = card.model.profile(name), _most_by_amounts(card, name)
    if not (profile and profile.starts and most):
        return most
    taken, loose = _layout(card)
    most = min(most, side_by_side(taken, profile.run))
    while loose and most and not fit_together(taken, (*loose, *[profile.run] * most)):
        most -= 1
    return most


def _most_by_amounts(card: CardUse, name: str) -> int:
    model = card.model
    profile = model.profile(name)
    if profile is None or not card.healthy:
        return 0
    if model.sharing == "equal-size" and any(size != profile.size for _, size, _ in card.held):
        return 0
    bounds = [card.free // profile.size]
    if profile.max is not None:
        bounds.append(profile.max - sum(held == profile.name for held, _, _ in card.held))
    if model.max_vgpus is not None:
        bounds.append(model.max_vgpus - len(card.held))
    return max(min(bounds), 0)


@lru_cache(maxsize=1 << 16)
def taking(card: CardUse, name: str, start: int = NO_START) -> CardUse | None:
    """The card with one more vGPU of the named profile, or None if that does not fit."""
    profile = card.model.profile(name)
    if not (profile and _most_by_amounts(card, name)):
        return None
    if start != NO_START:
        return holding(card, profile, start) if start in open_starts(card, name) else None
    fuller = holding(card, profile)
    return fuller if not profile.starts or fit_together(*_layout(fuller)) else None


@lru_cache(maxsize=1 << 14)
def open_starts(card: CardUse, name: str) -> tuple[int, ...]:
    """Where one more could begin. The first keeps the most of the largest profiles possible."""
    profile = card.model.profile(name)
    if not (profile and _most_by_amounts(card, name)):
        return ()
    if card.model.sharing != "positioned":
        return (NO_START,)
    taken, loose = _layout(card)
    after = {
        start: taken | slots(start, profile.size)
        for start in profile.starts
        if not taken & slots(start, profile.size)
    }
    possible = (start for start in after if fit_together(after[start], loose))
    runs = card.model.runs
    return tuple(sorted(possible, key=lambda s: [-side_by_side(after[s], run) for run in runs]))


def starts_for(card: CardUse, names: Sequence[str]) -> list[int]:
    """For new vGPUs that are known to fit together. The largest chooses first."""
    starts = [NO_START] * len(names)
    if card.model.sharing == "positioned":
        profiles = list(filter(None, map(card.model.profile, names)))
        for profile in profiles:
            card = holding(card, profile)
        for index, profile in sorted(enumerate(profiles), key=lambda pair: -pair[1].size):
            card = without(card, ((profile.name, profile.size, NO_START),))
            starts[index] = open_starts(card, profile.name)[0]
            card = holding(card, profile, starts[index])
    return starts


def _layout(card: CardUse) -> tuple[int, list[Run]]:
    """The slots that are taken, and the runs of the vGPUs that have no start yet."""
    loose = ((card.model.profile(name), size) for name, size, at in card.held if at == NO_START)
    return _taken(card.held), [profile.run if profile else Run(size, ()) for profile, size in loose]


def _taken(held: Iterable[Held]) -> int:
    return reduce(or_, (slots(start, size) for _, size, start in held if start != NO_START), 0)


@lru_cache(maxsize=1 << 12)
def all_vacancies(cards: tuple[CardUse, ...]) -> dict[str, int]:
    """By profile, on the cards together. The result is shared, and so is not to be changed."""
    fits = Counter[str]()
    for card, alike in Counter(cards).items():
        for profile in card.model.profiles:
            fits[profile.name] += alike * vacancies(card, profile.name)
    return dict(fits)
