"""A fleet file's host as hardware, for the real agent to run on."""

import copy
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from msgspec import Struct, field, json
from msgspec.structs import replace

from moorage.agent.domains import Domain, PciDevices
from moorage.agent.gpus.devices import Gpus
from moorage.agent.gpus.discovery import Discovery, Listing, Look
from moorage.agent.gpus.kind import Device
from moorage.agent.gpus.memory import GpuMemory
from moorage.agent.gpus.nvidia.nvml import Nvml
from moorage.agent.ports import Capabilities, Machine, Nameplate, Sysfs
from moorage.domain.ids import CardId, HostName, derive_uuid
from moorage.simulation.controls import Inspection, SeenDomain, SeenPartition, SeenVgpu
from moorage.simulation.fleet import FleetHost
from moorage.simulation.hardware.domains import SimDomains
from moorage.simulation.hardware.driver import DriverState, SimDriver
from moorage.simulation.hardware.hypervisor import SimHypervisor
from moorage.simulation.hardware.kept import Kept
from moorage.simulation.hardware.locks import ImageLocks
from moorage.simulation.hardware.nvml import SimNvml
from moorage.simulation.hardware.snapshots import SimSnapshots
from moorage.simulation.hardware.storage import SimFiles, SimStorage
from moorage.simulation.hardware.sysfs import SimSysfs
from moorage.simulation.hardware.transfers import SimTransfers


class _Hardware(Struct):
    domains: SimDomains = field(default_factory=SimDomains)
    files: SimFiles = field(default_factory=SimFiles)
    driver: DriverState = field(default_factory=DriverState)
    notebook: bytes | None = None
    mainboard: str = ""
    """Empty for the one that it came with."""


class SharedPools(Kept[SimFiles]):
    """What is in a fleet's shared pools, and the network between its machines. All of them are
    given the same one."""

    def __init__(self, folder: Path | None = None) -> None:
        # No host's name has a dot in it.
        super().__init__(SimFiles, folder / "shared.pools.json" if folder else None)
        self.network: dict[str, SimTransfers] = {}
        self.locks: list[ImageLocks] = []


class SimMachine:
    """With a `folder`, which a fleet's machines may share, all that it holds survives a restart."""

    def __init__(
        self,
        host: FleetHost,
        shared: SharedPools,
        folder: Path | None = None,
        disk: _Hardware | None = None,
    ) -> None:
        self.host = host
        self._shared, self._folder = shared, folder
        self._kept = kept = Kept(_Hardware, _file_of(host, folder))
        if disk:
            kept.value = disk
        inventory, hardware = host.inventory, kept.value
        gpus = host.gpus
        self.driver = SimDriver(gpus.cards, gpus.driver_version, hardware.driver, saved=kept.save)
        self.sysfs = SimSysfs(self.driver)
        self.nvml = SimNvml(self.driver, lambda: self.hypervisor.users_of_devices())
        self.gpus = _InertGpus(self) if host.inert else self.gpus_on(self.sysfs, self.nvml)
        self.storage = SimStorage(
            HostName(host.settings.name),
            inventory.pools,
            hardware.files,
            shared.value,
            saved=kept.save,
            saved_shared=shared.save,
        )
        self.hypervisor = SimHypervisor(
            hardware.domains,
            _capabilities(host),
            has_vgpu=self.sysfs.has_mdev,
            require_attachable=self._require_attachable,
            has_file=self.storage.has_file,
            locks=ImageLocks(shared.locks, host.lock_leases_s),
            saved=kept.save,
        )
        self.transfers = SimTransfers(self.hypervisor, self.storage, shared.network)
        shared.network[host.name] = self.transfers
        self.snapshots = SimSnapshots(self.hypervisor, self.transfers)
        self.machine = Machine(
            self.hypervisor,
            self.storage,
            self.sysfs,
            _Notebook(kept),
            self.driver.offload,
            self.transfers,
            self._nameplate,
            self.snapshots,
        )

    def gpus_on(self, sysfs: Sysfs, nvml: Nvml) -> Gpus:
        return Gpus(sysfs, self.host.gpus.settings, self.driver.run_tool, nvml)

    def reboot(self, *, driver_loaded: bool = True) -> None:
        """Guests, vGPUs, virtual functions and MIG partitions are gone; definitions, disks and
        the notebook stay."""
        self.driver.reboot(loaded=driver_loaded)
        self.hypervisor.reboot_host()
        self.transfers.reboot()
        self.snapshots.reboot()

    def clone(self, *, same_firmware: bool = False) -> "SimMachine":
        """A second machine, just booted from a copy of this one's disk. With `same_firmware`, its
        firmware has the same serial numbers, as a hypervisor's copy of a virtual host may."""
        disk = copy.deepcopy(self._kept.value)
        disk.mainboard = self._mainboard if same_firmware else ""
        clone = SimMachine(clone_of(self.host), self._shared, self._folder, disk)
        clone.reboot()
        return clone

    def replace_mainboard(self) -> None:
        self._kept.value.mainboard = f"after {self._mainboard}"
        self.reboot()

    @property
    def _mainboard(self) -> str:
        return self._kept.value.mainboard or self.host.name

    def _require_attachable(self, pci: PciDevices) -> None:
        self.driver.require_attachable(pci, self.host.attributes.get("libvirt.version", ""))

    def _nameplate(self) -> Nameplate:
        reboots = self._kept.value.domains.reboots
        return Nameplate(
            hardware=derive_uuid(self._mainboard, "hardware")[:8],
            boot=derive_uuid(self.host.name, f"boot/{reboots}"),
        )

    def refit(self, host: FleetHost) -> None:
        """Reboot with the hardware of `host`. The agent that runs next needs the new `gpus`."""
        self.reboot()
        self.host, self.driver.version = host, host.gpus.driver_version
        self.driver.reboot(cards=host.gpus.cards)
        self.gpus = self.gpus_on(self.sysfs, self.nvml)
        self.storage.refit(host.inventory.pools)
        self.hypervisor.refit(_capabilities(host))

    def wipe(self, *, volumes: bool = False, domains: bool = False, notes: bool = False) -> None:
        """Reboot with empty local pools, no definitions, or an empty state directory."""
        self.reboot()
        hardware = self._kept.value
        if volumes:
            hardware.files.volumes.clear()
        if domains:
            hardware.domains.own.clear()
        if notes:
            hardware.notebook = None
            hardware.files.guests.clear()
            hardware.files.seeds.clear()
            hardware.files.seed_facts.clear()
        self._kept.save()

    def inspect(self) -> Inspection:
        attached = self.hypervisor.attached_pci()
        whole = (card for card in self.driver.cards.values() if card.id in attached)
        cards, state = self.driver.cards, self.driver.state
        starts = {(id, each.id): each.start for id, made in state.made.items() for each in made}
        return Inspection(
            tuple(SeenDomain(name, state) for name, state in self.hypervisor.inspect()),
            (
                *(
                    SeenVgpu(v.card, v.profile, starts.get((v.card, v.partition or 0), v.start))
                    for v in self.sysfs.inspect()
                ),
                *(SeenVgpu(card.id, card.model.name) for card in whole),
            ),
            tuple(
                SeenPartition(id, cards[id].types[each.type_id].name, each.start)
                for id, made in sorted(state.made.items())
                for each in made
            ),
        )


def clone_of(host: FleetHost) -> FleetHost:
    """The machine has another name, but its agent's file is the same."""
    return replace(host, name=HostName(f"{host.name}-clone"))


def with_clones(host: FleetHost, folder: Path | None) -> Iterator[FleetHost]:
    """The host, and the clones of it that were kept in the folder."""
    yield host
    if (file := _file_of(clone_of(host), folder)) and file.exists():
        yield from with_clones(clone_of(host), folder)


def _file_of(host: FleetHost, folder: Path | None) -> Path | None:
    return folder / f"{host.name}.json" if folder else None


class _InertGpus(Gpus):
    """Looks once, and once for all hosts that are alike. Reading thousands of cards that nothing
    uses would take the CPU from the scheduling that inert hosts are there to measure."""

    _seen: ClassVar[dict[bytes, Discovery]] = {}

    def __init__(self, sim: SimMachine) -> None:
        super().__init__(sim.sysfs, sim.host.gpus.settings, sim.driver.run_tool, sim.nvml)
        self._real = sim.gpus_on(sim.sysfs, sim.nvml)
        self._hardware = sim.host.gpus, sim.driver.state
        self._libvirt = ""
        self._found: Discovery | None = None

    def note_libvirt(self, version: str) -> None:
        self._libvirt = version
        self._real.note_libvirt(version)

    def list_cards(self) -> Listing:
        return Listing()

    def sum_up(
        self, listing: Listing, looks: Mapping[CardId, Look], memory: GpuMemory
    ) -> Discovery:
        if self._found is None or self._found.to_set_up:
            alike = json.encode((self._hardware, self._libvirt, memory))
            self._found = self._seen.get(alike) or self._real.discover(memory)
            if not self._found.to_set_up:
                self._seen[alike] = self._found
        return self._found

    def remove(self, device: Device, memory: GpuMemory, domains: Collection[Domain]) -> None:
        self._found = None
        super().remove(device, memory, domains)


class _Notebook:
    def __init__(self, kept: Kept[_Hardware]) -> None:
        self._kept = kept

    async def read(self) -> bytes | None:
        return self._kept.value.notebook

    async def write(self, data: bytes) -> None:
        self._kept.value.notebook = data
        self._kept.save()


def _capabilities(host: FleetHost) -> Capabilities:
    inventory = host.inventory
    return Capabilities(
        cpus=inventory.cpus.total,
        memory_mib=inventory.memory_mib.total,
        machines=inventory.machines,
        features=inventory.features,
        networks=inventory.networks,
        attributes=host.attributes,
        boot_id=derive_uuid(host.name, "boot"),
        address="" if host.name == host.settings.name else host.name,
    )
