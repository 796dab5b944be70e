"""What each event does to a cell.

The fold judges nothing, so a stricter release still opens an old ledger. It draws no conclusions
either: whatever follows from an event is an event of its own.
"""

from collections.abc import Callable
from typing import Any, get_args

from moorage.domain.storage.images import image_key
from moorage.domain.times import MOST_SETTINGS, TimeSetting
from moorage.messages import events as e
from moorage.messages.records import Record, UnreadableLedger
from moorage.state.cell import Cell
from moorage.state.fold import (
    copies,
    creation,
    disks,
    hosts,
    instances,
    moves,
    projects,
    queue,
    restores,
    volumes,
)
from moorage.state.fold.stamp import Stamp
from moorage.state.requests import Committed

__all__ = ["SETS_THE_TIME", "Stamp", "apply", "fold"]

_APPLIERS: dict[type, Callable[[Cell, Any, Stamp], None]] = {
    **dict.fromkeys(
        (e.CellCreated, e.FormatRaised, e.LedgerCompacted, e.RebalanceOrdered),
        lambda cell, event, stamp: None,
    ),
    **dict.fromkeys(get_args(e.RestoreEvent), restores.apply),
    **dict.fromkeys(get_args(e.HostEvent), hosts.apply),
    **dict.fromkeys(get_args(e.ProjectEvent), projects.apply),
    e.InstancesCreated: creation.create,
    e.InstancesQueued: creation.create,
    **dict.fromkeys(get_args(e.QueueEvent), queue.apply),
    **dict.fromkeys(get_args(e.InstanceEvent), instances.apply),
    **dict.fromkeys(get_args(e.DiskEvent), disks.apply),
    **dict.fromkeys(get_args(e.MoveEvent), moves.apply),
    e.ConsoleOpened: lambda cell, event, stamp: None,
    e.StaleClaimRemoved: instances.forget_stale,
    e.VolumePlaced: volumes.place,
    **dict.fromkeys(get_args(e.VolumeEvent), volumes.apply),
    e.ImageAdded: lambda cell, event, stamp: cell.images.put(event.image.key, event.image),
    e.ImageDeleted: lambda cell, event, _: cell.images.put(
        image_key(event.project, event.name), None
    ),
    **dict.fromkeys(get_args(e.CopyEvent), copies.apply),
    e.NetworkCreated: lambda cell, event, _: cell.networks.put(event.network.name, event.network),
    e.NetworkDeleted: lambda cell, event, stamp: cell.networks.put(event.name, None),
}


def _count(cell: Cell, event: e.InstancesCreated, stamp: Stamp) -> None:
    cell.demand.count(event.spec.shape, len(event.members))


SETS_THE_TIME = (e.CellRestored, e.FormatRaised)
"""No service writes these, so they have NATS's time, whatever that of the record before."""

_ONCE_STORED: dict[type, Callable[[Cell, Any, Stamp], None]] = {
    e.CellCreated: lambda cell, event, stamp: setattr(cell, "ledger", event.ledger),
    e.CellRestored: restores.begin,
    e.CellWentBack: restores.begin,
    e.CellResumed: restores.end,
    e.FencingBegun: lambda cell, event, stamp: setattr(cell, "last_fencing", stamp.time),
    e.InstancesCreated: _count,
    e.InstancesQueued: _count,
    e.LedgerCompacted: lambda cell, event, stamp: setattr(cell, "last_cut", stamp.seq),
}
"""What events do beside the tables, and so never in a draft."""


def fold(cell: Cell, record: Record, *, remembering: bool = True) -> None:
    """Take in the cell's next record. Only a cell that takes commands needs to be `remembering`
    the requests that it has committed."""
    if record.previous != cell.head_id:
        raise UnreadableLedger(
            f"record {record.seq} does not follow the record {cell.seq} that was read before it: "
            "the stream lost or replaced records. Check NATS's store before starting again"
        )
    seq = record.seq
    cell.touched.clear()
    cell.has_opened = cell.has_changed_a_lease = False
    for decision in record.decisions:
        stamp = Stamp(seq, record.time, decision.request_id, decision.actor)
        for event in decision.events:
            kind = type(event)
            _APPLIERS[kind](cell, event, stamp)
            if kind in _ONCE_STORED:
                _ONCE_STORED[kind](cell, event, stamp)
            if kind in SETS_THE_TIME:
                setting = TimeSetting(seq, record.time)
                cell.time_settings = (*cell.time_settings, setting)[-MOST_SETTINGS:]
        if remembering and decision.asked:
            committed = Committed(decision.asked.digest, seq, record.time)
            cell.requests.remember(decision.request_key, committed)
    for host in cell.touched:
        hosts.new_generation(cell, host, seq, record.id)
    if cell.has_opened:
        cell.last_opening = seq
    if cell.has_changed_a_lease:
        cell.last_lease_change = seq
    cell.seq, cell.head_id, cell.format = seq, record.id, record.format


def apply(cell: Cell, event: e.Event, stamp: Stamp) -> None:
    """Change the tables, and only them, so that a draft can take it back."""
    _APPLIERS[type(event)](cell, event, stamp)
