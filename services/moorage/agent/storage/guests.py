"""What a guest keeps beside its disks: a folder for its firmware's state, and its seed."""

import re
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from moorage.agent.domains import SeedFacts
from moorage.agent.errors import GuestFilesMissing, HostError
from moorage.agent.storage.copying import Advance, Copier, describe
from moorage.agent.storage.files import (
    create_private,
    draft_of,
    ensure_folder,
    is_present,
    making,
    publish,
    remove_tree,
    replacing,
)
from moorage.agent.storage.programs import run_tool
from moorage.agent.storage.seeds import build_seed, read_seed, read_seed_id
from moorage.domain.errors import quoted
from moorage.domain.guests.transfers import FileDigest
from moorage.domain.ids import InstanceId, VolumeId
from moorage.messages.reports import CloudInit
from moorage.runtime.syncing import sync

_COPY_S = 120
_MAX_FILES = 32
_PART = r"\.?[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}"
_NAME = re.compile(rf"{_PART}(/{_PART}){{0,3}}")


class GuestFolders:
    """Every method blocks. The caller holds the instance's lock."""

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._on_host = state_dir / "guests"
        self._seeds = state_dir / "seeds"

    def ensure_folder(
        self, id: InstanceId, home: Path | None, others: Iterable[Path], *, must_exist: bool
    ) -> Path:
        """Have the guest's folder in `home`, or on the host, wherever it has been until now.

        `others` are consulted only if it is not there yet, since finding them can be slow.
        """
        folder = _folder_in(home or self._ensure(self._on_host), id)
        if is_present(folder):
            ensure_folder(folder)
            return folder
        places = [_folder_in(place, id) for place in (*others, self._on_host)]
        # One that is leaving counts only if its move was cut short, and so there is no other.
        for source in (*places, *map(_leaving, (folder, *places))):
            if is_present(source):
                _move(source, folder)
                break
        else:
            if must_exist:
                raise GuestFilesMissing(str(folder))
        ensure_folder(folder)
        return folder

    def find_folder(self, id: InstanceId, places: Iterable[Path]) -> Path | None:
        """In the first of the places that has it, or on the host. Nothing is moved."""
        folders = (_folder_in(place, id) for place in (*places, self._on_host))
        return next(filter(is_present, folders), None)

    def room_beside(self, volume: VolumeId, folder: Path | None) -> Path:
        """Where things lie that come with a volume. For a block device that is on the host."""
        return folder or self._on_host / f"with-{volume}"

    def put_successor(self, id: InstanceId, room: Path, files: Mapping[str, bytes]) -> None:
        _require_portable(files)
        ensure_folder(room, parents=True)
        remove_tree(successor := _successor_in(room, id))
        with making(successor) as draft:
            for name, data in files.items():
                ensure_folder((draft / name).parent, parents=True)
                with create_private(draft / name) as file:
                    file.write(data)

    def take_successor(self, id: InstanceId, room: Path, home: Path | None) -> None:
        """If one has come with a new disk, it takes the place of the guest's folder."""
        if source := self.find_successor(id, room):
            self.remove_folder(id)
            remove_tree(folder := _folder_in(home or self._ensure(self._on_host), id))
            _move(source, folder)

    def find_successor(self, id: InstanceId, room: Path) -> Path | None:
        successor = _successor_in(room, id)
        return next(filter(is_present, (successor, _leaving(successor))), None)

    def receive_folder(
        self, id: InstanceId, home: Path | None, files: Mapping[str, FileDigest], copier: Copier
    ) -> None:
        """Copy the guest's folder into `home`, or onto the host, in place of any that was here."""
        _require_portable(files)
        self.remove_folder(id)
        with making(_folder_in(home or self._ensure(self._on_host), id)) as draft:
            for name, source in files.items():
                ensure_folder((draft / name).parent, parents=True)
                copier.to_file(source, draft / name)

    def ensure_seed(
        self, id: InstanceId, name: str, cloud_init: CloudInit | None, facts: SeedFacts
    ) -> Path | None:
        seed = self._seed_path(id)
        if cloud_init is not None and not self.has_seed(id, facts.id):
            self._ensure(self._seeds)
            with replacing(seed) as file:
                file.write(build_seed(id, name, cloud_init, facts))
        return seed if is_present(seed) else None

    def has_seed(self, id: InstanceId, seed_id: str = "") -> bool:
        seed = self._seed_path(id)
        return is_present(seed) and (not seed_id or read_seed_id(seed) == seed_id)

    def read_seed(self, id: InstanceId) -> CloudInit | None:
        return read_seed(self._seed_path(id)) if self.has_seed(id) else None

    def remove_seed(self, id: InstanceId) -> None:
        for file in (self._seed_path(id), draft_of(self._seed_path(id))):
            file.unlink(missing_ok=True)

    def remove_folder(self, id: InstanceId) -> None:
        folder = _folder_in(self._on_host, id)
        for tree in (folder, draft_of(folder), _leaving(folder)):
            remove_tree(tree)

    def _ensure(self, folder: Path) -> Path:
        ensure_folder(self._state_dir, parents=True)
        ensure_folder(folder)
        return folder

    def _seed_path(self, id: InstanceId) -> Path:
        return self._seeds / f"{id}.iso"


def pack_folder(folder: Path, advance: Advance) -> dict[str, FileDigest]:
    return {name: describe(path, advance) for name, path in portable_files(folder).items()}


def portable_files(folder: Path) -> dict[str, Path]:
    files = {}
    for path in _files_in(folder):
        if not stat.S_ISREG(path.lstat().st_mode):
            raise HostError(f"{path} cannot be moved, since it is no plain file; remove it")
        files[str(path.relative_to(folder))] = path
    _require_portable(files)
    return files


def _files_in(folder: Path) -> Iterator[Path]:
    """Unlike a glob, this never takes a folder that cannot be read for an empty one."""
    for path in sorted(folder.iterdir()):
        if stat.S_ISDIR(path.lstat().st_mode):
            yield from _files_in(path)
        else:
            yield path


def _require_portable(names: Collection[str]) -> None:
    if len(names) > _MAX_FILES:
        raise HostError(f"the guest's folder holds more than {_MAX_FILES} files; remove the strays")
    for name in names:
        if not _NAME.fullmatch(name):
            raise HostError(f"the guest's folder cannot be moved with {quoted(name)} in it")


def _folder_in(place: Path, id: InstanceId) -> Path:
    return place / f"guest-{id}"


def _successor_in(place: Path, id: InstanceId) -> Path:
    return place / f"next-guest-{id}"


def _leaving(folder: Path) -> Path:
    return folder.with_suffix(".leaving")


def _move(source: Path, folder: Path) -> None:
    """Move it between file systems, so that a crash neither loses it nor leaves a stale twin."""
    leaving, draft = _leaving(source), draft_of(folder)
    if source != leaving:
        remove_tree(leaving)
        source.rename(leaving)
        sync(leaving.parent)
    remove_tree(draft)
    # shutil would drop the owners that libvirt gave the files for QEMU and swtpm.
    run_tool("cp", "-a", leaving, draft, limit_s=_COPY_S)
    publish(draft, folder)
    remove_tree(leaving)
