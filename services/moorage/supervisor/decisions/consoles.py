"""When a console can be opened, and when the state says that a session is over."""

from collections.abc import Iterator

from moorage.domain.errors import Conflict
from moorage.domain.fleet.abilities import CONSOLES
from moorage.domain.guests.instances import Instance
from moorage.domain.ids import HostName
from moorage.messages.consoles import OpenConsole
from moorage.messages.events import ConsoleOpened, Event
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context


def open_console(cell: Cell, command: OpenConsole, context: Context) -> Iterator[Event]:
    instance = cell.instance(command.name, command.project)
    if not (instance.claim and instance.claim.status.state == "running"):
        raise Conflict(
            f"{instance.name} is {instance.phase}, and only a running guest has a console; "
            f"`moorage instance logs {instance.name}` shows what it has written"
        )
    host = instance.claim.host
    require_reachable(cell, instance, host)
    if CONSOLES not in cell.hosts[host].inventory.abilities:
        raise Conflict(
            f"{instance.name} is on {host}, whose agent is too old to open consoles; "
            "an operator can upgrade it, which restarts no guest"
        )
    yield ConsoleOpened(instance.id, instance.name, host, command.kind, context.actor, context.now)


def require_reachable(cell: Cell, instance: Instance, host: str) -> None:
    """Refuse unless the guest may still be running on the host, and the host can be asked.

    A guest that is told to stop keeps its console until it has. Only its host knows when that is.
    """
    if instance.deleting:
        raise Conflict(f"{instance.name} is being deleted")
    if not instance.claims:
        raise Conflict(f"{instance.name} has stopped")
    if (now := (instance.claim or instance.claims[0]).host) != host:
        raise Conflict(f"{instance.name} has moved to {now}")
    if cell.hosts[HostName(host)].state != "ready":
        raise Conflict(f"{instance.name} is on {host}, which has fallen silent")
