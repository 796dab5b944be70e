"""moorage network"""

from typing import Annotated

from cyclopts import App, Parameter

from moorage.cli.flags import WAIT, Change, Repeated, Timeout
from moorage.cli.invocation import Call
from moorage.cli.render.output import (
    note,
    print_fields,
    print_json,
    print_section,
    print_table,
    say,
)
from moorage.cli.session import asking, changing
from moorage.client import CreateNetwork, NetworkView

app = App(name="network")


@app.command
async def create(
    name: str,
    /,
    *,
    subnet: Annotated[str, Parameter(metavar="CIDR")],
    gateway: Annotated[str | None, Parameter(metavar="IP")] = None,
    dns: Annotated[Repeated, Parameter(metavar="IP")] = (),
    range: Annotated[str | None, Parameter(metavar="FIRST-LAST")] = None,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Give a network a subnet, so that each new NIC on it gets an address.

    The subnet is IPv4 or IPv6, and may overlap no other. Each NIC gets the lowest free address;
    without --range, only the gateway's is spared. A NIC may also ask for an address outside the
    range. Older NICs go on with DHCP until `instance update` names their networks again.

    Parameters
    ----------
    name
        As the hosts' files call the bridge.
    subnet
        As in 10.0.8.0/24.
    gateway
        The guests' default route.
    dns
        A name server. Repeatable.
    range
        Give out only these addresses, as when other machines are on the bridge too.
    """
    request = CreateNetwork(name=name, subnet=subnet, gateway=gateway, dns=dns, range=range)
    async with changing(call, change) as (client, request_id):
        network = await client.create_network(request.with_id(request_id))
    (print_json if call.json else _print_network)(network)
    if not network.hosts:
        note(f"no host has a network {name} yet; name its bridge under `networks` in agents' files")


@app.command(name="list")
async def list_networks(*, timeout: Timeout = None, call: Call) -> None:
    """List the networks that have subnets."""
    async with asking(call, timeout) as client:
        networks = await client.networks()
    if call.json:
        print_json(networks)
        return
    print_table(
        ("NAME", "SUBNET", "GATEWAY", "USED", "FREE", "HOSTS"),
        ((n.name, n.subnet, n.gateway, n.used, n.free, n.hosts) for n in networks),
        empty="no network has a subnet",
    )


@app.command
async def show(name: str, /, *, timeout: Timeout = None, call: Call) -> None:
    """Show a network, and who has its addresses."""
    async with asking(call, timeout) as client:
        network = await client.network(name)
    (print_json if call.json else _print_network)(network)


@app.command
async def delete(name: str, /, *, change: Change = WAIT, call: Call) -> None:
    """Take a network's subnet away, once no NIC has an address in it. The bridges stay."""
    async with changing(call, change) as (client, request_id):
        await client.delete_network(name, request_id=request_id)
    if call.json:
        print_json({"name": name, "state": "deleted"})
    else:
        say(f"network {name} is deleted")


def _print_network(network: NetworkView) -> None:
    print_fields(
        {
            "name": network.name,
            "subnet": network.subnet,
            "gateway": network.gateway,
            "DNS": ", ".join(network.dns),
            "range": network.range,
            "addresses": f"{network.used:,} used, {network.free:,} free",
            "hosts": network.hosts,
        }
    )
    print_section(
        ("ADDRESS", "MAC", "INSTANCE"),
        ((each.address, each.mac, each.instance) for each in network.addresses),
    )
