"""Who has which MAC and address, and giving out those that are free."""

from collections.abc import Collection, Iterator, Sequence
from ipaddress import ip_address
from typing import NamedTuple

from moorage.domain.errors import Conflict, Invalid, NoCapacity
from moorage.domain.guests.instances import Instance, Nic
from moorage.domain.ids import InstanceId, derive_mac
from moorage.domain.networks import Network, NicRequest
from moorage.state.cell import Cell
from moorage.state.table import Index


class Holders:
    """Subnets never overlap, so an address alone says whose it is."""

    def __init__(self, cell: Cell) -> None:
        self.of: Index[str | int, InstanceId] = Index()
        """By MAC, and by an address as a number."""
        self.in_network: Index[str, InstanceId] = Index()
        """Those that have an address in it."""
        for instance in cell.instances.values():
            self._changed(instance.id, None, instance)
        cell.instances.observe(self._changed)

    def _changed(self, id: InstanceId, old: Instance | None, new: Instance | None) -> None:
        if not (old and new and (old.macs, old.addresses) == (new.macs, new.addresses)):
            self.of.move(id, _held(old), _held(new))
            self.in_network.move(id, _networks(old), _networks(new))


def holders_of(cell: Cell, mac_or_address: str) -> Collection[InstanceId]:
    return cell.derived(Holders).of[_key(mac_or_address)]


def addressed_in(cell: Cell, network: str) -> Iterator[tuple[Instance, Nic]]:
    for id in cell.derived(Holders).in_network[network]:
        instance = cell.instances[id]
        yield from ((instance, n) for n in instance.nics if n.address and n.network == network)


class Nics(NamedTuple):
    macs: tuple[str, ...]
    addresses: tuple[str, ...]


class NicGiver:
    """For one event, whose instances do not hold yet what they are given."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._free: dict[str, Iterator[str]] = {}
        self._served = 0

    def give(self, asked: Sequence[NicRequest], seed: str, own: InstanceId | None = None) -> Nics:
        """What `own` holds now may be asked for again."""
        for nic in asked:
            self._require_free(nic, own)
        macs = [nic.mac or derive_mac(seed, f"nic/{n}") for n, nic in enumerate(asked)]
        addresses = [nic.address or self._next_address(nic.network, asked) for nic in asked]
        self._served += 1
        return Nics(tuple(macs), tuple(addresses) if any(addresses) else ())

    def _require_free(self, nic: NicRequest, own: InstanceId | None) -> None:
        if nic.address:
            if (network := self._cell.networks.get(nic.network)) is None:
                raise Invalid(
                    f"network {nic.network} has no subnet, so it gives out no addresses; an "
                    "operator can give it one with `moorage network create`"
                )
            if why := network.why_not_for_a_nic(nic.address):
                raise Invalid(f"{nic.address} {why}; choose another address of {network.name}")
        for each in filter(None, (nic.mac, nic.address)):
            if any(id != own for id in holders_of(self._cell, each)):
                raise Conflict(f"another instance has {each}; choose another, or ask for none")

    def _next_address(self, name: str, asked: Sequence[NicRequest]) -> str:
        if (network := self._cell.networks.get(name)) is None:
            return ""
        for address in self._free.setdefault(name, _free_addresses(self._cell, network)):
            if all(nic.address != address for nic in asked):
                return address
        first, last = network.bounds
        only = f", after those of {self._served} of the batch" * bool(self._served)
        raise NoCapacity(
            f"network {name} has no free address from {first} to {last}{only}\n  delete an "
            "instance that has one, or use another network",
            fits=self._served,
        )


def as_far_as_free(cell: Cell, nics: Sequence[Nic], own: InstanceId | None) -> list[NicRequest]:
    """Requests for the same NICs, less whatever another instance or no network has now."""

    def if_free(held: str) -> str | None:
        return held if held and all(id == own for id in holders_of(cell, held)) else None

    def if_usable(nic: Nic) -> str | None:
        network = cell.networks.get(nic.network)
        is_usable = nic.address and network and not network.why_not_for_a_nic(nic.address)
        return if_free(nic.address) if is_usable else None

    return [NicRequest(nic.network, if_free(nic.mac), if_usable(nic)) for nic in nics]


def _free_addresses(cell: Cell, network: Network) -> Iterator[str]:
    (first, last), holders = network.bounds, cell.derived(Holders).of
    free = (number for number in range(int(first), int(last) + 1) if not holders[number])
    return (text for number in free if (text := str(type(first)(number))) != network.gateway)


def _key(mac_or_address: str) -> str | int:
    is_mac = len(mac_or_address) == 17 and mac_or_address[2::3] == ":::::"
    return mac_or_address if is_mac else int(ip_address(mac_or_address))


def _held(instance: Instance | None) -> list[str | int]:
    return list(map(_key, filter(None, (*instance.macs, *instance.addresses)))) if instance else []


def _networks(instance: Instance | None) -> list[str]:
    return [nic.network for nic in instance.nics if nic.address] if instance else []
