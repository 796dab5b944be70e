"""Where several card models offer one profile, planning on those of which a project has a share."""

import dataclasses
from collections.abc import Callable

from msgspec.structs import replace

from moorage.domain.constraints import Constraint
from moorage.planning.fits import Fit, NoFit
from moorage.planning.trial import Need
from moorage.state.cell import Cell
from moorage.state.quotas import models_within_share
from moorage.state.shares import shares_of


def steered(cell: Cell, need: Need, count: int) -> Need:
    """The need, for only those hosts that have a model whose share has room for `count`."""
    if not cell.projects_with_shares:
        return need
    spec = need.spec
    shapes, is_firm = [spec.shape] * count, not spec.preemptible
    if not (models := models_within_share(cell, spec.project, shapes, is_firm=is_firm)):
        return need
    names = ",".join(shares_of(cell).names[model] for model in models)
    constraints = (
        *spec.rules.constraints,
        Constraint("attr.gpu.models", "set_contains_any", names),
    )
    return dataclasses.replace(
        need, spec=replace(spec, rules=replace(spec.rules, constraints=constraints))
    )


def within_share_first(
    cell: Cell, need: Need, count: int, plan: Callable[[Need], Fit | NoFit]
) -> Fit | NoFit:
    """What is preemptible borrows another model rather than wait for its own."""
    answer = plan(own := steered(cell, need, count))
    may_borrow = need.spec.preemptible and own is not need
    return plan(need) if may_borrow and isinstance(answer, NoFit) else answer
