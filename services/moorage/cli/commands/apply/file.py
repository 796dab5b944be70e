"""Reading the file that describes a cell. All that is wrong whatever the cell has is found here."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Self, TypeVar

from msgspec import Struct, defstruct, structs

from moorage.cli.stated_images import StatedImage
from moorage.cli.written import Fields, Written, WrittenInstances, written
from moorage.client import CreateInstances, CreateNetwork, CreateVolume, Invalid, MoorageError
from moorage.client.images import absolute_source
from moorage.config.documents import parse_document
from moorage.config.files import at_line, read_text
from moorage.config.ssh_keys import require_ssh_key
from moorage.config.syntax import Steps, line_of
from moorage.config.user_data import require_user_data
from moorage.domain.names import require_name
from moorage.domain.projects import full_name
from moorage.messages.commands import CreateProject

T = TypeVar("T")
Built = TypeVar("Built", bound=Struct)
Owned = TypeVar("Owned", CreateVolume, CreateInstances)


class _Limits(Written):
    vcpus: int | None = None
    instances: int | None = None
    memory: str | None = None
    memory_mib: int | None = None
    storage: str | None = None
    storage_mib: int | None = None


_LISTS = {
    "projects": written("Project", CreateProject, limits=_Limits, members=tuple[str, ...]),
    "networks": written("Network", CreateNetwork),
    "images": written("Image", StatedImage, size=str, sha256=str),
    "volumes": written("Volume", CreateVolume, size=str),
    "instances": WrittenInstances,
}
_Document = defstruct(
    "CellFile",
    [
        ("name", str | None, None),
        *((key, tuple[kind, ...] | None, None) for key, kind in _LISTS.items()),  # type: ignore[valid-type]
    ],
    forbid_unknown_fields=True,
)


@dataclass(frozen=True)
class Place:
    """Where an entry stands in its file."""

    path: Path
    text: str
    steps: Steps

    def locate(self, error: MoorageError, field: str = "") -> MoorageError:
        line = line_of(self.text, (*self.steps, field.removesuffix("_mib")))
        message = at_line(self.path, line, error.message).message
        return type(error)(message, **error.detail | {"line": line})

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """A check's message starts with the field that it is about."""
        try:
            yield
        except MoorageError as error:
            raise self.locate(error, error.message.partition(" ")[0].rstrip(":")) from error


@dataclass(frozen=True)
class Entry(Generic[T]):
    wanted: T
    stated: frozenset[str]
    place: Place
    project: str = ""
    """Of a volume or of instances, after `CellFile.in_project`."""


class WantedProject(Struct, frozen=True):
    create: CreateProject
    members: tuple[str, ...]


@dataclass(frozen=True)
class CellFile:
    identity: str
    projects: list[Entry[WantedProject]]
    networks: list[Entry[CreateNetwork]]
    images: list[Entry[StatedImage]]
    volumes: list[Entry[CreateVolume]]
    instances: list[Entry[CreateInstances]]

    def id_in(self, project: str) -> str:
        """One file may be applied in several projects, and prunes in each only what it made there.
        A digest, since members see it, and it may stand for an operator's path."""
        return hashlib.sha256(os.fsencode(f"{project}/{self.identity}")).hexdigest()[:32]

    def in_project(self, project: str) -> Self:
        """The file, with that project for the volumes and instances that name none."""

        def placed(entry: Entry[Owned]) -> Entry[Owned]:
            wanted = entry.wanted.in_project(project)
            return replace(entry, wanted=wanted, project=wanted.project or project)

        return replace(
            self,
            volumes=[placed(entry) for entry in self.volumes],
            instances=[placed(entry) for entry in self.instances],
        )

    def require_unique_names(self) -> None:
        named = [
            *((e.place, "project", e.wanted.create.name) for e in self.projects),
            *((e.place, "network", e.wanted.name) for e in self.networks),
            *((e.place, "image", e.wanted.name) for e in self.images),
            *((e.place, "volume", full_name(e.project, e.wanted.name)) for e in self.volumes),
            *(
                (e.place, "instance", full_name(e.project, name))
                for e in self.instances
                for name in e.wanted.names
            ),
        ]
        places: dict[tuple[str, str], Place] = {}
        for place, kind, name in named:
            if (first := places.setdefault((kind, name), place)) is not place:
                line = line_of(first.text, first.steps)
                raise place.locate(Invalid(f"{kind} {name} is on line {line} already; keep one"))


def read_cell_file(path: Path) -> CellFile:
    text = read_text(path)
    document = structs.asdict(parse_document(path, text, _Document))
    if all(document[key] is None for key in _LISTS):  # It may have been cut short.
        cure = "to have nothing, write `instances: []`"
        raise at_line(path, None, f"it has none of the lists {', '.join(_LISTS)}; {cure}")

    def entries(key: str, build: Callable[[Fields], T]) -> list[Entry[T]]:
        found = []
        for index, each in enumerate(document[key] or ()):
            place, fields = Place(path, text, (key, index)), each.fields()
            with place.blamed():
                for field in sorted(fields.keys() & {"request_id", "dry_run"}):
                    raise Invalid(f"{field} has no meaning in this file; remove it")
                found.append(Entry(build(dict(fields)), frozenset(fields), place))
        return found

    return CellFile(
        identity=_identity(path, text, document["name"]),
        projects=entries("projects", _project),
        networks=entries("networks", lambda fields: _build(CreateNetwork, fields)),
        images=entries("images", lambda fields: _image(fields, path.parent)),
        volumes=entries("volumes", lambda fields: _build(CreateVolume, fields)),
        instances=entries("instances", _instances),
    )


def _identity(path: Path, text: str, name: str | None) -> str:
    if name is not None:
        with Place(path, text, ()).blamed():
            require_name(name, "name")
        return name
    if str(path) == "-" or not path.is_file():
        raise at_line(path, None, "it has no path to be known by, so give it a `name`")
    return str(path.resolve())


def _build(kind: type[Built], fields: Fields) -> Built:
    required = (field.name for field in structs.fields(kind) if field.required)
    if missing := [name.removesuffix("_mib") for name in required if name not in fields]:
        raise Invalid(f"this entry needs {', '.join(missing)}")
    return kind(**fields)


def _project(fields: Fields) -> WantedProject:
    members = fields.pop("members", ())
    for user in members:
        require_name(user, "members:")
    fields["limits"] = fields.get("limits", _Limits()).fields()
    return WantedProject(_build(CreateProject, fields), members)


def _image(fields: Fields, folder: Path) -> StatedImage:
    if "sha256" in fields:
        if "checksum" in fields:
            raise Invalid("sha256 is another name for checksum; keep one")
        fields["checksum"] = fields.pop("sha256")
    image = _build(StatedImage, fields)
    is_relative = "://" not in image.source and not image.source.startswith("~")
    source = str(folder / image.source) if is_relative else image.source
    return structs.replace(image, source=absolute_source(source))


def _instances(fields: Fields) -> CreateInstances:
    if fields.get("each"):
        fields.setdefault("name", fields["each"][0].name)
    request = _build(CreateInstances, fields)
    require_user_data(request.user_data or "", "user_data")
    for field, keys in (
        ("ssh_keys", request.ssh_keys),
        *((f"each: {row.name}", row.ssh_keys) for row in request.each),
    ):
        for number, key in enumerate(keys, 1):
            require_ssh_key(key, f"{field}: key {number}")
    return request
