"""The `Storage` port of a real host."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from moorage.agent.domains import NO_FACTS, DiskSource, GuestFiles, SeedFacts
from moorage.agent.errors import HostError, PoolUnreachable, VolumeMissing
from moorage.agent.storage import threads
from moorage.agent.storage.arrivals import Arrival
from moorage.agent.storage.copying import Advance, Copier, describe
from moorage.agent.storage.disks import Base
from moorage.agent.storage.files import remove_tree
from moorage.agent.storage.folders import PoolFolder
from moorage.agent.storage.guests import GuestFolders, pack_folder
from moorage.agent.storage.images.copies import ImageCache, link_base
from moorage.agent.storage.limits import TimeLimits
from moorage.agent.storage.plugins.calls import Plugin
from moorage.agent.storage.plugins.volumes import PluginVolumes
from moorage.agent.storage.probing import PoolProber
from moorage.agent.storage.settings import PoolSettings, require_consistent
from moorage.agent.storage.volumes import DirectoryVolumes, Located, PoolVolumes
from moorage.domain.errors import quoted
from moorage.domain.guests.transfers import PackedVolume, TransferManifest
from moorage.domain.ids import HostName, InstanceId, PoolId, VolumeId
from moorage.domain.sizes import show_mib
from moorage.domain.storage.images import Image
from moorage.domain.storage.volumes import Pool, Stored, is_shared
from moorage.messages.reports import CloudInit, DesiredVolume

T = TypeVar("T")

_ID = re.compile(r"[0-9A-Za-z][0-9A-Za-z-]{0,63}")
_DEFAULT_LIMITS = TimeLimits()


class HostStorage:
    def __init__(
        self,
        host: HostName,
        node_pool: str,
        pools: Sequence[PoolSettings],
        state_dir: Path,
        plugin_dir: Path | None,
        *,
        image_folders: Sequence[Path] = (),
        limits: TimeLimits = _DEFAULT_LIMITS,
    ) -> None:
        require_consistent(pools, plugin_dir)
        state_dir, plugin_dir = state_dir.absolute(), plugin_dir and plugin_dir.absolute()
        folders = [PoolFolder(host, settings, state_dir) for settings in pools]
        self.host = host
        self._locks = threads.Locks()
        self._images = ImageCache(host, folders, state_dir, image_folders)
        self.guests = GuestFolders(state_dir)
        self._prober = PoolProber(folders, plugin_dir, limits)
        self._pools: dict[PoolFolder, PoolVolumes] = {}
        for folder in folders:
            settings, fetch_base = folder.settings, partial(self._fetch_base, folder)
            if plugin_dir is None or settings.plugin is None:
                self._pools[folder] = DirectoryVolumes(folder, fetch_base)
                continue
            plugin = Plugin(
                program=plugin_dir / settings.plugin,
                volumes_dir=folder.volumes,
                host=host,
                node_pool=node_pool,
                limit_s=limits.plugin_s,
            )
            notes = state_dir / "plugin-volumes" / settings.name
            self._pools[folder] = PluginVolumes(plugin, settings.format, notes, fetch_base)

    async def probe(self) -> tuple[tuple[Pool, ...], dict[str, str]]:
        return await self._prober.probe()

    async def create(self, volume: DesiredVolume) -> Stored:
        return await self.on_volume(volume, lambda pool: pool.create(volume))

    async def grow(self, volume: DesiredVolume, *, in_use: bool) -> Stored:
        return await self.on_volume(volume, lambda pool: pool.grow(volume, in_use))

    async def delete(self, volume: DesiredVolume) -> None:
        def delete(pool: PoolVolumes) -> None:
            remove_tree(self.guests.room_beside(volume.id, None))
            pool.delete(volume)

        await self.on_volume(volume, delete)

    async def open(self, volume: DesiredVolume) -> DiskSource:
        return await self.on_volume(volume, lambda pool: pool.find(volume).source)

    async def fetch_medium(self, image: Image) -> str:
        def fetch() -> str:
            # In a shared pool, another host could prune it while a guest reads it.
            usable = (pool for pool in self._pools if pool.usable)
            if (pool := min(usable, key=lambda each: each.settings.shared, default=None)) is None:
                raise HostError(f"no pool can keep the image {image.name}")
            with self._holding("medium", image.disk_sha256):
                pool.reach()
                return str(self._images.ensure(image, pool))

        return await threads.run(fetch)

    async def ensure_guest_files(
        self,
        id: InstanceId,
        name: str,
        disks: tuple[DesiredVolume, ...],
        boot: DesiredVolume | None,
        cloud_init: CloudInit | None,
        *,
        facts: SeedFacts = NO_FACTS,
        must_exist: bool = False,
    ) -> GuestFiles:
        def others() -> Iterator[Path]:
            for disk in disks:
                with suppress(VolumeMissing):
                    if not (boot and disk.id == boot.id) and (folder := self.locate(disk).folder):
                        yield folder

        def ensure() -> GuestFiles:
            home = self.locate(boot).folder if boot else None
            if boot:
                self.guests.take_successor(id, self.guests.room_beside(boot.id, home), home)
            elif disks:
                with suppress(VolumeMissing):
                    self.guests.take_successor(id, self.room_beside(disks[0]), None)
            folder = self.guests.ensure_folder(id, home, others(), must_exist=must_exist)
            seed = self.guests.ensure_seed(id, name, cloud_init, facts)
            return GuestFiles(str(folder), str(seed) if seed else None)

        return await self.on_guest(id, ensure)

    async def has_seed(self, id: InstanceId, seed_id: str = "") -> bool:
        return await self.on_guest(id, lambda: self.guests.has_seed(id, seed_id))

    async def read_seed(self, id: InstanceId) -> CloudInit | None:
        return await self.on_guest(id, lambda: self.guests.read_seed(id))

    async def remove_guest_files(self, id: InstanceId, *, only_seed: bool = False) -> None:
        await self.on_guest(id, lambda: self.guests.remove_seed(id))
        if not only_seed:
            await self.on_guest(id, lambda: self.guests.remove_folder(id))

    async def pack(
        self,
        id: InstanceId,
        volumes: tuple[DesiredVolume, ...],
        files: GuestFiles | None,
        advance: Advance,
    ) -> TransferManifest:
        def pack_volume(volume: DesiredVolume) -> PackedVolume:
            with self._holding("volume", volume.id):
                disk = self.reach(volume.pool).offer(volume)
                base = describe(Path(disk.backing.path), advance) if disk.backing else None
                return PackedVolume(disk.format, describe(Path(disk.path), advance), base)

        def pack() -> TransferManifest:
            packed = {volume.id: pack_volume(volume) for volume in volumes}
            return TransferManifest(
                packed, pack_folder(Path(files.folder), advance) if files else None
            )

        return await self.on_guest(id, pack)

    async def unpack(
        self,
        id: InstanceId,
        manifest: TransferManifest,
        copies: tuple[DesiredVolume, ...],
        boot: VolumeId | None,
        copier: Copier,
    ) -> dict[VolumeId, Stored]:
        def receive(copy: DesiredVolume) -> Stored:
            if copy.id not in manifest.volumes:
                raise HostError(f"the other host did not pack the volume {copy.name}")
            with self._holding("volume", copy.id):
                folder = self.reach_folder(copy.pool)
                link = partial(link_base, folder, copier.advance)
                arrival = Arrival(copy, manifest.volumes[copy.id], copier, link)
                return self._pools[folder].receive(arrival)

        def unpack() -> dict[VolumeId, Stored]:
            stored = {copy.id: receive(copy) for copy in copies}
            if manifest.guest_files is not None:
                home = next((self.locate(copy).folder for copy in copies if copy.id == boot), None)
                self.guests.receive_folder(id, home, manifest.guest_files, copier)
            return stored

        return await self.on_guest(id, unpack)

    async def on_volume(self, volume: DesiredVolume, call: Callable[[PoolVolumes], T]) -> T:
        def work() -> T:
            with self._holding("volume", volume.id):
                return call(self.reach(volume.pool))

        return await threads.run(work)

    async def on_guest(self, id: InstanceId, call: Callable[[], T]) -> T:
        def work() -> T:
            with self._holding("instance", id):
                return call()

        return await threads.run(work)

    @contextmanager
    def _holding(self, kind: str, id: str) -> Iterator[None]:
        if not _ID.fullmatch(id):
            raise HostError(f"the {kind} id {quoted(id)} cannot be the name of a file")
        try:
            with self._locks.holding(f"{kind}/{id}"):
                yield
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise HostError(f"{place}{error.strerror or error}") from error

    def locate(self, volume: DesiredVolume) -> Located:
        with self._holding("volume", volume.id):
            return self.reach(volume.pool).find(volume)

    def room_beside(self, volume: DesiredVolume) -> Path:
        return self.guests.room_beside(volume.id, self.locate(volume).folder)

    def reach(self, id: PoolId) -> PoolVolumes:
        return self._pools[self.reach_folder(id)]

    def reach_folder(self, id: PoolId) -> PoolFolder:
        # Only a shared pool's marker tells its id. Other pools are left alone unless that is
        # unknown or has changed, since one of them may hang.
        candidates = [pool for pool in self._pools if pool.id == id]
        if not candidates and is_shared(id):
            candidates = [pool for pool in self._pools if pool.settings.shared]
        faults = []
        for pool in candidates:
            try:
                pool.reach()
            except (HostError, OSError) as error:
                faults.append(str(error))
                continue
            if pool.id == id:
                return pool
        cause = "; ".join(faults) or "no pool in its agent's settings has that id"
        raise PoolUnreachable(f"{self.host} cannot reach the pool {id}: {cause}")

    def _fetch_base(self, pool: PoolFolder, volume: DesiredVolume) -> Base | None:
        image = volume.image
        if image is None:
            return None
        if image.size_mib > volume.size_mib:
            raise HostError(
                f"the image {image.name} needs {show_mib(image.size_mib)}, "
                f"and the volume has only {show_mib(volume.size_mib)}"
            )
        return Base(self._images.ensure(image, pool), image.format)
