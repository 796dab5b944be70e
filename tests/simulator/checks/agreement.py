"""Where a cell at rest differs from what users asked for, or from its machines."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from moorage.messages.replies import PlacedGpu
from tests.simulator import machines
from tests.simulator.checks.moving import left_over
from tests.simulator.checks.room import fits
from tests.simulator.checks.violations import require
from tests.simulator.checks.waiting import Waiting
from tests.simulator.faults.storm import INJECTED
from tests.simulator.nodes import SUBJECTS

_POOL_FILLED = "volumes that the ledger had lost"


class Lists(NamedTuple):
    """As the client gives them."""

    hosts: list
    instances: list
    volumes: list
    snapshots: list = ()
    images: list = ()
    """Those that were captured."""


class Agreement:
    def __init__(self, world, history, data, lists, books):
        self._world = world
        self._history = history
        self._data = data
        self._books = books
        self._lists = lists
        self._stranded = {each.name for each in lists.instances if each.host in world.dead}
        # A move's source keeps its copy while the target is dead: see docs/instances.md.
        self._parked = [each for each in lists.instances if each.moving_to in world.dead]

    def complaints(self):
        if self._history.is_paused:
            yield "the cell is paused"
            return
        dead = self._world.dead  # What such a host last said of itself stays for good.
        states = {h.name: (h.name not in dead and h.problem) or h.state for h in self._lists.hosts}
        for name in self._world.hosts:
            if states.get(name) not in (("fenced", None) if name in dead else ("ready",)):
                yield f"{name} is {states.get(name)}"
                return
        for host in self._world.survivors:
            if self._history.claimant_of(host.name).get("boot") != host.boot:
                yield f"the ledger takes another machine or boot for {host.name}"
                return
        yield from self._unmet_wishes()
        yield from self._left_where_they_may_not_stay()
        yield from self._wrong_about_guests()
        yield from self._wrong_about_volumes()
        self._require_each_address_held_once()
        yield from self._user_data_on_a_host_alone()
        yield from left_over(self._books)
        yield from Waiting(self._books, self._lists).complaints()

    def _unmet_wishes(self):
        history, views = self._history, {view.id: view for view in self._lists.instances}
        for id, wish in history.wishes.items():
            view = views.get(id)
            require(
                view or wish.power in ("deleted", "forgotten"),
                "request lost",
                f"{wish.name} is gone",
            )
            is_true = wish.own_power_offs <= self._world.guests_that_ended[id]
            require(is_true, "stopped unasked", f"{wish.name} never powered itself off")
            if view is None or (view.name in self._stranded and wish.power != "deleted"):
                continue
            if "under way" in view.detail or "waits for the guest" in view.detail:
                yield f"{wish.name} is busy: {view.detail}"
            elif view.state not in self._states_that_meet(wish, view):
                yield f"{wish.name} should be {wish.power}, and is {view.state} ({view.detail})"
            elif (view.host or wish.host, view.vcpus) != (wish.host, wish.vcpus):
                yield f"{wish.name} should be on {wish.host} with {wish.vcpus} vCPUs: {view}"
        listed = {view.id for view in self._lists.volumes}
        gone = history.volumes - history.given_up - listed
        require(not gone, "request lost", f"the volumes {sorted(gone)} are gone")

    def _states_that_meet(self, wish, view):
        if wish.power != "on":
            return {"off": ["stopped"], "abandoned": ["failed", "stopped"]}.get(wish.power, [])
        if (tenant := self._books.tenants.get(view.id)) and tenant.gang:
            return ["queued"]
        keeps_crashing = self._world.guests_that_ended[view.id] > 3 and "crashed" in view.detail
        cards = (
            f"{host}: {cause}"
            for host, card in self._world.failed_cards
            for cause in (f"waiting for card {card}", "device not found: mediated device")
        )
        met_a_fault = any(cause in view.detail for cause in (INJECTED, _POOL_FILLED, *cards))
        met_a_fault |= any(f"{host}: " in view.detail for host in self._world.changed_hosts)
        if wish.has_failed and view.id in self._history.in_lost_records:  # The cause is lost too.
            met_a_fault |= any(
                f"leave {host}" in view.detail for host, _ in self._world.failed_cards
            )
            met_a_fault |= not wish.hosts.isdisjoint(self._world.changed_hosts)
        may_fail = keeps_crashing or met_a_fault or self._lacks_its_user_data(view)
        return ["running", "failed"] if may_fail else ["running"]

    def _lacks_its_user_data(self, view):
        """It was lost with the store, and no living host had fetched it."""
        is_held = any(host.sim.storage.seed(view.id) for host in self._world.survivors)
        is_replaced = self._history.lost or self._history.events["cell.restored"]
        return is_replaced and "user data" in view.detail and not is_held

    def _user_data_on_a_host_alone(self):
        stored = self._world.network.store.bucket(SUBJECTS.cloud_init_bucket).objects
        for view in self._lists.instances:
            if view.host and view.name not in self._stranded:
                seed = self._world.hosts[view.host].sim.storage.seed(view.id)
                if seed and seed.user_data:
                    text = msgspec.json.encode(seed.user_data)
                    if not any(text in each.data for each in stored.values()):
                        yield f"the user data of {view.name} would die with {view.host}"

    def _left_where_they_may_not_stay(self):
        lists = self._lists
        draining = {host.name for host in lists.hosts if host.draining}
        tied = {v.instance for v in lists.volumes if not v.shared and v.host in self._world.dead}
        tied |= {v.instance for v in lists.volumes if v.state == "failed"}
        taken = self._with_parked_sources()
        for view in lists.instances:
            if view.name not in tied and (view.name in self._stranded or view.host in draining):
                for host in lists.hosts:
                    if fits(view, host, taken, self._world.hosts[host.name]):
                        yield f"{view.name} stays on {view.host}, and fits on {host.name}"

    def _with_parked_sources(self):
        """The lists show a parked instance on its dead target, but it takes room on its source."""
        hosts, instances, volumes = map(list, self._lists[:3])
        for view in self._parked:
            wish = self._history.wishes[view.id]
            gpus = [
                PlacedGpu(card.id, vgpu.profile, vgpu.start)
                for host in hosts
                for card in host.cards
                for vgpu in card.vgpus
                if (host.name, vgpu.instance.rpartition("/")[2]) == (wish.host, view.name)
            ]
            instances.append(replace(view, host=wish.host, vcpus=wish.vcpus, gpus=gpus))
            own = [each for each in self._lists.volumes if each.instance == view.name]
            volumes += [replace(each, host=wish.host) for each in own]
        return Lists(hosts, instances, volumes)

    def _wrong_about_guests(self):
        for host in self._world.survivors:
            here = {view.id: view for view in self._lists.instances if view.host == host.name}
            domains = machines.domains(host)
            parked = [v for v in self._parked if v.id in domains and not domains[v.id].active]
            for id, domain in domains.items():
                if id not in here and not any(each.id == id for each in parked):
                    yield f"{host.name} has a domain {domain.definition.name}, and no claim for it"
            for id, view in here.items():
                runs = id in domains and domains[id].active
                if runs != (view.state == "running"):
                    yield f"{view.name} is {view.state}, and {host.name} says otherwise"
                elif runs and (agent := domains[id].guest_agent) and agent.is_frozen:
                    yield f"{view.name} is left frozen"
                elif runs and (seen := _as_seen(host, domains[id])) != (shown := _as_shown(view)):
                    yield f"{view.name} is shown with {shown}, and has {seen}"
            kept = {id for view in parked for id in domains[view.id].definition.vgpus}
            held = [(v.card, v.profile) for id, v in machines.vgpus(host).items() if id not in kept]
            claimed = [(gpu.card, gpu.profile) for view in here.values() for gpu in view.gpus]
            if any(held.count(vgpu) > claimed.count(vgpu) for vgpu in held):
                yield f"{host.name} has the vGPUs {held}, and claims for {claimed}"
            for partition in machines.empty_partitions(host):
                yield f"{host.name} has the empty partition {partition}"
        for view in self._lists.hosts:
            if view.name not in self._world.dead:
                marked = (card for card in view.cards if "Xid" in card.problem)
                yield from (f"{card.id} of {view.name}: {card.problem}" for card in marked)

    def _wrong_about_volumes(self):
        """Of those on a dead host, or with an instance that waits on one, nothing is known."""
        dead = self._world.dead
        seen = {(v.id, v.pool): v for v in machines.volumes(self._world, self._world.survivors)}
        for view in self._lists.volumes:
            volume = seen.pop(
                (view.id, "shared:nfs" if view.shared else f"{view.host}/local"), None
            )
            if view.instance in self._stranded or (view.host in dead and not view.shared):
                continue
            if view.id in self._history.given_up:
                yield f"volume {view.name} should be gone"
            elif view.state == "failed" and self._has_met_a_fault(view, volume):
                continue
            elif view.state != "ready" or self._is_changing_hands(view):
                yield f"volume {view.name} is {view.state}, {view.disk} ({view.detail})"
            elif volume is None or not self._has_its_size(view, volume):
                yield f"volume {view.name} has {view.size_mib} MiB, and its pool holds {volume}"
            elif not self._data.is_current(volume):
                yield f"volume {view.name} lacks what was last written to it"
        yield from self._wrong_about_snapshots()
        copies = {disk.volume for view in self._parked for disk in view.disks}
        copies |= {each.id for each in self._lists.snapshots}
        copies |= {each.volume for each in self._lists.images}
        for id, pool in seen:
            if id not in copies:
                yield f"the ledger does not have the volume {id} in {pool}"

    def _wrong_about_snapshots(self):
        history, lists = self._history, self._lists
        for view in lists.snapshots:
            if view.host in self._world.dead and not view.shared:
                continue
            if view.id in history.given_up or view.state != "ready":
                yield f"{view.name} is {view.state} ({view.detail})"
        listed = {*(each.id for each in lists.snapshots), *(each.volume for each in lists.images)}
        gone = history.snapshots - history.given_up - history.in_doubt - listed
        if gone := gone - history.in_lost_records:
            yield f"the snapshots {sorted(gone)} are not listed"

    def _require_each_address_held_once(self):
        holders = {}
        for view in self._lists.instances:
            for held in (each for nic in view.nics for each in (nic.mac, *nic.addresses)):
                holder = holders.setdefault(held, view.name)
                require(
                    holder == view.name,
                    "address held twice",
                    f"{holder} and {view.name} have {held}",
                )

    def _has_its_size(self, view, stored):
        may_be_larger = view.id in self._history.grown_unseen
        return stored.size_mib == view.size_mib or (
            may_be_larger and stored.size_mib > view.size_mib
        )

    def _has_met_a_fault(self, view, stored):
        """Its host has removed what was begun, unless that lies in a pool that it lacked."""
        if any(f"{host} cannot reach" in view.detail for host in self._world.changed_hosts):
            return stored is None or not stored.contents
        return (INJECTED in view.detail or _POOL_FILLED in view.detail) and stored is None

    def _is_changing_hands(self, volume):
        if volume.disk is None or volume.disk.state == "attached":
            return False
        # A former boot disk leaves a released instance at its next start: see `volume attach`.
        return not volume.shared or not any(
            each.name == volume.instance and not each.host and any(d.boot for d in each.disks)
            for each in self._lists.instances
        )


def _as_seen(host, domain):
    spec, vgpus = domain.definition, machines.vgpus(host)
    disks = {slot: disk.serial for slot, disk in domain.live_disks.items()}
    held = (vgpus.get(id) for id in spec.vgpus)
    gpus = [each and (each.card, each.profile, machines.start_of(host, each)) for each in held]
    return spec.vcpus, spec.memory_mib, gpus, disks, [nic.mac for nic in spec.nics]


def _as_shown(view):
    disks = {disk.slot: disk.serial for disk in view.disks}
    gpus = [(gpu.card, gpu.profile, gpu.start) for gpu in view.gpus]
    return view.vcpus, view.memory_mib, gpus, disks, [nic.mac for nic in view.nics]
