"""The steps that delete what a file made and no longer has."""

from collections.abc import Iterator
from functools import partial

from moorage.cli.commands.apply.disks import is_listed
from moorage.cli.commands.apply.file import CellFile
from moorage.cli.commands.apply.steps import Change, Present, Step
from moorage.client import Conflict, CreateInstances, ProjectView
from moorage.domain.networks import as_requests

_Name = tuple[str, str]
"""With its project before it."""
_Wanted = dict[_Name, CreateInstances]


def prune_first(file: CellFile, present: Present) -> Iterator[Step]:
    """What holds room, addresses or shares that the file's other entries may need."""
    wanted = {
        (entry.project, name): entry.wanted
        for entry in file.instances
        for name in entry.wanted.names
    }
    kept = {(each.project, each.wanted.name) for each in file.volumes}
    kept |= {
        (project, reference.partition("@")[0])
        for (project, _), each in wanted.items()
        for reference in each.volumes
    }
    yield from _prune_instances(wanted, kept, present)
    yield from _prune_volumes(wanted, kept, present)
    for project in _projects_to_go(file, present):
        if project.share:
            change = Change("update", "project", project.name, detail="give up its shares")
            none = dict.fromkeys(project.share)
            yield Step([change], partial(present.client.update_project, project.name, share=none))


def prune_last(file: CellFile, present: Present) -> Iterator[Step]:
    """What may have been in use until now, and what others' things may keep from going."""
    client, instances = present.client, [entry.wanted for entry in file.instances]
    kept = {entry.wanted.name for entry in file.images}
    kept |= {name for each in instances for name in (each.image or "", *each.cdroms)}
    for name, image in present.images.items():
        if present.made(image) and name not in kept:
            yield Step([Change("delete", "image", name)], partial(client.delete_image, name))
    kept = {entry.wanted.name for entry in file.networks}
    kept |= {nic.network for each in instances for nic in as_requests(each.networks)}
    for name, network in present.networks.items():
        if present.made(network) and name not in kept:
            yield Step([Change("delete", "network", name)], partial(client.delete_network, name))
    for name in (each.name for each in _projects_to_go(file, present)):
        yield Step([Change("delete", "project", name)], partial(client.delete_project, name))


def _projects_to_go(file: CellFile, present: Present) -> list[ProjectView]:
    kept = {entry.wanted.create.name for entry in file.projects}
    kept |= {entry.project for entry in file.instances}
    kept |= {entry.project for entry in file.volumes}
    return [
        each for each in present.projects.values() if present.made(each) and each.name not in kept
    ]


def _prune_instances(wanted: _Wanted, kept: set[_Name], present: Present) -> Iterator[Step]:
    going = []
    for (project, name), view in present.instances.items():
        if present.made(view) and (project, name) not in wanted:
            going.append(view.id)
            if view.state != "deleting":
                own = [disk for disk in view.disks if disk.owned]
                for disk in own:
                    if not kept.isdisjoint([(project, disk.name), (project, disk.volume)]):
                        raise Conflict(
                            f"deleting {name} would erase {disk.name}, which the file still has; "
                            "detach that first, with `moorage volume detach`"
                        )
                erases = tuple(disk.name for disk in own)
                change = Change("delete", "instance", name, project, erases=erases)
                delete = partial(
                    present.client.in_project(project).delete_instances, name, wait=False
                )
                yield Step([change], delete)
    if going:
        yield Step([], partial(present.client.wait_for_instances, going))


def _prune_volumes(wanted: _Wanted, kept: set[_Name], present: Present) -> Iterator[Step]:
    """The file's volumes also leave those of its instances that no longer list them."""
    for (project, name), namesakes in present.volumes.items():
        client = present.client.in_project(project)
        for view in filter(present.made, namesakes):
            holder = wanted.get((project, view.instance or ""))
            if view.state == "deleting" or (view.disk and view.disk.state == "detaching"):
                yield Step([], partial(client.wait_for_volume, view.id))
            elif holder and view.disk and view.instance and not is_listed(view.disk, holder):
                change = Change("update", "instance", view.instance, project, f"detach {name}")
                yield Step([change], partial(client.detach_volume, view.id))
            if view.state != "deleting" and kept.isdisjoint([(project, name), (project, view.id)]):
                change = Change("delete", "volume", name, project, erases=(name,))
                yield Step([change], partial(client.delete_volume, view.id))
