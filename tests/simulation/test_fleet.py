import msgspec
import pytest

from moorage.agent.gpus.memory import BLANK
from moorage.agent.link.inventory import take_inventory
from moorage.domain.errors import Invalid
from moorage.domain.fleet.hosts import Resource
from moorage.domain.gpus.cards import CardModel, Profile
from moorage.domain.gpus.catalogue import BUILT_IN_CARDS
from moorage.simulation.fleet import DEFAULT_FLEET, parse_fleet, read_fleet
from moorage.simulation.hardware.machine import SharedPools, SimMachine
from tests.agent.gpus.rig import PARTITIONS, card, simulated

EXAMPLE = """\
heartbeat_s: 2
cards:
  small:
    sharing: equal-size
    capacity: 16384
    profiles: {S-4: {size: 4096, max: 4}, S-8: {size: 8192}}
hosts:
  - name: gpu
    count: 3
    cpus: 64
    memory_mib: 262144
    gpus: [T4, small, t4]
    meta: {rack: 01}
    storage: [{name: local, size_gib: 2000}, {name: nfs, size_gib: 9000, shared: true}]
  - name: spare
    cpus: 8
    cpu_ratio: 1.1
    memory_mib: 8192
    inert: true
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "fleet.yaml").write_text(text)
        return read_fleet(tmp_path / "fleet.yaml")

    return read


def host(name="gpu", **more):
    return {"name": name, "cpus": 8, "memory_mib": 8192, **more}


def test_a_file_becomes_hosts(read):
    first, *_, spare = hosts = read(EXAMPLE).hosts
    small = CardModel("small", "equal-size", 16384, (Profile("S-4", 4096, 4), Profile("S-8", 8192)))

    assert [each.name for each in hosts] == ["gpu-1", "gpu-2", "gpu-3", "spare"]
    assert [(card.id, model) for card, model in first.inventory.cards] == [
        ("0000:3b:00.0", BUILT_IN_CARDS["T4"]),
        ("0000:3c:00.0", small),
        ("0000:3d:00.0", BUILT_IN_CARDS["T4"]),
    ]
    assert first.inventory.memory_mib == Resource(262144)
    assert (first.settings.meta, first.settings.heartbeat_s) == ({"rack": "01"}, 2)
    assert [pool.id_on(first.name) for pool in first.inventory.pools] == [
        "gpu-1/local",
        "shared:nfs",
    ]
    assert (spare.inert, spare.inventory.pools, str(spare.inventory.cpus.ratio)) == (
        True,
        (),
        "1.1",
    )


def test_a_fleet_that_was_written_out_reads_back_the_same(read):
    for fleet in (read(EXAMPLE), DEFAULT_FLEET):
        assert read(msgspec.json.encode(fleet.file).decode()) == fleet


async def test_a_hosts_inventory_is_what_its_agent_finds(read):
    unusual = host(
        gpus=["L40S", "T4", "A40", "A10", "L40S"],
        node_pool="render",
        attributes={"driver": "550.10"},
        storage=[{"name": "z", "headroom_percent": 0}, {"name": "a", "shared": True}],
        networks=["lab", "default"],
        features=["tpm", "bios"],
        reserved_cpus=1,
        reserved_memory_mib=512,
        guest_overhead_mib=64,
        memory_ratio=1.5,
    )
    own_t4 = {"sharing": "pooled", "profiles": {"GRID m9": {"size": 9}, "m1": {"size": 1}}}
    fleets = (read(EXAMPLE), parse_fleet({"cards": {"T4": own_t4}, "hosts": [unusual]}))

    for each in (each for fleet in (DEFAULT_FLEET, *fleets) for each in fleet.hosts):
        sim = SimMachine(each, SharedPools())
        found = take_inventory(
            each.settings,
            await sim.hypervisor.capabilities(),
            sim.gpus.discover(),
            await sim.hypervisor.domains(),
            *await sim.storage.probe(),
            claims=(),
        )

        assert found == each.inventory


async def test_every_kind_of_card_is_found_as_the_file_describes_it():
    sim = simulated(
        card("A10", "sriov-mdev", numa_node=0),
        card("L40S", "vendor-vfio", numa_node=1),
        card("mixing", "vendor-vfio"),
        card("A100", "vendor-vfio", mig="managed"),
        card("H200", "sriov-mdev", mig="managed"),
        card("A40", "vendor-vfio", mixed_sizes=True),
        card("A100", "sriov-mdev", partitions=PARTITIONS),
        card("H200", "vendor-vfio", partitions=["H200-1-18C", "H200-4-71C"]),
        card("a40", "passthrough"),
        max_gpus_per_instance=2,
    )
    for id in sim.gpus.discover().to_set_up:
        sim.gpus.set_up.attempt(id, (), BLANK)

    capabilities = await sim.hypervisor.capabilities()
    found = take_inventory(sim.host.settings, capabilities, sim.gpus.discover(), (), (), {}, ())

    assert found == sim.host.inventory
    assert found.attributes["gpu.models"] == "A10,A100,A40,H200,L40S,mixing"


def test_a_files_own_card_replaces_the_built_in_one():
    card = {"sharing": "pooled", "capacity": 1000, "profiles": {"m50": {"size": 50}}}

    fleet = parse_fleet({"cards": {"T4": card}, "hosts": [host(gpus=["T4"], cpus=96000)]})

    assert fleet.hosts[0].inventory.cards[0][1] == CardModel(
        "T4", "pooled", 1000, (Profile("m50", 50),)
    )


def test_card_ids_sort_in_the_files_order():
    gpus = ["T4", "A10", "A40", "L40S"] * 32

    (only,) = parse_fleet({"hosts": [host(gpus=gpus)]}).hosts

    assert [model.name for _, model in only.inventory.cards] == gpus


def test_hosts_of_one_entry_share_their_inventory():
    hosts = parse_fleet({"hosts": [host(count=10_000, gpus=["T4"] * 8)]}).hosts

    assert hosts[-1].name == "gpu-10000"
    assert hosts[-1].inventory is hosts[0].inventory


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        (
            "name: spare",
            "name: gpu-2",
            "line 15: hosts[0] and hosts[1] both make a host named gpu-2",
        ),
        ("name: spare", "name: my.host", "line 15: hosts[1]: name 'my.host' is not a DNS label"),
        ("name: gpu", f"name: {'g' * 63}", "is not a DNS label"),
        (
            "small, t4]",
            "smal, t4]",
            "line 12: unknown card 'smal' in hosts[0].gpus; did you mean small?",
        ),
        (
            "small, t4]",
            "Gaudi]",
            "DC, T4, small, or define it under cards",
        ),
        ("t4]", "{model: T4, kind: vfio}]", "line 12: hosts[0].gpus[2].kind must be one of"),
        ("t4]", "{model: T4, mig: managed}]", "T4 has no MIG; use one of A30, A100"),
        ("t4]", "{model: T4, mixed_sizes: true}]", "T4 has no mixed-size mode"),
        ("t4]", "{model: A10, mig: managed, mixed_sizes: true}]", "exclude each other"),
        ("t4]", "{model: A100, partitions: [A100-1-5C]}]", "partitions need the kind"),
        ("t4]", "{model: A1, kind: sriov-mdev, partitions: [A1-4Q]}]", "no MIG profile of this"),
        ("[T4, small, t4]", "T4", "line 12: hosts[0].gpus must be a list, not 'T4'"),
        ("cpus: 64", "cpus: 0", "line 10: hosts[0]: cpus must be from 1 to"),
        ("cpus: 64", "cpu: 64", "line 10: unknown field 'cpu' in hosts[0]; did you mean cpus?"),
        ("    cpus: 8\n", "", "line 15: the field cpus is missing in hosts[1]"),
        ("262144", "-1", "line 11: hosts[0]: memory_mib must be from 1 to"),
        ("262144", "256GiB", "line 11: hosts[0].memory_mib must be a whole number, not '256GiB'"),
        ("count: 3", "count: 0", "line 9: hosts[0]: count must be from 1 to 100,000, not 0"),
        ("count: 3", "count: 9999999999", "count must be from 1 to 100,000"),
        ("count: 3", "count: 100000", "100,001 hosts in a fleet is past the limit"),
        ("size: 8192", "size: 20000", "line 6: cards[small]: the profile S-8 has size 20000"),
        ("max: 4", "max: 0", "line 6: cards[small].profiles[S-4]: max must be from 1 to"),
        ("S-8", "s-4", "S-4 and s-4 in profiles are one name"),
        ("S-8", "'S:8'", "with no colon"),
        ("equal-size", "equal", "line 4: cards[small].sharing must be one of equal-size, pooled"),
        ("heartbeat_s: 2", "heartbeat_s: 0", "line 1: heartbeat_s must be from 0.01 to 1000"),
        ("cpu_ratio: 1.1", "cpu_ratio: NaN", "line 17: hosts[1]: cpu_ratio must be from 0.01"),
        ("cpu_ratio: 1.1", "reserved_cpus: 8", "reserved_cpus leaves nothing for guests"),
        ("name: nfs", "name: local", "line 14: hosts[0]: storage has local twice"),
        ("size_gib: 2000", "size_gib: 0", "hosts[0].storage[0]: size_gib must be from 1 to"),
        ("inert: true", "features: [tmp]", "must be one of bios, secure-boot, tpm, uefi"),
        (
            "inert: true",
            "storage: [{name: nfs, size_gib: 10, shared: true}]",
            "line 19: the pool nfs has size_gib 10 on spare and 9000 on gpu",
        ),
        (
            "inert: true",
            "storage: [{name: nfs, size_gib: 9000}]",
            "the pool nfs has shared false on spare and true on gpu",
        ),
        (EXAMPLE, "", "is empty: the field hosts is missing"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_is_explained(read, right, wrong, complaint):
    with pytest.raises(Invalid) as refusal:
        read(EXAMPLE.replace(right, wrong))

    assert complaint in refusal.value.message
