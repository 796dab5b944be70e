"""Volumes that a plugin makes: a block device is the disk, and a directory gets a disk file.

A plugin's `create` also brings a volume back after a reboot, and would as gladly make an empty one
in place of one that was lost. In a directory, the missing disk file gives that away. A device
gets a stamp if it starts out blank, so one that went away and comes back blank is another device.
"""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.agent.domains import DiskSource
from moorage.agent.errors import HostError, VolumeMissing
from moorage.agent.storage.arrivals import Arrival
from moorage.agent.storage.copying import data_blocks
from moorage.agent.storage.disks import (
    DISK_NAMES,
    DiskMaker,
    convert,
    disk_mib,
    find_disk,
    grow_disk,
)
from moorage.agent.storage.files import (
    PRIVATE_FILE,
    draft_of,
    drafting,
    ensure_folder,
    is_blank,
    is_present,
    let_pass,
    making,
    remove_tree,
    replacing,
)
from moorage.agent.storage.plugins.calls import Plugin
from moorage.agent.storage.volumes import FetchBase, Located
from moorage.domain.sizes import MIB, show_mib
from moorage.domain.storage.images import DiskFormat
from moorage.domain.storage.volumes import Stored
from moorage.messages.reports import DesiredVolume
from moorage.runtime.syncing import sync

# Past any partition table and before the first partition, where no tool looks for a signature.
_STAMP_AT = MIB - 512
_STAMP = b"moorage volume\n"


class _Note(Struct, frozen=True, omit_defaults=True):
    """What the host remembers of a volume. It can be ahead of the ledger."""

    path: str
    """What the plugin last answered. A device's may change at a reboot."""
    size_mib: int = 0
    """The most that the plugin has provided, or 0 while the volume is not finished."""
    doubted: bool = False
    """The device went away, and the one that came back has not been seen to hold anything."""


class PluginVolumes:
    def __init__(
        self, plugin: Plugin, format: DiskFormat, notes: Path, fetch_base: FetchBase
    ) -> None:
        self._plugin = plugin
        self._notes = notes
        self._fetch_base = fetch_base
        self._maker = DiskMaker(format, overlays=False)

    def create(self, volume: DesiredVolume) -> Stored:
        note = self._recall(volume)
        if note is None or not note.size_mib:
            self._make(volume)
            found, note = self._look(volume, self._finished(volume))
        else:
            found, note = self._restore(volume, note.size_mib)
        size_mib = disk_mib(found.source) if found.folder else note.size_mib
        return Stored(found.source.format, size_mib, note.path)

    def grow(self, volume: DesiredVolume, in_use: bool) -> Stored:
        found, note = self._restore(volume, volume.size_mib)
        if found.folder and not in_use:
            grow_disk(found.source, note.size_mib)
        return Stored(found.source.format, note.size_mib, note.path)

    def find(self, volume: DesiredVolume) -> Located:
        return self._restore(volume, 0)[0]

    def offer(self, volume: DesiredVolume) -> DiskSource:
        source = self.find(volume).source
        if not source.block:
            return source
        # libvirt opens everything in a folder that it serves, which must never be /dev.
        with making(self._cleared_offer(volume)) as draft:
            (draft / DISK_NAMES["raw"]).symlink_to(source.path)
        return replace(source, path=str(self._notes / volume.id / DISK_NAMES["raw"]))

    def receive(self, arrival: Arrival) -> Stored:
        volume, packed = arrival.volume, arrival.packed
        # A device may be larger than was asked for, and its guest has had the use of it all.
        held_mib = -(-packed.disk.size_bytes // MIB) if packed.format == "raw" else 0
        wanted_mib = max(volume.size_mib, held_mib)
        path, size_mib = self._plugin.create(volume, wanted_mib)
        self._remember(volume, _Note(str(path)))
        self._require_usable(path, size_mib, wanted_mib)
        if path.is_block_device():
            self._receive_on_device(arrival, path)
        else:
            self._receive_in_folder(arrival, _folder_in(path, volume))
        found, note = self._look(volume, _Note(str(path), wanted_mib))
        size_mib = disk_mib(found.source) if found.folder else note.size_mib
        return Stored(found.source.format, size_mib, note.path)

    def delete(self, volume: DesiredVolume) -> None:
        self._cleared_offer(volume)
        remove_tree(draft_of(self._staging(volume)))
        # After junk or a timeout there is no path. An empty one would be a hazard in a script's
        # `rm -rf "$DHV_CREATED_PATH"/`, so the plugin gets the one that most plugins choose.
        path = self._current_path(volume) or self._plugin.volumes_dir / volume.id
        if path.is_dir():
            remove_tree(draft_of(_folder_in(path, volume)))
            remove_tree(_folder_in(path, volume))
        self._plugin.delete(volume, path)
        self._note_path(volume).unlink(missing_ok=True)

    def _receive_on_device(self, arrival: Arrival, device: Path) -> None:
        advance = arrival.copier.advance
        if arrival.packed.format == "raw":
            arrival.copier.to_device(arrival.packed.disk, device)
        else:
            with drafting(self._staging(arrival.volume)) as staging:
                convert(arrival.into(staging), device, "raw", "-n", advance=advance)
            sync(device)
        # Among a guest's data, even zeros are data.
        if not any(data_blocks(device, _device_mib(device) * MIB, advance)):
            _stamp_if_blank(device)

    def _receive_in_folder(self, arrival: Arrival, folder: Path) -> None:
        remove_tree(folder)
        with making(folder) as draft:
            if arrival.packed.base is None:
                arrival.into(draft)
                return
            # The plugin's directory may have no room for a base, and can hold no link to one.
            disk = draft / DISK_NAMES["qcow2"]
            with drafting(self._staging(arrival.volume)) as staging:
                convert(arrival.into(staging), disk, "qcow2", advance=arrival.copier.advance)
            disk.chmod(PRIVATE_FILE)

    def _staging(self, volume: DesiredVolume) -> Path:
        return self._plugin.volumes_dir / f"arriving-{volume.id}"

    def _cleared_offer(self, volume: DesiredVolume) -> Path:
        folder = self._notes / volume.id
        remove_tree(draft_of(folder))
        remove_tree(folder)
        return folder

    def _current_path(self, volume: DesiredVolume) -> Path | None:
        note = self._recall(volume)
        if note is None:
            return None
        if volume.id in note.path:
            return Path(note.path)
        # Since a reboot, /dev/loop3 may be another volume's.
        with suppress(HostError):
            return self._plugin.create(volume, note.size_mib or volume.size_mib)[0]
        others = (_read_note(path) for path in self._notes.glob("*.json") if path.stem != volume.id)
        taken = any(other and other.path == note.path for other in others)
        return None if taken else Path(note.path)

    def _make(self, volume: DesiredVolume) -> None:
        base = self._fetch_base(volume)
        path, size_mib = self._plugin.create(volume, volume.size_mib)
        self._remember(volume, _Note(str(path)))
        self._require_usable(path, size_mib, volume.size_mib)
        if path.is_block_device():
            if base is not None:
                self._maker.fill_device(path, base)
            _stamp_if_blank(path)
        elif not is_present(folder := _folder_in(path, volume)):
            self._maker.make(folder, volume.size_mib, base)
        self._remember(volume, _Note(str(path), volume.size_mib))

    def _restore(self, volume: DesiredVolume, at_least_mib: int) -> tuple[Located, _Note]:
        note = self._finished(volume)
        if _is_away(Path(note.path)):
            # Noted first, since after the plugin's call nothing shows that it was ever away.
            note = self._remember(volume, replace(note, doubted=True))
        # Never less than before: a plugin may cut a volume down to the size that it is given.
        wanted_mib = max(note.size_mib, at_least_mib)
        path, size_mib = self._plugin.create(volume, wanted_mib)
        if str(path) != note.path:
            note = self._remember(volume, replace(note, path=str(path), doubted=True))
        self._require_usable(path, size_mib, wanted_mib)
        return self._look(volume, replace(note, size_mib=wanted_mib))

    def _look(self, volume: DesiredVolume, note: _Note) -> tuple[Located, _Note]:
        path = Path(note.path)
        if not path.is_block_device():
            let_pass(path)
            folder = _folder_in(path, volume)
            found = Located(find_disk(folder, volume.name), folder)
        elif note.doubted and _starts_blank(path):
            raise VolumeMissing(
                f"the volume {volume.name} is missing: the plugin {self._plugin.program.name} "
                f"answered with a blank {path}; restore it, or delete the volume. If its guest "
                "erased it on purpose, write anything to its first MiB"
            )
        else:
            found = Located(DiskSource(str(path), "raw", block=True), None)
        return found, self._remember(volume, replace(note, doubted=False))

    def _require_usable(self, path: Path, size_mib: int | None, wanted_mib: int) -> None:
        plugin = f"the plugin {self._plugin.program.name}"
        if path.is_block_device():
            size_mib = _device_mib(path)
        elif not path.is_dir():
            raise HostError(f"{plugin} answered {path}, which is no block device or directory")
        if size_mib is not None and size_mib < wanted_mib:
            raise HostError(
                f"{plugin} provided {show_mib(size_mib)} of the {show_mib(wanted_mib)} asked for"
            )

    def _finished(self, volume: DesiredVolume) -> _Note:
        note = self._recall(volume)
        if note is None or not note.size_mib:
            raise VolumeMissing(
                f"the volume {volume.name} is missing: this host has not created it"
            )
        return note

    def _recall(self, volume: DesiredVolume) -> _Note | None:
        if note := _read_note(self._note_path(volume)):
            return note
        stored = volume.status.stored
        return _Note(stored.plugin_path, stored.size_mib) if stored and stored.plugin_path else None

    def _remember(self, volume: DesiredVolume, note: _Note) -> _Note:
        if note != _read_note(self._note_path(volume)):
            ensure_folder(self._notes, parents=True)
            with replacing(self._note_path(volume)) as file:
                file.write(msgspec.json.encode(note))
        return note

    def _note_path(self, volume: DesiredVolume) -> Path:
        return self._notes / f"{volume.id}.json"


def _read_note(path: Path) -> _Note | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Note)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise HostError(f"{path} is damaged; remove it") from error


def _folder_in(directory: Path, volume: DesiredVolume) -> Path:
    return directory / f"moorage-{volume.id}"


def _is_away(path: Path) -> bool:
    try:
        # A loop or nbd device that nothing is attached to keeps its name, and has no size.
        return not path.is_dir() and not _device_mib(path)
    except OSError:
        return True


def _device_mib(device: Path) -> int:
    return disk_mib(DiskSource(str(device), "raw", block=True))


def _starts_blank(device: Path) -> bool:
    with device.open("rb") as file:
        return is_blank(file.read(MIB))


def _stamp_if_blank(device: Path) -> None:
    if _starts_blank(device):
        with device.open("r+b") as file:
            os.pwrite(file.fileno(), _STAMP, _STAMP_AT)
            os.fsync(file.fileno())
