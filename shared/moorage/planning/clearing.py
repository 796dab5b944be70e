"""Whose claims would have to go for a batch to fit. Choosing them is apart from ending them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from moorage.domain.fleet.room import Room, room_left
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.specs import Shape
from moorage.domain.ids import HostName
from moorage.planning.batch import plan
from moorage.planning.fits import Fit
from moorage.planning.gpus.packing import Cards, most_members
from moorage.planning.trial import Need, Trial
from moorage.state.cell import Cell
from moorage.state.groups import place_of


class Occupant(NamedTuple):
    instance: Instance
    claim: Claim


def in_the_way(
    cell: Cell,
    need: Need,
    count: int,
    policy: str,
    candidates: Iterable[Occupant],
    may_go: Callable[[Sequence[Occupant]], bool],
    *,
    name: str,
) -> list[Occupant] | None:
    """The earliest candidates that make room for `count` members, with none to spare.

    Each host gathers candidates in their order, and is chosen as soon as they would let it take
    one more member. `may_go` judges each set as a whole, and must allow any part of one that it
    allows. The planner has the last word, on the cell without them.
    """
    trial = Trial(cell, need, policy)
    now = plan(cell, need, policy, name=name, count=count)
    placed = [each.host for each in now.placements] if isinstance(now, Fit) else []
    if (missing := count - len(placed)) == 0:
        return []
    places = {place_of(cell.hosts[host], trial.group_key) for host in placed}
    gains = _Gains(trial, count)
    chosen: list[Occupant] = []
    gathered: defaultdict[HostName, list[Occupant]] = defaultdict(list)
    for candidate in candidates:
        host = cell.hosts[candidate.claim.host]
        gathered[host.name].append(candidate)
        if not (gains.may_suffice(candidate) and trial.is_open(host)):
            continue
        if trial.group and place_of(host, trial.group_key) in places:
            continue
        group = everyone = gathered[host.name]
        if are_too_many := not may_go([*chosen, *group]):
            group = []
            for each in everyone:
                group += [each] * may_go([*chosen, *group, each])
        group = gains.fewest(chosen, group, missing)
        if are_too_many and not group:
            # Earlier ones, on other cards or slots, may have used up what is owed.
            group = gains.fewest(chosen, everyone, missing)
            group = group if may_go([*chosen, *group]) else []
        if group:
            missing -= gains.of(host.name, chosen, group)
            chosen += group
            gathered[host.name] = _without(gathered[host.name], group)
            places.add(place_of(host, trial.group_key))
            if missing <= 0:
                return _pruned(chosen, gains, spare=-missing)
    return None


def _pruned(chosen: list[Occupant], gains: "_Gains", spare: int) -> list[Occupant]:
    """A late choice may have made room for more than was missing."""
    for each in reversed(chosen[:-1]):
        others = _without(chosen, [each])
        if (loss := gains.of(each.claim.host, others, [each])) <= spare:
            chosen, spare = others, spare - loss
    return chosen


def _without(occupants: Sequence[Occupant], some: Sequence[Occupant]) -> list[Occupant]:
    claims = {id(each.claim) for each in some}
    return [each for each in occupants if id(each.claim) not in claims]


class _Gains:
    def __init__(self, trial: Trial, count: int) -> None:
        self._trial = trial
        self._most = 1 if trial.group else count
        self._short: dict[HostName, int] = {}

    def may_suffice(self, candidate: Occupant) -> bool:
        """Whether the host's candidates so far hold as much of its cards as one member lacks.
        It spares most of them a look at the room, which was over half of a search in vain."""
        host, shape = candidate.claim.host, self._trial.shape
        if host not in self._short:
            self._short[host] = _lacking(self._trial.cell.rooms[host].cards, shape)
        for gpu in candidate.claim.gpus:
            self._short[host] -= gpu.size
        return self._short[host] <= 0

    def fewest(self, gone: Sequence[Occupant], going: list[Occupant], most: int) -> list[Occupant]:
        """Those of one host that are needed for what they all gain, up to `most`."""
        if not (going and (gain := self.of(host := going[0].claim.host, gone, going))):
            return []
        for each in reversed(going[:-1]):
            fewer = [other for other in going if other is not each]
            if self.of(host, gone, fewer) >= min(gain, most):
                going = fewer
        return going

    def of(self, host: HostName, gone: Sequence[Occupant], going: Sequence[Occupant]) -> int:
        """How many more members the host takes once these go too."""
        gone = [each for each in gone if each.claim.host == host]
        after = self._takes(host, [*gone, *going])
        return after and after - self._takes(host, gone)

    def _takes(self, name: HostName, gone: Sequence[Occupant]) -> int:
        trial, cell = self._trial, self._trial.cell
        host, most = cell.hosts[name], self._most
        if mib := trial.need.new_disks_mib:
            most = min(most, sum(max(free, 0) // mib for free in trial.pools(host).values()))
        ids = {id(each.claim) for each in gone}
        left = [claim for _, claim in cell.claims_on(name) if id(claim) not in ids]
        return _members(room_left(host.offered, left + cell.reserved_on(name)), trial.shape, most)


@lru_cache(maxsize=1 << 14)
def _members(room: Room, shape: Shape, most: int) -> int:
    most = min(most, room.copies(shape))
    return most and len(most_members(room.cards, shape.gpus, shape.gpu_policy, most))


@lru_cache(maxsize=1 << 14)
def _lacking(cards: Cards, shape: Shape) -> int:
    """At least this much is missing, in the cards' own units."""
    offers = ([card.model.profile(name) for card in cards] for name in shape.profiles)
    needed = sum(min((each.size for each in offered if each), default=0) for offered in offers)
    return needed - sum(max(card.free, 0) for card in cards)
