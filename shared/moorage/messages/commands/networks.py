"""Commands on networks."""

from moorage.domain.errors import Invalid, quoted
from moorage.domain.limits import MAX_DNS_SERVERS, require_at_most
from moorage.domain.networks import Network, Subnet, parse_address, parse_subnet, why_not_a_host_of
from moorage.messages.commands.base import NamedCommand


class CreateNetwork(NamedCommand, frozen=True, kw_only=True):
    subnet: str
    gateway: str | None = None
    dns: tuple[str, ...] = ()
    range: str | None = None
    """FIRST-LAST: the addresses that NICs get without asking."""
    file_id: str | None = None

    def check(self) -> None:
        super().check()
        require_at_most(len(self.dns), MAX_DNS_SERVERS, "DNS servers")
        self.as_network()

    def as_network(self) -> Network:
        subnet = parse_subnet(self.subnet)
        return Network(
            name=self.name,
            subnet=str(subnet),
            gateway=None if self.gateway is None else _host_of(subnet, self.gateway, "gateway"),
            dns=tuple(str(parse_address(each, "dns")) for each in self.dns),
            range=None if self.range is None else _range_in(subnet, self.range),
            file_id=self.file_id,
        )


class DeleteNetwork(NamedCommand, frozen=True, kw_only=True):
    pass


def _range_in(subnet: Subnet, text: str) -> tuple[str, str]:
    if text.count("-") != 1:
        raise Invalid(f"range must be FIRST-LAST, as in 10.0.8.100-10.0.8.200, not {quoted(text)}")
    first, last = (
        _host_of(subnet, each.strip(" "), "each end of range") for each in text.split("-")
    )
    if int(parse_address(first, "range")) > int(parse_address(last, "range")):
        raise Invalid(f"range ends before it starts; did you mean {last}-{first}?")
    return first, last


def _host_of(subnet: Subnet, text: str, field: str) -> str:
    address = parse_address(text, field)
    if why := why_not_a_host_of(subnet, address):
        raise Invalid(f"{field} must be an address for a machine, and {address} {why}")
    return str(address)
