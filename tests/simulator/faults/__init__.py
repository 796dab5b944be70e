"""What goes wrong, by subject. Importing a module adds its faults to the storm's."""

from tests.simulator.faults import (
    clocks,
    compaction,
    devices,
    hardware,
    hosts,
    network,
    processes,
    store,
)

__all__ = ["clocks", "compaction", "devices", "hardware", "hosts", "network", "processes", "store"]
