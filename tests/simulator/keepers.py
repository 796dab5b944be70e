"""What users do who keep their guests: addresses, snapshots, restores, images and rebuilds."""

from functools import partial

from moorage import client
from tests.simulator import machines, workload
from tests.simulator.workload import by_request

FIRST_SEED = 2_000_000
"""From this seed on they do so, in a cell that projects share."""

NETWORK = client.CreateNetwork(name="default", subnet="10.0.0.0/27", gateway="10.0.0.1")


def _is_still(view):
    return view.disks and view.state in ("running", "stopped") and not view.detail


def take_snapshot(users):
    view = users.pick(users.instances, _is_still)
    return by_request(
        users.of(view).create_snapshot,
        client.CreateSnapshot,
        wait=False,
        instance=view.name,
        name=users.new_name("snapshot"),
        storage=users.maybe(0.3, "local"),
        keep=users.maybe(0.4, 1),
    )


def restore_snapshot(users):
    view = users.pick(users.snapshots, lambda each: each.state == "ready")
    restore = users.of(view).restore_snapshot
    return by_request(
        restore, client.RestoreSnapshot, False, instance=view.instance, name=view.name
    )


def delete_snapshot(users):
    view = users.pick(users.snapshots)
    return partial(users.of(view).delete_snapshot, view.instance, view.name, wait=False)


def capture_image(users):
    view, name = users.pick(users.instances, _is_still), users.new_name("image")
    capture = users.of(view).capture_image
    return by_request(capture, client.CaptureImage, False, instance=view.name, name=name)


def create_from_capture(users):
    image = users.pick([each for each in users.images if each.volume])
    return partial(workload.create_instances(users), image=image.name, project=image.project)


def delete_capture(users):
    image = users.pick([each for each in users.images if each.volume])
    return partial(users.of(image).delete_image, image.name)


def rebuild(users):
    view = users.pick(users.instances, _is_still)
    image = users.pick([each for each in users.images if each.project in (None, view.project)])
    return by_request(
        users.of(view).rebuild_instances,
        client.RebuildInstances,
        wait=False,
        names=(view.name,),
        image=users.maybe(0.7, image.name),
    )


def cancel_copy(users):
    view = users.pick(users.instances, lambda each: "under way" in each.detail)
    return partial(users.of(view).cancel_copies, view.name)


def ask_for_an_address(users):
    """Often one that is taken."""
    nic = client.NicRequest("default", address=f"10.0.0.{users.dice.randint(2, 12)}")
    return partial(workload.create_instances(users), count=1, min_count=None, networks=(nic,))


def install_guest_agents(users):
    for host in users.world.hosts.values():
        for guest in machines.active_domains(host):
            if guest.state == "running" and not guest.guest_agent:
                host.sim.hypervisor.start_guest_agent(guest.definition.name)
    raise workload.NothingToActOn


COMMANDS = {
    take_snapshot: 16,
    restore_snapshot: 14,
    delete_snapshot: 2,
    capture_image: 4,
    create_from_capture: 3,
    delete_capture: 1,
    rebuild: 8,
    cancel_copy: 2,
    ask_for_an_address: 2,
    install_guest_agents: 3,
}
