"""What every kind of card can do, and the values that pass through that interface."""

from collections.abc import Collection, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from moorage.agent.domains import Hostdev
from moorage.agent.errors import HostError
from moorage.agent.gpus.nvidia.nvml import CardFacts
from moorage.domain.gpus.cards import CardModel, Profile, Vgpu
from moorage.domain.ids import CardId, VgpuId

KindName = Literal["mdev", "vendor-vfio", "passthrough"]

NO_ROOM = "the card has no room for it, or is locked to another size or layout"


class CardNotReady(HostError):
    """The card cannot give what is asked of it at present, but may again. A guest waits."""


class Refused(HostError):
    """The driver took a write, and made nothing."""


class Traits(Struct, frozen=True, omit_defaults=True):
    """What is remembered of a card, beside its model."""

    kind: KindName
    identity: str = ""
    types: dict[str, str] = {}
    """The name of each type id, where the driver lists only those that still fit."""
    direct: bool = False
    """Its vGPUs are made on the card itself, whatever functions it advertises."""
    companions: dict[str, str] = {}
    """The identity of each other device that has been seen in a whole card's group."""


class Offer(Struct, frozen=True):
    """What a card can be made into."""

    model: CardModel
    profiles: dict[str, Profile]
    """By the driver's type id."""
    left_out: dict[str, str] = {}
    """Why each of the driver's other types is not offered, or not in full."""


class Reading(Struct, frozen=True, kw_only=True):
    offer: Offer
    held: dict[str, str] = {}
    """The type id of each device that exists, by its handle."""
    creatable: frozenset[str] = frozenset()
    """The type ids of which one more can be made now."""
    idle: bool = False
    """It holds nothing, and yet nothing can be made on it."""
    types: dict[str, str] = {}
    companions: dict[str, str] = {}
    """These two are to be remembered."""
    group: tuple[str, ...] = ()
    """The PCI devices of which a domain needs only one to hold all of the card."""


class Device(Struct, frozen=True):
    """A share of a card as the host knows it, which exists or is about to."""

    kind: KindName
    handle: str
    """What a domain calls it: an mdev's UUID, or a PCI address."""
    type_id: str
    vgpu: Vgpu


class Kind(Protocol):
    """Every method blocks, and raises OSError as the kernel does or `HostError`.

    A parent is a device on which vGPUs are made: a card, or one of its virtual functions.
    """

    def parents(self) -> list[str]: ...

    def card_of(self, parent: str) -> CardId: ...

    def read(
        self, card: CardId, parents: Sequence[str], known: Traits | None, facts: CardFacts | None
    ) -> Reading: ...

    def folder_of(self, handle: str) -> str:
        """A device's own, in sysfs."""

    def choose(
        self, id: VgpuId, parents: Sequence[str], type_id: str, taken: Collection[str]
    ) -> str:
        """The handle for a new device. It changes nothing, so that its owner can be stored."""

    def exists(self, device: Device) -> bool:
        """Whether its handle leads to a device of that very card and type, for `remove`."""

    def create(self, device: Device, parents: Sequence[str]) -> Hostdev:
        """Make it unless it exists, see that it does, and say how a domain attaches it."""

    def remove(self, device: Device) -> None:
        """It does not ask whose the device is, nor whether a guest is using it."""
