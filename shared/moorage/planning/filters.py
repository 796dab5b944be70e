"""The rules that remove a host whatever its room, each with the words that explain it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from moorage.domain.constraints import Constraint
from moorage.domain.hosts import Host
from moorage.planning.constraints.operators import compile_constraint
from moorage.state.cell import Cell


class Filter(NamedTuple):
    reason: str
    """Follows a number of hosts: "3 are cordoned"."""
    passes: Callable[[Host], bool]


def host_filters(
    cell: Cell, host: str | None, node_pool: str | None, constraints: Iterable[Constraint]
) -> Iterator[Filter]:
    """What instances and volumes have in common. A named host must pass the rest like any other."""
    tests = [(constraint, compile_constraint(constraint)) for constraint in constraints]
    if host is not None:
        name = cell.host(host).name
        yield Filter(f"are not {name}", lambda each: each.name == name)
    if node_pool is not None:
        yield Filter(
            f"are not in node pool {node_pool}", lambda each: each.inventory.node_pool == node_pool
        )
    for constraint, test in tests:
        yield Filter(f"do not meet {constraint}", test)
    yield Filter("are not ready", lambda each: each.state == "ready")
    yield Filter("have a problem (see `host show`)", lambda each: not each.inventory.problem)
    yield Filter("are cordoned", lambda each: not each.cordoned)


def first_failed(filters: Iterable[Filter], host: Host) -> str | None:
    for reason, passes in filters:
        if not passes(host):
            return reason
    return None
