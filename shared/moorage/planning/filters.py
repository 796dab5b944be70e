"""The rules that remove a host whatever its room."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from moorage.domain.constraints import Constraint
from moorage.domain.fleet.hosts import Host
from moorage.domain.reasons import Exclusion, Rule
from moorage.planning.constraints.operators import compile_constraint
from moorage.state.cell import Cell


class Filter(NamedTuple):
    exclusion: Exclusion
    passes: Callable[[Host], bool]


def excluding(rule: Rule, passes: Callable[[Host], bool], *subjects: str) -> Filter:
    return Filter(Exclusion(rule, subjects), passes)


def host_filters(
    cell: Cell, host: str | None, node_pool: str | None, constraints: Iterable[Constraint]
) -> Iterator[Filter]:
    """What instances and volumes have in common. A named host must pass the rest like any other."""
    tests = [(constraint, compile_constraint(constraint)) for constraint in constraints]
    if host is not None:
        name = cell.host(host).name
        yield excluding("not-named", lambda each: each.name == name, name)
    if node_pool is not None:
        yield excluding("node-pool", lambda each: each.inventory.node_pool == node_pool, node_pool)
    for constraint, test in tests:
        yield excluding("constraint", test, str(constraint))
    yield excluding("not-ready", lambda each: each.state == "ready")
    yield excluding("problem", lambda each: not each.problem)
    yield excluding("cordoned", lambda each: not each.cordoned)


def first_failed(filters: Iterable[Filter], host: Host) -> Exclusion | None:
    for exclusion, passes in filters:
        if not passes(host):
            return exclusion
    return None
