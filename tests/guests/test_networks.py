"""Addresses, from their network to the guest's seed."""

import pytest

from moorage.client import Conflict, CreateNetwork, Invalid, NicRequest, NoCapacity, UpdateInstances
from moorage.messages import operations as ops
from moorage.messages.commands import DeleteNetwork
from tests.harness import vm
from tests.replay import stories
from tests.sharing.fleet import Fleet

LAN = CreateNetwork(name="default", subnet="10.0.8.0/29", gateway="10.0.8.3", dns=("10.0.0.53",))
ON_IT = {"networks": ("default",)}


def addresses(view):
    return [address for nic in view.nics for address in nic.addresses]


@pytest.fixture
def fleet():
    fleet = Fleet(1, 1)
    fleet.offline.obey(ops.CREATE_NETWORK, LAN)
    return fleet


def test_every_address_but_the_first_the_last_and_the_gateways_is_given_out(fleet):
    with pytest.raises(NoCapacity, match="no free address") as refusal:
        fleet.run("desk", 0, count=6, **ON_IT)
    batch = fleet.run("desk", 0, count=6, min_count=2, **ON_IT)

    assert refusal.value.fits == 5
    assert list(map(addresses, batch.instances)) == [[f"10.0.8.{n}"] for n in (1, 2, 4, 5, 6)]
    fleet.do("delete", "desk-3")
    assert addresses(fleet.run("late", 0, **ON_IT).instances[0]) == ["10.0.8.4"]
    with pytest.raises(Conflict, match="desk-1 and 4 more have an address"):
        fleet.offline.obey(ops.DELETE_NETWORK, DeleteNetwork(name="default"))


def test_an_address_comes_while_it_is_queued_and_stays_through_an_eviction():
    fleet = Fleet(1, lab=0, desks=1)
    fleet.offline.obey(ops.CREATE_NETWORK, LAN)
    fleet.borrow("lab/job", **ON_IT)
    fleet.borrow("lab/next", **ON_IT)
    fleet.wait(600)

    fleet.run("desks/desk", **ON_IT)

    assert fleet.those("queued") == {"job", "next"}
    held = [addresses(fleet[name]) for name in ("lab/job", "lab/next", "desks/desk")]
    assert held == [["10.0.8.1"], ["10.0.8.2"], ["10.0.8.4"]]


def test_a_nic_may_ask_for_a_mac_and_an_address_that_nobody_has(fleet):
    asked = NicRequest("default", "52-54-00-AB-CD-EF", "10.0.8.1")
    fleet.run("licences", 0, networks=("default", asked))

    first, second = fleet["licences"].nics
    assert (first.addresses, second.addresses) == (("10.0.8.2",), ("10.0.8.1",))
    assert second.mac == "52:54:00:ab:cd:ef"
    for nic, error, words in (
        (NicRequest("default", mac="5254.00ab.cdef"), Conflict, "another instance has 52:54"),
        (NicRequest("default", address="10.0.8.2"), Conflict, "another instance has 10.0.8.2"),
        (NicRequest("default", address="10.0.8.3"), Invalid, "is the gateway's"),
        (NicRequest("default", address="10.0.8.7"), Invalid, "the first or the last"),
        (NicRequest("default", address="fd00::1"), Invalid, "is not in 10.0.8.0/29"),
        (NicRequest("default", mac="01:00:5e:00:00:01"), Invalid, "multicast"),
    ):
        with pytest.raises(error, match=words):
            fleet.run("other", 0, networks=(nic,))
    with pytest.raises(Invalid, match="one instance alone"):
        vm("pair", count=2, networks=(NicRequest("default", address="10.0.8.5"),))


def test_a_nic_that_stays_on_its_network_keeps_what_it_has(fleet):
    fleet.run("desk", 0, **ON_IT)
    (before,) = fleet["desk"].nics
    with pytest.raises(Conflict, match="stop it before"):
        fleet.do("update", "desk", networks=("default", "default"))
    fleet.do("stop", "desk")

    fleet.do("update", "desk", networks=("default", "default"))

    assert fleet["desk"].nics[0] == before
    assert addresses(fleet["desk"]) == ["10.0.8.1", "10.0.8.2"]
    with pytest.raises(Conflict, match="has no network storage"):
        fleet.do("update", "desk", networks=("storage",))
    fleet.do("update", "desk", networks=())
    fleet.offline.obey(ops.DELETE_NETWORK, DeleteNetwork(name="default"))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"subnet": "10.0.8.7/24"}, "did you mean 10.0.8.0/24"),
        ({"subnet": "10.0.8.0"}, "must be as in 10.0.8.0/24"),
        ({"subnet": "10.0.8.0/31"}, "no address that a guest could use"),
        ({"subnet": "127.0.0.0/8"}, "no address that a guest could use"),
        ({"gateway": "10.0.9.1"}, "is not in 10.0.8.0/24"),
        ({"dns": ("fd00::1%\u00e9",)}, "must be an IP address"),
        ({"range": "10.0.8.9-10.0.8.2"}, "did you mean 10.0.8.2-10.0.8.9"),
        ({"range": "10.0.8.9"}, "FIRST-LAST"),
    ],
)
def test_a_network_that_could_not_work_is_refused(fields, words):
    with pytest.raises(Invalid, match=words):
        CreateNetwork(**{"name": "lan", "subnet": "10.0.8.0/24"} | fields)


def test_subnets_never_overlap_and_may_be_of_ipv6():
    fleet, six = Fleet(1), {"subnet": "FD00:8::/64", "range": "fd00:8::100 - fd00:8::1ff"}
    fleet.offline.obey(ops.CREATE_NETWORK, CreateNetwork(name="default", **six))

    with pytest.raises(Conflict, match="overlaps fd00:8::/64 of network default"):
        fleet.offline.obey(ops.CREATE_NETWORK, CreateNetwork(name="wide", subnet="fd00::/16"))
    assert addresses(fleet.run("desk", 0, **ON_IT).instances[0]) == ["fd00:8::100"]


async def test_an_address_that_lost_records_passed_on_has_one_holder_after_the_resume(cell):
    await stories.add_hosts(cell, 1)
    await cell.client.create_network(LAN)
    await cell.client.create_instances(vm("old", **ON_IT))
    await cell.client.create_instances(vm("kept", **ON_IT))
    stored = await cell.stored()
    await cell.client.delete_instances("old")
    await cell.client.create_instances(vm("new", **ON_IT))
    await cell.client.update_instances(UpdateInstances(names=("kept",), protect=True))
    await cell.client.reboot_instances("kept")

    await stories.go_back(cell, stored)
    await stories.resume(cell)

    views = {view.name: view for view in await cell.client.instances()}
    held = {name: addresses(view) for name, view in views.items()}
    assert held == {"new": ["10.0.8.1"], "kept": ["10.0.8.2"], "old": ["10.0.8.4"]}
    assert views["kept"].protect
    (nic,) = cell.machines["gpu-1"].storage.facts_in_seed(views["new"].id).nics
    assert (nic.address, nic.subnet) == ("10.0.8.1", LAN.as_network())


async def test_what_a_guest_reports_is_bounded_and_only_addresses(cell, monkeypatch):
    monkeypatch.setattr("moorage.agent.guests.addresses.SOON_S", 0.01)
    machine = await cell.add_host("gpu-1")
    (created,) = (await cell.client.create_instances(vm("desk", **ON_IT))).instances
    junk = [
        "<b>",
        "-oProxyCommand=x",
        "fd00::1%\x1b[2J",
        "127.0.0.1",
        "fe80::1",
        "::ffff:127.0.0.1",
    ]
    many = [f"192.0.2.{n}" for n in range(20, 0, -1)]

    machine.hypervisor.start_guest_agent(
        "desk", {created.nics[0].mac: [*junk, "fd00::2", *many], "52:54:00:00:00:01": many}
    )

    shown = await cell.instance_reaches("desk", addresses)
    assert addresses(shown) == [f"192.0.2.{n}" for n in range(1, 5)]
    await cell.client.stop_instances("desk")
    assert addresses(await cell.client.instance("desk")) == []
