"""Looking into simulated hosts and breaking them, past the control plane."""

from typing import Literal, TypeVar

from msgspec import Struct

from moorage.bus.connection import Bus
from moorage.domain.errors import NotFound, Unavailable
from moorage.domain.names import require_name
from moorage.messages.queries import Show

T = TypeVar("T")

Fault = Literal["errors", "vanishes", "refuses", "hangs"]
"""A card that refuses makes no vGPU, and is well in every other way. Calls to the driver of one
that hangs return only once it is healed."""

Mishap = Literal[Fault, "ecc", "xid"]

Switch = Literal["power-off", "power-on", "partition", "heal", "stall", "busy", "fill", "suspend"]

INSPECT = "sim.inspect"
FAIL_GPU = "sim.fail-gpu"
FLIP = "sim.flip"
REFIT = "sim.refit"
WIPE = "sim.wipe"
CLONE = "sim.clone"

_TIMEOUT_S = 10


class SeenDomain(Struct, frozen=True):
    instance: str
    state: str


class SeenVgpu(Struct, frozen=True, omit_defaults=True):
    card: str
    profile: str
    start: int | None = None


class SeenPartition(Struct, frozen=True):
    card: str
    profile: str
    """Of the vGPU that fits it."""
    start: int


class Inspection(Struct, frozen=True, omit_defaults=True):
    """What a simulated machine holds, whatever the ledger believes."""

    domains: tuple[SeenDomain, ...]
    vgpus: tuple[SeenVgpu, ...]
    partitions: tuple[SeenPartition, ...] = ()
    """Those of managed cards."""


class FailGpu(Show, frozen=True, kw_only=True):
    card: str
    fault: Mishap | None
    """None heals it."""
    xid: int = 0


class GpuFault(Struct, frozen=True):
    host: str
    card: str
    fault: str | None


class Flip(Show, frozen=True, kw_only=True):
    switch: Switch
    instance: str | None = None
    """The only one that is held up, or paused."""


class Refit(Show, frozen=True, kw_only=True):
    """The host's hardware as in the fleet file, but for what this says."""

    cpus: int | None = None
    memory_mib: int | None = None
    gpus: tuple[str, ...] | None = None
    without_pools: tuple[str, ...] = ()
    without_networks: tuple[str, ...] = ()


class Wipe(Show, frozen=True, kw_only=True):
    volumes: bool = False
    domains: bool = False
    notes: bool = False


class Switches(Struct, frozen=True):
    host: str
    powered: bool
    partitioned: bool
    stalled: bool


async def flip(bus: Bus, request: Flip) -> Switches:
    return await _ask(bus, FLIP, request, Switches)


async def clone(bus: Bus, host: str) -> Switches:
    require_name(host, "host")
    return await _ask(bus, CLONE, Show(name=host), Switches)


async def refit(bus: Bus, request: Refit) -> Switches:
    return await _ask(bus, REFIT, request, Switches)


async def wipe(bus: Bus, request: Wipe) -> Switches:
    return await _ask(bus, WIPE, request, Switches)


async def inspect_host(bus: Bus, host: str) -> Inspection:
    require_name(host, "host")
    return await _ask(bus, INSPECT, Show(name=host), Inspection)


async def fail_gpu(bus: Bus, request: FailGpu) -> GpuFault:
    return await _ask(bus, FAIL_GPU, request, GpuFault)


async def _ask(bus: Bus, verb: str, request: Show, reply: type[T]) -> T:
    try:
        return await bus.request(bus.subjects.of(verb), request, reply, _TIMEOUT_S)
    except Unavailable as error:
        if not bus.connected:
            raise
        raise NotFound(
            f"{request.name} is not a simulated host: the cell {bus.subjects.cell} has none; "
            "only `moorage dev` makes them"
        ) from error
