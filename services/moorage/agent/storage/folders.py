"""A pool's folder, and how to tell it from the empty mount point that lies under it.

A shared pool has a marker file, which the operator makes once. A local one is set up at its first
use, and the host notes that it was: from then on, a missing `volumes` folder is a fault.
"""

import os
import re
import shlex
import uuid
from pathlib import Path

from moorage.agent.errors import HostError
from moorage.agent.storage.files import create_private, ensure_folder, is_present
from moorage.agent.storage.settings import PoolSettings
from moorage.domain.errors import Invalid
from moorage.domain.ids import HostName, PoolId
from moorage.domain.storage.volumes import Pool
from moorage.runtime.syncing import sync

MARKER_FILE = ".moorage-shared"

_MARKER = re.compile(rb"[0-9A-Za-z-]{1,64}")


class PoolFolder:
    def __init__(self, host: HostName, settings: PoolSettings, state_dir: Path) -> None:
        self.settings = settings
        self.path = Path(settings.path)
        self.volumes = self.path / "volumes"
        self.images = self.path / "images"
        self.usable = False
        """What the last look found."""
        self.id: PoolId | None = None if settings.shared else self.describe(None).id_on(host)
        """That of a shared pool is the one that its marker gave when it was last read."""
        self._host = host
        self._note = state_dir / "pools" / settings.name

    def describe(self, marker: str | None, size_mib: int = 0, outside_mib: int = 0) -> Pool:
        return Pool(
            name=self.settings.name,
            size_mib=size_mib,
            marker=marker,
            takes_parameters=self.settings.plugin is not None,
            keeps_snapshots=self.settings.plugin is None,
            headroom_percent=self.settings.headroom_percent,
            outside_mib=outside_mib,
        )

    def reach(self) -> str | None:
        """Check that the pool is really there, and return its marker if it is shared."""
        marker = read_marker(self.path)
        if self.settings.shared and marker is None:
            raise HostError(
                f"{self.path} has no marker of a shared pool: mount it, or if the pool is new, "
                f"run `moorage agent mark-shared {shlex.quote(str(self.path))}` on one host"
            )
        if not self.settings.shared and marker is not None:
            raise HostError(f"{self.path} is marked as shared; give its pool `shared: true`")
        if marker is None:
            self._ensure_set_up()
        else:
            self.id = self.describe(marker).id_on(self._host)
        ensure_folder(self.volumes)
        ensure_folder(self.images)
        self.usable = True
        return marker

    def _ensure_set_up(self) -> None:
        path = os.fsencode(self.path)
        if is_present(self._note) and self._note.read_bytes() == path:
            if not is_present(self.volumes):
                raise HostError(
                    f"{self.volumes} has gone: mount its disk, or if that was emptied on purpose, "
                    "make the folder again"
                )
            return
        if not is_present(self.path):
            ensure_folder(self.path, parents=True)
        ensure_folder(self.volumes)
        ensure_folder(self._note.parent, parents=True)
        # In place: calls that race to here all write the same bytes.
        self._note.write_bytes(path)
        sync(self._note)
        sync(self._note.parent)


def mark_shared(path: Path | str) -> str:
    """Make the folder a shared pool, and return its marker. One that is marked stays as it is."""
    folder = Path(path)
    try:
        if not folder.is_dir():
            raise Invalid(f"{folder} is not a folder; mount the shared file system there first")
        if (marker := read_marker(folder)) is not None:
            return marker
        marker = str(uuid.uuid4())
        draft = folder / f"{MARKER_FILE}.{marker}"
        try:
            with create_private(draft) as file:
                file.write(f"{marker}\n".encode())
            draft.chmod(0o644)
            sync(draft)
            # A link fails where a rename would replace, so hosts that race agree on one marker.
            (folder / MARKER_FILE).hardlink_to(draft)
        except FileExistsError:
            return mark_shared(folder)
        finally:
            draft.unlink(missing_ok=True)
        sync(folder)
    except HostError as error:
        raise Invalid(str(error)) from error
    except OSError as error:
        raise Invalid(f"cannot mark {folder} as shared: {error.strerror}") from error
    return marker


def read_marker(folder: Path) -> str | None:
    path = folder / MARKER_FILE
    if not is_present(path):
        return None
    with path.open("rb") as file:
        marker = file.read(256).strip()
    if not _MARKER.fullmatch(marker):
        raise HostError(f"{path} is damaged; it must hold the part of the pool's id after shared:")
    return marker.decode()
