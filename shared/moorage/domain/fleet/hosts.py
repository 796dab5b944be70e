"""Hosts: what their agents say that they have, and what the cell has decided about them."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from moorage.domain.gpus.cards import Card, CardModel, CardSet, Vgpu, shared_model
from moorage.domain.ids import CardId, HostName, PoolId, RequestId
from moorage.domain.reasons import Cause
from moorage.domain.sizes import MIB
from moorage.domain.storage.volumes import Pool

HostState = Literal["ready", "suspect", "fencing", "fenced", "quarantined"]

MISSED_BEATS = 6
"""A host that misses this many heartbeats in a row is suspect."""


class Resource(Struct, frozen=True):
    """CPUs, or MiB of memory."""

    total: int
    reserved: int = 0
    ratio: Decimal = Decimal(1)

    @property
    def usable(self) -> int:
        """What is physically there for guests, and so the most that one instance gets."""
        return max(self.total - self.reserved, 0)

    @property
    def capacity(self) -> int:
        numerator, denominator = self.ratio.as_integer_ratio()
        return self.usable * numerator // denominator


class ForeignDomain(Struct, frozen=True):
    """A running domain that the cell did not ask for. It is left alone, and counted as used."""

    name: str
    vcpus: int
    memory_mib: int
    has_gpu: bool = False


class Inventory(Struct, frozen=True, kw_only=True, dict=True):
    """What a host has. It says nothing of who owns what."""

    cpus: Resource
    memory_mib: Resource
    guest_overhead_mib: int = 0
    card_sets: tuple[CardSet, ...] = ()
    max_gpus_per_instance: int | None = None
    pools: tuple[Pool, ...] = ()
    networks: tuple[str, ...] = ()
    machines: tuple[str, ...] = ()
    """The q35 machine types that it runs, newest first."""
    features: tuple[str, ...] = ()
    """What it can give a guest: any of uefi, bios, secure-boot and tpm."""
    node_pool: str = "default"
    meta: dict[str, str] = {}
    attributes: dict[str, str] = {}
    """What the agent found out, under the names that follow `attr.` in a constraint."""
    address: str = ""
    """Where other hosts reach it. Without one, they are given its name."""
    heartbeat_s: float = 5.0
    problem: str = ""
    """Why it can start nothing at present, though its agent is alive."""
    foreign_domains: tuple[ForeignDomain, ...] = ()
    foreign_vgpus: tuple[Vgpu, ...] = ()
    abilities: tuple[str, ...] = ()
    """Those of its agent."""

    @cached_property
    def cards(self) -> tuple[tuple[Card, CardModel], ...]:
        """Every card, in order of id."""
        cards = [(card, each.model) for each in self.card_sets for card in each.cards]
        return tuple(sorted(cards, key=lambda pair: pair[0].id))

    @cached_property
    def models(self) -> dict[CardId, CardModel]:
        return {card.id: shared_model(model) for card, model in self.cards}

    @cached_property
    def card_indexes(self) -> dict[CardId, int]:
        """Where each is in `cards`."""
        return {card.id: index for index, (card, _) in enumerate(self.cards)}

    def sick_cards(self, ids: Iterable[CardId]) -> list[CardId]:
        """Those of them that have a problem."""
        among = set(ids)
        return [card.id for card, _ in self.cards if card.problem and card.id in among]


class Fencing(Struct, frozen=True):
    """An attempt to power a host off. Only the supervisor that began it may say how it ended."""

    attempt: RequestId
    began_at: datetime
    timeout_s: float
    problem: str = ""


class Claimant(Struct, frozen=True, omit_defaults=True):
    """An agent that says that it is a host. One of release 0.1 has only an identity."""

    identity: str
    """From its notes, and so the same in a copy of its disk."""
    hardware: str = ""
    """From the machine's firmware."""
    boot: str = ""
    """From its running kernel. It tells two machines apart even if their firmware does not."""

    def is_same_machine(self, other: "Claimant") -> bool:
        is_known = self.hardware and other.hardware
        return self.identity == other.identity and (not is_known or self.hardware == other.hardware)

    def is_same_boot(self, other: "Claimant") -> bool:
        return self.boot == other.boot and self.is_same_machine(other)


class Maintenance(Struct, frozen=True):
    """The host's guests are stopped, and keep their claims. The host is cordoned meanwhile."""

    stays_cordoned: bool
    grace_s: float | None = None
    reason: str = ""


class Host(Struct, frozen=True):
    name: HostName
    bound_to: Claimant
    """Only this one is heard, and given the host's guests."""
    inventory: Inventory
    inventory_generation: int
    joined: int = 0
    """The record that first had it."""
    state: HostState = "ready"
    cordoned: bool = False
    fencing: Fencing | None = None
    """The last attempt since it was ready."""
    draining: int = 0
    """While it is being drained, how many of its instances may be moving at once."""
    drained_by: Cause | None = None
    fenced_by: Cause | None = None
    """Who ordered the last drain and the last fencing."""
    rival: Claimant | None = None
    """Another machine that says that it is this host, and is refused."""
    stuck_at: int | None = None
    """The generation beyond which its agent does not get, though it beats."""
    drain_grace_s: float | None = None
    """For the cold moves of the last drain."""
    cordon_reason: str = ""
    cordoned_cards: dict[CardId, str] = {}
    """Each with its reason, which may be empty."""
    maintenance: Maintenance | None = None

    @property
    def offered(self) -> Inventory:
        """Its inventory for new claims, to which a cordoned card is as good as unhealthy."""
        if not self.cordoned_cards:
            return self.inventory

        def closed(card: Card) -> Card:
            return replace(card, problem="cordoned") if card.id in self.cordoned_cards else card

        sets = (replace(s, cards=tuple(map(closed, s.cards))) for s in self.inventory.card_sets)
        return replace(self.inventory, card_sets=tuple(sets))

    @property
    def maintenance_reason(self) -> str:
        return self.maintenance.reason if self.maintenance else ""

    @property
    def driver_branch(self) -> int | None:
        """Such as 570."""
        branch = self.inventory.attributes.get("gpu.driver.version", "").partition(".")[0]
        return int(branch) if branch.isdecimal() and len(branch) < 10 else None

    @property
    def problem(self) -> str:
        """Why it takes nothing new, though its agent is alive."""
        if self.stuck_at is None:
            return self.inventory.problem
        return "its agent beats, but does not fetch its orders; the agent's log says why"

    @property
    def is_heard(self) -> bool:
        return self.state in ("ready", "quarantined")

    @property
    def pools(self) -> dict[PoolId, Pool]:
        return {pool.id_on(self.name): pool for pool in self.inventory.pools}

    @property
    def attributes(self) -> dict[str, str]:
        """What its agent found out, and those of Nomad's attributes that follow from the rest."""
        inventory = self.inventory
        return {
            "unique.hostname": self.name,
            "kernel.name": "linux",
            "kernel.arch": "x86_64",
            "cpu.arch": "x86_64",
            "cpu.numcores": str(inventory.cpus.total),
            "cpu.reservablecores": str(inventory.cpus.usable),
            "memory.totalbytes": str(inventory.memory_mib.total * MIB),
        } | inventory.attributes

    def attribute(self, name: str) -> str | None:
        """The value that a constraint sees under `name`, which has no ${} around it."""
        match name.partition("."):
            case ("node", _, "unique.name"):
                return self.name
            case ("node", _, "pool"):
                return self.inventory.node_pool
            case ("meta", _, key):
                return self.inventory.meta.get(key)
            case ("attr", _, key):
                return self.inventory.attributes.get(key) or self.attributes.get(key)
        return None
