"""The files that libvirt keeps for a domain on the agent's behalf. Everything here blocks."""

import contextlib
import os
import time
from pathlib import Path

from moorage.agent.errors import HostError
from moorage.agent.storage.files import ensure_folder, is_present, remove_tree
from moorage.domain.ids import InstanceId

_TPM2 = "tpm2"


class ConsoleLogs:
    """virtlogd appends to these, and rotates them to numbered files beside them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def prepare(self, id: InstanceId) -> Path:
        # A console may show secrets. QEMU is handed the open file, and needs no way in.
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._path(id)

    def read(self, id: InstanceId, offset: int, limit: int) -> tuple[bytes, int]:
        try:
            with self._path(id).open("rb") as log:
                start = offset if offset <= log.seek(0, os.SEEK_END) else 0
                log.seek(start)
                data = log.read(limit)
        except FileNotFoundError:
            return b"", 0
        return data, start + len(data)

    def remove(self, id: InstanceId) -> None:
        for path in self._folder.glob(f"{self._path(id).name}*"):
            path.unlink(missing_ok=True)

    def _path(self, id: InstanceId) -> Path:
        return self._folder / f"{id}.log"


class TpmLinks:
    """libvirt keeps a TPM's state in a folder named for the domain, and before 10.10 cannot be
    told otherwise. That folder is made a link, so that swtpm writes straight into the guest's own:
    a copy made after each stop would be stale just when a host dies.
    """

    def __init__(self, swtpm_dir: Path) -> None:
        self._swtpm_dir = swtpm_dir

    def ensure(self, id: InstanceId, guest_folder: Path) -> None:
        link, state = self._swtpm_dir / id, tpm_folder(guest_folder)
        if link.exists() and not link.is_symlink():
            raise HostError(f"{link} holds a TPM's state already: move it to {state}, or remove it")
        for folder in (self._swtpm_dir, state):
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                # swtpm's user passes through to a private folder that libvirt makes for it.
                folder.chmod(0o711)
        _point(link, state)

    def ensure_for_arrival(self, id: InstanceId, guest_folder: Path) -> None:
        """When a migration fails, the receiving libvirt empties the TPM's folder, which on shared
        storage is the one that the guest still uses. So it gets a folder with only a link in it.
        """
        self.ensure(id, guest_folder)
        state, shield = tpm_folder(guest_folder) / _TPM2, self._shield(id)
        if is_present(state):
            ensure_folder(shield)
            _point(shield / _TPM2, state)
            _point(self._swtpm_dir / id, shield)

    def remove(self, id: InstanceId) -> None:
        link = self._swtpm_dir / id
        if link.is_symlink():
            link.unlink()
        remove_tree(self._shield(id))

    def _shield(self, id: InstanceId) -> Path:
        return self._swtpm_dir / f"{id}.shield"


def tpm_folder(guest_folder: Path) -> Path:
    return guest_folder / "tpm"


def is_host_shutting_down(libvirt_dir: Path) -> bool:
    """libvirt-guests lists the guests before it presses their buttons, and drops the list when
    it is next started. If it never is, the list of an earlier boot stays."""
    try:
        age_s = time.time() - (libvirt_dir / "libvirt-guests").stat().st_mtime
    except FileNotFoundError:
        return False
    return age_s < time.clock_gettime(time.CLOCK_BOOTTIME)


def _point(link: Path, target: Path) -> None:
    # Never without a link, or libvirt would give the guest a blank TPM at its next start.
    fresh = link.with_suffix(".new")
    fresh.unlink(missing_ok=True)
    fresh.symlink_to(target)
    fresh.replace(link)
