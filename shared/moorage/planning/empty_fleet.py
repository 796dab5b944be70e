"""The fleet at its best, which tells a request that must wait from one that can never fit."""

from msgspec.structs import replace

from moorage.domain.fleet.hosts import Host
from moorage.state.cell import Cell


def empty_fleet(cell: Cell) -> Cell:
    """The cell's hosts and pools with nothing on them, and nothing wrong with them."""
    return cell.derived(_Mirror).empty


class _Mirror:
    def __init__(self, cell: Cell) -> None:
        self.empty = empty = Cell()
        for host in cell.hosts.values():
            empty.hosts.put(host.name, _at_its_best(host))
        for id, pool in cell.pools.items():
            empty.pools.put(id, pool)
        cell.hosts.observe(lambda name, _, host: empty.hosts.put(name, host and _at_its_best(host)))
        cell.pools.observe(lambda id, _, pool: empty.pools.put(id, pool))


def _at_its_best(host: Host) -> Host:
    card_sets = tuple(
        replace(each, cards=tuple(replace(card, problem="") for card in each.cards))
        for each in host.inventory.card_sets
    )
    inventory = replace(
        host.inventory, card_sets=card_sets, problem="", foreign_domains=(), foreign_vgpus=()
    )
    return Host(host.name, host.bound_to, inventory, host.inventory_generation)
