"""What every kind of pool does with its volumes, and the plain kind: a folder for each."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

from moorage.agent.domains import DiskSource
from moorage.agent.errors import HostError
from moorage.agent.storage.arrivals import Arrival
from moorage.agent.storage.disks import (
    Base,
    DiskMaker,
    backing_name,
    disk_mib,
    find_disk,
    grow_disk,
)
from moorage.agent.storage.files import draft_of, is_present, making, remove_tree
from moorage.agent.storage.folders import PoolFolder
from moorage.domain.storage.volumes import Stored
from moorage.messages.reports import DesiredVolume

FetchBase = Callable[[DesiredVolume], Base | None]
"""The pool's copy of the volume's image, if the volume has one."""


class Located(NamedTuple):
    source: DiskSource
    folder: Path | None
    """Has room for a guest's folder. A block device has none."""


class PoolVolumes(Protocol):
    """Every method blocks. The caller has reached the pool, and holds the volume's lock."""

    def create(self, volume: DesiredVolume) -> Stored: ...

    def grow(self, volume: DesiredVolume, in_use: bool) -> Stored: ...

    def delete(self, volume: DesiredVolume) -> None: ...

    def find(self, volume: DesiredVolume) -> Located: ...

    def offer(self, volume: DesiredVolume) -> DiskSource:
        """The disk, in a folder that libvirt can serve to another host."""

    def receive(self, arrival: Arrival) -> Stored:
        """Make the volume from another host's, in place of whatever there is of it here."""


class DirectoryVolumes:
    def __init__(self, pool: PoolFolder, fetch_base: FetchBase) -> None:
        self._parent = pool.volumes
        self._fetch_base = fetch_base
        self._maker = DiskMaker(pool.settings.format, overlays=True)

    def create(self, volume: DesiredVolume) -> Stored:
        folder = self._parent / volume.id
        if volume.status.stored is None and not is_present(folder):
            self._maker.make(folder, volume.size_mib, self._fetch_base(volume))
        source = self.find(volume).source
        return Stored(source.format, disk_mib(source))

    def grow(self, volume: DesiredVolume, in_use: bool) -> Stored:
        source = self.find(volume).source
        if not in_use:
            grow_disk(source, volume.size_mib)
        return Stored(source.format, max(disk_mib(source), volume.size_mib))

    def delete(self, volume: DesiredVolume) -> None:
        folder = self._parent / volume.id
        remove_tree(draft_of(folder))
        remove_tree(folder)

    def find(self, volume: DesiredVolume) -> Located:
        folder = self._parent / volume.id
        source = find_disk(folder, volume.name)
        # One that came from a plugin's pool has an image, but is no overlay.
        alone = source.format == "qcow2" and source.backing is None
        if volume.image and alone and backing_name(Path(source.path)):
            raise HostError(
                f"the base of the volume {volume.name} is missing; copy the image "
                f"{volume.image.name} to {folder}/base.{volume.image.format}"
            )
        return Located(source, folder)

    def offer(self, volume: DesiredVolume) -> DiskSource:
        return self.find(volume).source

    def receive(self, arrival: Arrival) -> Stored:
        self.delete(arrival.volume)
        with making(self._parent / arrival.volume.id) as draft:
            arrival.into(draft)
        return self.create(arrival.volume)
