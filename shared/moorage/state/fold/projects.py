"""What events do to projects."""

from typing import assert_never

from msgspec.structs import replace

from moorage.domain.projects import Project
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.fold.stamp import Stamp


def apply(cell: Cell, event: e.ProjectEvent, stamp: Stamp) -> None:
    match event:
        case e.ProjectCreated(name, file_id):
            cell.projects.put(name, Project(name=name, created=stamp.seq, file_id=file_id))
        case e.QuotaSet(name, share, limits, min_run_s):
            project = replace(cell.projects[name], share=share, limits=limits, min_run_s=min_run_s)
            cell.projects.put(name, project)
        case e.ProjectDeleted(name):
            cell.projects.put(name, None)
        case e.MemberAdded(name, user):
            _set_members(cell, name, {*cell.projects[name].members, user})
        case e.MemberRemoved(name, user):
            _set_members(cell, name, set(cell.projects[name].members) - {user})
        case _:
            assert_never(event)


def _set_members(cell: Cell, name: str, members: set[str]) -> None:
    cell.projects.put(name, replace(cell.projects[name], members=tuple(sorted(members))))
