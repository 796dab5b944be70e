"""Which instances a command means: those that it names, or those with its labels."""

from collections.abc import Mapping

from moorage.domain.errors import Invalid, NotFound
from moorage.domain.guests.instances import Instance
from moorage.domain.limits import MAX_INSTANCES
from moorage.domain.names import natural_order
from moorage.messages import commands
from moorage.state.cell import Cell


def chosen(cell: Cell, command: commands.InstanceCommand) -> list[Instance]:
    deletes = isinstance(command, commands.DeleteInstances)
    if command.names:
        return [cell.instance(name, command.project) for name in dict.fromkeys(command.names)]
    ids = cell.instances_in[cell.project(command.project).name]
    labelled = [
        instance
        for instance in (cell.instances[id] for id in ids)
        if has_labels(instance, command.labels) and (deletes or not instance.deleting)
    ]
    if not labelled:
        labels = ", ".join(f"{key}={value}" for key, value in command.labels.items())
        raise NotFound(f"no instance has the labels {labels}")
    if len(labelled) > MAX_INSTANCES:
        raise Invalid(
            f"{len(labelled):,} instances have those labels, which is past the limit of "
            f"{MAX_INSTANCES:,} in a request; add a label, or name them"
        )
    return sorted(labelled, key=lambda instance: natural_order(instance.name))


def has_labels(instance: Instance, labels: Mapping[str, str]) -> bool:
    return labels.items() <= instance.spec.labels.items()
