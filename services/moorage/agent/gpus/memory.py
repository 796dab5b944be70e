"""What an agent remembers of its cards, since sysfs forgets a card that is gone."""

from msgspec import Struct

from moorage.agent.gpus.kind import Device, Traits
from moorage.domain.gpus.cards import CardSet
from moorage.domain.ids import CardId, InstanceId, VgpuId


class Holding(Struct, frozen=True, omit_defaults=True):
    """A device that the agent made, or was about to make."""

    device: Device
    owner: InstanceId
    boot_id: str
    """A reboot clears every device, so whatever has the handle afterwards is someone else's."""
    abandoned: bool = False
    """It has no claim, as when that ended while its card was down. It goes as soon as it can."""


class OwnPartition(Struct, frozen=True):
    """A MIG partition that the agent made, or was about to make."""

    card: CardId
    profile: int
    start: int
    boot_id: str


class Xid(Struct, frozen=True):
    """A fatal one. The driver tells of it once, and it marks its card until the next boot."""

    number: int
    boot_id: str


class GpuMemory(Struct, frozen=True, omit_defaults=True):
    card_sets: tuple[CardSet, ...] = ()
    traits: dict[CardId, Traits] = {}
    holdings: dict[VgpuId, Holding] = {}
    partitions: tuple[OwnPartition, ...] = ()
    xids: dict[CardId, Xid] = {}


BLANK = GpuMemory()
