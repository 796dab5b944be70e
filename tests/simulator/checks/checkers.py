"""What must hold at every moment. These use nothing of `moorage.state` or the planner.

They look at the machines after every change to one, and at what agents and users are told.
"""

from collections import Counter, defaultdict

import msgspec

from tests.simulator import machines
from tests.simulator.checks.copies import Copies
from tests.simulator.checks.data import Data
from tests.simulator.checks.room import card_holds
from tests.simulator.checks.violations import Violation, require
from tests.simulator.checks.witnesses import Witnesses
from tests.simulator.world import LOCAL_POOL_MIB, SHARED_POOL_MIB


class Checkers:
    def __init__(self, world, history):
        self._world = world
        self._history = history
        self._platforms = {}
        self.data = Data(history)
        self._copies = Copies(world, history, self.data)
        self.witnesses = Witnesses(world)
        self._downs = Counter()
        self._running = {}
        """The host of each guest, at the last look."""

    def look_at_machines(self):
        world = self._world
        guests = [
            (host, guest)
            for host in (*world.hosts.values(), *world.clones)
            for guest in machines.active_domains(host)
        ]
        volumes = machines.volumes(world, world.hosts.values())
        _no_host_is_oversold(guests)
        guests = [each for each in guests if each[1].definition.id not in self._history.unguarded]
        _nothing_runs_twice(guests)
        self._no_address_is_used_twice(guests)
        self._nothing_stops_unasked({guest.definition.id: host for host, guest in guests})
        _no_pool_is_oversold(self._without_strays(volumes) if self._history.lost else volumes)
        for host, guest in guests:
            disks = {disk: machines.volume_at(host, disk) for disk in guest.live_disks.values()}
            if not all(disks.values()):
                raise Violation("data lost", f"{guest.definition.name} runs on a disk that is gone")
            self._no_slot_has_moved(guest.definition, disks)
            self.data.read_and_write(host, guest, disks)
        self.data.require_kept(volumes)
        self._copies.require_kept(volumes)

    def look_at_the_ledger(self, stream):
        archived, last = self._history.last_archived, stream.first_seq - 1
        require(last <= archived, "history lost", f"record {last} is dropped, and in no archive")

    def overhear(self, subject, reply):
        try:
            self.witnesses.overhear(subject, reply)
            require(not reply.startswith(b'{"error":{"code":"internal"'), "internal error", reply)
            if subject.endswith(".report") and b'"gpus"' in reply and b'"paused"' not in reply:
                host = self._world.hosts[subject.split(".")[-2]]
                _no_card_is_oversold(host, msgspec.json.decode(reply).get("claims", ()))
        except Violation as violation:
            self._world.network.loop.fail(violation)

    def acknowledged(self, request_id, seq=None):
        """A user has been told that the request is done."""
        recorded = self._history.records_of(request_id)
        require(recorded, "request lost", f"{request_id} was acknowledged, and is in no record")
        require(seq in (None, *recorded), "request lost", f"{request_id} is not in record {seq}")

    async def listed(self, listing):
        """One that is listed as running has done all that was asked of it before the listing."""
        asked = {id: wish.disturbances for id, wish in self._history.wishes.items()}
        unsure = self._with_lost_orders()
        instances = await listing
        unsure |= self._with_lost_orders()
        for view in instances:
            if view.state == "running" and view.id in asked and view.id not in unsure:
                self._history.wishes[view.id].settled = asked[view.id]
        return instances

    def _with_lost_orders(self):
        """Until a resume, a host may yet carry out what the ledger no longer knows of."""
        history = self._history
        is_open = history.is_loss_unnoticed or history.is_paused
        return set(history.in_lost_records if is_open else ())

    def _without_strays(self, volumes):
        """A real pool counts what the ledger does not know as taken from outside."""
        history, copies = self._history, Counter(each.id for each in volumes)
        strays = {id for id in history.found if copies[id] > 1 or id in history.given_up}
        return [v for v in volumes if v.id not in history.in_doubt and v.id not in strays]

    def _no_address_is_used_twice(self, guests):
        """Unless a lost record gave it out. A resume then changes it, for the next start."""
        users, lost = {}, self._history.in_lost_records
        for host, guest in guests:
            spec = guest.definition
            for held in machines.addresses(host, guest) if spec.id not in lost else ():
                user = users.setdefault(held, spec.name)
                require(
                    user == spec.name, "address held twice", f"{user} and {spec.name} use {held}"
                )

    def _nothing_stops_unasked(self, running):
        for id, host in self._running.items():
            wish = self._history.wishes[id]
            is_asked = wish.settled != wish.disturbances or id in self._history.in_doubt
            if id not in running and host.is_on and not is_asked:
                self._downs[id] += 1
                ended = self._world.guests_that_ended[id] + sum(
                    each.orphaned_cuts[id] for each in self._world.hosts.values()
                )
                story = f"{wish.name} is down on {host.name}"
                require(self._downs[id] <= ended, "stopped unasked", story)
        self._running = running

    def _no_slot_has_moved(self, spec, disks):
        platform = spec.machine, spec.platform, spec.nics
        if (first := self._platforms.setdefault(spec.id, platform)) != platform:
            raise Violation("slot moved", f"{spec.name} had {first}, and has {platform}")
        slots = self._history.wishes[spec.id].slots
        for disk, volume in disks.items():
            if disk.slot not in (given := slots.get(volume.id, ())):
                story = f"{spec.name} has {volume.id} in slot {disk.slot}, and was given {given}"
                raise Violation("slot moved", story)


def _nothing_runs_twice(guests):
    places, writers = {}, {}
    for host, guest in guests:
        name = guest.definition.name
        other = places.setdefault(guest.definition.id, host)
        require(other is host, "runs twice", f"{name} runs on {other.name} and on {host.name}")
        for disk in guest.live_disks.values():
            writer = writers.setdefault(disk.serial, name)
            require(writer == name, "runs twice", f"{writer} and {name} write to {disk.serial}")


def _no_host_is_oversold(guests):
    vcpus, memory_mib = Counter(), Counter()
    for host, guest in guests:
        vcpus[host] += guest.definition.vcpus
        memory_mib[host] += guest.definition.memory_mib
        has_cpus, has_mib = machines.size_of(host)
        if vcpus[host] > has_cpus or memory_mib[host] > has_mib:
            story = f"{host.name} runs {vcpus[host]} vCPUs and {memory_mib[host]} MiB"
            raise Violation("oversold", story)


def _no_pool_is_oversold(volumes):
    taken_mib = Counter()
    for volume in volumes:
        taken_mib[volume.pool] += volume.size_mib or 0
    for pool, mib in taken_mib.items():
        size_mib = SHARED_POOL_MIB if pool.startswith("shared:") else LOCAL_POOL_MIB
        require(mib <= size_mib, "oversold", f"{pool} holds {mib} MiB of volumes")


def _no_card_is_oversold(host, claims):
    """A driver refuses a vGPU too many, so a card is oversold when its host is told to make one:
    what it holds and what it is to hold must fit together."""
    held, going = machines.vgpus(host), machines.abandoned_vgpus(host)
    vgpus = {
        id: (vgpu.card, vgpu.profile, machines.start_of(host, vgpu))
        for id, vgpu in held.items()
        if id not in going
    }
    staying = {claim["instance"] for claim in claims if not claim.get("ended")}
    for claim in claims:
        gpus = {
            gpu["id"]: (gpu["card"], gpu["profile"], gpu.get("start"))
            for gpu in claim.get("gpus", ())
            if gpu["card"] in machines.cards_that_offer(host, gpu["profile"])
        }
        if not claim.get("ended"):
            vgpus |= gpus
        elif claim["instance"] in staying:  # A resize: these go before its new ones are made.
            vgpus = {id: vgpu for id, vgpu in vgpus.items() if id not in gpus}
    cards = defaultdict(list)
    for card, *vgpu in vgpus.values():
        cards[card].append(vgpu)
    for card, profiles in cards.items():
        require(card_holds(profiles), "oversold", f"{card} of {host.name} is to hold {profiles}")
