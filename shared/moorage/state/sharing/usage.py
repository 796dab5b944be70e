"""The difference between two readings of the meter, as users see it."""

from collections import defaultdict
from typing import NamedTuple

from moorage.domain.names import natural_order
from moorage.messages.usage import BY_LABEL, ListUsage, UsageRow
from moorage.state.cell import Cell
from moorage.state.deciding.authorization import sees_project
from moorage.state.sharing.metering import Consumer, Reading, Used

_HOUR_S = 3600
_GIB_HOUR = 1024 * _HOUR_S
_DIGITS = 9


class Period(NamedTuple):
    start: Reading
    end: Reading


def usage_rows(cell: Cell, period: Period, query: ListUsage, member: str | None) -> list[UsageRow]:
    """`cell` says which projects there are, and whose. Each has a row, even with no use."""

    def is_asked_for(project: str) -> bool:
        return query.project in (None, project) and sees_project(cell, member, project)

    before, groups = dict(period.start.totals), defaultdict[str | None, Used](Used)
    is_known = False
    for consumer, total in period.end.totals:
        name = consumer.project
        if is_asked_for(name) and not (member and consumer.created != cell.projects[name].created):
            is_known = True
            if any(_figures(used := total.plus(before.get(consumer, Used()), -1))):
                group = _group(consumer, query.by)
                groups[group] = groups[group].plus(used)
    if query.project and not is_known:
        cell.project(query.project)
    if query.by == "project":
        groups |= {name: groups[name] for name, _ in cell.projects.items() if is_asked_for(name)}
    rows = (_row(query.by, group, used) for group, used in groups.items())
    return sorted(rows, key=lambda row: natural_order(row.name))


def _group(consumer: Consumer, by: str) -> str | None:
    if by.startswith(BY_LABEL):
        return dict(consumer.labels).get(by.removeprefix(BY_LABEL)) or None
    return consumer.project if by == "project" else consumer.model or None


def _figures(used: Used) -> list[float]:
    units = _HOUR_S, _HOUR_S, _HOUR_S, _GIB_HOUR, _GIB_HOUR
    return [max(0.0, round(each / unit, _DIGITS)) for each, unit in zip(used, units, strict=True)]


def _row(by: str, group: str | None, used: Used) -> UsageRow:
    cards, borrowed, vcpus, memory, storage = _figures(used)
    return UsageRow(
        project=group if by == "project" else None,
        model=group if by == "model" else None,
        label=group if by.startswith(BY_LABEL) else None,
        card_hours=cards,
        own_card_hours=max(0.0, round(cards - borrowed, _DIGITS)),
        borrowed_card_hours=borrowed,
        vcpu_hours=vcpus,
        memory_gib_hours=memory,
        storage_gib_hours=storage,
    )
