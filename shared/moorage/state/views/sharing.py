"""Projects, and what instances wait for, as users see them."""

from collections.abc import Iterator
from typing import NamedTuple, get_args

from moorage.domain.guests.instances import Instance
from moorage.domain.projects import Limit, Project
from moorage.messages.views import CardsView, ProjectView
from moorage.state.cell import Cell
from moorage.state.sharing.borrowing import debts
from moorage.state.sharing.holdings import holdings_of
from moorage.state.sharing.queue import Gang, queue_of
from moorage.state.sharing.quotas import excess_of
from moorage.state.sharing.shares import Account, added, min_run_s, shares_of

_EVICTED = "it was evicted, since its project was past its share and another took its own back"


class Wait(NamedTuple):
    what: str
    words: str


_RESERVED = {
    "clearing": Wait(
        "evictions", "it waits for guests on {} to stop; their room is reserved for it"
    ),
    "moves": Wait("moves", "it waits for guests on {} to move; their room is reserved for it"),
    "share": Wait("min-run", "it waits until borrowers on {} have had their minimum run"),
    "age": Wait("room", "it waits for room, which is reserved for it on {} as guests leave"),
}


def wait_of(cell: Cell, instance: Instance) -> Wait | None:
    if instance.waiting is None:
        return None
    if place := instance.reservation:
        what, words = _RESERVED[place.ground]
        words = words.format(place.host)
    else:
        what, words = _wait_of_gang(cell, queue_of(cell).gangs[instance.waiting.gang])
    return Wait(what, f"{_EVICTED}; {words}" if instance.waiting.was_evicted else words)


def _wait_of_gang(cell: Cell, gang: Gang) -> Wait:
    if excess := excess_of(cell, gang.ask(cell)):
        what = "share" if isinstance(excess.of, Account) else "limit"
        return Wait(what, f"it waits for its {what}: {excess.words(cell)}")
    together = f" for all {len(gang.members)} that start together" * (len(gang.members) > 1)
    return Wait("room", f"it waits for room{together}")


def project_view(cell: Cell, project: Project) -> ProjectView:
    holdings, own = holdings_of(cell), cell.instances_in[project.name]
    return ProjectView(
        name=project.name,
        members=project.members,
        instances=len(own),
        volumes=sum(cell.volumes[id].is_listed for id in cell.volumes_in[project.name]),
        share=project.share,
        limits={str(limit): most for limit, most in project.limits.items()},
        min_run_s=min_run_s(cell, project.name),
        used={limit: holdings.used(project.name, limit) for limit in get_args(Limit)},
        cards=tuple(_cards_views(cell, project)),
        queued=len(cell.instances_waiting.intersection(own)),
        file_id=project.file_id,
    )


def why_not_honoured(cell: Cell, account: Account) -> str:
    """Why the account could not get all of its share, even by evicting every borrower."""
    shares, holdings, model = shares_of(cell), holdings_of(cell), account.model
    if account.project is None or not shares.of(account):
        return ""
    working, promised = shares.working[model], shares.promised(model)
    if promised > working:
        return (
            f"cannot be honoured: the shares add up to {float(promised):g}, and the fleet has "
            f"{working} in working order"
        )
    others = (Account(model, each) for each in (*shares.given[model], None))
    kept = sum(holdings.cards("firm", each) for each in others if each != account)
    if working - kept < shares.of(account):
        return (
            f"cannot be honoured: others hold {float(kept):g} of the fleet's {working} in "
            "instances that cannot be evicted"
        )
    return ""


def _cards_views(cell: Cell, project: Project) -> Iterator[CardsView]:
    shares, holdings = shares_of(cell), holdings_of(cell)
    held = added(map(holdings.staying, cell.instances_in[project.name]))
    owed = debts(cell, held)
    for model in sorted({*held, *shares.given}):
        account = shares.account(project.name, model)
        yield CardsView(
            model=shares.names[model],
            share=float(shares.of(account)),
            has_own_share=account.project is not None,
            held=float(held.get(model, 0)),
            borrowed=float(min(owed.get(account, 0), held.get(model, 0))),
            problem=why_not_honoured(cell, account),
        )
