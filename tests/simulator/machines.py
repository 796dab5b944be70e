"""What is really on a simulated machine. Only this file looks inside one."""

import copy

import msgspec

from moorage.simulation.hardware.machine import SimMachine


def domains(host):
    """Every domain that is defined, by its id."""
    return host.sim.hypervisor._state.own


def active_domains(host):
    return [domain for domain in domains(host).values() if domain.active]


def vgpus(host):
    return host.sim.driver.state.vgpus


def start_of(host, vgpu):
    made = host.sim.driver.state.made.get(vgpu.card, ())
    return next((each.start for each in made if each.id == vgpu.partition), vgpu.start)


def empty_partitions(host):
    used = {(each.card, each.partition) for each in vgpus(host).values()}
    made = host.sim.driver.state.made.items()
    return [(card, each) for card, its in made for each in its if (card, each.id) not in used]


def guests_on_card(host, card):
    on_it = {id for id, vgpu in vgpus(host).items() if vgpu.card == card}
    return [each for each in active_domains(host) if on_it.intersection(each.definition.vgpus)]


def local_files(host):
    return host.sim.storage.local


def shared_files(world):
    return next(iter(world.hosts.values())).sim.storage._shared


def volumes(world, hosts):
    """Every volume in the shared pool and on these hosts, with the remains of those that failed."""
    files = [shared_files(world), *map(local_files, hosts)]
    return [volume for each in files for volume in each.volumes.values()]


def volume_at(host, disk):
    """The volume behind a domain's disk, unless it is gone."""
    folder, storage = disk.source.path.rpartition("/")[0], host.sim.storage
    return storage.local.volumes.get(folder) or storage._shared.volumes.get(folder)


def folders_beside(host, guest):
    """The guests' folders in the place where this one's lies, and its name there."""
    place, _, name = guest.definition.files.folder.rpartition("/")
    storage = host.sim.storage
    beside = storage.local.volumes.get(place) or storage._shared.volumes.get(place)
    return (beside or storage.local).guests, name


def addresses(host, guest):
    """The MACs of its domain, and the addresses in its seed."""
    facts = local_files(host).seed_facts.get(guest.definition.files.seed)
    given = (nic.address for nic in facts.nics if nic.address) if facts else ()
    return [*(nic.mac for nic in guest.definition.nics), *given]


def last_record_acted_on(host):
    """Its id, by the agent's notes."""
    return (_last_desired(host).get("point") or {}).get("id")


def volumes_known_to(host):
    noted = {volume["id"] for volume in _last_desired(host).get("volumes", ())}
    return noted | {volume.id for volume in local_files(host).volumes.values()}


def standby_disks(host):
    return {volume["id"] for volume in _last_desired(host).get("standby_disks", ())}


def volumes_set_aside(host):
    """By the agent's notes."""
    return {v["id"] for v in _last_desired(host).get("volumes", ()) if v.get("set_aside_by")}


def abandoned_vgpus(host):
    """Those that the agent will remove when their card is back, and before it makes another."""
    holdings = _notes(host).get("gpus", {}).get("holdings", {})
    return {id for id, holding in holdings.items() if holding.get("abandoned")}


def _last_desired(host):
    return _notes(host).get("memory", {})


def _notes(host):
    return msgspec.json.decode(host.sim._kept.value.notebook or b"{}")


def remove_by_hand(host, ids):
    """Every trace of these instances and volumes."""
    for id in ids & domains(host).keys():
        for vgpu in domains(host).pop(id).definition.vgpus:
            vgpus(host).pop(vgpu, None)
    files = local_files(host)
    for things in (files.volumes, files.guests, files.seeds, host.sim.storage._shared.volumes):
        for path in [path for path in things if any(id in path for id in ids)]:
            del things[path]


def replace_mainboard(sim, serial):
    sim._kept.value.mainboard = serial


def copy_of(sim, shared, reboots):
    """Another machine, which is off, with a copy of this one's disks. Moves do not reach it."""
    disk = copy.deepcopy(sim._kept.value)
    disk.domains.reboots += reboots
    twin = SimMachine(sim.host, shared, disk=disk)
    shared.network[sim.host.name] = sim.transfers
    twin.reboot()
    return twin


def size_of(host):
    """Its CPUs, and its memory in MiB."""
    inventory = host.sim.host.inventory
    return inventory.cpus.total, inventory.memory_mib.total


def cards_that_offer(host, profile):
    return [id for id, card in host.sim.driver.cards.items() if card.model.name == profile[0]]
