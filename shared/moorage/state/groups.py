"""Anti-affinity groups, by their full names, and the places that their members take."""

from collections import Counter

from moorage.domain.errors import Conflict
from moorage.domain.fleet.hosts import Host
from moorage.state.cell import Cell


def group_key(cell: Cell, group: str, asked: str = "host") -> str:
    """What a group is spread by: the meta key that any member names, and otherwise the host."""
    keys = {cell.instances[id].spec.rules.spread_by for id in cell.instances_in_group[group]}
    by_meta = sorted((keys | {asked}) - {"host"})
    if len(by_meta) > 1:
        raise Conflict(
            f"group {group} cannot be spread by both {' and '.join(by_meta)}; use another group"
        )
    return by_meta[0] if by_meta else "host"


def place_of(host: Host, key: str) -> str | None:
    return host.name if key == "host" else host.attribute(key)


def places_taken(cell: Cell, group: str, key: str) -> Counter[str | None]:
    """How many of the group's instances have a claim in each place."""
    return Counter(
        place
        for id in cell.instances_in_group[group]
        for place in {place_of(cell.hosts[claim.host], key) for claim in cell.instances[id].claims}
    )
