"""What projects hold. It is added up when it is asked for, from the rows that have changed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from typing import Literal

from msgspec import Struct

from moorage.domain.fleet.hosts import Host
from moorage.domain.gpus.cards import Amount
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import ClaimRole
from moorage.domain.ids import HostName, InstanceId, VolumeId
from moorage.domain.projects import Limit, Project
from moorage.domain.storage.volumes import Volume
from moorage.state.cell import Cell
from moorage.state.sharing.shares import Account, Cards, cards_of, shares_of

Tally = Literal["firm", "staying", "due"]
"""The sums of an account's cards.

firm     Held or reserved by instances that cannot be evicted. These must stay within the share.
staying  Held under claims that have not ended. What is past the share is borrowed.
due      Reserved on the strength of the share.
"""

_Key = tuple[Tally, Account] | tuple[Limit, str]


_MOST_KINDS = 4096


class _Charge(Struct, frozen=True, eq=False):
    """Instances that are alike share one, so that a batch is added up in one multiplication."""

    sums: list[tuple[_Key, Amount]]
    staying: Cards
    evictable_in: list[Account]


class Holdings:
    def __init__(self, cell: Cell) -> None:
        self.version = 0
        """While this stays the same, so do the sums of cards."""
        self.leaving: set[InstanceId] = set()
        """The instances that have a claim that has ended."""
        self._cell = cell
        self._sums: defaultdict[_Key, Amount] = defaultdict(int)
        self._evictable: defaultdict[Account, set[InstanceId]] = defaultdict(set)
        self._charges: dict[InstanceId, _Charge] = {}
        self._kinds: dict[Hashable, _Charge] = {}
        self._stale = {instance.id for instance in cell.instances.values()}
        for volume in cell.volumes.values():
            self._volume_changed(volume.id, None, volume)
        cell.instances.observe(self._instance_changed)
        cell.volumes.observe(self._volume_changed)
        cell.hosts.observe(self._host_changed)
        cell.projects.observe(self._project_changed)

    def used(self, project: str, limit: Limit) -> int:
        if limit == "instances":
            return len(self._cell.instances_in[project])
        return int(self._sums.get((limit, project), 0))

    def cards(self, tally: Tally, account: Account) -> Amount:
        return self._sums.get((tally, account), 0)

    def staying(self, id: InstanceId) -> Cards:
        return self._charges[id].staying

    def evictable(self, account: Account) -> Collection[InstanceId]:
        return self._evictable.get(account, ())

    def catch_up(self) -> None:
        if not self._stale:
            return
        self.version += 1
        # Popping from a set that once had every instance took 57 µs, at 9,000 of them.
        stale, self._stale = self._stale, set()
        more = Counter[_Charge]()
        for id in stale:
            self.leaving.discard(id)
            if old := self._charges.pop(id, None):
                more[old] -= 1
                for account in old.evictable_in:
                    self._evictable[account].remove(id)
            if instance := self._cell.instances.get(id):
                if ClaimRole.ENDED in [claim.role for claim in instance.claims]:
                    self.leaving.add(id)
                self._charges[id] = new = self._charge_of(instance)
                more[new] += 1
                for account in new.evictable_in:
                    self._evictable[account].add(id)
        for charge, instances in more.items():
            for key, amount in charge.sums if instances else ():
                self._sums[key] += amount * instances

    def _charge_of(self, instance: Instance) -> _Charge:
        if len(instance.claims) != 1 or instance.reservation or instance.unmade:
            return _charge(self._cell, instance)
        (claim,), spec = instance.claims, instance.spec
        host = self._cell.hosts.get(claim.host)
        models = host.inventory.models if host else {}
        vgpus = [(models.get(g.card), g.profile, g.size, g.start is None) for g in claim.gpus]
        is_evictable = spec.preemptible and instance.is_evictable
        kind = (spec.project, is_evictable, claim.role, claim.shape, *vgpus)
        if (charge := self._kinds.get(kind)) is None:
            if len(self._kinds) >= _MOST_KINDS:
                self._kinds.clear()
            charge = self._kinds[kind] = _charge(self._cell, instance)
        return charge

    def _instance_changed(self, id: InstanceId, old: Instance | None, new: Instance | None) -> None:
        if new or id in self._charges:
            self._stale.add(id)
        else:
            self._stale.discard(id)

    def _volume_changed(self, id: VolumeId, old: Volume | None, new: Volume | None) -> None:
        for volume, sign in ((old, -1), (new, 1)):
            if volume and not volume.deleting:
                self._sums["storage_mib", volume.project] += sign * volume.size_mib

    def _host_changed(self, name: HostName, old: Host | None, new: Host | None) -> None:
        """What is charged by an estimate depends on the fleet's models."""
        if (old and old.inventory.card_sets) != (new and new.inventory.card_sets):
            self._stale.update(self._charges)
            self._kinds.clear()

    def _project_changed(self, name: str, old: Project | None, new: Project | None) -> None:
        if (old and old.share) != (new and new.share):
            self._stale.update(self._cell.instances_in[name])
            self._kinds.clear()


def holdings_of(cell: Cell) -> Holdings:
    """Ask again after the cell has changed."""
    holdings = cell.derived(Holdings)
    holdings.catch_up()
    return holdings


def _charge(cell: Cell, instance: Instance) -> _Charge:
    """An instance with two claims, as in a move, counts once: with the larger of each amount."""
    shares, project = shares_of(cell), instance.spec.project
    claims = [claim for claim in instance.claims if claim.role is not ClaimRole.DISCARDED]
    if reserved := instance.reserved_claim:
        claims.append(reserved)
    shapes, held = [each.shape for each in claims], [cards_of(cell, each) for each in claims]
    staying: Cards = {}
    due: Cards = {}
    for claim, cards in zip(claims, held, strict=True):
        if claim is reserved and instance.reservation:
            due = {} if instance.reservation.ground == "age" else cards
        elif claim.role is ClaimRole.ACTIVE:
            staying = cards
    # No quota holds up a retry after a failed start, so nothing else may take its part meanwhile.
    if instance.awaits_a_host:
        due = shares.estimate(instance.spec.shape)
        shapes, held = [instance.spec.shape], [due]

    def sums() -> Iterator[tuple[_Key, Amount]]:
        if instance.unmade and not instance.deleting:
            yield ("storage_mib", project), instance.unmade.size_mib
        if shapes:
            yield ("vcpus", project), max(shape.vcpus for shape in shapes)
            yield ("memory_mib", project), max(shape.memory_mib for shape in shapes)
        for model in {model for cards in held for model in cards}:
            account = shares.account(project, model)
            yield ("staying", account), staying.get(model, 0)
            yield ("due", account), due.get(model, 0)
            if not instance.is_evictable:
                yield ("firm", account), max(cards.get(model, 0) for cards in held)

    accounts = [shares.account(project, model) for model in staying if instance.is_evictable]
    return _Charge([each for each in sums() if each[1]], staying, accounts)
