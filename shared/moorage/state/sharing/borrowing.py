"""Who holds cards past a share, and in which order they give them back."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from moorage.domain.gpus.cards import Amount
from moorage.domain.guests.instances import Instance
from moorage.domain.ids import InstanceId
from moorage.state.cell import Cell
from moorage.state.sharing.holdings import holdings_of
from moorage.state.sharing.shares import Account, min_run_s, shares_of


def debts(cell: Cell, models: Iterable[str]) -> dict[Account, Amount]:
    """How far past its share each account is that is past it."""
    shares, holdings = shares_of(cell), holdings_of(cell)
    accounts = (
        Account(model, project)
        for model in models
        if model in shares.given
        for project in (*shares.given[model], None)
    )
    owed = {each: holdings.cards("staying", each) - shares.of(each) for each in accounts}
    return {account: amount for account, amount in owed.items() if amount > 0}


def in_eviction_order(cell: Cell, accounts: Iterable[Account]) -> Iterator[Instance]:
    """The one that has run longest goes first, since it has had the most of the loan. Before that,
    each project gives up its stopped instances, and then those of its lowest priority."""
    holdings = holdings_of(cell)
    by_project = defaultdict(list)
    for id in {id for account in accounts for id in holdings.evictable(account)}:
        instance = cell.instances[id]
        rank = instance.order.action != "stop", instance.spec.priority, held_since(instance), id
        by_project[instance.spec.project].append(rank)
    merged = heapq.merge(*map(sorted, by_project.values()), key=lambda each: (each[0], *each[2:]))
    return (cell.instances[id] for *_, id in merged)


def held_since(instance: Instance) -> datetime:
    return instance.tenure.since if instance.tenure else instance.created_at


def safe_until(cell: Cell, instance: Instance) -> datetime:
    return held_since(instance) + timedelta(seconds=min_run_s(cell, instance.spec.project))


def is_on_loan(cell: Cell, instance: Instance) -> bool:
    """It holds cards of a model of which its project has more than its share."""
    if not (instance.spec.preemptible and cell.projects_with_shares):
        return False
    models = holdings_of(cell).staying(instance.id)
    owed, project = debts(cell, models), instance.spec.project
    return any(shares_of(cell).account(project, model) in owed for model in models)


def is_borrowing(cell: Cell, instance: Instance) -> bool:
    if not (instance.spec.preemptible and cell.projects_with_shares):
        return False
    return instance.id in cell.derived(_Borrowers).ids()


class _Borrowers:
    """Just enough instances to cover each debt, worked out once for a whole list of instances."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._version: object = None
        self._ids: set[InstanceId] = set()

    def ids(self) -> set[InstanceId]:
        shares = shares_of(self._cell)
        if self._version != (version := (shares.version, holdings_of(self._cell).version)):
            owed = debts(self._cell, shares.given)
            self._version = version
            self._ids = {id for account in owed for id in self._cover(account, owed[account])}
        return self._ids

    def _cover(self, account: Account, debt: Amount) -> Iterator[InstanceId]:
        holdings, chosen = holdings_of(self._cell), []
        for instance in in_eviction_order(self._cell, [account]):
            if debt > 0:
                chosen.append((instance.id, cards := holdings.staying(instance.id)[account.model]))
                debt -= cards
        for id, cards in reversed(chosen):
            if debt + cards <= 0:
                debt += cards
            else:
                yield id
