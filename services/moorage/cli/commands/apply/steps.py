"""What a plan is made of, and what it is made from."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self

from msgspec import Struct

from moorage.cli.commands.apply.file import CellFile, Entry, Place
from moorage.client import Client, Image, InstanceView, NetworkView, ProjectView, VolumeView
from moorage.domain.projects import DEFAULT_PROJECT, file_mark


class Change(Struct, frozen=True):
    action: Literal["create", "update", "delete"]
    kind: Literal["project", "network", "image", "volume", "instance"]
    name: str
    project: str | None = None
    detail: str = ""
    restarts: bool = False
    erases: tuple[str, ...] = ()
    """The names of volumes."""


@dataclass(frozen=True)
class Step:
    """One request, after which the cell is in a state from which a new plan can go on."""

    changes: Sequence[Change]
    """Empty for a step that only waits."""
    take: Callable[[], Awaitable[object]]
    place: Place | None = None


class Made(Protocol):
    @property
    def file_id(self) -> str | None: ...


@dataclass(frozen=True)
class Present:
    """The cell as the caller sees it. Instances and volumes are there by project and name."""

    client: Client
    project: str
    """For entries that name none."""
    file_id: str
    projects: dict[str, ProjectView]
    networks: dict[str, NetworkView]
    images: dict[str, Image]
    volumes: dict[tuple[str, str], list[VolumeView]]
    instances: dict[tuple[str, str], InstanceView]
    awaited: list[str] = field(default_factory=list)
    """The instances whose hosts have work to do."""

    @classmethod
    async def read(cls, client: Client, file: CellFile, project: str | None) -> Self:
        projects = {each.name: each for each in await client.projects()}
        project = project or (min(projects) if len(projects) == 1 else DEFAULT_PROJECT)
        volumes: dict[tuple[str, str], list[VolumeView]] = {}
        for volume in await client.volumes(all_projects=True):
            volumes.setdefault((volume.project, volume.name), []).append(volume)
        return cls(
            client,
            project,
            file.id_in(project),
            projects,
            {each.name: each for each in await client.networks()},
            {each.key: each for each in await client.images(all_projects=True)},
            volumes,
            {(each.project, each.name): each for each in await client.instances(all_projects=True)},
        )

    def made(self, thing: Made) -> bool:
        return thing.file_id == file_mark(self.file_id, by_member=self.client.history.is_for_member)

    def governs(self, entry: Entry[Any], thing: Made, *fields: str) -> bool:
        """What an entry leaves out has its default if the file made the thing, and else stays."""
        return self.made(thing) or not entry.stated.isdisjoint(fields)


def show_change(field: str, old: object, new: object) -> str:
    return f"{field}: {_show(old)} -> {_show(new)}"


def _show(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case dict():
            return _show([f"{key}={each}" for key, each in sorted(value.items())])
        case list() | tuple():
            return ", ".join(map(str, value)) or "none"
    return "none" if value is None else str(value)
