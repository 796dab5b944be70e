"""What the slot allocator answers."""

from moorage.messages import operations
from moorage.messages.answers import volume_changed
from moorage.runtime.service import Service
from moorage.slot_allocator.decisions import disks


async def start(service: Service) -> None:
    await service.serve_command(operations.ATTACH_VOLUME, disks.attach, volume_changed)
    await service.serve_command(operations.DETACH_VOLUME, disks.detach, volume_changed)
