"""What the agent asks of NVIDIA's management library, and the values that it gets."""

from typing import Protocol

from msgspec import Struct

from moorage.agent.errors import HostError
from moorage.domain.gpus.positions import Run
from moorage.domain.ids import CardId


class CardBroken(HostError):
    """The card is lost, needs a reset, or does not answer. Any other error is NVML's own."""


class TypeFacts(Struct, frozen=True, omit_defaults=True):
    name: str
    mib: int
    most: int
    partition_profile: int | None = None
    """None for a time-sliced type."""
    per_partition: int = 1
    run: Run | None = None
    """Of a time-sliced type, while its card is in mixed-size mode."""


class PartitionProfile(Struct, frozen=True):
    name: str
    run: Run
    most: int


class Partition(Struct, frozen=True):
    """One of MIG's GPU instances."""

    id: int
    profile: int
    start: int


class CardFacts(Struct, frozen=True, omit_defaults=True):
    types: dict[str, TypeFacts] = {}
    """All that the board has, whatever its mode and whatever it holds. The ids are sysfs's."""
    is_mig: bool = False
    is_mixed: bool = False
    partition_profiles: dict[int, PartitionProfile] = {}
    partitions: tuple[Partition, ...] = ()
    ecc_errors: int = 0
    """The uncorrectable ones since the driver was loaded."""


class VgpuLoad(Struct, frozen=True):
    domain: str
    """The UUID of the domain that runs on it."""
    type_id: str
    percent: int | None
    memory_mib: int | None


class Nvml(Protocol):
    """Every method blocks, and raises `HostError`. A card gets one call at a time."""

    def describe(self, card: CardId, /) -> CardFacts | None:
        """None on a host that lacks the library."""

    def enable_mig(self, card: CardId, /) -> None: ...

    def mix_sizes(self, card: CardId, /) -> None: ...

    def create_partition(self, card: CardId, profile: int, start: int, /) -> None:
        """With one compute instance that takes all of it."""

    def destroy_partition(self, card: CardId, id: int, /) -> None: ...

    def watch(self, card: CardId, is_on: bool, /) -> frozenset[int]:
        """Begin, go on or cease to listen for Xids, and return all that were ever heard.

        Listening holds the card open, which keeps anyone from resetting it or changing its mode.
        """

    def loads(self, card: CardId, /) -> list[VgpuLoad]:
        """Of its running vGPUs, since the call before."""
