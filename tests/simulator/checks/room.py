"""Whether an instance fits on a host, by plain arithmetic that owes nothing to the planner."""

from itertools import chain, product

from tests.simulator import machines
from tests.simulator.world import CARD_SIZE, LOCAL_POOL_MIB, PROFILE_SIZES, STARTS


def card_holds(vgpus):
    """Each is a profile and its start. One with none may have any."""
    profiles = [name for name, _ in vgpus]
    mixes = any(name.startswith("E") for name in profiles) and len(set(profiles)) > 1
    return sum(map(PROFILE_SIZES.get, profiles)) <= CARD_SIZE and not mixes and lie_apart(vgpus)


def lie_apart(vgpus):
    runs = [
        [range(at, at + PROFILE_SIZES[name]) for at in STARTS[name] if start in (None, at)]
        for name, start in vgpus
        if name in STARTS
    ]
    return any(len(set(chain(*each))) == sum(map(len, each)) for each in product(*runs))


def fits(instance, host, lists, machine):
    """With its local disks. Nothing may be moving."""
    cpus, memory_mib = machines.size_of(machine)
    there = [each for each in lists.instances if each.host == host.name]
    stored_mib = sum(
        volume.size_mib
        for volume in lists.volumes
        if not volume.shared and (volume.host == host.name or volume.instance == instance.name)
    )
    copies = (each for each in machines.local_files(machine).volumes.values() if each.saved)
    stored_mib += sum(each.size_mib for each in copies)
    return (
        host.state == "ready"
        and not host.cordoned
        and sum(each.vcpus for each in [instance, *there]) <= cpus
        and sum(each.memory_mib for each in [instance, *there]) <= memory_mib
        and stored_mib <= LOCAL_POOL_MIB
        and _has_cards_for(instance, machine, [gpu for each in there for gpu in each.gpus])
        and keeps_its_group_apart(instance, host, lists)
        and not _has_a_namesake_of_a_disk(instance, host, lists)
    )


def _has_a_namesake_of_a_disk(instance, host, lists):
    local = [each for each in lists.volumes if not each.shared and each.project == instance.project]
    copies = [each for each in local if each.instance == instance.name and each.host != host.name]
    taken = {each.name for each in local if each.host == host.name}
    return any(each.name in taken for each in copies)


def _has_cards_for(instance, machine, held):
    wanted = [gpu.profile for gpu in instance.gpu_requests for _ in range(gpu.count)]
    choices = [machines.cards_that_offer(machine, name) for name in wanted]
    for chosen in product(*choices):
        vgpus = [(card, name, None) for card, name in zip(chosen, wanted, strict=True)]
        vgpus += ((gpu.card, gpu.profile, gpu.start) for gpu in held)
        if all(card_holds([each[1:] for each in vgpus if each[0] == card]) for card in chosen):
            return True
    return False


def keeps_its_group_apart(instance, host, lists):
    places = {
        each.name: each.name if instance.spread_by == "host" else each.meta["rack"]
        for each in lists.hosts
    }
    return not instance.anti_affinity or not any(
        (each.project, each.anti_affinity) == (instance.project, instance.anti_affinity)
        and places.get(each.host) == places[host.name]
        for each in lists.instances
        if each is not instance
    )
