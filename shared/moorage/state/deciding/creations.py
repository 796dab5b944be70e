"""Whether what a request created or changed still exists.

A repeat is answered from the first request's record, which knows nothing of later deletions.
"""

from collections.abc import Iterator, Sequence

from moorage.domain.errors import deleted_since
from moorage.domain.ids import InstanceId, VolumeId
from moorage.messages import events as e
from moorage.messages.answers import own_events
from moorage.state.cell import Cell


def require_undeleted(cell: Cell, seq: int, events: Sequence[e.Event]) -> None:
    """Raise `Conflict` if anything that the events of record `seq` are about is gone, or going."""
    if seq > cell.seq:  # It has only just been stored.
        return
    subjects = dict(each for event in own_events(events) for each in _subjects(cell, event))
    if deleted := [name for name, exists in subjects.items() if not exists]:
        raise deleted_since(seq, deleted, len(subjects))


def _subjects(cell: Cell, event: e.Event) -> Iterator[tuple[str, bool]]:
    """The name of each thing, and whether it exists. A later namesake is another thing.

    Deletions are not listed, since they still hold.
    """
    match event:
        case e.InstancesCreated(members=members):
            yield from ((member.name, _has_instance(cell, member.id)) for member in members)
        case (
            e.PowerOrdered()
            | e.InstanceResized()
            | e.MoveBegun()
            | e.MoveCancelled()
            | e.EvacuationOrdered()
            | e.InstanceQueued()
            | e.InstanceUpdated()
            | e.ReplacementBegun()
            | e.OwnerChanged()
            | e.LeaseChanged()
        ):
            yield event.name, _has_instance(cell, event.instance)
        case e.VolumePlaced(volume=id, name=name):
            yield name, _has_volume(cell, id)
        case e.SnapshotBegun(volume=id, snapshot=snapshot):
            yield snapshot.label, _has_volume(cell, id)
        # These events have no names, and the cell forgets a name with its bearer.
        case e.VolumeResized(volume=id) | e.DiskDetachOrdered(volume=id):
            yield f"volume {id}", _has_volume(cell, id)
        case e.DiskAttached() | e.BootDiskChosen():
            yield f"instance {event.instance}", _has_instance(cell, event.instance)
            yield f"volume {event.volume}", _has_volume(cell, event.volume)
        case e.ImageAdded(image=image):
            # An image has no id, so an equal one that was added again counts.
            yield image.name, cell.images.get(image.key) == image
        case e.NetworkCreated(network=network):
            yield network.name, cell.networks.get(network.name) == network
        case (
            e.ProjectCreated(project=name) | e.MemberAdded(project=name) | e.QuotaSet(project=name)
        ):
            yield name, name in cell.projects
        case (
            e.HostCordoned()
            | e.HostUncordoned()
            | e.CardCordoned()
            | e.CardUncordoned()
            | e.MaintenanceBegun()
            | e.MaintenanceEnded()
            | e.DrainOrdered()
        ):
            yield event.host, event.host in cell.hosts


def _has_instance(cell: Cell, id: InstanceId) -> bool:
    return id in cell.instances and not cell.instances[id].deleting


def _has_volume(cell: Cell, id: VolumeId) -> bool:
    return id in cell.volumes and not cell.volumes[id].deleting
