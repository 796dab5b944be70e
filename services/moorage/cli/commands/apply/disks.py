"""An existing instance's disks beside its entry. They may grow, and are never erased."""

from collections.abc import Iterator
from functools import partial

from moorage.cli.commands.apply.file import Entry
from moorage.cli.commands.apply.resources import grow
from moorage.cli.commands.apply.steps import Change, Present, Step, show_change
from moorage.client import Client, Conflict, CreateInstances, InstanceView
from moorage.domain.projects import as_arguments, full_name
from moorage.messages.views import DiskView


def is_listed(disk: DiskView, wanted: CreateInstances) -> bool:
    return any(_is_called(disk, reference) for reference in wanted.volumes)


def disk_steps(
    entry: Entry[CreateInstances], view: InstanceView, present: Present
) -> Iterator[Step]:
    wanted = entry.wanted
    own = {disk.name.removeprefix(f"{view.name}-"): disk for disk in view.disks if disk.owned}
    _require_same_image(entry, view, own.get("boot"), present)
    if not view.machine:  # It gets its disks with its first host.
        return
    sizes = {f"disk{number}": size for number, size in enumerate(wanted.disks_mib, 1)}
    if present.governs(entry, view, "disks_mib"):
        for end in sorted(own.keys() - {"boot", *sizes}):
            cause = f"leaving out {own[end].name} would erase it; detach it first, or list its size"
            raise entry.place.locate(Conflict(cause), "disks")
    for end, size_mib in ({"boot": wanted.boot_size_mib} | sizes).items():
        field = "boot_size" if end == "boot" else "disks"
        if size_mib and end not in own:
            cause = (
                f"{view.name} has no disk {view.name}-{end}, and gets its own only when it is "
                "created; add a volume to the file, and name it under the instance's `volumes`"
            )
            raise entry.place.locate(Conflict(cause), field)
        if size_mib:
            yield from grow(entry, field, view.project, own[end], size_mib, present)
    client = present.client.in_project(view.project)
    for reference in wanted.volumes:
        disk_view = next((each for each in view.disks if _is_called(each, reference)), None)
        if disk_view is None:
            change = Change("update", "instance", view.name, view.project, f"attach {reference}")
            yield Step([change], partial(_attach, client, reference, view), entry.place)
        elif disk_view.state == "attaching":
            yield Step([], partial(client.wait_for_volume, disk_view.volume), entry.place)


def _require_same_image(
    entry: Entry[CreateInstances], view: InstanceView, boot: DiskView | None, present: Present
) -> None:
    """An instance shows the image of any of its disks, and one may be another's old boot disk."""
    old, new = view.image, entry.wanted.image
    if boot:
        namesakes = present.volumes.get((view.project, boot.name), ())
        old = next((each.image for each in namesakes if each.id == boot.volume), old)
    if old != new and (new or (boot and present.governs(entry, view, "image"))):
        rebuild = f"moorage instance rebuild {as_arguments(full_name(view.project, view.name))}"
        cure = f"if you mean that, have the image in the cell, and run `{rebuild} --image {new}`"
        cause = (
            f"a new image would erase the boot disk of {view.name} "
            f"({show_change('image', old, new)}); {cure if new else 'put the old one back'}"
        )
        raise entry.place.locate(Conflict(cause), "image")


def _is_called(disk: DiskView, reference: str) -> bool:
    return reference == disk.volume or reference.partition("@")[0] == disk.name


async def _attach(client: Client, reference: str, view: InstanceView) -> None:
    """As at its creation, a name stands for any free volume of that name that it can reach."""
    reachable = (
        each.id
        for each in await client.volumes()
        if (each.name, each.state, each.instance) == (reference, "ready", None)
        and (each.shared or each.host == view.host)
    )
    await client.attach_volume(next(reachable, reference), view.name)
