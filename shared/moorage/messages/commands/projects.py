"""Commands on projects."""

from typing import get_args

from moorage.domain.errors import Invalid, quoted
from moorage.domain.gpus.cards import profile_key
from moorage.domain.limits import (
    MAX_SHARE,
    MAX_SHARES,
    require_at_most,
    require_duration,
    require_size,
)
from moorage.domain.names import require_name, require_text
from moorage.domain.projects import Limit
from moorage.messages.commands.base import NamedCommand


class QuotaCommand(NamedCommand, frozen=True, kw_only=True):
    share: dict[str, int | float | None] = {}
    """Cards by model. Null takes a share away."""
    limits: dict[Limit, int | None] = {}
    """Null takes a limit away."""
    min_run_s: float | None = None
    """How long its instances run before they may be evicted."""

    def check(self) -> None:
        super().check()
        require_at_most(len(self.share), MAX_SHARES, "shares of a project")
        for model, cards in self.share.items():
            require_text(model, "a share's model")
            if cards is not None and not 0 <= cards <= MAX_SHARE:
                raise Invalid(f"the share of {quoted(model)} must be from 0 to {MAX_SHARE:,} cards")
        if len(set(map(profile_key, self.share))) < len(self.share):
            raise Invalid("share names one model twice; keep one")
        for limit, amount in self.limits.items():
            if limit not in get_args(Limit):
                raise Invalid(
                    f"there is no limit {quoted(limit)}; use {', '.join(get_args(Limit))}"
                )
            if amount and limit.endswith("_mib"):
                require_size(amount, limit, or_zero=True)
            elif amount and not 0 < amount < 10**18:
                raise Invalid(f"the limit on {limit} must be 0 or more, and at most 18 digits long")
        require_duration(self.min_run_s, "min_run_s", or_zero=True)


class CreateProject(QuotaCommand, frozen=True, kw_only=True):
    file_id: str | None = None


class UpdateProject(QuotaCommand, frozen=True, kw_only=True):
    """What is left out stays as it is."""

    def check(self) -> None:
        super().check()
        if not (self.share or self.limits) and self.min_run_s is None:
            raise Invalid("say what is to change: a share, a limit or min_run_s")


class DeleteProject(NamedCommand, frozen=True, kw_only=True):
    pass


class ChangeMember(NamedCommand, frozen=True, kw_only=True):
    user: str

    def check(self) -> None:
        super().check()
        require_name(self.user, "user")
