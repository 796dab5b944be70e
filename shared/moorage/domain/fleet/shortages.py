"""What a host lacks for a guest that was placed there when the host had more.

The cell asks this of a host's last inventory, and the agent of its machine just before a start.
"""

from collections.abc import Iterable, Iterator

from moorage.domain.fleet.hosts import Inventory
from moorage.domain.fleet.room import Room
from moorage.domain.gpus.cards import Vgpu
from moorage.domain.guests.specs import Platform
from moorage.domain.sizes import show_mib


def of_room(room: Room, vcpus: int, memory_mib: int, *, pinned: bool) -> Iterator[str]:
    """`room` is what the other guests leave. The words stay the same while that changes."""
    terms = room.terms
    if vcpus > min(room.vcpus, terms.max_vcpus):
        yield f"no room for {vcpus} more vCPU{'s' * (vcpus > 1)}"
    is_too_large = memory_mib + terms.overhead_mib > terms.max_memory_mib
    if is_too_large or terms.points(memory_mib, pinned=pinned) > room.memory_points:
        yield f"no room for {show_mib(memory_mib)} more of memory"


def of_platform(
    inventory: Inventory, machine: str, platform: Platform, networks: Iterable[str]
) -> Iterator[str]:
    for kind, wanted, offered in (
        ("machine type", [machine], inventory.machines),
        ("support for", platform.features, inventory.features),
        ("network", networks, inventory.networks),
    ):
        yield from (f"no {kind} {name}" for name in dict.fromkeys(wanted) if name not in offered)


def of_cards(inventory: Inventory, vgpus: Iterable[Vgpu]) -> Iterator[str]:
    """A card that is only unhealthy is still there."""
    for vgpu in dict.fromkeys(vgpus):
        model = next((model for card, model in inventory.cards if card.id == vgpu.card), None)
        if model is None:
            yield f"no card {vgpu.card}"
        elif model.profile(vgpu.profile) is None:
            yield f"no {vgpu.profile} on card {vgpu.card} ({model.name})"
