"""Creating, deleting and showing projects, and who their members are."""

from collections import Counter
from collections.abc import Iterator

from moorage.domain.errors import Conflict, Invalid, NotFound, quoted, suggestion
from moorage.domain.gpus.cards import profile_key
from moorage.domain.ids import VolumeId
from moorage.domain.limits import MAX_MEMBERS, require_at_most
from moorage.domain.projects import DEFAULT_PROJECT
from moorage.messages import events as e
from moorage.messages.commands import (
    ChangeMember,
    CreateProject,
    DeleteProject,
    QuotaCommand,
    UpdateProject,
)
from moorage.messages.paging import page_of
from moorage.messages.queries import ListQuery, Show
from moorage.messages.views import Page, ProjectView
from moorage.state.cell import Cell
from moorage.state.deciding.authorization import require_member, sees_project
from moorage.state.deciding.context import Context
from moorage.state.sharing.shares import exactly, shares_of
from moorage.state.views.sharing import project_view


def create(cell: Cell, command: CreateProject, context: Context) -> Iterator[e.Event]:
    if command.name in cell.projects:
        raise Conflict(f"a project named {command.name} exists; choose another name")
    yield e.ProjectCreated(command.name, command.file_id)
    if command.share or command.limits or command.min_run_s is not None:
        yield _quota(cell, command)


def update(cell: Cell, command: UpdateProject, context: Context) -> Iterator[e.Event]:
    """A smaller share or limit stops nothing. It only holds back what would add to the excess."""
    yield _quota(cell, command)


def _quota(cell: Cell, command: QuotaCommand) -> e.QuotaSet:
    project, shares = cell.project(command.name), shares_of(cell)
    share = {profile_key(model): cards for model, cards in project.share.items()}
    for name, cards in command.share.items():
        if (model := profile_key(name)) not in shares.names:
            known = sorted(shares.names[each] for each in shares.installed)
            cure = suggestion(name, known) or f"; the fleet has {', '.join(known) or 'no cards'}"
            raise Invalid(f"no host has a card of the model {quoted(name)}{cure}")
        if cards is None:
            share.pop(model, None)
            continue
        own = exactly(share.get(model, 0))
        others, installed = shares.promised(model) - own, shares.installed[model]
        if exactly(cards) > max(own, installed - others):
            raise Conflict(
                f"cannot give {project.name} {cards:g} x {shares.names[model]}: the fleet has "
                f"{installed}, and other projects' shares take {float(others):g}; lower those first"
            )
        share[model] = cards
    limits = {**project.limits, **command.limits}
    return e.QuotaSet(
        project.name,
        {shares.names[model]: cards for model, cards in sorted(share.items())},
        {limit: most for limit, most in sorted(limits.items()) if most is not None},
        project.min_run_s if command.min_run_s is None else command.min_run_s,
    )


def delete(cell: Cell, command: DeleteProject, context: Context) -> Iterator[e.Event]:
    name = cell.project(command.name).name
    if name == DEFAULT_PROJECT:
        raise Conflict(f"every cell has the project {name}, so it cannot be deleted")
    nouns = Counter(_noun(cell, id) for id in cell.volumes_in[name])
    for noun, owned in (("instance", len(cell.instances_in[name])), *sorted(nouns.items())):
        if owned:
            raise Conflict(
                f"project {name} still has {owned:,} {noun}{'s' * (owned > 1)}; delete "
                f"what `moorage {noun} list --project {name}` shows first"
            )
    # Their removal would be in the history of a later project of this name.
    if hosts := [each.claims[0].host for each in cell.stale.values() if each.spec.project == name]:
        raise Conflict(
            f"{min(hosts)} was fenced, and has yet to clean up after an instance of project "
            f"{name}; bring that host back, or remove it"
        )
    yield e.ProjectDeleted(name)


def add_member(cell: Cell, command: ChangeMember, context: Context) -> Iterator[e.Event]:
    project = cell.project(command.name)
    require_at_most(len({*project.members, command.user}), MAX_MEMBERS, "members of a project")
    yield e.MemberAdded(project.name, command.user)


def remove_member(cell: Cell, command: ChangeMember, context: Context) -> Iterator[e.Event]:
    """A mistyped name is refused, or the operator would believe that someone is out."""
    project = cell.project(command.name)
    if command.user not in project.members:
        cure = suggestion(command.user, project.members)
        raise NotFound(f"project {project.name} has no member {quoted(command.user)}{cure}")
    yield e.MemberRemoved(project.name, command.user)


def show(cell: Cell, query: Show, context: Context) -> ProjectView:
    require_member(cell, context.member, query.name)
    return project_view(cell, cell.project(query.name))


def list_projects(cell: Cell, query: ListQuery, context: Context) -> Page[ProjectView]:
    return page_of(
        (each for each in cell.projects.values() if sees_project(cell, context.member, each.name)),
        key=lambda project: project.name,
        view=lambda project: project_view(cell, project),
        after=query.after,
        seq=cell.seq,
    )


def _noun(cell: Cell, volume: VolumeId) -> str:
    snapshot = cell.snapshots.get(volume)
    return ("image" if snapshot.is_image else "snapshot") if snapshot else "volume"
