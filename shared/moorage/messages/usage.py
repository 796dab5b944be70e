"""What was used over a period."""

from msgspec import Struct

from moorage.domain.errors import Invalid, quoted
from moorage.domain.names import require_pairs, require_text
from moorage.messages.points import parse_point
from moorage.messages.queries import ListInProject

BY_LABEL = "label:"


class ListUsage(ListInProject, frozen=True, kw_only=True):
    since: str | None = None
    """A record's number, an ISO 8601 time, or a time ago such as 30d. By default, the start."""
    until: str | None = None
    """By default, now."""
    by: str = "project"
    """project, model or label:KEY."""

    @property
    def is_across_projects(self) -> bool:
        return self.project is None

    def check(self) -> None:
        super().check()
        for field, point in (("since", self.since), ("until", self.until)):
            if point is not None:
                require_text(point, field)
                parse_point(point)
        if self.by.startswith(BY_LABEL):
            require_pairs({self.by.removeprefix(BY_LABEL): ""}, "by")
        elif self.by not in ("project", "model"):
            raise Invalid(f"by must be project, model or label:KEY, not {quoted(self.by)}")


class UsageRow(Struct, frozen=True, kw_only=True):
    """Of `project`, `model` and `label`, the one that was asked for names the row."""

    project: str | None = None
    model: str | None = None
    """By model, null is the row of volumes, and of instances with no GPU."""
    label: str | None = None
    """Its value. By label, null is the row of all that lacks it."""
    card_hours: float
    own_card_hours: float
    borrowed_card_hours: float
    vcpu_hours: float
    memory_gib_hours: float
    storage_gib_hours: float

    @property
    def name(self) -> str:
        return self.project or self.model or self.label or ""
