"""What drains and evacuations have in common: instances that wait to leave their host."""

from collections.abc import Iterable, Iterator

from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.ids import HostName, InstanceId
from moorage.domain.reasons import NoRoom, Obstacle
from moorage.messages.events import EvacuationBlocked, Event
from moorage.state.cell import Cell


def instances_on(cell: Cell, hosts: Iterable[HostName]) -> set[InstanceId]:
    return {id for host in hosts for id in cell.instances_on[host]}


def record_obstacle(instance: Instance, claim: Claim, obstacle: Obstacle) -> Iterator[Event]:
    """Record the obstacle, unless the one that is recorded still holds."""
    known = claim.obstacle
    if isinstance(known, NoRoom) and isinstance(obstacle, NoRoom):
        is_news = known.is_outdated_by(obstacle)
    else:
        is_news = known != obstacle
    if is_news:
        yield EvacuationBlocked(instance.id, claim.epoch, obstacle)
