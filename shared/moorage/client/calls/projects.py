"""Calls on projects."""

from collections.abc import Mapping
from datetime import UTC, datetime

from moorage.client.calls.base import Calls
from moorage.domain.projects import Limit
from moorage.messages import operations, queries
from moorage.messages.commands import ChangeMember, CreateProject, DeleteProject, UpdateProject
from moorage.messages.usage import ListUsage, UsageRow
from moorage.messages.views import ProjectView

When = int | datetime | str | None


class ProjectCalls(Calls):
    async def create_project(
        self,
        name: str,
        *,
        share: Mapping[str, float | None] | None = None,
        limits: Mapping[Limit, int | None] | None = None,
        min_run_s: float | None = None,
        file_id: str | None = None,
        request_id: str | None = None,
    ) -> ProjectView:
        """`share` has cards by model."""
        command = CreateProject(
            file_id=file_id,
            name=name,
            share=dict(share or {}),
            limits=dict(limits or {}),
            min_run_s=min_run_s,
            request_id=request_id,
        )
        await self._ask(operations.CREATE_PROJECT, command)
        return await self.project(name)

    async def update_project(
        self,
        name: str,
        *,
        share: Mapping[str, float | None] | None = None,
        limits: Mapping[Limit, int | None] | None = None,
        min_run_s: float | None = None,
        request_id: str | None = None,
    ) -> ProjectView:
        """What is left out stays as it is, and None takes a share or a limit away."""
        command = UpdateProject(
            name=name,
            share=dict(share or {}),
            limits=dict(limits or {}),
            min_run_s=min_run_s,
            request_id=request_id,
        )
        await self._ask(operations.UPDATE_PROJECT, command)
        return await self.project(name)

    async def delete_project(self, name: str, *, request_id: str | None = None) -> None:
        await self._ask(operations.DELETE_PROJECT, DeleteProject(name=name, request_id=request_id))

    async def add_member(
        self, project: str, user: str, *, request_id: str | None = None
    ) -> ProjectView:
        command = ChangeMember(name=project, user=user, request_id=request_id)
        await self._ask(operations.ADD_MEMBER, command)
        return await self.project(project)

    async def remove_member(
        self, project: str, user: str, *, request_id: str | None = None
    ) -> ProjectView:
        """The user keeps the use of the instances that they own."""
        command = ChangeMember(name=project, user=user, request_id=request_id)
        await self._ask(operations.REMOVE_MEMBER, command)
        return await self.project(project)

    async def project(self, name: str) -> ProjectView:
        return await self._ask(operations.SHOW_PROJECT, queries.Show(name=name))

    async def projects(self) -> list[ProjectView]:
        return await self._list(operations.LIST_PROJECTS, queries.ListQuery())

    async def usage(
        self, *, since: When = None, until: When = None, by: str = "project"
    ) -> list[UsageRow]:
        """In the client's project, or if it has none, in all that it sees. `by` is project, model
        or label:KEY. A point is a record's number, a time, or text such as 30d."""
        query = ListUsage(project=self._project, since=_text(since), until=_text(until), by=by)
        return await self._list(operations.LIST_USAGE, query)


def _text(point: When) -> str | None:
    if isinstance(point, datetime):
        return point.astimezone(UTC).isoformat()
    return None if point is None else str(point)
