"""Moves between simulated machines of one process."""

import asyncio
from collections.abc import Mapping

from moorage.agent.domains import DomainSpec, GuestFiles
from moorage.agent.errors import HostError
from moorage.agent.ports import Pulse
from moorage.domain.guests.transfers import TargetPaths, TransferManifest
from moorage.domain.ids import InstanceId, VolumeId
from moorage.domain.storage.volumes import Stored
from moorage.messages.reports import DesiredVolume
from moorage.simulation.hardware.hypervisor import SimHypervisor
from moorage.simulation.hardware.storage import SimStorage, SimVolume

_PULSE_S = 0.05


class SimTransfers:
    def __init__(
        self, hypervisor: SimHypervisor, storage: SimStorage, network: Mapping[str, "SimTransfers"]
    ) -> None:
        self.is_reachable = True
        self.takes_s = 0.1
        """How long a transfer from here takes. It may be changed while one is under way."""
        self.corrupts = False
        self._hypervisor = hypervisor
        self.storage = storage
        self._network = network
        self._packed: dict[InstanceId, tuple[list[SimVolume], str | None]] = {}
        self._expected: dict[InstanceId, DomainSpec] = {}
        self._aborted: set[InstanceId] = set()
        self._leaving: dict[InstanceId, asyncio.Task[str]] = {}

    async def probe(self, address: str) -> None:
        await asyncio.sleep(0)
        self.peer(address)

    async def pack(
        self,
        id: InstanceId,
        volumes: tuple[DesiredVolume, ...],
        files: GuestFiles | None,
        pulse: Pulse,
    ) -> TransferManifest:
        await asyncio.sleep(0)
        folder = self.storage.read_folder(id) if files else None
        self._packed[id] = [self.storage.read(volume) for volume in volumes], folder
        return TransferManifest()

    async def fetch(
        self,
        id: InstanceId,
        address: str,
        manifest: TransferManifest,
        copies: tuple[DesiredVolume, ...],
        boot: VolumeId | None,
        pulse: Pulse,
    ) -> dict[VolumeId, Stored]:
        for copy in copies:
            self.storage.write(copy, None)
        source = await self.transfer(address, pulse, pace=self.peer(address))
        if id not in source._packed or source.corrupts:
            raise HostError("the copy does not match the checksum of the original")
        volumes, folder = source._packed[id]
        originals = {volume.id: volume for volume in volumes}
        stored = {copy.id: self.storage.write(copy, originals[copy.id]) for copy in copies}
        if folder is not None and boot not in stored:
            self.storage.write_folder(id, folder)
        return stored

    async def target_paths(self, spec: DomainSpec) -> TargetPaths:
        await asyncio.sleep(0)
        self._expected[spec.id] = spec
        return TargetPaths()

    async def migrate(self, id: InstanceId, address: str, paths: TargetPaths, pulse: Pulse) -> None:
        # Like libvirtd, this carries on if the agent that asked for it dies.
        is_followed = True
        self._aborted.discard(id)

        def goes_on() -> bool:
            return id not in self._aborted and (not is_followed or pulse())

        job = self._leaving[id] = asyncio.create_task(self._migrate(id, address, goes_on))
        try:
            if problem := await asyncio.shield(job):
                raise HostError(problem)
        finally:
            is_followed = False

    async def abort(self, id: InstanceId) -> None:
        await asyncio.sleep(0)
        self._aborted.add(id)

    async def is_migrating(self, id: InstanceId) -> bool:
        await asyncio.sleep(0)
        return id in self._leaving and not self._leaving[id].done()

    def reboot(self) -> None:
        self._expected.clear()
        self._leaving.clear()

    async def _migrate(self, id: InstanceId, address: str, pulse: Pulse) -> str:
        try:
            with self._hypervisor.migrating(id) as hand_over:
                target = await self.transfer(address, pulse, pace=self)
                if id not in target._expected:
                    raise HostError("the other host does not expect it")
                hand_over(target._hypervisor, target._expected.pop(id))
        except HostError as error:
            return str(error)
        return ""

    async def transfer(
        self, address: str | None, pulse: Pulse, pace: "SimTransfers"
    ) -> "SimTransfers":
        took_s = 0.0
        while took_s < pace.takes_s:
            step_s = min(max(_PULSE_S, took_s / 4), 1)
            await asyncio.sleep(step_s)
            took_s += step_s
            self.peer(address)
            if not pulse():
                raise HostError("it was cancelled")
        return self.peer(address)

    def peer(self, address: str | None) -> "SimTransfers":
        """With no address, this host itself."""
        if address is None:
            return self
        peer = self._network.get(address)
        if peer is None or not (peer.is_reachable and self.is_reachable):
            raise HostError(f"cannot reach the libvirt at {address}")
        return peer
