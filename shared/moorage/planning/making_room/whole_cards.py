"""The goal of a rebalance: emptying cards into others that are in use."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from moorage.domain.ids import HostName
from moorage.planning.making_room.costs import Cost
from moorage.planning.making_room.search import Goal, Search, closing
from moorage.planning.making_room.sketch import Move, Sketch


class Freeing(NamedTuple):
    moves: Sequence[Move]
    cards: int
    has_more: bool


def free_cards(search: Search, most_moves: int) -> Freeing:
    """Each card joins those before it if all can be emptied together, so that nothing moves onto
    a card that is emptied later. The search must spare empty cards."""
    moves: Sequence[Move] = ()
    picked, cards = Sketch(), 0
    finish = Goal(lambda sketch: search.found(sketch, lambda _: True))
    for _, _, name, index in sorted(_cards_in_use(search)):
        there = search.host(picked, name)
        holders = [each for each in search.movable(picked, name) if index in each.vgpus]
        if sum(len(each.vgpus[index]) for each in holders) < len(there.after.cards[index].held):
            continue
        more = search.picking(picked.with_host(name, closing(there, [index])), holders)
        if more and (best := search.cheapest(search.relocate(more, finish))):
            if moves and len(best.moves) > most_moves:
                return Freeing(moves, cards, has_more=True)
            picked, moves, cards = more, best.moves, cards + 1
    return Freeing(moves, cards, has_more=search.is_bounded)


def _cards_in_use(search: Search) -> Iterator[tuple[Cost, int, HostName, int]]:
    """Each after what emptying it costs at the least, and how full it is."""
    for host in search.cell.hosts.values():
        if host.state == "ready" and not (host.cordoned or host.problem):
            there = search.occupancies[host.name]
            for index, card in enumerate(there.room.cards):
                if card.held and card.healthy:
                    least = sum(each.least for each in there.holders if index in each.vgpus)
                    yield least, card.used, host.name, index
