"""What operators decide about hosts, fencing apart."""

from collections.abc import Iterator

from moorage.domain.errors import Conflict, NotFound, first_and_more, quoted
from moorage.domain.fleet.hosts import Host
from moorage.domain.ids import CardId
from moorage.domain.storage.volumes import Volume
from moorage.messages.commands import CordonHost, RemoveHost, UncordonHost
from moorage.messages.event_wording import some
from moorage.messages.events import (
    CardCordoned,
    CardUncordoned,
    Event,
    HostCordoned,
    HostRemoved,
    HostUncordoned,
    VolumeHandedOver,
    VolumeRemoved,
)
from moorage.planning.finalizing import finalize
from moorage.planning.storage import heir_of
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context


def cordon(cell: Cell, command: CordonHost, context: Context) -> Iterator[Event]:
    host = cell.host(command.name)
    if command.card is None:
        yield HostCordoned(host.name, command.reason)
    else:
        yield CardCordoned(host.name, _card(host, command.card), command.reason)


def uncordon(cell: Cell, command: UncordonHost, context: Context) -> Iterator[Event]:
    host = cell.host(command.name)
    if command.card is not None:
        yield CardUncordoned(host.name, _card(host, command.card))
    elif host.maintenance:
        raise Conflict(
            f"{host.name} is under maintenance; end that with "
            f"`moorage host maintain {host.name} --done`"
        )
    else:
        yield HostUncordoned(host.name)


def _card(host: Host, typed: str) -> CardId:
    """As `lspci` or `nvidia-smi` write it too: with no domain or a longer one, in any case."""
    ids = sorted({*(card.id for card, _ in host.inventory.cards), *host.cordoned_cards})
    for id in ids:
        if typed.strip().lower() in (
            id.lower(),
            id.lower().removeprefix("0000:"),
            f"0000{id.lower()}",
        ):
            return id
    raise NotFound(f"{host.name} has no card {quoted(typed)}; it has {some(ids) or 'none'}")


def remove(cell: Cell, command: RemoveHost, context: Context) -> Iterator[Event]:
    """It forgets nothing that a user has not moved or deleted first."""
    host = cell.host(command.name)
    if host.state not in ("suspect", "fenced"):
        raise Conflict(f"{host.name} is {host.state}, and would join again; stop its agent first")
    if names := sorted(cell.instances[id].name for id in cell.instances_on[host.name]):
        cure = "evacuate or delete them" if host.state == "fenced" else "fence it"
        raise Conflict(f"{host.name} still has {first_and_more(names)}; {cure} first")
    for id in sorted(cell.volumes_on[host.name]):
        yield from _hand_over(cell, host, cell.volumes[id])
    volumes = [cell.volumes[id] for id in sorted(cell.volumes_on[host.name])]
    if copies := [cell.snapshots[v.id] for v in volumes if v.is_snapshot and not v.deleting]:
        labels = sorted(f"{each.label} of {each.description.name}" for each in copies)
        raise Conflict(f"{host.name} still has {first_and_more(labels)}; delete them first")
    if names := sorted(volume.name for volume in volumes if not volume.deleting):
        raise Conflict(f"{host.name} still has volume {first_and_more(names)}; delete them first")
    for volume in volumes:
        holder = cell.holder(volume.id)
        yield VolumeRemoved(volume.id)
        if holder:
            yield from finalize(cell, holder.id)
    yield HostRemoved(host.name)


def _hand_over(cell: Cell, host: Host, volume: Volume) -> Iterator[Event]:
    """A shared volume, or its tombstone, outlives the host while any other has its pool."""
    if (heir := heir_of(cell, volume)) is None:
        return
    if host.state != "fenced" and not volume.is_at_rest:
        raise Conflict(f"{host.name} may still be working on volume {volume.name}; fence it first")
    yield VolumeHandedOver(volume.id, heir)
