"""The steps that make networks, images and volumes. Of these only a volume changes: it grows."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from moorage.cli.commands.apply.file import CellFile, Entry
from moorage.cli.commands.apply.steps import Change, Present, Step, show_change
from moorage.cli.stated_images import StatedImage
from moorage.client import Conflict, CreateNetwork, CreateVolume, MoorageError, VolumeView
from moorage.domain.sizes import show_mib
from moorage.domain.storage.urls import masked
from moorage.messages.views import DiskView


def network_steps(entry: Entry[CreateNetwork], present: Present) -> Iterator[Step]:
    wanted = entry.wanted.as_network()
    if (view := present.networks.get(wanted.name)) is None:
        request = replace(entry.wanted, file_id=present.file_id)
        change = Change("create", "network", wanted.name, detail=wanted.subnet)
        yield Step([change], partial(present.client.create_network, request), entry.place)
        return
    fields = {
        "subnet": wanted.subnet,
        "gateway": wanted.gateway,
        "dns": wanted.dns,
        "range": "{}-{}".format(*wanted.bounds),
    }
    for field, new in fields.items():
        if present.governs(entry, view, field):
            cure = "delete it first, with `moorage network delete`"
            require_same(entry, f"network {view.name}", field, getattr(view, field), new, cure)


def image_steps(entry: Entry[StatedImage], present: Present) -> Iterator[Step]:
    wanted = entry.wanted
    if (image := present.images.get(wanted.name)) is None:

        async def add() -> None:
            await present.client.add_image(replace(await wanted.pinned(), file_id=present.file_id))

        change = Change("create", "image", wanted.name, detail=masked(wanted.source))
        yield Step([change], add, entry.place)
        return
    same = partial(require_same, entry, f"image {image.name}", cure="give the new one a new name")
    if wanted.sha256 not in (None, image.unpacked_sha256):
        same("checksum", image.sha256, wanted.sha256)
    if wanted.sha256 is None:
        cure = "give its SHA-256 as `checksum` if it is the same file, and otherwise a new name"
        same("source", masked(image.source), masked(wanted.source), cure=cure)
    for field in ("os", "firmware", "secure_boot", "tpm", "format", "size_mib"):
        if (new := getattr(wanted, field)) is not None and present.governs(entry, image, field):
            same(field, getattr(image, field), new)


def volume_steps(entry: Entry[CreateVolume], file: CellFile, present: Present) -> Iterator[Step]:
    wanted, project = entry.wanted, entry.project
    client = present.client.in_project(project)
    if (view := volume_of(entry, present)) is None:

        async def create() -> None:
            is_placed = wanted.host or wanted.node_pool or wanted.constraints
            host = wanted.host if is_placed else await _host_of_its_user(entry, file, present)
            await client.create_volume(replace(wanted, host=host, file_id=present.file_id))

        change = Change("create", "volume", wanted.name, project, show_mib(wanted.size_mib))
        yield Step([change], create, entry.place)
        return
    if present.governs(entry, view, "parameters"):
        what, cure = f"volume {view.name}", "give the new one a new name"
        require_same(entry, what, "parameters", view.parameters, wanted.parameters, cure)
    if view.state in ("pending", "resizing", "failed"):
        yield Step([], partial(client.wait_for_volume, view.id), entry.place)
    yield from grow(entry, "size", project, view, wanted.size_mib, present)


async def _host_of_its_user(
    volume: Entry[CreateVolume], file: CellFile, present: Present
) -> str | None:
    """In a local pool elsewhere, the instance that lists the volume could never have it."""
    users = (entry.wanted for entry in file.instances if entry.project == volume.project)
    user = next((each for each in users if volume.wanted.name in each.volumes), None)
    if user is None:
        return None
    client = present.client.in_project(volume.project)
    view = present.instances.get((volume.project, user.names[0]))
    if view and view.host:
        return view.host
    for sibling in await client.volumes():
        if sibling.name in user.volumes and not sibling.shared:
            return sibling.host
    with contextlib.suppress(MoorageError):  # Its own step will say what is wrong.
        planned = await client.create_instances(replace(user, volumes=(), dry_run=True))
        return planned.instances[0].host
    return user.host


def volume_of(entry: Entry[CreateVolume], present: Present) -> VolumeView | None:
    """Its host does not tell it from a namesake, since a volume moves with its instance."""
    name = entry.wanted.name
    listed = present.volumes.get((entry.project, name), ())
    named = [each for each in listed if each.state != "deleting"]
    found = [each for each in named if present.made(each)] or named
    if len(found) > 1:
        cause = f"{len(found)} volumes are named {name}, and this file made none; use another name"
        raise entry.place.locate(Conflict(cause))
    return next(iter(found), None)


def grow(
    entry: Entry[Any],
    field: str,
    project: str,
    volume: VolumeView | DiskView,
    new_mib: int,
    present: Present,
) -> Iterator[Step]:
    id = volume.id if isinstance(volume, VolumeView) else volume.volume
    name, old_mib = volume.name, volume.size_mib
    if new_mib < old_mib:
        cause = (
            f"{name} has {show_mib(old_mib)}, and making it smaller would erase it; "
            f"write {old_mib}MiB or more"
        )
        raise entry.place.locate(Conflict(cause), field)
    if new_mib > old_mib:
        detail = show_change("size", show_mib(old_mib), show_mib(new_mib))
        resize = partial(present.client.in_project(project).resize_volume, id, new_mib)
        yield Step([Change("update", "volume", name, project, detail)], resize, entry.place)


def require_same(
    entry: Entry[Any], what: str, field: str, old: object, new: object, cure: str
) -> None:
    if old != new:
        cause = f"{what} cannot be changed in this ({show_change(field, old, new)}); {cure}"
        raise entry.place.locate(Conflict(cause), field)
