"""Trying this release, or another policy, on every placement that a ledger holds."""

from datetime import datetime

from msgspec import Struct

from moorage.messages.points import Point, is_beyond
from moorage.messages.records import Decision, Record
from moorage.planning.scoring import require_policy
from moorage.replay.rerun import Outcome, Place, again, as_each_saw, is_placement, recorded
from moorage.replay.seeking import headers_of, nearest, not_before_start, require_reached, take
from moorage.replay.source import Source


class Difference(Struct, frozen=True, kw_only=True):
    seq: int
    time: datetime
    request_id: str
    verb: str | None
    recorded: tuple[Place, ...]
    """Only the places that differ, here and in `now`."""
    now: tuple[Place, ...]
    refusal: str | None


class Redecided(Struct, frozen=True, kw_only=True):
    seq: int
    placements: int
    kept: int
    """Members whose place came from an attempt that met a conflict, and was taken as given."""
    differences: tuple[Difference, ...]


async def redecide(
    source: Source,
    policy: str | None = None,
    since: Point | None = None,
    until: Point | None = None,
) -> Redecided:
    """Each is decided on the state that it really saw, so one difference causes no others."""
    if policy is not None:
        require_policy(policy)
    headers = await headers_of(source)
    start = not_before_start(headers, since)
    cell, placements, kept, differences = (await nearest(source, headers, start)).cell, 0, 0, []
    async for record in source.records(cell.seq):
        if is_beyond(record, until):
            break
        if since is not None and is_beyond(record, since):
            since = None
        if since is None and any(map(is_placement, record.decisions)):
            for decision in filter(is_placement, as_each_saw(cell, record)):
                before, now = recorded(cell, decision), again(cell, decision, record.time, policy)
                placements += 1
                if decision.basis and policy in (None, decision.basis.policy):
                    kept += decision.basis.kept
                if now != before:
                    differences.append(_difference(record, decision, before, now))
        take(cell, record)
        if cell.seq == until:
            break
    require_reached(cell, since if until is None else until)
    return Redecided(seq=cell.seq, placements=placements, kept=kept, differences=tuple(differences))


def _difference(record: Record, decision: Decision, before: Outcome, now: Outcome) -> Difference:
    same = set(before.places) & set(now.places)
    return Difference(
        seq=record.seq,
        time=record.time,
        request_id=decision.request_id,
        verb=decision.asked.verb if decision.asked else None,
        recorded=tuple(place for place in before.places if place not in same),
        now=tuple(place for place in now.places if place not in same),
        refusal=now.refusal,
    )
