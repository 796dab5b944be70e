"""A command's own grace period, which an agent of release 0.1 would ignore."""

from moorage.domain.errors import Conflict
from moorage.domain.fleet.abilities import GRACE_PERIODS
from moorage.domain.ids import HostName
from moorage.state.cell import Cell


def require_grace_honoured(cell: Cell, host: HostName, grace_s: float | None) -> None:
    if grace_s is not None and GRACE_PERIODS not in cell.hosts[host].inventory.abilities:
        raise Conflict(
            f"the agent of {host} would cut the power after its own `stop_grace_s`; "
            "upgrade that agent, or leave out --grace"
        )
