"""Cards, their profiles, and the two ways in which a card is shared.

Capacity belongs to the physical card, in the card's own unit (MiB of framebuffer for NVIDIA).
No profile is assigned to a card in advance.
"""

import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Literal

from msgspec import Struct

from moorage.domain.ids import CardId

Sharing = Literal["equal-size", "pooled"]

WHOLE_CARD = 1_008_000
"""Each model has its own unit of capacity, so sums over cards are in these parts of a card. The
usual profiles divide it, and whole numbers add many times faster than fractions."""

Amount = int | Fraction

_VENDOR_PREFIX = re.compile(r"^(?:(?:grid|nvidia|tesla)\s+)+", re.IGNORECASE)


def ratio(dividend: Amount, divisor: int) -> Amount:
    whole, rest = divmod(dividend, divisor)
    return Fraction(dividend, divisor) if rest else whole


def without_vendor(name: str) -> str:
    return _VENDOR_PREFIX.sub("", name.strip())


@lru_cache(maxsize=4096)
def profile_key(name: str) -> str:
    """What is left of a profile's name once case and vendor prefix are ignored."""
    return without_vendor(name).casefold()


class Profile(Struct, frozen=True, omit_defaults=True):
    name: str
    size: int
    max: int | None = None
    type_id: str | None = None
    """The driver's own word for it, such as nvidia-232."""
    family: str | None = None
    """The driver puts vGPUs of only one family in a VM. One with none goes with any."""


class CardModel(Struct, frozen=True, omit_defaults=True, dict=True, cache_hash=True):
    """All that the planner knows of a card. Cards of an equal model are interchangeable."""

    name: str
    sharing: Sharing
    capacity: int
    profiles: tuple[Profile, ...]
    max_vgpus: int | None = None
    """A limit on vGPUs of all profiles together, such as the number of virtual functions."""

    def profile(self, name: str) -> Profile | None:
        return self._profiles_by_key.get(profile_key(name))

    def share(self, amount: int) -> Amount:
        return ratio(amount * WHOLE_CARD, self.capacity)

    @cached_property
    def _profiles_by_key(self) -> dict[str, Profile]:
        return {profile_key(profile.name): profile for profile in self.profiles}


class Card(Struct, frozen=True, omit_defaults=True):
    id: CardId
    numa_node: int | None = None
    problem: str = ""
    """Why it takes no new claims for now. What it holds stays claimed."""


class CardSet(Struct, frozen=True):
    """A host's cards of one model, so that a message spells the model out once."""

    model: CardModel
    cards: tuple[Card, ...]


class Vgpu(Struct, frozen=True):
    """A share of a card. It keeps its size, so a profile that vanishes frees nothing."""

    card: CardId
    profile: str
    size: int


def vgpus_on(
    cards: Sequence[tuple[Card, CardModel]], profiles: Sequence[str], indexes: Sequence[int]
) -> tuple[Vgpu, ...]:
    vgpus = []
    for name, index in zip(profiles, indexes, strict=True):
        card, model = cards[index]
        if profile := model.profile(name):
            vgpus.append(Vgpu(card.id, profile.name, profile.size))
    return tuple(vgpus)


class CardUse(Struct, frozen=True, cache_hash=True):
    """A card of some model, and what it holds."""

    model: CardModel
    numa_node: int | None = None
    healthy: bool = True
    held: tuple[tuple[str, int], ...] = ()
    """The profile and size of each vGPU, sorted."""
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
    model: CardModel, numa_node: int | None, healthy: bool, held: tuple[tuple[str, int], ...]
) -> CardUse:
    """One object for all cards that are alike, which makes comparing rooms cheap."""
    return CardUse(model, numa_node, healthy, held, sum(size for _, size in held))


def holding(card: CardUse, profile: str, size: int) -> CardUse:
    """The card with one vGPU more, whether or not it fits."""
    held = tuple(sorted((*card.held, (profile, size))))
    return card_use(card.model, card.numa_node, card.healthy, held)


@lru_cache(maxsize=1 << 14)
def without(card: CardUse, vgpus: tuple[tuple[str, int], ...]) -> CardUse:
    held = tuple(sorted((Counter(card.held) - Counter(vgpus)).elements()))
    return card_use(card.model, card.numa_node, card.healthy, held)


@lru_cache(maxsize=1 << 16)
def vacancies(card: CardUse, name: str) -> int:
    """How many more vGPUs of the named profile the card takes."""
    model = card.model
    profile = model.profile(name)
    if profile is None or not card.healthy:
        return 0
    if model.sharing == "equal-size" and any(size != profile.size for _, size in card.held):
        return 0
    bounds = [card.free // profile.size]
    if profile.max is not None:
        bounds.append(profile.max - sum(held == profile.name for held, _ in card.held))
    if model.max_vgpus is not None:
        bounds.append(model.max_vgpus - len(card.held))
    return max(min(bounds), 0)


@lru_cache(maxsize=1 << 16)
def taking(card: CardUse, name: str) -> CardUse | None:
    """The card with one more vGPU of the named profile, or None if that does not fit."""
    profile = card.model.profile(name)
    if profile is None or not vacancies(card, name):
        return None
    return holding(card, profile.name, profile.size)
