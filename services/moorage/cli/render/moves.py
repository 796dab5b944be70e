"""Moves that make room, for people."""

from collections.abc import Iterator, Sequence

from moorage.cli.render.output import counted, note, print_table, say
from moorage.messages.replies import Rebalanced, RoomMove


def note_moves(moves: Sequence[RoomMove], *, is_bounded: bool, dry_run: bool) -> None:
    for each in moves:
        where = (
            f"to other cards or slots of {each.to}"
            if each.to == each.host
            else f"from {each.host} to {each.to}"
        )
        how = ", live" if each.live else ", with a restart" * each.restarts
        who = each.instance or "an instance of others"
        note(f"{'would move' if dry_run else 'moves'} {who} {where}{how}")
    for line in _warnings(moves, is_bounded=is_bounded):
        note(line)


def print_rebalance(done: Rebalanced, *, dry_run: bool) -> None:
    if not done.moves:
        say("no move would gain anything, of those that instances have agreed to")
        return
    print_table(
        ("NAME", "FROM", "TO", "HOW", "RESTARTS"),
        (
            (
                each.instance,
                each.host,
                "the same" if each.to == each.host else each.to,
                "live" if each.live else "cold",
                "yes" if each.restarts else "no",
            )
            for each in done.moves
        ),
    )
    if cards := done.freed_cards:
        note(f"this {'would free' if dry_run else 'frees'} {counted(cards, 'card')}")
    for line in _warnings(done.moves, is_bounded=done.is_bounded):
        note(line)
    if done.has_more:
        note("it stopped at its limit; run it again to free more")
    if dry_run:
        note("a dry run: nothing was moved")


def _warnings(moves: Sequence[RoomMove], *, is_bounded: bool) -> Iterator[str]:
    yield from (
        f"{each.instance or 'an instance'}: {each.warning}" for each in moves if each.warning
    )
    if is_bounded:
        yield "the search reached its bound, so fewer moves might have done"
