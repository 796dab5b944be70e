"""Networks with subnets, and the addresses and MACs of NICs."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from itertools import islice

from msgspec import Struct

from moorage.domain.errors import Invalid, quoted
from moorage.domain.limits import MAX_ADDRESSES_A_NIC

Address = IPv4Address | IPv6Address
Subnet = IPv4Network | IPv6Network

_MAC = re.compile(r"[0-9a-f]{12}")
_MOST_LOOKED_AT = 64


class Network(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The addresses of the bridge that hosts have under this name."""

    name: str
    subnet: str
    gateway: str | None = None
    dns: tuple[str, ...] = ()
    range: tuple[str, str] | None = None
    """The first and the last address that a NIC gets without asking."""
    file_id: str | None = None
    """Set if `moorage apply` made it: which file asked for it."""

    @property
    def prefix(self) -> int:
        return ip_network(self.subnet).prefixlen

    @property
    def bounds(self) -> tuple[Address, Address]:
        subnet = ip_network(self.subnet)
        first, last = map(ip_address, self.range) if self.range else (subnet[1], subnet[-2])
        return first, last

    def why_not_for_a_nic(self, address: str) -> str:
        if address == self.gateway:
            return "is the gateway's"
        return why_not_a_host_of(ip_network(self.subnet), ip_address(address))


class NicRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    network: str
    mac: str | None = None
    address: str | None = None


def as_requests(networks: Iterable[str | NicRequest]) -> list[NicRequest]:
    """With MACs and addresses as the ledger spells them."""
    return [
        NicRequest(each)
        if isinstance(each, str)
        else NicRequest(
            each.network,
            None if each.mac is None else parse_mac(each.mac),
            None if each.address is None else str(parse_address(each.address, "a NIC's address")),
        )
        for each in networks
    ]


def why_not_a_host_of(subnet: Subnet, address: Address) -> str:
    if address not in subnet:
        return f"is not in {subnet}"
    return f"is the first or the last of {subnet}" * (address in (subnet[0], subnet[-1]))


def parse_subnet(text: str) -> Subnet:
    try:
        subnet = ip_network(text, strict=False)
    except ValueError:
        subnet = None
    if subnet is None or "/" not in text or "%" in text:
        raise Invalid(f"subnet must be as in 10.0.8.0/24 or fd00:8::/64, not {quoted(text)}")
    if ip_address(text.partition("/")[0]) != subnet[0]:
        raise Invalid(f"{quoted(text)} is an address in a subnet; did you mean {subnet}?")
    if subnet.num_addresses < 4 or not _is_reachable(subnet[1]) or not subnet.prefixlen:
        raise Invalid(f"the subnet {subnet} has no address that a guest could use")
    return subnet


def parse_address(text: str, field: str) -> Address:
    with contextlib.suppress(ValueError):
        if "%" not in text:  # After it, an IPv6 address may have any text.
            return ip_address(text)
    raise Invalid(f"{field} must be an IP address, as in 10.0.8.1, not {quoted(text)}")


def parse_mac(text: str) -> str:
    """It may be written with colons, hyphens or dots, in either case."""
    digits = re.sub("[:.-]", "", text.lower())
    if not _MAC.fullmatch(digits):
        raise Invalid(f"a MAC must be as in 52:54:00:12:34:56, not {quoted(text)}")
    octets = bytes.fromhex(digits)
    if octets[0] & 1 or not any(octets):
        raise Invalid(f"no NIC can have the MAC {text}: it is a multicast address, or all zeros")
    if octets[0] == 0xFE:
        raise Invalid(f"no NIC can have the MAC {text}: libvirt keeps those that start with fe")
    return octets.hex(":")


def reachable(said: Iterable[str]) -> tuple[str, ...]:
    """Of a guest's own word, a few addresses at which another machine might reach it."""
    found = {*filter(_is_reachable, _parsed(islice(said, _MOST_LOOKED_AT)))}
    in_order = sorted(found, key=lambda address: (address.version, address))
    return tuple(map(str, in_order[:MAX_ADDRESSES_A_NIC]))


def _parsed(texts: Iterable[str]) -> Iterator[Address]:
    for text in texts:
        with contextlib.suppress(Invalid):
            yield parse_address(text, "address")


def _is_reachable(address: Address) -> bool:
    is_local = address.is_loopback or address.is_link_local or address.is_unspecified
    return not (is_local or address.is_multicast or getattr(address, "ipv4_mapped", None))
