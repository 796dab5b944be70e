"""The two files of `plan` and `simulate`."""

from pathlib import Path

from moorage.config.files import read_text
from moorage.domain.errors import Conflict, Invalid
from moorage.domain.projects import DEFAULT_PROJECT
from moorage.messages.commands import CreateProject
from moorage.messages.operations import CREATE_PROJECT, UPDATE_PROJECT
from moorage.simulation.fleet import read_fleet
from moorage.simulation.offline import OfflineCell


def read_inputs(fleet: Path, workload: Path, policy: str) -> tuple[OfflineCell, str]:
    """An empty cell with the fleet's hosts and projects, and the workload's text."""
    if str(fleet) == str(workload) == "-":
        raise Invalid("the fleet and the workload cannot both be standard input; name a file")
    described = read_fleet(fleet)
    offline = OfflineCell(((host.name, host.inventory) for host in described.hosts), policy)
    for project in described.file.projects:
        if project.name != DEFAULT_PROJECT:
            offline.obey(CREATE_PROJECT, CreateProject(name=project.name))
    for quota in described.file.quotas:
        try:
            offline.obey(UPDATE_PROJECT, quota)
        except (Conflict, Invalid) as error:
            raise Invalid(f"{fleet}: project {quota.name}: {error.message}") from error
    return offline, read_text(workload)
