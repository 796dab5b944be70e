"""Whether what a request created still exists.

A repeat is answered from the first request's record, which knows nothing of later deletions.
"""

from collections.abc import Iterator, Sequence

from moorage.domain.errors import deleted_since
from moorage.messages.events import Event, ImageAdded, InstancesCreated, VolumePlaced
from moorage.state.cell import Cell


def require_undeleted(cell: Cell, seq: int, events: Sequence[Event]) -> None:
    """Raise `Conflict` if anything that the events of record `seq` created is gone, or going."""
    created = [each for event in events for each in _created(cell, event)]
    if deleted := [name for name, exists in created if not exists]:
        raise deleted_since(seq, deleted, len(created))


def _created(cell: Cell, event: Event) -> Iterator[tuple[str, bool]]:
    """The name of each thing, and whether it exists. A later namesake is another thing."""
    match event:
        case InstancesCreated(members=members):
            for member in members:
                instance = cell.instances.get(member.id)
                yield member.name, instance is not None and not instance.deleting
        case VolumePlaced(volume=id, name=name):
            volume = cell.volumes.get(id)
            yield name, volume is not None and not volume.deleting
        case ImageAdded(image=image):
            # An image has no id, so an equal one that was added again counts.
            yield image.name, cell.images.get(image.name) == image
