"""Commands on hosts."""

from moorage.domain import limits
from moorage.domain.limits import require_at_most, require_positive
from moorage.messages.commands.base import NamedCommand


class CordonHost(NamedCommand, frozen=True, kw_only=True):
    pass


class UncordonHost(NamedCommand, frozen=True, kw_only=True):
    pass


class FenceHost(NamedCommand, frozen=True, kw_only=True):
    already_off: bool = False


class RebindHost(NamedCommand, frozen=True, kw_only=True):
    pass


class RemoveHost(NamedCommand, frozen=True, kw_only=True):
    pass


class DrainHost(NamedCommand, frozen=True, kw_only=True):
    parallel: int = 2
    grace_s: float | None = None

    def check(self) -> None:
        super().check()
        require_positive(self.parallel, "parallel")
        require_at_most(self.parallel, limits.MAX_PARALLEL_MOVES, "moves at once")
        limits.require_grace(self.grace_s)
