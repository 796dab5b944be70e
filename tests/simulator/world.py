"""One seed's cell: its fleet, its replicas and the network between them."""

import asyncio
import functools
import json
import typing
from collections import Counter

import structlog

from moorage.bus.connection import Bus
from moorage.messages.operations import Role
from moorage.simulation.fleet import parse_fleet
from moorage.simulation.hardware.machine import SharedPools, SimMachine
from moorage.supervisor.fence_agents import FenceAgent, FencingSettings
from tests.simulator import machines
from tests.simulator.hosts import Host
from tests.simulator.loop import Process
from tests.simulator.network import Network, Weather
from tests.simulator.nodes import SUBJECTS, Replica

# The fleet is small, so that most seeds fill a card, a host or a pool.
GIB = 1024
CPUS = 12
MEMORY_MIB = 24 * GIB
CARD_SIZE = 8
PROFILE_SIZES = {f"{model}-{size}": size for model in "EPMX" for size in (2, 4)}
"""The card E takes vGPUs of one size at a time, and the card P any mix."""
STARTS = {"M-2": (0, 2, 4), "M-4": (0, 4), "X-2": (0, 2, 4, 6), "X-4": (0, 4)}
"""The card M is handed over for MIG, and the card X for mixed sizes."""
LOCAL_POOL_MIB = 60 * GIB
SHARED_POOL_MIB = 150 * GIB
LOCAL_POOL = {"name": "local", "size_gib": LOCAL_POOL_MIB // GIB, "headroom_percent": 0}
SHARED_POOL = LOCAL_POOL | {"name": "nfs", "size_gib": SHARED_POOL_MIB // GIB, "shared": True}

HEARTBEAT_S = 2

_SHARING = {"E": "equal-size", "P": "pooled", "M": "positioned", "X": "positioned"}
_HANDED_OVER = {
    "M": {"model": "M", "kind": "sriov-mdev", "mig": "managed"},
    "X": {"model": "X", "kind": "sriov-mdev", "mixed_sizes": True},
}
_CARDS = (["E"], ["E"], ["P"], ["E", "P"])
_ROLES = typing.get_args(Role)
_LAYOUTS = (
    [_ROLES] * 2,
    [_ROLES] * 3,
    [("scheduler", "volume-placer"), ("supervisor", "slot-allocator")] * 2,
    [("scheduler", "volume-placer", "slot-allocator"), ("supervisor",), _ROLES],
)

log = structlog.get_logger()


class World:
    def __init__(self, dice, counts, history, cards=_CARDS):
        self.history = history
        self.dice = dice
        self.counts = counts
        self.network = Network(dice, self.counts)
        self.watcher = None
        """Called after each callback in which a machine has changed."""
        self.fence_agents = ["works"]
        """How a fence agent may behave when it is next called."""
        self.has_copies = False
        """Whether its users take snapshots."""
        self.dead = set()
        """The hosts that will never be on again."""
        self.guests_that_ended = Counter()
        """By id, how often each has crashed or powered itself off."""
        self.failed_cards = set()
        """The host and the address of each card that has had a fault."""
        self.clones = []
        self.users_bus = Bus(self.network.connect(Process("users")), SUBJECTS)
        self.beside_nats = Bus(self.network.connect(Process("operator"), Weather()), SUBJECTS)
        """A connection on NATS's own machine, which only an outage disturbs."""
        self._shared = shared = SharedPools()
        self.fitted = {entry["name"]: entry for entry in _fleet(dice, cards)}
        """What each host has at first, as in a fleet file."""
        self.models = sorted({model for each in cards for model in each})
        self.profiles = [name for name in PROFILE_SIZES if name[0] in self.models]
        self.changed_hosts = set()
        self.notes_wiped = set()
        self.hosts = {
            name: Host(SimMachine(fleet_host(entry), shared), self.network, self.changed)
            for name, entry in self.fitted.items()
        }
        fencing = FencingSettings(
            hosts={name: FenceAgent("fence_simulated", {"plug": name}) for name in self.hosts},
            after_s=14,
            interval_s=10,
            timeout_s=10,
        )
        self.replicas = [
            Replica(f"replica-{number}", self.network, roles, fencing)
            for number, roles in enumerate(dice.choice(_LAYOUTS), 1)
        ]

    @property
    def survivors(self):
        return [host for name, host in self.hosts.items() if name not in self.dead]

    def can_spare(self, host):
        """A cell with no host left can finish nothing. A locked host may never return."""
        return any(not other.locks for other in self.hosts.values() if other is not host)

    def clone_of(self, host):
        sim = machines.copy_of(host.sim, self._shared, self.dice.randrange(1000, 10**9))
        return Host(sim, self.network, self.changed)

    def scrap(self, name):
        """The cell cannot have warned of volumes that only this host knew."""
        held = {each.id for each in machines.local_files(self.hosts.pop(name)).volumes.values()}
        history = self.history
        unheard_of = history.in_lost_records if history.is_paused else set()
        history.given_up |= held & (history.in_doubt | unheard_of)
        self.dead.discard(name)

    def changed(self):
        self.network.loop.after_step = self.watcher

    async def run_fence_agent(self, fence, action):
        """Stands in for the agent's program: its exit status, and what it printed."""
        host, dice = self.hosts.get(fence.options["plug"]), self.dice
        await asyncio.sleep(dice.uniform(0.1, 2))
        if host is None:  # It is scrapped.
            return 1, "cannot reach the BMC"
        if action == "status":
            return (0 if host.is_on else 2), ""
        behaviour = dice.choice(self.fence_agents)
        self.counts[f"fence agent {behaviour}"] += 1
        log.info(f"the fence agent {behaviour}", host=host.name)
        match behaviour:
            case "works":
                host.power_off()
                self.network.later(dice.uniform(1, 40), host.power_on)
            case "fails":
                return 1, "cannot reach the BMC"
            case "lies":
                pass
            case "hangs":
                late_s = dice.uniform(0, 15)
                host.stuck_until = max(host.stuck_until, self.network.loop.time() + late_s)
                self.network.later(late_s, host.power_off)
                await asyncio.Future()
        return 0, ""


def _fleet(dice, cards):
    return [
        {
            "name": f"host-{number}",
            "cpus": CPUS,
            "memory_mib": MEMORY_MIB,
            "gpus": dice.choice(cards),
            "meta": {"rack": "ab"[number % 2]},
            "storage": [LOCAL_POOL, SHARED_POOL],
        }
        for number in range(1, dice.choice([3, 3, 4]) + 1)
    ]


def fleet_host(entry):
    return _parsed(json.dumps(entry))


@functools.cache
def _parsed(entry):
    cards = {
        card: {
            "sharing": sharing,
            "capacity": CARD_SIZE,
            "profiles": {
                name: {"size": size, "starts": STARTS.get(name, ())}
                for name, size in PROFILE_SIZES.items()
                if name[0] == card
            },
        }
        for card, sharing in _SHARING.items()
    }
    times = {
        "heartbeat_s": HEARTBEAT_S,
        "stop_grace_s": 10,
        "busy_timeout_s": 20,
        "result_timeout_s": 15,
    }
    host = json.loads(entry)
    host["gpus"] = [_HANDED_OVER.get(model, model) for model in host["gpus"]]
    return parse_fleet({"hosts": [host], "cards": cards} | times).hosts[0]
