"""Commands on instances."""

from moorage.domain import limits
from moorage.domain.errors import Invalid
from moorage.domain.guests.specs import GpuPolicy, GpuRequest
from moorage.domain.limits import require_at_most, require_cpus, require_size
from moorage.domain.names import require_name, require_pairs
from moorage.messages.commands.base import CommandInProject, NamedInProject
from moorage.messages.commands.guests import check_gpus


class InstanceCommand(CommandInProject, frozen=True, kw_only=True):
    """Acts on the named instances, or on all that carry the labels; on all of them or on none."""

    names: tuple[str, ...] = ()
    labels: dict[str, str] = {}
    dry_run: bool = False

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run

    def check(self) -> None:
        if bool(self.names) == bool(self.labels):
            raise Invalid("choose the instances either by name or by label")
        require_at_most(len(self.names), limits.MAX_INSTANCES, "instances in a request")
        for name in self.names:
            require_name(name, "name")
        require_pairs(self.labels, "labels")


class StartInstances(InstanceCommand, frozen=True, kw_only=True):
    make_room: bool = False


class ShutdownCommand(InstanceCommand, frozen=True, kw_only=True):
    force: bool = False
    """Cut the power at once."""
    grace_s: float | None = None
    """How long a guest is asked to stop before its power is cut. By default its host says."""

    def check(self) -> None:
        super().check()
        limits.require_grace(self.grace_s)
        if self.force and self.grace_s is not None:
            raise Invalid("force cuts the power at once, with no grace period; keep one of them")


class StopInstances(ShutdownCommand, frozen=True, kw_only=True):
    release: bool = False
    """Also give up CPUs, memory and GPUs."""


class RebootInstances(ShutdownCommand, frozen=True, kw_only=True):
    pass


class DeleteInstances(InstanceCommand, frozen=True, kw_only=True):
    pass


class MoveInstance(NamedInProject, frozen=True, kw_only=True):
    to: str | None = None
    """By default the best host that can take it."""
    live: bool = False
    grace_s: float | None = None

    def check(self) -> None:
        super().check()
        if self.to is not None:
            require_name(self.to, "to")
        limits.require_grace(self.grace_s)
        if self.live and self.grace_s is not None:
            raise Invalid("a live move stops no guest, so it has no grace period; keep one of them")


class CancelMove(NamedInProject, frozen=True, kw_only=True):
    pass


class ResizeInstance(NamedInProject, frozen=True, kw_only=True):
    """What is left out stays as it is. An empty list of GPUs takes them all away."""

    vcpus: int | None = None
    memory_mib: int | None = None
    gpus: tuple[GpuRequest, ...] | None = None
    gpu_policy: GpuPolicy | None = None
    add_vcpus: int | None = None
    """Added to what the instance has when the command is decided. It may be below zero."""
    add_memory_mib: int | None = None
    """Added likewise."""
    grace_s: float | None = None
    unless_running: bool = False
    """Refuse it, instead of restarting the guest."""

    def check(self) -> None:
        super().check()
        amounts = (self.vcpus, self.add_vcpus, self.memory_mib, self.add_memory_mib)
        if all(each is None for each in (*amounts, self.gpus, self.gpu_policy)):
            raise Invalid("say what is to change: the vCPUs, the memory or the GPUs")
        for field, whole, added, require in (
            ("vcpus", self.vcpus, self.add_vcpus, require_cpus),
            ("memory_mib", self.memory_mib, self.add_memory_mib, require_size),
        ):
            if whole is not None and added is not None:
                raise Invalid(f"{field} and add_{field} contradict each other; keep one")
            if whole is not None:
                require(whole, field)
            if added is not None:
                require(abs(added), f"add_{field}", or_zero=True)
        check_gpus(self.gpus or ())
        limits.require_grace(self.grace_s)


class EvacuateInstance(NamedInProject, frozen=True, kw_only=True):
    accept_data_loss: bool = False

    def check(self) -> None:
        super().check()
        if not self.accept_data_loss:
            raise Invalid(
                "instances leave a fenced host by themselves, unless they have disks on it; "
                "to give those up, add --accept-data-loss"
            )
