"""Where one instance could move to, by its own rules and in the room that is free now."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice

from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.room import Room
from moorage.domain.ids import HostName
from moorage.domain.reasons import HostSilent
from moorage.planning.filters import first_failed
from moorage.planning.gpus.packing import Choice, every_way, ways
from moorage.planning.making_room.costs import OLDER_DRIVER, Cost
from moorage.planning.making_room.occupancy import Holder
from moorage.planning.moving import need_to_move, older_driver
from moorage.planning.scoring import best_offer
from moorage.planning.trial import Trial
from moorage.state.cell import Cell
from moorage.state.groups import place_of
from moorage.state.sharing.shares import cards_of, shares_of

_PLENTY = 8


class Mover:
    def __init__(self, cell: Cell, holder: Holder, policy: str) -> None:
        self.holder = holder
        self.shape = holder.claim.shape
        self.source = cell.hosts[holder.claim.host]
        self._cell = cell
        failed = holder.instance.failed_moves
        tried = frozenset(
            each.target for each in failed if not isinstance(each.because, HostSilent)
        )
        need = replace(need_to_move(cell, holder.instance, holder.claim), tried=tried)
        # Without a host to leave, like instances share what the planner knows of their rules.
        self._trial = Trial(cell, need if need.spec.group else replace(need, leaving=None), policy)
        self._ranked = list(self._trial.ranked_hosts())
        self.copied_mib = Counter[str]()
        """By the name of the pool."""
        for volume in need.copies:
            self.copied_mib[cell.pools[volume.pool].name] += volume.size_mib

    @cached_property
    def options(self) -> int:
        """How many hosts could take it, its own too. Past a few, more make no difference."""
        may_stay = self.holder.least < self.holder.to_leave
        return may_stay + len(list(islice(self._open_hosts(), _PLENTY)))

    @cached_property
    def kind(self) -> Hashable:
        """Equal for movers of one host of which either would do as well as the other."""
        cell, need, holder = self._cell, self._trial.need, self.holder
        spec, cards = need.spec, sorted(holder.vgpus.items())
        has_namesakes = any(cell.scopes_of(each.full_name)[1:] for each in need.copies)
        rules = spec.rules, spec.group, spec.platform, spec.networks, need.abilities, need.machine
        disks = need.pools, frozenset(self.copied_mib.items()), has_namesakes and holder.instance.id
        return self.shape, str(cards), holder.to_leave, rules, disks, need.tried

    def other_hosts(self) -> Iterator[Host]:
        """The best first, and those with an older driver last."""
        older = []
        for host in self._open_hosts():
            if older_driver(self.shape, self.source, host):
                older.append(host)
            else:
                yield host
        yield from older

    def cost_on(self, host: Host) -> Cost:
        return self.holder.to_leave + OLDER_DRIVER * bool(
            older_driver(self.shape, self.source, host)
        )

    def marks_on(self, host: Host) -> list[Hashable]:
        """What no other mover or member may have there: its group's place, its disks' names."""
        trial = self._trial
        group, names = trial.need.spec.group, (each.full_name for each in trial.need.copies)
        place = [(group, place_of(host, trial.group_key))] if group else []
        return [*place, *(("volume", name, host.name) for name in names)]

    def choices(self, room: Room) -> Iterator[Choice]:
        """Every way onto the room's cards, the policy's first."""
        shape = self.shape
        if not ways(room.cards, shape.gpus, shape.gpu_policy):
            return
        best = best_offer(self._trial.policy, self._cell.demand.mix, shape, room)
        first = [best.choice] if best else []
        rest = (c for c in every_way(room.cards, shape.gpus, shape.gpu_policy) if c not in first)
        for choice in chain(first, rest):
            models = (room.cards[index].model.name for index, _ in choice)
            if not self._models or all(each in self._models for each in models):
                yield choice

    @cached_property
    def _models(self) -> Sequence[str]:
        """On a card of another model it would take from another share."""
        cell = self._cell
        if not (cell.projects_with_shares and shares_of(cell).has_choices):
            return ()
        return [shares_of(cell).names[model] for model in cards_of(cell, self.holder.claim)]

    def _open_hosts(self) -> Iterator[Host]:
        trial = self._trial
        others: Iterator[HostName] = (name for name in self._ranked if name != self.source.name)
        for host in map(self._cell.hosts.__getitem__, others):
            if trial.is_open(host) and not first_failed(trial.takes_copies, host):
                yield host
