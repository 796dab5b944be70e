"""Moves between real hosts. All that passes between two goes over one's connection to the other's
libvirt: the target pulls a stopped guest's files, and the source pushes a running guest."""

import asyncio
import contextlib
from collections.abc import Callable

from moorage.agent.domains import DomainSpec, GuestFiles
from moorage.agent.errors import HostError, NotNow
from moorage.agent.hypervisor import downloads, migration
from moorage.agent.hypervisor.addresses import is_socket, require_address
from moorage.agent.hypervisor.connection import visiting
from moorage.agent.hypervisor.driver import LibvirtHypervisor
from moorage.agent.hypervisor.lanes import Lanes
from moorage.agent.ports import Pulse
from moorage.agent.storage.copying import Copier
from moorage.agent.storage.pools import HostStorage
from moorage.agent.transfers.progress import UNWANTED, pulsing
from moorage.domain.errors import Invalid
from moorage.domain.guests.transfers import FileDigest, TargetPaths, TransferManifest
from moorage.domain.ids import InstanceId, VolumeId
from moorage.domain.storage.volumes import Stored
from moorage.messages.reports import DesiredVolume

_PROBE_S = 20.0
_SILENCE_S = 120.0
# Auto-converge has slowed a guest as far as it can after about half as many.
_MAX_PASSES = 40


class LibvirtTransfers:
    def __init__(
        self, hypervisor: LibvirtHypervisor, storage: HostStorage, *, pulse_s: float = 1.0
    ) -> None:
        self._hypervisor = hypervisor
        self._storage = storage
        self._pulse_s = pulse_s
        self._probes = Lanes()

    async def probe(self, address: str) -> None:
        require_peer(self._hypervisor, address)
        try:
            await self._probes.ask(
                address,
                lambda: visiting(address, lambda connection: connection.getLibVersion()),
                limit_s=_PROBE_S,
            )
        except NotNow as error:
            raise HostError(f"{address} gave no answer in {_PROBE_S:g} s") from error

    async def pack(
        self,
        id: InstanceId,
        volumes: tuple[DesiredVolume, ...],
        files: GuestFiles | None,
        pulse: Pulse,
    ) -> TransferManifest:
        return await pulsing(
            lambda advance: self._storage.pack(id, volumes, files, advance), pulse, self._pulse_s
        )

    async def fetch(
        self,
        id: InstanceId,
        address: str,
        manifest: TransferManifest,
        copies: tuple[DesiredVolume, ...],
        boot: VolumeId | None,
        pulse: Pulse,
    ) -> dict[VolumeId, Stored]:
        def download(file: FileDigest, write: Callable[[int, bytes], None]) -> None:
            visiting(address, lambda source: downloads.download(source, id, file, write))

        require_peer(self._hypervisor, address)
        return await pulsing(
            lambda advance: self._storage.unpack(
                id, manifest, copies, boot, Copier(download, advance)
            ),
            pulse,
            self._pulse_s,
        )

    async def target_paths(self, spec: DomainSpec) -> TargetPaths:
        return await self._hypervisor.target_paths(spec)

    async def migrate(self, id: InstanceId, address: str, paths: TargetPaths, pulse: Pulse) -> None:
        """If this is cancelled the migration goes on, as it would if the agent were killed."""
        # libvirt's own complaint would not always say that the fault is at the other end.
        await self.probe(address)
        sending = asyncio.create_task(self._hypervisor.send(id, address, paths))
        try:
            reason = await self._follow(id, sending, pulse)
            while not sending.done():
                with contextlib.suppress(HostError, NotNow):
                    await self._hypervisor.abort_sending(id)
                await asyncio.wait([sending], timeout=self._pulse_s)
            if reason and isinstance(error := sending.exception(), HostError):
                raise HostError(reason) from error
            sending.result()
        finally:
            sending.cancel()

    async def is_migrating(self, id: InstanceId) -> bool:
        return await self._hypervisor.is_migrating(id)

    async def abort(self, id: InstanceId) -> None:
        await self._hypervisor.abort_sending(id)

    async def _follow(self, id: InstanceId, sending: asyncio.Task[None], pulse: Pulse) -> str:
        """Until the migration ends, or there is a reason to end it."""
        now = asyncio.get_running_loop().time
        sent, advanced_at = migration.Sent(), now()
        while not (await asyncio.wait([sending], timeout=self._pulse_s))[0]:
            before = sent
            with contextlib.suppress(HostError, NotNow):
                sent = await self._hypervisor.sent(id)
            if sent.bytes > before.bytes:
                advanced_at = now()
                if not pulse():
                    return UNWANTED
                if sent.bytes > _MAX_PASSES * sent.memory_bytes:
                    return "the guest changes its memory faster than that can be sent; move it cold"
            elif now() - advanced_at > _SILENCE_S:
                return f"the other host took nothing for {_SILENCE_S:g} s"
        return ""


def require_peer(own: LibvirtHypervisor, address: str) -> None:
    try:
        require_address(address, "the other host's libvirt.address")
    except Invalid as error:
        raise HostError(error.message) from error
    if is_socket(address) and not is_socket(own.address):
        raise HostError(f"the other host's libvirt.address is {address}, which is this machine")
