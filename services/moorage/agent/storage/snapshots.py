"""A snapshot's folder in a pool. Everything here blocks.

disk.qcow2, disk-1.qcow2, ...   the disks, each whole and with no base
firmware.json                   the guest's UEFI variables and TPM state, if it had any
crash-consistent                an empty mark
"""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from moorage.agent.domains import DiskSource
from moorage.agent.errors import GuestFilesMissing, HostError
from moorage.agent.storage.arrivals import Arrival
from moorage.agent.storage.copying import Copier, data_blocks
from moorage.agent.storage.disks import DISK_NAMES, Base, convert, disk_mib
from moorage.agent.storage.files import (
    PASSABLE_FOLDER,
    PRIVATE_FILE,
    create_private,
    draft_of,
    is_present,
    publish,
    remove_tree,
)
from moorage.agent.storage.guests import portable_files
from moorage.agent.storage.images.copies import keep_copy, link_base
from moorage.agent.storage.pools import HostStorage
from moorage.domain.guests.transfers import FileDigest, PackedVolume
from moorage.domain.sizes import MIB
from moorage.domain.storage.snapshots import Snapshot
from moorage.domain.storage.volumes import Contents, SavedFile, Stored
from moorage.messages.reports import DesiredOrigin, DesiredVolume

Write = Callable[[int, bytes], None]
Download = Callable[[DesiredOrigin, FileDigest, Write], None]
"""Reads a file of a snapshot from the origin's peer."""
Copied = Callable[[int], None]
"""An `Advance` that is told how many bytes have been copied."""

_FIRMWARE, _MARK = "firmware.json", "crash-consistent"
_MOST_FIRMWARE_BYTES = 32 * MIB


class SnapshotFolder:
    """The caller holds the lock of the snapshot's volume."""

    def __init__(self, storage: HostStorage, volume: DesiredVolume) -> None:
        if volume.snapshot is None:
            raise HostError(f"{volume.name} is no snapshot")
        self.snapshot: Snapshot = volume.snapshot
        self._storage = storage
        self._volume = volume
        self._folder = storage.reach_folder(volume.pool).volumes / volume.id
        self._draft = draft_of(self._folder)

    def find(self) -> Stored | None:
        folder = self._folder
        if not is_present(folder):
            return None
        disks = _disks_in(folder, len(self.snapshot.disks))
        contents = Contents(
            folder=str(folder),
            disks=tuple(
                SavedFile(each.stat().st_size, disk_mib(DiskSource(str(each), "qcow2")))
                for each in disks
            ),
            firmware_bytes=(folder / _FIRMWARE).stat().st_size
            if is_present(folder / _FIRMWARE)
            else 0,
            is_crash_consistent=is_present(folder / _MARK),
            sha256=_sha256(disks[0]) if self.snapshot.is_image else "",
        )
        return Stored("qcow2", self._volume.size_mib, contents=contents)

    def begin(self) -> list[Path]:
        """Save the guest's files in an empty draft, and return where its disks are to go."""
        remove_tree(self._draft)
        self._draft.mkdir(PASSABLE_FOLDER)
        self._draft.chmod(PASSABLE_FOLDER)
        if not self.snapshot.is_image and (folder := self._guests_folder()):
            files = {name: path.read_bytes() for name, path in portable_files(folder).items()}
            with create_private(self._draft / _FIRMWARE) as file:
                file.write(msgspec.json.encode(files))
        return _disks_in(self._draft, len(self.snapshot.disks))

    def copy_disks(self, copied: Copied) -> None:
        def advance() -> None:
            copied(sum(each.stat().st_blocks * 512 for each in targets if is_present(each)))

        targets = self.begin()
        for volume, target in zip(self._volume.sources, targets, strict=True):
            source = self._storage.locate(volume).source
            create_private(target).close()
            convert(Base(Path(source.path), source.format), target, "qcow2", advance=advance)

    def finish(self, *, is_crash_consistent: bool) -> Stored:
        if is_crash_consistent:
            create_private(self._draft / _MARK).close()
        for disk in _disks_in(self._draft, len(self.snapshot.disks)):
            disk.chmod(PRIVATE_FILE)
        publish(self._draft, self._folder)
        stored = self.find()
        assert stored
        return stored

    def _guests_folder(self) -> Path | None:
        guests, id = self._storage.guests, self.snapshot.instance
        pairs = sorted(
            zip(self.snapshot.disks, self._volume.sources, strict=True), key=lambda p: not p[0].boot
        )
        rooms = [self._storage.room_beside(volume) for _, volume in pairs]
        folder = guests.find_successor(id, rooms[0]) or guests.find_folder(id, rooms)
        if folder is None and self.snapshot.has_tpm_state:
            raise GuestFilesMissing(str(rooms[0]))
        return folder


class SnapshotReader:
    """For a volume that is made from a snapshot, whose lock the caller holds."""

    def __init__(
        self, storage: HostStorage, volume: DesiredVolume, download: Download, copied: Copied
    ) -> None:
        if (origin := volume.origin) is None or origin.index >= len(origin.contents.disks):
            raise HostError("its snapshot is gone")
        self._storage = storage
        self._volume = volume
        self._origin = origin
        self._download = download
        self._at = 0
        self._copier = Copier(self._read, lambda: copied(self._at))

    def restore(self) -> Stored:
        folder = self._storage.reach_folder(self._volume.pool)
        link = partial(link_base, folder, self._copier.advance)
        arrival = Arrival(self._volume, PackedVolume("qcow2", self._disk()), self._copier, link)
        return self._storage.reach(self._volume.pool).receive(arrival)

    def fetch_image(self) -> None:
        if image := self._volume.image:
            pool, fetch = (
                self._storage.reach_folder(self._volume.pool),
                partial(self._copier.to_file, self._disk()),
            )
            keep_copy(pool, self._copier.advance, image, self._storage.host, fetch)

    def guest_files(self) -> dict[str, bytes]:
        size = self._origin.contents.firmware_bytes
        if size > _MOST_FIRMWARE_BYTES:
            raise HostError(f"the snapshot's {_FIRMWARE} is too large to be a guest's")
        pieces: list[bytes] = []
        if size:
            self._read(
                self._file(self._folder() / _FIRMWARE, size), lambda _, piece: pieces.append(piece)
            )
        try:
            return msgspec.json.decode(b"".join(pieces) or b"{}", type=dict[str, bytes])
        except msgspec.DecodeError as error:
            raise HostError(f"the snapshot's {_FIRMWARE} is damaged") from error

    def _disk(self) -> FileDigest:
        index = self._origin.index
        path = _disks_in(self._folder(), index + 1)[index]
        return self._file(path, self._origin.contents.disks[index].file_bytes)

    def _file(self, path: Path, size_bytes: int) -> FileDigest:
        if not self._origin.peer and path.stat().st_size != size_bytes:
            raise HostError(f"{path} is not the size that it was")
        return FileDigest(str(path), size_bytes, sha256="")

    def _folder(self) -> Path:
        origin = self._origin
        if origin.peer:
            return Path(origin.contents.folder)
        return self._storage.reach_folder(origin.pool).volumes / origin.snapshot

    def _read(self, file: FileDigest, write: Write) -> None:
        def counting(at: int, piece: bytes) -> None:
            self._at = at + len(piece)
            write(at, piece)

        if self._origin.peer:
            self._download(self._origin, file, counting)
            return
        for at, block in data_blocks(Path(file.path), file.size_bytes, self._copier.advance):
            counting(at, block)


def _disks_in(folder: Path, count: int) -> list[Path]:
    """The first has the name of any volume's disk, so a snapshot is looked for like one."""
    return [folder / (f"disk-{n}.qcow2" if n else DISK_NAMES["qcow2"]) for n in range(count)]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
