"""Planning on some hosts first: those with a model of which the project has a share, where several
offer one profile, and those whose driver is no older."""

import dataclasses
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from moorage.domain.constraints import Constraint
from moorage.domain.guests.claims import Claim
from moorage.planning.fits import Fit, NoFit
from moorage.planning.trial import Need
from moorage.state.cell import Cell
from moorage.state.sharing.quotas import models_within_share
from moorage.state.sharing.shares import cards_of, shares_of

Plan = Callable[[Need], Fit | NoFit]


def steered(cell: Cell, need: Need, count: int) -> Need:
    """The need, for only those hosts that have a model whose share has room for `count`."""
    if not _has_choices(cell):
        return need
    spec = need.spec
    shapes, is_firm = [spec.shape] * count, not spec.preemptible
    return _on(cell, need, models_within_share(cell, spec.project, shapes, is_firm=is_firm))


def within_share_first(cell: Cell, need: Need, count: int, plan: Plan) -> Fit | NoFit:
    """What is preemptible borrows another model rather than wait for its own."""
    answer = plan(own := steered(cell, need, count))
    may_borrow = need.spec.preemptible and own is not need
    return plan(need) if may_borrow and isinstance(answer, NoFit) else answer


def like_its_host_first(cell: Cell, need: Need, claim: Claim | None, plan: Plan) -> Fit | NoFit:
    """An instance that changes hosts takes from no other share, and gets no older branch of the
    driver, unless nothing else fits."""
    if not (claim and claim.gpus):
        return plan(need)
    needs = [_on(cell, need, cards_of(cell, claim)), need] if _has_choices(cell) else [need]
    if branch := cell.hosts[claim.host].driver_branch:
        no_older = Constraint("attr.gpu.driver.version", "version", f">= {branch}")
        needs = [each for one in needs for each in (_meeting(one, no_older), one)]
    fits = (answer for answer in map(plan, needs[:-1]) if isinstance(answer, Fit))
    return next(fits, None) or plan(need)


def _has_choices(cell: Cell) -> bool:
    return bool(cell.projects_with_shares) and shares_of(cell).has_choices


def _on(cell: Cell, need: Need, models: Iterable[str]) -> Need:
    if not (names := ",".join(shares_of(cell).names[model] for model in models)):
        return need
    return _meeting(need, Constraint("attr.gpu.models", "set_contains_any", names))


def _meeting(need: Need, constraint: Constraint) -> Need:
    rules = replace(need.spec.rules, constraints=(*need.spec.rules.constraints, constraint))
    return dataclasses.replace(need, spec=replace(need.spec, rules=rules))
