"""What is really on a simulated machine. Only this file looks inside one."""


def domains(host):
    """Every domain that is defined, by its id."""
    return host.sim.hypervisor._state.own


def active_domains(host):
    return [domain for domain in domains(host).values() if domain.active]


def vgpus(host):
    return host.sim.driver.state.vgpus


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
