"""What an inventory must satisfy before it is recorded.

The planner divides by these numbers, and a record is there for good: one host's nonsense must
not stop every later placement.
"""

from decimal import Decimal

from msgspec.json import encode

from moorage.domain.errors import Invalid
from moorage.domain.fleet.hosts import Inventory
from moorage.domain.gpus.cards import CardModel, profile_key, require_starts
from moorage.domain.limits import (
    MAX_CARD_TEXT_BYTES,
    MAX_CARDS,
    require_at_most,
    require_cpus,
    require_positive,
    require_size,
)


def require_sound(inventory: Inventory) -> None:
    for name, resource, require in (
        ("cpus", inventory.cpus, require_cpus),
        ("memory_mib", inventory.memory_mib, require_size),
    ):
        require(resource.total, f"{name}.total")
        require(resource.reserved, f"{name}.reserved", or_zero=True)
        if not _is_modest(resource.ratio):
            raise Invalid(f"{name} has a ratio outside 0.01 to 1000")
    require_size(inventory.guest_overhead_mib, "guest_overhead_mib", or_zero=True)
    if not 0.01 <= inventory.heartbeat_s <= 1000:
        raise Invalid("the heartbeat must be from 0.01 to 1000 s")
    require_at_most(len(inventory.cards), MAX_CARDS, "cards a host")
    if len({card.id for card, _ in inventory.cards}) < len(inventory.cards):
        raise Invalid("two cards have one id")
    names = sum(len(each.cards) * _bytes_of_names(each.model) for each in inventory.card_sets)
    require_at_most(names, MAX_CARD_TEXT_BYTES, "bytes in the names of models and profiles")
    for model in (card_set.model for card_set in inventory.card_sets):
        require_positive(model.capacity, f"the capacity of {model.name}")
        if len({profile_key(profile.name) for profile in model.profiles}) < len(model.profiles):
            raise Invalid(f"two profiles of {model.name} have one name")
        for profile in model.profiles:
            require_positive(profile.size, f"the size of {profile.name}")
        require_starts(model)
    for vgpu in inventory.foreign_vgpus:
        require_positive(vgpu.size, "the size of a foreign vGPU")
    for pool in inventory.pools:
        require_size(pool.size_mib, f"size_mib of pool {pool.name}", or_zero=True)
        require_size(pool.outside_mib, f"outside_mib of pool {pool.name}", or_zero=True)
        if not 0 <= pool.headroom_percent <= 100:
            raise Invalid(f"pool {pool.name} has a headroom outside 0 to 100%")


def _bytes_of_names(model: CardModel) -> int:
    return len(encode([model.name, {each.name: model.capacity for each in model.profiles}]))


def _is_modest(ratio: Decimal) -> bool:
    """Its exact fraction is worked out at each placement, so it may not be long either."""
    return ratio.is_finite() and 0.01 <= float(ratio) <= 1000 and len(ratio.as_tuple().digits) <= 64
