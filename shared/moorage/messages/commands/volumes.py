"""Commands on volumes."""

from moorage.domain.constraints import Constraint
from moorage.domain.limits import require_size
from moorage.domain.names import require_name, require_pairs, require_text
from moorage.messages.commands.base import CommandInProject, NamedInProject, check_placement


class CreateVolume(NamedInProject, frozen=True, kw_only=True):
    size_mib: int
    storage: str | None = None
    node_pool: str | None = None
    host: str | None = None
    constraints: tuple[Constraint, ...] = ()
    parameters: dict[str, str] = {}
    """For the pool's plugin. A volume that has any goes only to a plugin's pool."""
    file_id: str | None = None

    def check(self) -> None:
        super().check()
        require_size(self.size_mib, "size_mib")
        check_placement(self.storage, self.node_pool, self.host, self.constraints)
        require_pairs(self.parameters, "parameters")


class VolumeCommand(CommandInProject, frozen=True, kw_only=True):
    volume: str
    """An id, an unambiguous name, or NAME@HOST."""

    def check(self) -> None:
        require_text(self.volume, "volume")


class ResizeVolume(VolumeCommand, frozen=True, kw_only=True):
    size_mib: int
    add: bool = False
    """`size_mib` is added to what it has when the command is decided."""

    def check(self) -> None:
        super().check()
        require_size(self.size_mib, "size_mib")


class DeleteVolume(VolumeCommand, frozen=True, kw_only=True):
    pass


class AttachVolume(VolumeCommand, frozen=True, kw_only=True):
    instance: str
    boot: bool = False
    """Boot from this volume from now on."""

    def check(self) -> None:
        super().check()
        require_name(self.instance, "instance")


class DetachVolume(VolumeCommand, frozen=True, kw_only=True):
    pass
