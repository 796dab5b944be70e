"""A snapshot is one volume that holds whole copies of an instance's disks, and of its firmware's
state. It is no link in a chain. A captured image is a snapshot of a boot disk alone."""

from datetime import datetime

from msgspec import Struct

from moorage.domain.guests.descriptions import Description
from moorage.domain.ids import HostName, InstanceId, VolumeId
from moorage.domain.projects import full_name


class SavedDisk(Struct, frozen=True, kw_only=True, omit_defaults=True):
    volume: VolumeId
    name: str
    serial: str
    storage: str
    size_mib: int
    slot: int
    boot: bool = False
    owned: bool = False
    image: str | None = None
    """The key of the image that it started from."""


class Snapshot(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    instance: InstanceId
    description: Description
    disks: tuple[SavedDisk, ...]
    host: HostName
    epoch: int
    """The copy counts only if that host makes it, and the instance gets no new claim meanwhile."""
    taken_at: datetime
    has_tpm_state: bool = False
    keep: int | None = None
    """Once it is finished, so many of the instance's snapshots that have this set are kept."""
    is_image: bool = False
    is_finished: bool = False

    @property
    def project(self) -> str:
        return self.description.spec.project

    @property
    def subject(self) -> str:
        """What its name is unique among."""
        return subject_of(self.project, None if self.is_image else self.description.name)

    @property
    def is_unfinished(self) -> bool:
        return not self.is_finished

    @property
    def label(self) -> str:
        return f"{'image' if self.is_image else 'snapshot'} {self.name}"


def subject_of(project: str, instance: str | None) -> str:
    return full_name(project, instance or ":images")
