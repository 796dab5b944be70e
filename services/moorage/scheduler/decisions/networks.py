"""The networks that have subnets."""

from collections.abc import Iterator
from ipaddress import ip_address, ip_network

from msgspec.structs import replace

from moorage.domain.errors import Conflict, first_and_more
from moorage.domain.networks import Network
from moorage.messages import events as e
from moorage.messages.commands import CreateNetwork, DeleteNetwork
from moorage.messages.paging import page_of
from moorage.messages.queries import ListQuery, Show
from moorage.messages.views import HeldAddress, NetworkView, Page
from moorage.state.cell import Cell
from moorage.state.deciding.authorization import sees_instance
from moorage.state.deciding.context import Context
from moorage.state.nics import addressed_in

_MOST_SHOWN = 1000
_MOST_COUNTED = 2**53
"""An IPv6 subnet has more addresses than most readers of JSON can count."""


def create(cell: Cell, command: CreateNetwork, context: Context) -> Iterator[e.Event]:
    network = command.as_network()
    if known := cell.networks.get(network.name):
        network = replace(network, file_id=known.file_id)
    for other in sorted(cell.networks.values(), key=lambda each: each.name):
        if other.name == network.name and other != network:
            raise Conflict(f"network {other.name} exists, with {other.subnet}; delete it first")
        if other.name != network.name and _overlap(network, other):
            raise Conflict(
                f"{network.subnet} overlaps {other.subnet} of network {other.name}, so two NICs "
                "could get one address; choose another subnet"
            )
    yield e.NetworkCreated(network)


def delete(cell: Cell, command: DeleteNetwork, context: Context) -> Iterator[e.Event]:
    name = cell.network(command.name).name
    if users := sorted({instance.full_name for instance, _ in addressed_in(cell, name)}):
        raise Conflict(
            f"{first_and_more(users)} {'have' if users[1:] else 'has'} an address in network "
            f"{name}; delete such instances, or give them other networks"
        )
    yield e.NetworkDeleted(name)


def show(cell: Cell, query: Show, context: Context) -> NetworkView:
    network = cell.network(query.name)
    held = [
        HeldAddress(nic.address, nic.mac, instance.full_name)
        for instance, nic in addressed_in(cell, network.name)
        if sees_instance(cell, context.member, instance)
    ]
    held.sort(key=lambda each: int(ip_address(each.address)))
    return _view(cell, network, tuple(held[:_MOST_SHOWN]))


def list_networks(cell: Cell, query: ListQuery, context: Context) -> Page[NetworkView]:
    return page_of(
        cell.networks.values(),
        key=lambda network: network.name,
        view=lambda network: _view(cell, network, ()),
        after=query.after,
        seq=cell.seq,
    )


def _overlap(one: Network, other: Network) -> bool:
    first, second = ip_network(one.subnet), ip_network(other.subnet)
    return first[0] in second or second[0] in first


def _view(cell: Cell, network: Network, addresses: tuple[HeldAddress, ...]) -> NetworkView:
    first, last = network.bounds
    used = [nic.address for _, nic in addressed_in(cell, network.name)]
    taken = (int(ip_address(each)) for each in (*used, network.gateway) if each)
    free = int(last) - int(first) + 1 - sum(int(first) <= each <= int(last) for each in taken)
    return NetworkView(
        name=network.name,
        subnet=network.subnet,
        gateway=network.gateway,
        dns=network.dns,
        file_id=network.file_id,
        range=f"{first}-{last}",
        used=len(used),
        free=min(free, _MOST_COUNTED),
        hosts=sum(network.name in host.inventory.networks for host in cell.hosts.values()),
        addresses=addresses,
    )
