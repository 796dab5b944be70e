"""Events of projects."""

from moorage.domain.projects import Limit
from moorage.messages.events.base import BaseEvent


class ProjectCreated(BaseEvent, frozen=True, tag="project.created"):
    project: str
    file_id: str | None = None


class QuotaSet(BaseEvent, frozen=True, tag="project.quota-set"):
    """All of the project's shares and limits, from here on."""

    project: str
    share: dict[str, int | float] = {}
    limits: dict[Limit, int] = {}
    min_run_s: float | None = None


class ProjectDeleted(BaseEvent, frozen=True, tag="project.deleted"):
    project: str


class MemberAdded(BaseEvent, frozen=True, tag="project.member-added"):
    project: str
    user: str


class MemberRemoved(BaseEvent, frozen=True, tag="project.member-removed"):
    project: str
    user: str


ProjectEvent = ProjectCreated | QuotaSet | ProjectDeleted | MemberAdded | MemberRemoved
