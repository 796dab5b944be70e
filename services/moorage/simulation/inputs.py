"""The two files of `plan` and `simulate`."""

from pathlib import Path

from moorage.config.files import read_text
from moorage.domain.errors import Invalid
from moorage.simulation.fleet import read_fleet
from moorage.simulation.offline import OfflineCell


def read_inputs(fleet: Path, workload: Path, policy: str) -> tuple[OfflineCell, str]:
    """An empty cell with the fleet's hosts, and the workload's text."""
    if str(fleet) == str(workload) == "-":
        raise Invalid("the fleet and the workload cannot both be standard input; name a file")
    hosts = ((host.name, host.inventory) for host in read_fleet(fleet).hosts)
    return OfflineCell(hosts, policy), read_text(workload)
