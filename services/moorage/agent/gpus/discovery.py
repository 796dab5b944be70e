"""What is found of a host's cards."""

from collections.abc import Iterable

from msgspec import Struct

from moorage.agent.gpus.kind import Device, KindName, Reading, Traits
from moorage.agent.gpus.memory import Holding, OwnPartition
from moorage.agent.gpus.nvidia.nvml import CardFacts, Partition, VgpuLoad
from moorage.domain.gpus.cards import Card, CardModel, CardSet, Vgpu
from moorage.domain.ids import CardId, VgpuId

GONE = "there is no such card at present: it has left the bus, or its driver is not loaded"
EXCLUDED = "the agent's file excludes it"
DORMANT = "its virtual functions are not enabled"
MIG, MIXED = "MIG", "mixed-size"


class Located(Struct, frozen=True):
    kind: KindName
    parents: list[str]
    strays: list[str]
    """Why each parent of that kind whose card cannot be told is so."""


class Listing(Struct, frozen=True):
    """What the kernel tells without asking any card's driver."""

    located: dict[CardId, Located] = {}
    parentless: tuple[CardId, ...] = ()
    """NVIDIA's cards on which no vGPU can be made at present."""
    skipped: dict[str, str] = {}

    @property
    def cards(self) -> list[CardId]:
        return [*sorted(self.located), *self.parentless]


class Seen(Struct, frozen=True):
    """A card that could be read."""

    card: Card
    reading: Reading
    traits: Traits
    devices: dict[str, Device]
    facts: CardFacts | None = None
    failure: str = ""
    """Why NVML gave no facts, on a host that has it."""
    is_broken: bool = False
    """That failure is the card's."""
    bindings: dict[str, Partition] = {}
    """Under managed MIG, the partition of each device."""
    missing_mode: str = ""
    """The mode that it is handed over for, and is not known to be in."""


class Look(Struct, frozen=True, kw_only=True):
    """One card at one moment."""

    seen: Seen | None = None
    cause: str = ""
    """Why it is not seen."""
    kept: dict[VgpuId, Holding] = {}
    gone: dict[VgpuId, Holding] = {}
    """The holdings that a card which is seen had then, by whether their devices may exist."""
    gone_partitions: tuple[OwnPartition, ...] = ()
    xid: int | None = None
    loads: tuple[VgpuLoad, ...] = ()


class Discovery(Struct, frozen=True, kw_only=True):
    card_sets: tuple[CardSet, ...] = ()
    """With the remembered cards that cannot be used now, each with its problem."""
    seen: dict[CardId, Seen] = {}
    traits: dict[CardId, Traits] = {}
    vgpus: dict[str, Vgpu] = {}
    """Every vGPU on those cards, whoever made it: by its id if known, or else by its handle."""
    whole: dict[str, Vgpu] = {}
    """The card that a domain holds by having each of these PCI devices."""
    skipped: dict[str, str] = {}
    """Why each other card, or type of a card, is not offered."""
    to_set_up: tuple[CardId, ...] = ()
    """The cards whose virtual functions are yet to be enabled, or whose mode is."""
    loads: dict[CardId, tuple[VgpuLoad, ...]] = {}
    attributes: dict[str, str] = {}
    max_gpus_per_instance: int | None = None

    @property
    def cards(self) -> list[tuple[Card, CardModel]]:
        """Every card, in order of id."""
        cards = [(card, each.model) for each in self.card_sets for card in each.cards]
        return sorted(cards, key=lambda pair: pair[0].id)


def in_sets(cards: Iterable[tuple[Card, CardModel]]) -> tuple[CardSet, ...]:
    sets: dict[CardModel, list[Card]] = {}
    for card, model in cards:
        sets.setdefault(model, []).append(card)
    return tuple(CardSet(model, tuple(each)) for model, each in sets.items())
