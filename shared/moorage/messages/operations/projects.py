"""Operations on projects."""

from moorage.messages import commands, history, queries, usage
from moorage.messages.operations.base import Operation
from moorage.messages.replies import Recorded
from moorage.messages.views import Page, ProjectView

CREATE_PROJECT = Operation(
    "project.create",
    "scheduler",
    commands.CreateProject,
    Recorded,
    {"POST /v1/projects": "Create a project"},
    example={"name": "lab"},
)
UPDATE_PROJECT = Operation(
    "project.update",
    "scheduler",
    commands.UpdateProject,
    Recorded,
    {"POST /v1/projects/{name}/update": "Change its shares and limits"},
    example={"limits": {"vcpus": 64}},
)
DELETE_PROJECT = Operation(
    "project.delete",
    "scheduler",
    commands.DeleteProject,
    Recorded,
    {"DELETE /v1/projects/{name}": "Delete an empty project"},
)
ADD_MEMBER = Operation(
    "project.add-member",
    "scheduler",
    commands.ChangeMember,
    Recorded,
    {"POST /v1/projects/{name}/add-member": "Make a user a member of it"},
    example={"user": "alice"},
)
# A restored ledger may have members who were taken out since.
REMOVE_MEMBER = Operation(
    "project.remove-member",
    "scheduler",
    commands.ChangeMember,
    Recorded,
    {"POST /v1/projects/{name}/remove-member": "Take a member out of it"},
    while_paused=True,
    example={"user": "alice"},
)
SHOW_PROJECT = Operation(
    "project.show",
    "scheduler",
    queries.Show,
    ProjectView,
    {"GET /v1/projects/{name}": "Show a project"},
    for_viewers=True,
    for_members="filtered",
)
LIST_PROJECTS = Operation(
    "project.list",
    "scheduler",
    queries.ListQuery,
    Page[ProjectView],
    {"GET /v1/projects": "List projects"},
    for_viewers=True,
    for_members="filtered",
)
READ_PROJECT_HISTORY = Operation(
    "project.history",
    "supervisor",
    history.ReadProjectHistory,
    history.ProjectHistoryPage,
    {"GET /v1/history": "Read what happened to a project's instances and volumes"},
    for_viewers=True,
    for_members="project",
)
LIST_USAGE = Operation(
    "usage.list",
    "supervisor",
    usage.ListUsage,
    Page[usage.UsageRow],
    {"GET /v1/usage": "Add up what was used, by project, model or label"},
    for_viewers=True,
    for_members="filtered",
)
