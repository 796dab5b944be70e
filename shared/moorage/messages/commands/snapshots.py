"""Commands that copy an instance's disks, or replace them."""

from moorage.domain.errors import Invalid
from moorage.domain.limits import MAX_KEPT_SNAPSHOTS
from moorage.domain.names import require_name
from moorage.messages.commands.base import CommandInProject, NamedInProject
from moorage.messages.commands.instances import InstanceCommand


class CreateSnapshot(CommandInProject, frozen=True, kw_only=True):
    instance: str
    name: str | None = None
    """By default, the time."""
    storage: str | None = None
    keep: int | None = None
    """Afterwards, delete all but this many of the snapshots that were taken with `keep`."""

    def check(self) -> None:
        _require_names(instance=self.instance, name=self.name, storage=self.storage)
        if self.keep is not None and not 1 <= self.keep <= MAX_KEPT_SNAPSHOTS:
            raise Invalid(f"keep must be from 1 to {MAX_KEPT_SNAPSHOTS:,}")


class CaptureImage(NamedInProject, frozen=True, kw_only=True):
    instance: str
    storage: str | None = None

    def check(self) -> None:
        _require_names(name=self.name, instance=self.instance, storage=self.storage)


class DeleteSnapshot(NamedInProject, frozen=True, kw_only=True):
    instance: str

    def check(self) -> None:
        _require_names(instance=self.instance, name=self.name)


class RestoreSnapshot(NamedInProject, frozen=True, kw_only=True):
    instance: str
    dry_run: bool = False

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run

    def check(self) -> None:
        _require_names(instance=self.instance, name=self.name)


class RebuildInstances(InstanceCommand, frozen=True, kw_only=True):
    image: str | None = None
    """By default, each one's own."""

    def check(self) -> None:
        super().check()
        _require_names(image=self.image)


class CancelCopies(InstanceCommand, frozen=True, kw_only=True):
    pass


def _require_names(**names: str | None) -> None:
    for field, name in names.items():
        if name is not None:
            require_name(name, field)
