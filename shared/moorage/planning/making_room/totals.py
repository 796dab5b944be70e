"""Whether the fleet could take a batch if it were packed perfectly. It spares a full fleet the
search, which would have to look at every card to say no."""

from collections import Counter
from collections.abc import Collection
from itertools import chain

from moorage.domain.fleet.room import Room
from moorage.domain.gpus.card_use import CardUse
from moorage.domain.guests.specs import Shape


def could_hold(rooms: Collection[Room], shape: Shape, count: int) -> bool:
    """No move frees anything in all, except by how it packs cards."""
    cards = Counter(chain.from_iterable(room.cards for room in rooms))
    return sum(max(room.vcpus, 0) for room in rooms) >= count * shape.vcpus and all(
        _could_take(cards, gpu.profile, count * gpu.count) for gpu in shape.gpus
    )


def _could_take(cards: Counter[CardUse], name: str, wanted: int) -> bool:
    models = {card.model for card in cards}
    offered = {p.name for model in models if model.profile(name) for p in model.profiles}
    kin = {model for model in models if any(map(model.profile, offered))}
    if len({(model.name, model.sharing, model.capacity) for model in kin}) != 1:
        return bool(kin)  # vGPUs could move between models, and their sizes do not add up.
    size = min(profile.size for model in kin if (profile := model.profile(name)))
    usable = {card: n for card, n in cards.items() if card.model in kin and card.healthy}
    if wanted * size > sum(max(card.free, 0) * alike for card, alike in usable.items()):
        return False
    model, sizes = next(iter(kin)), Counter({size: wanted})
    for card, alike in usable.items():
        if card.free < 0 or any(held != card.locked_size for _, held, _ in card.held):
            return True
        sizes[card.locked_size or size] += alike * len(card.held)
    needed = sum(-(-count // (model.capacity // each)) for each, count in sizes.items())
    return model.sharing != "equal-size" or needed <= sum(usable.values())
