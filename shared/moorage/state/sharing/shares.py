"""What each project is entitled to, and what a shape would take of that."""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from moorage.domain.gpus.card_use import held_on
from moorage.domain.gpus.cards import Amount, CardModel, profile_key
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.specs import Shape
from moorage.domain.projects import DEFAULT_MIN_RUN_S, DEFAULT_PROJECT
from moorage.state.cell import Cell

Cards = dict[str, Amount]
"""By the `profile_key` of a model's name."""


class Account(NamedTuple):
    """Whose share a card counts against."""

    model: str
    project: str | None
    """None for all the projects that have no share of the model, which count as one."""


def exactly(cards: float) -> Amount:
    return int(cards) if cards % 1 == 0 else Fraction(str(cards))


def added(each: Iterable[Cards]) -> Cards:
    total: Cards = {}
    for cards in each:
        for model, amount in cards.items():
            total[model] = total[model] + amount if model in total else amount
    return total


def min_run_s(cell: Cell, project: str) -> float:
    for name in (project, DEFAULT_PROJECT):
        if (seconds := cell.projects[name].min_run_s) is not None:
            return seconds
    return DEFAULT_MIN_RUN_S


class Shares:
    """The fleet's cards and the projects' shares of them, as of one state of both."""

    def __init__(self, cell: Cell) -> None:
        self.version = cell.hosts.changes, cell.projects.changes
        self.names: dict[str, str] = {}
        self.installed: Counter[str] = Counter()
        self.working: Counter[str] = Counter()
        """Those that are healthy, in hosts that are not fenced."""
        self.given: dict[str, dict[str, Amount]] = {}
        """By model and then by project."""
        self._models = sorted(cell.hosts_with.terms(), key=lambda m: (m.name, m.capacity))
        self._estimates: dict[tuple[Shape, str | None], Cards] = {}
        for name in sorted(cell.projects_with_shares):
            for model, cards in cell.projects[name].share.items():
                self.names[profile_key(model)] = model
                self.given.setdefault(profile_key(model), {})[name] = exactly(cards)
        self.names |= {profile_key(model.name): model.name for model in self._models}
        offers = {
            (profile_key(p.name), profile_key(m.name)) for m in self._models for p in m.profiles
        }
        self.has_choices = bool(self.given) and len(dict(offers)) < len(offers)
        """Several models offer one profile, so a request may count against one share or another."""
        for host in cell.hosts.values():
            for each in host.inventory.card_sets:
                model = profile_key(each.model.name)
                self.installed[model] += len(each.cards)
                if host.state != "fenced":
                    self.working[model] += sum(not card.problem for card in each.cards)

    def account(self, project: str, model: str) -> Account:
        return Account(model, project if project in self.given.get(model, ()) else None)

    def of(self, account: Account) -> Amount:
        if account.project:
            return self.given[account.model][account.project]
        return max(self.working[account.model] - self.promised(account.model), 0)

    def promised(self, model: str) -> Amount:
        return sum(self.given.get(model, {}).values())

    def estimate(self, shape: Shape, model: str | None = None) -> Cards:
        """Before it is placed. Of several models that offer a profile, `model` is assumed, or else
        the first."""
        if (shape, model) not in self._estimates:
            parts = (self._parts(name) for name in shape.profiles)
            self._estimates[shape, model] = added(_one_of(each, model) for each in parts if each)
        return self._estimates[shape, model]

    def offering(self, shapes: Iterable[Shape]) -> list[str]:
        """The models that offer every profile of these shapes."""
        parts = [self._parts(name) for name in {n for shape in shapes for n in shape.profiles}]
        return sorted(set.intersection(*map(set, parts))) if parts else []

    def _parts(self, name: str) -> Cards:
        """What a vGPU of the profile takes of a card of each model that offers it."""
        parts: Cards = {}
        for model in self._models:
            if profile := model.profile(name):
                parts |= _part(model, profile.size) | parts
        return parts


def shares_of(cell: Cell) -> Shares:
    latest = cell.derived(_latest)
    if latest[0].version != (cell.hosts.changes, cell.projects.changes):
        latest[0] = Shares(cell)
    return latest[0]


def cards_of(cell: Cell, claim: Claim) -> Cards:
    """A card that has vanished, or has been swapped for another model, still counts as what it was,
    so that moving off it takes nothing more."""
    host = cell.hosts.get(claim.host)
    models = host.inventory.models if host else {}
    if all(gpu.card in models and models[gpu.card].profile(gpu.profile) for gpu in claim.gpus):
        on_cards = ((models[gpu.card], gpu) for gpu in claim.gpus)
        return added(_part(model, held_on(model, gpu)[1]) for model, gpu in on_cards)
    return shares_of(cell).estimate(claim.shape)


def _one_of(parts: Cards, preferred: str | None) -> Cards:
    model = preferred if preferred in parts else next(iter(parts))
    return {model: parts[model]}


def _latest(cell: Cell) -> list[Shares]:
    return [Shares(cell)]


def _part(model: CardModel, size: int) -> Cards:
    return {
        profile_key(model.name): 1 if size == model.capacity else Fraction(size, model.capacity)
    }
