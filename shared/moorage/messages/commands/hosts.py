"""Commands on hosts."""

from moorage.domain import limits
from moorage.domain.errors import Invalid
from moorage.domain.guests.specs import GpuRequest
from moorage.domain.limits import require_at_most, require_positive
from moorage.domain.names import require_text
from moorage.messages.commands.base import Command, NamedCommand
from moorage.messages.commands.guests import check_gpus


class CordonHost(NamedCommand, frozen=True, kw_only=True):
    card: str | None = None
    """Only this one of its cards."""
    reason: str = ""

    def check(self) -> None:
        super().check()
        require_text(self.card or "", "card")
        _require_reason(self.reason)


class UncordonHost(NamedCommand, frozen=True, kw_only=True):
    card: str | None = None

    def check(self) -> None:
        super().check()
        require_text(self.card or "", "card")


class MaintainHost(NamedCommand, frozen=True, kw_only=True):
    reason: str = ""
    grace_s: float | None = None
    done: bool = False
    """End the maintenance, and start the guests that were running."""

    def check(self) -> None:
        super().check()
        _require_reason(self.reason)
        limits.require_grace(self.grace_s)
        if self.done and (self.reason or self.grace_s is not None):
            raise Invalid("done ends a maintenance, and takes no reason or grace period")


class Rebalance(Command, frozen=True, kw_only=True):
    """Frees whole cards; or with `gpus`, room for `count` instances that have those."""

    gpus: tuple[GpuRequest, ...] = ()
    count: int = 1
    dry_run: bool = False

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run

    def check(self) -> None:
        check_gpus(self.gpus)
        require_positive(self.count, "count")
        require_at_most(self.count, limits.MAX_INSTANCES, "instances in a request")
        if self.count > 1 and not self.gpus:
            raise Invalid("count is of the instances to make room for; name their profile too")


class FenceHost(NamedCommand, frozen=True, kw_only=True):
    already_off: bool = False
    """The caller attests that the host is off. If it is on, its guests run twice."""


class RebindHost(NamedCommand, frozen=True, kw_only=True):
    pass


class RemoveHost(NamedCommand, frozen=True, kw_only=True):
    pass


class DrainHost(NamedCommand, frozen=True, kw_only=True):
    parallel: int = 2
    """How many instances move at once, apart from those that are held up."""
    grace_s: float | None = None

    def check(self) -> None:
        super().check()
        require_positive(self.parallel, "parallel")
        require_at_most(self.parallel, limits.MAX_PARALLEL_MOVES, "moves at once")
        limits.require_grace(self.grace_s)


def _require_reason(reason: str) -> None:
    require_at_most(len(reason), limits.MAX_REASON_CHARS, "characters in a reason")
    require_text(reason, "reason")
