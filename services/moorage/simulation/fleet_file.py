"""What a fleet file may say. Each entry checks itself, so that a mistake is told with its line."""

from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, get_args

from msgspec import Struct
from msgspec.structs import asdict

from moorage.agent.gpus.nvidia.types import partition_of, shares_partition
from moorage.agent.gpus.settings import CardEntry, require_amount, require_labels
from moorage.agent.settings import HostSettings
from moorage.config.documents import Mistake
from moorage.domain.errors import Invalid, quoted, suggestion
from moorage.domain.gpus.cards import CardModel, profile_key
from moorage.domain.gpus.catalogue import BUILT_IN_CARDS, MIG_CARDS, MIXED_SIZE_CARDS
from moorage.domain.limits import MAX_CPUS, MAX_GPUS, require_at_most, require_duration
from moorage.domain.names import require_name, require_pairs
from moorage.domain.projects import DEFAULT_PROJECT, Limit
from moorage.messages.commands import CreateProject, UpdateProject
from moorage.simulation.hardware.cards import MOST_PARTITIONS, CardKind

Feature = Literal["uefi", "bios", "secure-boot", "tpm"]

MAX_HOSTS = 100_000
MAX_CARDS = 128
MAX_CARDS_IN_ALL = 1_000_000


class _Entry(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class GpuEntry(_Entry, frozen=True):
    model: str
    """A built-in card, or one under `cards`. With `partitions` or passthrough, any name."""
    kind: CardKind = "mdev"
    """The two kinds with virtual functions hold at most 32 vGPUs."""
    numa_node: int | None = None
    partitions: tuple[str, ...] = ()
    """The MIG profile of each of up to seven fixed partitions, on a kind with virtual functions."""
    mig: Literal["managed"] | None = None
    """Hands an A30, A100, A100D, H100, H200 or RTX PRO 6000 over for MIG. A positioned card under
    `cards` is handed over without this."""
    mixed_sizes: bool = False
    """Hands an A10, A40, L4, L20, L40, L40S or positioned card over for mixed sizes."""

    def __post_init__(self) -> None:
        if self.numa_node is not None and not 0 <= self.numa_node < 1024:
            raise Invalid(f"numa_node must be from 0 to 1023, not {self.numa_node}")
        if not self.needs_definition:
            require_labels([self.model], "model")
        uses = {
            "kind: passthrough": self.kind == "passthrough" and not self.partitions,
            "partitions": self.partitions,
            "mig: managed": self.mig,
            "mixed_sizes": self.mixed_sizes,
        }
        if len(given := [key for key, is_given in uses.items() if is_given]) > 1:
            raise Invalid(f"{given[0]} and {given[1]} exclude each other; keep one")
        if self.partitions and self.kind not in ("sriov-mdev", "vendor-vfio"):
            raise Invalid("partitions need the kind sriov-mdev or vendor-vfio")
        require_at_most(len(self.partitions), MOST_PARTITIONS, "partitions of a card")
        shapes: dict[str, str] = {}
        for index, name in enumerate(self.partitions):
            shape = partition_of(name)
            if not shape or name.rsplit("-", 2)[0] != self.model:
                raise Mistake(
                    f"{quoted(name)} is no MIG profile of this model, such as {self.model}-3-20C",
                    *("partitions", index),
                )
            if shares_partition(name):
                raise Mistake(
                    f"{name} shares its partition with other vGPUs; use `mig: managed`",
                    *("partitions", index),
                )
            if shapes.setdefault(shape, name) != name:
                raise Mistake(f"{shapes[shape]} and {name} are of one size", "partitions", index)

    @property
    def needs_definition(self) -> bool:
        """A whole card is only a name, and the names of partitions tell their sizes."""
        return self.kind != "passthrough" and not self.partitions


class PoolEntry(_Entry, frozen=True):
    name: str = "local"
    size_gib: int = 1000
    shared: bool = False
    """It is one pool on every host that names it, and they must describe it alike."""
    headroom_percent: int = 5
    lock_lease_s: float = 0
    """Disks are locked while a guest runs, and for this long after its host loses power, unless the
    host boots sooner."""

    def __post_init__(self) -> None:
        require_name(self.name, "name")
        require_amount(self.size_gib, "size_gib")
        if not 0 <= self.headroom_percent <= 99:
            raise Invalid(f"headroom_percent must be from 0 to 99, not {self.headroom_percent}")
        if not 0 <= self.lock_lease_s <= 10**9:
            raise Invalid(f"lock_lease_s must be from 0 to 1,000,000,000, not {self.lock_lease_s}")
        if self.lock_lease_s and not self.shared:
            raise Invalid(
                "lock_lease_s is only for a shared pool; add `shared: true`, or remove it"
            )


class HostEntry(_Entry, frozen=True):
    name: str
    cpus: int
    memory_mib: int
    count: int | None = None
    """Makes NAME-1, NAME-2 and so on."""
    gpus: tuple[str | GpuEntry, ...] = ()
    """Up to 128 cards, with the ids 0000:3b:00.0, 0000:3c:00.0 and so on. A bare name is a plain
    mdev parent, even for a model that uses SR-IOV in real life."""
    gpu_driver: str = "570.124.03"
    """What constraints see as `attr.gpu.driver.version`."""
    max_gpus_per_instance: int | None = None
    """By default 16."""
    node_pool: str = "default"
    meta: dict[str, str] = {}
    """What constraints see as `meta.KEY`. Values stay as typed: 550.10, no and 007 are text."""
    attributes: dict[str, str] = {}
    """What constraints see as `attr.KEY`."""
    storage: tuple[PoolEntry, ...] = ()
    networks: tuple[str, ...] = ("default",)
    features: tuple[Feature, ...] = get_args(Feature)
    reserved_cpus: int = 0
    reserved_memory_mib: int = 0
    guest_overhead_mib: int = 0
    cpu_ratio: Decimal = Decimal(1)
    memory_ratio: Decimal = Decimal(1)
    stop_grace_s: float | None = None
    """By default the fleet's."""
    inert: bool = False
    """The host registers and reports but starts nothing, to measure scheduling alone."""

    def __post_init__(self) -> None:
        require_amount(self.cpus, "cpus", MAX_CPUS)
        require_amount(self.memory_mib, "memory_mib")
        require_amount(self.count, "count", MAX_HOSTS)
        require_name(self.name, "name")
        # The last name is the longest, and a host's settings check themselves.
        self.settings(f"{self.name}-{self.count}" if self.count else self.name)
        require_at_most(len(self.gpus), MAX_CARDS, "cards in a host")
        require_amount(self.max_gpus_per_instance, "max_gpus_per_instance", MAX_GPUS)
        require_labels([self.gpu_driver], "gpu_driver")
        require_pairs(self.attributes, "attributes")
        for network in self.networks:
            require_name(network, "networks")
        _require_distinct([pool.name for pool in self.storage], "storage")
        _require_distinct(self.networks, "networks")
        _require_distinct(self.features, "features")
        for field, total in (
            ("reserved_cpus", self.cpus),
            ("reserved_memory_mib", self.memory_mib),
            ("guest_overhead_mib", self.memory_mib - self.reserved_memory_mib),
        ):
            if getattr(self, field) >= total:
                raise Invalid(f"{field} leaves nothing for guests; it must be less than {total}")

    @property
    def cards(self) -> tuple[GpuEntry, ...]:
        return tuple(GpuEntry(each) if isinstance(each, str) else each for each in self.gpus)

    @property
    def names(self) -> list[str]:
        if self.count is None:
            return [self.name]
        return [f"{self.name}-{number}" for number in range(1, self.count + 1)]

    def settings(self, name: str) -> HostSettings:
        return HostSettings(
            name=name,
            node_pool=self.node_pool,
            meta=self.meta,
            reserved_cpus=self.reserved_cpus,
            reserved_memory_mib=self.reserved_memory_mib,
            guest_overhead_mib=self.guest_overhead_mib,
            cpu_ratio=self.cpu_ratio,
            memory_ratio=self.memory_ratio,
            stop_grace_s=self.stop_grace_s or 0,
        )


class ProjectEntry(_Entry, frozen=True):
    name: str
    share: dict[str, float] = {}
    """Cards by model."""
    limits: dict[Limit, int] = {}

    def __post_init__(self) -> None:
        CreateProject(name=self.name, share=dict(self.share), limits=dict(self.limits))


class FleetFile(_Entry, frozen=True, dict=True):
    hosts: tuple[HostEntry, ...]
    """Up to 100,000 after `count`, with up to 1,000,000 cards in all."""
    cards: dict[str, CardEntry] = {}
    """Card models by name. Those of the catalogue are built in, unless they are defined here; the
    RTX PRO 6000 is called `RTX Pro 6000 Blackwell DC`."""
    projects: tuple[ProjectEntry, ...] = ()
    """The projects to create."""
    min_run_s: float | None = None
    """How long an instance runs before it may be evicted. By default 600."""
    heartbeat_s: float = 1.0
    stop_grace_s: float = 60.0
    busy_timeout_s: float = 60.0
    result_timeout_s: float = 10.0

    def __post_init__(self) -> None:
        self.settings(HostEntry(name="any", cpus=1, memory_mib=1), "any")
        require_duration(self.min_run_s, "min_run_s", or_zero=True)
        require_labels(self.cards, "cards")
        require_at_most(sum(host.count or 1 for host in self.hosts), MAX_HOSTS, "hosts in a fleet")
        cards = sum((host.count or 1) * len(host.gpus) for host in self.hosts)
        require_at_most(cards, MAX_CARDS_IN_ALL, "cards in a fleet")
        _require_distinct([project.name for project in self.projects], "projects")
        self._require_distinct_hosts()
        self._require_known_cards()
        self._require_shared_pools_to_agree()

    def settings(self, entry: HostEntry, name: str) -> HostSettings:
        """They are checked by the same rules as on a real host."""
        times: dict[str, Any] = {
            "heartbeat_s": self.heartbeat_s,
            "stop_grace_s": self.stop_grace_s if entry.stop_grace_s is None else entry.stop_grace_s,
            "busy_timeout_s": self.busy_timeout_s,
            "result_timeout_s": self.result_timeout_s,
        }
        return HostSettings(**asdict(entry.settings(name)) | times)

    @property
    def quotas(self) -> list[UpdateProject]:
        """What to ask of a cell that has the hosts and the projects."""
        quotas = [
            UpdateProject(name=each.name, share=dict(each.share), limits=dict(each.limits))
            for each in self.projects
            if each.share or each.limits
        ]
        if self.min_run_s is not None:
            quotas.append(UpdateProject(name=DEFAULT_PROJECT, min_run_s=self.min_run_s))
        return quotas

    @cached_property
    def models(self) -> dict[str, CardModel]:
        """By `profile_key`, since cards are named as loosely as profiles."""
        own = (card.model(name) for name, card in self.cards.items())
        return {profile_key(model.name): model for model in (*BUILT_IN_CARDS.values(), *own)}

    def layout_of(self, entry: GpuEntry) -> CardModel | None:
        """The slots of a card that is handed over. A positioned one of the file's own always is."""
        model = self.models.get(profile_key(entry.model)) if entry.needs_definition else None
        if model is None or model.name in self.cards:
            return model if model and model.sharing == "positioned" else None
        boards = MIG_CARDS if entry.mig else MIXED_SIZE_CARDS if entry.mixed_sizes else {}
        return boards.get(model.name)

    def _require_distinct_hosts(self) -> None:
        first: dict[str, int] = {}
        for index, host in enumerate(self.hosts):
            for name in host.names:
                if first.setdefault(name, index) != index:
                    raise Mistake(
                        f"hosts[{first[name]}] and hosts[{index}] both make a host named {name}; "
                        "rename one",
                        *("hosts", index, "name"),
                    )

    def _require_known_cards(self) -> None:
        for index, host in enumerate(self.hosts):
            for position, entry in enumerate(host.cards):
                card = entry.model
                if entry.needs_definition and profile_key(card) not in self.models:
                    known = sorted(model.name for model in self.models.values())
                    cure = suggestion(card, known) or (
                        f"; use one of {', '.join(known[:20])}, or define it under cards"
                    )
                    raise Mistake(
                        f"unknown card {quoted(card)} in hosts[{index}].gpus{cure}",
                        *("hosts", index, "gpus", position),
                    )
                if (entry.mig or entry.mixed_sizes) and not self.layout_of(entry):
                    mode = "MIG" if entry.mig else "mixed-size mode"
                    boards = ", ".join(MIG_CARDS if entry.mig else MIXED_SIZE_CARDS)
                    raise Mistake(
                        f"{card} has no {mode}; use one of {boards}, "
                        "or define a positioned card under cards",
                        *("hosts", index, "gpus", position),
                    )

    def _require_shared_pools_to_agree(self) -> None:
        first: dict[str, tuple[str, PoolEntry]] = {}
        for index, host in enumerate(self.hosts):
            for position, pool in enumerate(host.storage):
                other_host, other = first.setdefault(pool.name, (host.name, pool))
                if pool == other or not (pool.shared or other.shared):
                    continue
                field = next(
                    field
                    for field in ("shared", "size_gib", "headroom_percent", "lock_lease_s")
                    if getattr(pool, field) != getattr(other, field)
                )
                here, there = (str(getattr(each, field)).lower() for each in (pool, other))
                raise Mistake(
                    f"the pool {pool.name} has {field} {here} on {host.name} and {there} on "
                    f"{other_host}; a shared pool is one pool, so make them agree or rename one",
                    *("hosts", index, "storage", position, field),
                )


def _require_distinct(names: Iterable[str], field: str) -> None:
    seen = set()
    for index, name in enumerate(names):
        if name in seen:
            raise Mistake(f"{field} has {name} twice; keep one", field, index)
        seen.add(name)
