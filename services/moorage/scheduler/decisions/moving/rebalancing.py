"""Making room ahead of need. It is reserved for nobody."""

from collections.abc import Iterator
from functools import partial

from moorage.domain.errors import NoCapacity, Undecided
from moorage.domain.guests.slots import NEW_TOPOLOGY
from moorage.domain.guests.specs import Platform, Rules, Shape, Spec
from moorage.domain.limits import MAX_PARALLEL_MOVES, MIN_BOOT_MEMORY_MIB
from moorage.messages import events as e
from moorage.messages.commands import Rebalance
from moorage.planning.gpus.profiles import resolve_gpus
from moorage.planning.making_room.search import Search
from moorage.planning.making_room.whole_cards import free_cards
from moorage.planning.trial import Need
from moorage.scheduler.decisions.moving.making_room import find_room, make_way, may_move
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context

_PLAIN = Platform(
    os="linux", firmware="uefi", secure_boot=False, tpm=False, cpu_model="", topology=NEW_TOPOLOGY
)


def rebalance(cell: Cell, command: Rebalance, context: Context) -> Iterator[e.Event]:
    willing = partial(may_move, cell, context.now, ())
    search = Search(cell, context.policy, willing, spares_empty_cards=not command.gpus)
    if not command.gpus:
        moves, cards, has_more = free_cards(search, MAX_PARALLEL_MOVES)
        yield from [e.RebalanceOrdered(cards, has_more), *make_way(search, moves)]
        return
    shape = Shape(1, MIN_BOOT_MEMORY_MIB, resolve_gpus(cell, command.gpus))
    need = Need(spec=Spec(shape=shape, rules=Rules(), platform=_PLAIN))
    gpus = " + ".join(f"{gpu.count} x {gpu.profile}" for gpu in shape.gpus)
    what = (
        f"{command.count} instances with {gpus} each"
        if command.count > 1
        else f"an instance with {gpus}"
    )
    found = find_room(search, need, command.count, context, name=gpus)
    if found is None and search.is_bounded:
        raise Undecided(f"the search for moves reached its bound; try less than {what}")
    if found is None:
        raise NoCapacity(
            f"no moves make room for {what}; only instances move that are restartable or can move "
            "live, and that have had their minimum run"
        )
    if len(found.moves) > MAX_PARALLEL_MOVES:
        raise NoCapacity(
            f"room for {what} takes {len(found.moves)} moves, and a rebalance makes at most "
            f"{MAX_PARALLEL_MOVES}; make it in parts"
        )
    yield from [e.RebalanceOrdered(), *make_way(search, found.moves)]
