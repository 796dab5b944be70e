"""Every service's tables as one, for whoever decides without serving: replay and simulations."""

from moorage.messages.operations import Role
from moorage.scheduler import table as scheduler
from moorage.slot_allocator import table as slot_allocator
from moorage.state.deciding.tables import Commands, Tables
from moorage.supervisor import table as supervisor
from moorage.volume_placer import table as volume_placer

TABLES: dict[Role, Tables] = {
    "scheduler": scheduler,
    "volume-placer": volume_placer,
    "slot-allocator": slot_allocator,
    "supervisor": supervisor,
}

COMMANDS: Commands = {key: row for table in TABLES.values() for key, row in table.COMMANDS.items()}
RECONCILERS = {each.name: each for table in TABLES.values() for each in table.RECONCILERS}
