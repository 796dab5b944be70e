"""Telling a refused request which moves would make room for it, or what keeps them from it."""

from collections.abc import Sequence
from functools import partial

from moorage.domain.errors import NoCapacity, OverQuota, Undecided
from moorage.messages.event_wording import some
from moorage.planning.explain.refusal import may_be_named
from moorage.planning.making_room.occupancy import Holder
from moorage.planning.making_room.search import Search
from moorage.planning.trial import Need
from moorage.scheduler.decisions.moving.making_room import (
    can_move,
    find_room,
    left_alone_until,
    may_move,
)
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context

Refusal = NoCapacity | OverQuota | Undecided

_STEPS = 500
_HOSTS = 128
"""Every refusal pays for its advice, so that looks only at the nearest misses."""


def advised(
    cell: Cell,
    refusal: Refusal,
    need: Need,
    count: int,
    context: Context,
    *,
    name: str,
    has_asked: bool,
) -> Refusal:
    """If the request `has_asked` for room, the whole search has found none."""
    if not (context.suggests_moves and isinstance(refusal, NoCapacity)):
        return refusal
    find = partial(find_room, need=need, count=count, context=context, name=name)
    willing = partial(may_move, cell, context.now, ())
    search = Search(cell, context.policy, willing, steps=None if has_asked else _STEPS)
    found = find(search, most_hosts=None if has_asked else _HOSTS)
    if has_asked and search.is_bounded and not found:
        return Undecided(
            f"{refusal.message}\n  the search for moves reached its bound, so there may be some; "
            "ask for fewer instances, or name a --host",
            **refusal.detail,
        )
    some_day = partial(Search, cell, context.policy, partial(can_move, cell), steps=_STEPS)
    found = found or find(some_day(), most_hosts=_HOSTS)
    found = found or find(some_day(asks_consent=False), most_hosts=_HOSTS)
    if found and found.moves:
        lines = _words(cell, [move.holder for move in found.moves], need, context)
        refusal.message += "".join(f"\n  {line}" for line in lines)
    return refusal


def _words(cell: Cell, movers: Sequence[Holder], need: Need, context: Context) -> list[str]:
    def named(holders: Sequence[Holder]) -> str:
        own = [h.instance.name for h in holders if may_be_named(h.instance.spec, need.spec)]
        others = len(holders) - len(own)
        unnamed = f"{others} instance{'s' * (others > 1)} of others" * bool(others)
        return " and ".join(filter(None, (some(sorted(own)), unnamed)))

    def has(holders: Sequence[Holder]) -> str:
        return f"{named(holders)} {'have' if holders[1:] else 'has'}"

    moving = f"moving {named(movers)} would make room"
    if unwilling := [each for each in movers if not each.has_agreed]:
        return [
            f"{moving}, but {has(unwilling)} not agreed to a restart",
            "`moorage instance update NAME --restartable` agrees; or try --queue",
        ]
    if young := [h for h in movers if left_alone_until(cell, h.instance) > context.now]:
        return [
            f"{moving}, but {has(young)} yet to have a minimum run",
            "try --make-room together with --queue, which waits for that",
        ]
    running = [h for h in movers if not h.is_live and h.instance.order.action != "stop"]
    who = ("them" if movers[1:] else "it") if running == movers else named(running)
    return [f"{moving}, and restarts {who or 'nothing'}", "try --make-room, or --queue"]
