"""The hosts that a fleet file describes, for `moorage dev`, `plan` and `simulate`."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from moorage.agent.gpus.discovery import in_sets
from moorage.agent.gpus.settings import GpuSettings, WholeCard
from moorage.agent.settings import HostSettings
from moorage.config.documents import convert, read_document
from moorage.domain.fleet.abilities import ABILITIES
from moorage.domain.fleet.hosts import Inventory, Resource
from moorage.domain.gpus.cards import Card, profile_key
from moorage.domain.gpus.catalogue import gpu_attributes, whole_card
from moorage.domain.ids import CardId, HostName
from moorage.domain.storage.volumes import Pool
from moorage.simulation.fleet_file import FleetFile, GpuEntry, HostEntry
from moorage.simulation.hardware.cards import Mode, SimCard, numbered, partitionable, with_mig_types

_FIRST_BUS = 0x3B
_MACHINES = ("pc-q35-9.2", "pc-q35-8.2", "pc-q35-7.2")


class FleetGpus(Struct, frozen=True):
    cards: tuple[SimCard, ...]
    driver_version: str
    settings: GpuSettings


class FleetHost(Struct, frozen=True):
    name: HostName
    inert: bool
    settings: HostSettings
    gpus: FleetGpus
    attributes: dict[str, str]
    """Those that the file gives it."""
    inventory: Inventory
    """What its agent reports while nothing foreign is on it."""
    lock_leases_s: dict[str, float]
    """By the pool's id."""


class Fleet(Struct, frozen=True):
    hosts: tuple[FleetHost, ...]
    file: FleetFile
    """Written as JSON, this reads back as the same fleet."""


def read_fleet(path: Path | str) -> Fleet:
    return _expand(read_document(path, FleetFile))


def parse_fleet(mapping: Mapping[str, object]) -> Fleet:
    return _expand(convert(mapping, FleetFile))


def _expand(file: FleetFile) -> Fleet:
    hosts = []
    for entry in file.hosts:
        cards = tuple(_card(each, bus, file) for bus, each in enumerate(entry.cards, _FIRST_BUS))
        version = entry.gpu_driver if any(card.kind != "passthrough" for card in cards) else ""
        gpus = FleetGpus(cards, version, _gpu_settings(cards, entry, file))
        inventory = _inventory(entry, gpus, file.heartbeat_s)
        leases_s = {
            str(pool.id_on(HostName(entry.name))): said.lock_lease_s
            for pool, said in zip(inventory.pools, entry.storage, strict=True)
            if said.lock_lease_s
        }
        for name in entry.names:
            settings = file.settings(entry, name)
            hosts.append(
                FleetHost(
                    HostName(name),
                    entry.inert,
                    settings,
                    gpus,
                    entry.attributes,
                    inventory,
                    leases_s,
                )
            )
    return Fleet(tuple(hosts), file)


def _card(entry: GpuEntry, bus: int, file: FleetFile) -> SimCard:
    model, layout = file.models.get(profile_key(entry.model)), file.layout_of(entry)
    mode: Mode | None = None if layout is None else "mixed" if entry.mixed_sizes else "mig"
    if entry.partitions:
        model = partitionable(entry.model, entry.partitions)
    elif model is None or entry.kind == "passthrough":
        model = whole_card(model.name if model else entry.model)
    elif model.name not in file.cards:
        model, layout = numbered(model), layout and numbered(layout)
        model = with_mig_types(model, layout) if layout and entry.mig else model
    id = CardId(f"0000:{bus:02x}:00.0")
    return SimCard(id, model, entry.kind, entry.numa_node, entry.partitions, mode, layout)


def _gpu_settings(cards: tuple[SimCard, ...], entry: HostEntry, file: FleetFile) -> GpuSettings:
    """Built-in cards describe themselves. Of any other the agent is told, as by an operator."""
    own = {
        str(card.id): card.model.name
        for card, said in zip(cards, entry.cards, strict=True)
        if said.needs_definition and card.model.name in file.cards
    }
    return GpuSettings(
        models={name: file.cards[name] for name in own.values()},
        cards=own,
        passthrough=tuple(
            WholeCard(card.id, card.model.name) for card in cards if card.kind == "passthrough"
        ),
        managed_mig=tuple(card.id for card in cards if card.mode == "mig"),
        mixed_sizes=tuple(card.id for card in cards if card.mode == "mixed"),
        max_per_instance=entry.max_gpus_per_instance,
    )


def _inventory(entry: HostEntry, gpus: FleetGpus, heartbeat_s: float) -> Inventory:
    card_sets = in_sets((Card(card.id, card.numa_node), card.offered) for card in gpus.cards)
    models = (each.model for each in card_sets)
    return Inventory(
        cpus=Resource(entry.cpus, entry.reserved_cpus, entry.cpu_ratio),
        memory_mib=Resource(entry.memory_mib, entry.reserved_memory_mib, entry.memory_ratio),
        guest_overhead_mib=entry.guest_overhead_mib,
        card_sets=card_sets,
        max_gpus_per_instance=entry.max_gpus_per_instance,
        abilities=ABILITIES,
        pools=tuple(
            Pool(
                name=pool.name,
                size_mib=pool.size_gib * 1024,
                marker=pool.name if pool.shared else None,
                headroom_percent=pool.headroom_percent,
                takes_parameters=True,
                keeps_snapshots=True,
            )
            for pool in entry.storage
        ),
        networks=entry.networks,
        machines=_MACHINES,
        features=entry.features,
        node_pool=entry.node_pool,
        meta=entry.meta,
        attributes=gpu_attributes(models, gpus.driver_version) | entry.attributes,
        heartbeat_s=heartbeat_s,
    )


DEFAULT_FLEET = parse_fleet(
    {
        "hosts": [
            {
                "name": name,
                "cpus": 64,
                "memory_mib": 262144,
                "gpus": [card, card],
                "meta": {"rack": rack},
                "storage": [
                    {"name": "local", "size_gib": 2000},
                    {"name": "nfs", "size_gib": 9000, "shared": True},
                ],
            }
            for name, card, rack in (
                ("gpu-1", "T4", "a"),
                ("gpu-2", "T4", "b"),
                ("gpu-3", "A10", "a"),
                ("gpu-4", "A10", "b"),
            )
        ]
    }
)
