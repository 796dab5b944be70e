"""All the steps from what the cell has to what the file says, in an order that works."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from moorage.cli.commands.apply.file import CellFile
from moorage.cli.commands.apply.instances import instance_steps
from moorage.cli.commands.apply.projects import lower_shares, project_steps
from moorage.cli.commands.apply.pruning import prune_first, prune_last
from moorage.cli.commands.apply.resources import image_steps, network_steps, volume_steps
from moorage.cli.commands.apply.steps import Change, Present, Step
from moorage.client import Client, Conflict, MoorageError
from moorage.domain.projects import as_arguments, full_name


@dataclass(frozen=True)
class Plan:
    steps: list[Step]
    unpruned: list[Change]
    """What pruning would add."""

    @classmethod
    async def make(
        cls, client: Client, file: CellFile, project: str | None, *, prune: bool
    ) -> Self:
        """Raises `Conflict`, with nothing changed, if the file asks for what may not be done."""
        present = await Present.read(client, file, project)
        file = file.in_project(present.project)
        file.require_unique_names()
        # Before all else, since it is only here that an image turns out to be unreadable.
        images = [step for entry in file.images for step in image_steps(entry, present)]
        steps = [
            *(step for entry in file.projects for step in lower_shares(entry, present)),
            *(step for entry in file.projects for step in project_steps(entry, present)),
            *(step for entry in file.networks for step in network_steps(entry, present)),
            *(step for entry in file.volumes for step in volume_steps(entry, file, present)),
        ]
        for entry in file.instances:
            steps += await instance_steps(entry, present)
        steps.append(Step([], partial(client.wait_for_instances, present.awaited)))
        first, last = list(prune_first(file, present)), list(prune_last(file, present))
        if not prune:
            return cls([*images, *steps], _changes([*first, *last]))
        _require_unprotected(_changes(first), present)
        return cls([*images, *first, *steps, *last], [])

    @property
    def changes(self) -> list[Change]:
        return _changes(self.steps)

    def require_no_restart(self) -> None:
        for step in self.steps:
            for change in step.changes:
                if change.restarts and step.place:
                    cause = (
                        f"this would restart {change.name} ({change.detail}); add --restart, or "
                        "stop it first"
                    )
                    raise step.place.locate(Conflict(cause))

    async def carry_out(self) -> None:
        for done, step in enumerate(self.steps):
            try:
                await step.take()
            except MoorageError as error:
                made = (
                    f"{len(_changes(self.steps[:done]))} of {len(self.changes)} changes were made"
                )
                message = f"{error.message}\n  {made}; apply the file again to go on"
                # Its request id is of no use: the next run looks at the cell instead.
                detail = {key: each for key, each in error.detail.items() if key != "request_id"}
                told = type(error)(message, **detail)
                raise step.place.locate(told) if step.place else told from error


def _changes(steps: Sequence[Step]) -> list[Change]:
    return [change for step in steps for change in step.changes]


def _require_unprotected(changes: Sequence[Change], present: Present) -> None:
    for change in changes:
        is_deletion = (change.action, change.kind) == ("delete", "instance")
        if is_deletion and present.instances[change.project or "", change.name].protect:
            raise Conflict(
                f"--prune would delete {change.name}, which is protected; put it back in the file, "
                f"or run `moorage instance update "
                f"{as_arguments(full_name(change.project, change.name))} --no-protect`"
            )
