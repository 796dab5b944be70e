"""Cutting a host's sentences to length. Some quote libvirt or a plugin, which may say anything.

An agent cuts them so that its report fits a message. The supervisor cuts them again, for agents
that do not: a refusal would leave the host without orders. Cutting twice changes nothing.

Members read these sentences, and one may name another project's guest, as the user of a device.
So a domain keeps only its id.
"""

import re

from msgspec.structs import replace

from moorage.domain.errors import shortened
from moorage.domain.fleet.hosts import Inventory
from moorage.domain.gpus.cards import CardSet
from moorage.domain.guests.claims import ClaimStatus, Failure
from moorage.domain.guests.holdups import Holdup
from moorage.domain.limits import MAX_REPORTED_CHARS, MAX_TEXT_CHARS
from moorage.domain.networks import reachable
from moorage.domain.storage.volumes import VolumeStatus

_CHARS_OF_ALL_CARDS = 32 * MAX_TEXT_CHARS
_NAME_IN_A_DOMAIN = re.compile(r"(?<=\bmoorage-)[a-z0-9-]{1,63}(?=-[0-9a-f]{8}\b)")


def trimmed_claim(status: ClaimStatus) -> ClaimStatus:
    handover = status.handover
    return replace(
        status,
        detail=_cut(status.detail),
        refusals={slot: _cut(cause) for slot, cause in status.refusals.items()},
        handover=handover and replace(handover, problem=_cut(handover.problem)),
        holdup=_holdup(status.holdup),
        addresses={mac: reachable(said) for mac, said in status.addresses.items()},
        media_problem=_cut(status.media_problem),
    )


def trimmed_failure(failure: Failure) -> Failure:
    """Release 0.1 recorded a host's words whole."""
    return replace(failure, cause=_cut(failure.cause))


def trimmed_volume(status: VolumeStatus) -> VolumeStatus:
    return replace(status, problem=_cut(status.problem), holdup=_holdup(status.holdup))


def trimmed_inventory(inventory: Inventory) -> Inventory:
    """A driver that fails says the same of every card, so many cards share a budget."""
    sick = sum(bool(card.problem) for card, _ in inventory.cards)
    most = min(_CHARS_OF_ALL_CARDS // max(sick, 1), MAX_TEXT_CHARS)

    def cut_cards(each: CardSet) -> CardSet:
        cards = (replace(card, problem=shortened(card.problem, most)) for card in each.cards)
        return replace(each, cards=tuple(cards))

    return replace(
        inventory,
        problem=_cut(inventory.problem),
        card_sets=tuple(map(cut_cards, inventory.card_sets)),
        attributes={
            key: shortened(value, MAX_REPORTED_CHARS) for key, value in inventory.attributes.items()
        },
        foreign_domains=tuple(
            replace(each, name=shortened(each.name, MAX_TEXT_CHARS))
            for each in inventory.foreign_domains
        ),
    )


def _holdup(holdup: Holdup | None) -> Holdup | None:
    return holdup and replace(holdup, cause=_cut(holdup.cause))


def _cut(text: str) -> str:
    return shortened(_NAME_IN_A_DOMAIN.sub("*", text), MAX_TEXT_CHARS)
