"""Events of projects."""

from moorage.messages.events.base import BaseEvent


class ProjectCreated(BaseEvent, frozen=True, tag="project.created"):
    project: str


class ProjectDeleted(BaseEvent, frozen=True, tag="project.deleted"):
    project: str


class MemberAdded(BaseEvent, frozen=True, tag="project.member-added"):
    project: str
    user: str


class MemberRemoved(BaseEvent, frozen=True, tag="project.member-removed"):
    project: str
    user: str


ProjectEvent = ProjectCreated | ProjectDeleted | MemberAdded | MemberRemoved
