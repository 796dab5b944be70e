"""Cards, their profiles, and the three ways in which a card is shared.

Capacity belongs to the physical card, in the card's own unit (MiB of framebuffer for NVIDIA,
or slots on a positioned card).
No profile is assigned to a card in advance.
"""

import re
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.domain.errors import Invalid
from moorage.domain.gpus.positions import MAX_SLOTS, Run
from moorage.domain.ids import CardId

Sharing = Literal["equal-size", "pooled", "positioned"]

Start = Annotated[int, Meta(ge=0, lt=MAX_SLOTS)]
"""The first slot of a vGPU on a positioned card."""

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
    starts: tuple[Start, ...] = ()
    """On a positioned card, where it may begin, in ascending order."""

    @property
    def run(self) -> Run:
        return Run(self.size, self.starts)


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
    def runs(self) -> list[Run]:
        """Of a positioned card: the largest first, and of those the one with the fewest starts."""
        runs = dict.fromkeys(profile.run for profile in self.profiles)
        return sorted(runs, key=lambda run: (-run.size, len(run.starts)))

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


class Vgpu(Struct, frozen=True, omit_defaults=True):
    """A share of a card. It keeps its size, so a profile that vanishes frees nothing."""

    card: CardId
    profile: str
    size: int
    start: Start | None = None


def require_starts(model: CardModel) -> None:
    """Each profile of a positioned card has starts that leave it on the card, and no other has."""
    is_positioned = model.sharing == "positioned"
    if is_positioned and model.capacity > MAX_SLOTS:
        raise Invalid(f"a positioned card has at most {MAX_SLOTS} slots, not {model.capacity:,}")
    for profile in model.profiles:
        name, starts = profile.name, profile.starts
        if is_positioned and not starts:
            raise Invalid(f"{name} needs starts, since its card is positioned; add `starts: [0]`")
        if starts and not is_positioned:
            raise Invalid(f"{name} has starts, which need `sharing: positioned`")
        if list(starts) != sorted(set(starts)):
            raise Invalid(f"{name} has a start twice, or out of order")
        if starts and (starts[0] < 0 or starts[-1] + profile.size > model.capacity):
            start = starts[0] if starts[0] < 0 else starts[-1]
            raise Invalid(
                f"{name} takes {profile.size} slots from {start}, "
                f"but the card's slots are 0 to {model.capacity - 1}"
            )


@lru_cache(maxsize=1024)
def shared_model(model: CardModel) -> CardModel:
    """One object for all that are equal makes comparing them cheap."""
    return model
