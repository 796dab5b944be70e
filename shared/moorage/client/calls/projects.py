"""Calls on projects."""

from moorage.client.calls.base import Calls
from moorage.messages import operations, queries
from moorage.messages.commands import (
    ChangeMember,
    CreateProject,
    DeleteProject,
)
from moorage.messages.replies import (
    ProjectView,
)


class ProjectCalls(Calls):
    async def create_project(self, name: str, *, request_id: str | None = None) -> ProjectView:
        await self._ask(operations.CREATE_PROJECT, CreateProject(name=name, request_id=request_id))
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
