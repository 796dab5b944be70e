"""Projects, which own instances and volumes, and within which their names are unique."""

from typing import Literal

from msgspec import Struct

DEFAULT_PROJECT = "default"
"""Every cell has it. It owns whatever was created with no project."""

DEFAULT_MIN_RUN_S = 600

Limit = Literal["vcpus", "memory_mib", "storage_mib", "instances"]


class Project(Struct, frozen=True, kw_only=True):
    name: str
    members: tuple[str, ...] = ()
    """Users' names, sorted."""
    created: int = 0
    """The record that created it. Earlier history under its name is another project's."""
    share: dict[str, int | float] = {}
    """Cards by model. Of any other model it has a part in what no project's share takes."""
    limits: dict[Limit, int] = {}
    min_run_s: float | None = None
    """How long its instances run before they may be evicted. If unset, as in `default`."""
    file_id: str | None = None
    """Set if `moorage apply` made it: which file asked for it."""


def full_name(project: str | None, name: str) -> str:
    """What tells a name from its namesakes in other projects, as in lab/web."""
    return name if project is None or project == DEFAULT_PROJECT else f"{project}/{name}"


def split_name(full: str) -> tuple[str, str]:
    """The project and the name."""
    project, _, name = full.rpartition("/")
    return project or DEFAULT_PROJECT, name


def as_arguments(full: str) -> str:
    """For a command that an error suggests, which must not reach a namesake in `default`."""
    project, name = split_name(full)
    return name if project == DEFAULT_PROJECT else f"{name} --project {project}"


def name_on_host(full: str) -> str:
    """A volume's name for its host, as in lab.data. A plugin may make a file's name of it.

    Agents of every release keep it in their notes, so it brings a volume back into its project.
    """
    return full.replace("/", ".")


def name_from_host(on_host: str) -> str:
    return on_host.replace(".", "/")


def file_mark(file_id: str | None, *, by_member: bool) -> str | None:
    """What a thing keeps of the file that made it. No member's passes for an operator's."""
    return f"member/{file_id}" if file_id and by_member else file_id
