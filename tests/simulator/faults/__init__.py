"""What goes wrong, by subject. Importing a module adds its faults to the storm's."""

from tests.simulator.faults import devices, hosts, network, processes

__all__ = ["devices", "hosts", "network", "processes"]
