"""`moorage sim refit`: other hardware for a host of the fleet file."""

from msgspec import to_builtins

from moorage.domain.errors import NotFound, quoted
from moorage.simulation.controls import Refit
from moorage.simulation.fleet import FleetHost, parse_fleet
from moorage.simulation.fleet_file import FleetFile


def refitted(file: FleetFile, refit: Refit) -> FleetHost:
    """The new hardware is checked as the file's own was."""
    entry = next((entry for entry in file.hosts if refit.name in entry.names), None)
    if entry is None:
        raise NotFound(f"{refit.name} is not in the fleet file, so it cannot be refitted")
    for kind, gone, had in (
        ("pool", refit.without_pools, [pool.name for pool in entry.storage]),
        ("network", refit.without_networks, entry.networks),
    ):
        if unknown := [name for name in gone if name not in had]:
            has = ", ".join(had) or "none"
            raise NotFound(f"{refit.name} has no {kind} {quoted(unknown[0])}; it has {has}")
    changes = {
        "name": refit.name,
        "count": None,
        "cpus": entry.cpus if refit.cpus is None else refit.cpus,
        "memory_mib": entry.memory_mib if refit.memory_mib is None else refit.memory_mib,
        "gpus": entry.gpus if refit.gpus is None else refit.gpus,
        "storage": [pool for pool in entry.storage if pool.name not in refit.without_pools],
        "networks": [name for name in entry.networks if name not in refit.without_networks],
    }
    hosts = [to_builtins(entry) | to_builtins(changes)]
    return parse_fleet(to_builtins(file) | {"hosts": hosts}).hosts[0]
