"""Whether a project may take more: by its limits, and by its shares."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from moorage.domain.errors import OverQuota
from moorage.domain.gpus.cards import Amount
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.specs import Shape
from moorage.domain.projects import Limit
from moorage.messages.events import Event
from moorage.messages.wording import show_amount
from moorage.state.cell import Cell
from moorage.state.sharing.holdings import holdings_of
from moorage.state.sharing.shares import Account, Cards, added, shares_of

_CURES: dict[Limit, str] = {
    "vcpus": "release or delete an instance",
    "memory_mib": "release or delete an instance",
    "storage_mib": "delete a volume",
    "instances": "delete an instance",
}


class Ask(NamedTuple):
    """What a request would add to what its project holds."""

    project: str
    amounts: dict[Limit, int]
    cards: Cards
    is_firm: bool
    """It cannot be evicted, so it may not borrow."""


class Excess(NamedTuple):
    project: str
    of: Limit | Account
    held: Amount
    asked: Amount
    most: Amount

    def words(self, cell: Cell) -> str:
        name = self._resource(cell)
        held, asked, most = (
            show_amount(name, float(n)) for n in (self.held, self.asked, self.most)
        )
        if not isinstance(self.of, Account):
            who = f"project {self.project}"
            return f"{who} holds {held}, and its limit is {most}; this needs {asked} more"
        who = f"project {self.project} holds" if self.of.project else "projects with no share hold"
        share = "its share is" if self.of.project else "the shares of others leave them"
        return f"{who} {held} that cannot be evicted, and {share} {most}; this needs {asked} more"

    def refusal(self, cell: Cell, *tries: str) -> OverQuota:
        """`tries` are the flags that would help."""
        is_share = isinstance(self.of, Account)
        cure = "release or delete an instance" if isinstance(self.of, Account) else _CURES[self.of]
        update = f"`moorage project update {self.project} --{'share' if is_share else 'limit'}`"
        flags = f"try {', or '.join(tries)}; or " if tries else ""
        return OverQuota(
            f"{self.words(cell)}\n  {flags}{cure}, or ask an operator for {update}",
            project=self.project,
            resource=self._resource(cell),
            held=_number(self.held),
            asked=_number(self.asked),
            limit=_number(self.most),
        )

    def _resource(self, cell: Cell) -> str:
        return shares_of(cell).names[self.of.model] if isinstance(self.of, Account) else self.of


def has_quota(cell: Cell, project: str) -> bool:
    """Any project's share bounds the others too."""
    known = cell.projects.get(project)
    return bool(known and (cell.projects_with_shares or known.limits))


def to_run(cell: Cell, project: str, shapes: Sequence[Shape], *, is_firm: bool) -> Ask:
    amounts: dict[Limit, int] = {
        "vcpus": sum(shape.vcpus for shape in shapes),
        "memory_mib": sum(shape.memory_mib for shape in shapes),
    }
    model = next(iter(models_within_share(cell, project, shapes, is_firm=is_firm)), None)
    return Ask(project, amounts, _cards(cell, shapes, model), is_firm)


def models_within_share(
    cell: Cell, project: str, shapes: Sequence[Shape], *, is_firm: bool
) -> list[str]:
    """Of several models that offer the shapes' profiles, those whose share has room for all the
    shapes. It is empty if the choice makes no difference."""
    if not shares_of(cell).has_choices:
        return []
    offering = shares_of(cell).offering(shapes)
    asks = {model: Ask(project, {}, _cards(cell, shapes, model), is_firm) for model in offering}
    within = [model for model, ask in asks.items() if is_within_share(cell, ask)]
    if is_firm and not within:  # It may push its project's own preemptible instances past it.
        within = [model for model, ask in asks.items() if not excess_of(cell, ask)]
    return within if len(within) < len(offering) else []


def _cards(cell: Cell, shapes: Sequence[Shape], model: str | None) -> Cards:
    shares = shares_of(cell)
    return added(
        {each: cards * alike for each, cards in shares.estimate(shape, model).items()}
        for shape, alike in Counter(shapes).items()
    )


def to_start(cell: Cell, released: Sequence[Instance]) -> Ask:
    """They are of one project."""
    shapes = [each.spec.shape for each in released]
    is_firm = not all(each.is_evictable for each in released)
    return to_run(cell, released[0].spec.project, shapes, is_firm=is_firm)


def to_grow(cell: Cell, instance: Instance, shape: Shape) -> Ask:
    old, held = instance.spec.shape, holdings_of(cell).staying(instance.id)
    estimate = partial(shares_of(cell).estimate, model=min(held, default=None))
    amounts: dict[Limit, int] = {
        "vcpus": shape.vcpus - old.vcpus,
        "memory_mib": shape.memory_mib - old.memory_mib,
    }
    cards = {model: n - estimate(old).get(model, 0) for model, n in estimate(shape).items()}
    return Ask(instance.spec.project, amounts, cards, not instance.is_evictable)


def excess_of(cell: Cell, ask: Ask) -> Excess | None:
    if not has_quota(cell, ask.project):
        return None
    for of, held, most in _standing(cell, ask.project):
        if isinstance(of, Account):
            asked = ask.cards.get(of.model, 0) if ask.is_firm else 0
        else:
            asked = ask.amounts.get(of, 0)
        if asked > 0 and held + asked > most:
            return Excess(ask.project, of, held, asked, most)
    return None


def require_quota(cell: Cell, ask: Ask) -> None:
    if excess := excess_of(cell, ask):
        raise excess.refusal(cell)


def is_within_share(cell: Cell, ask: Ask) -> bool:
    """Whether the project would borrow nothing. Only then may it take cards back."""
    shares, holdings = shares_of(cell), holdings_of(cell)
    for model, asked in ask.cards.items():
        account = shares.account(ask.project, model)
        held = holdings.cards("staying", account) + holdings.cards("due", account)
        if model in shares.given and held + asked > shares.of(account):
            return False
    return True


def within_quota(cell: Cell, project: str, events: Iterable[Event]) -> Iterator[Event]:
    """The invariant of quotas: a decision adds to nothing that it leaves past its bound.

    It judges a whole decision, so that what one event takes another may give back. A project that
    is past a bound already, as after a smaller share, may do whatever adds nothing.
    """
    before = {of: held for of, held, _ in _standing(cell, project)}
    yield from events
    for of, held, most in _standing(cell, project):
        if held > max(most, before[of]):
            raise Excess(project, of, before[of], held - before[of], most).refusal(cell)


def _standing(cell: Cell, project: str) -> Iterator[tuple[Limit | Account, Amount, Amount]]:
    """Each of the project's bounds, what counts against it, and the most that may."""
    shares, holdings = shares_of(cell), holdings_of(cell)
    for limit, most in sorted(cell.projects[project].limits.items()):
        yield limit, holdings.used(project, limit), most
    for model in shares.given:
        account = shares.account(project, model)
        yield account, holdings.cards("firm", account), shares.of(account)


def _number(amount: Amount) -> float:
    return int(amount) if amount % 1 == 0 else float(amount)
