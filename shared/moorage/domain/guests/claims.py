"""A claim is one incarnation of an instance on a host: what it is told, and what is seen of it."""

from typing import Literal

from msgspec import Struct

from moorage.domain.gpus.cards import Vgpu
from moorage.domain.guests.holdups import Holdup
from moorage.domain.guests.lifecycle import ClaimRole
from moorage.domain.guests.moves import Handover
from moorage.domain.guests.pauses import PauseCause
from moorage.domain.guests.specs import Shape
from moorage.domain.ids import CardId, HostName
from moorage.domain.reasons import Obstacle
from moorage.domain.storage.volumes import Volume

Action = Literal["start", "stop", "reboot"]


class Order(Struct, frozen=True):
    """The last thing that an instance's power was told to do. Each order is carried out once."""

    number: int
    action: Action
    force: bool = False
    last_stop: int = 0
    """The number of the last order to stop or reboot. A host sees only the newest order, so it
    learns from this that the guest must first go down for an order that the host missed."""
    grace_s: float | None = None
    """How long the guest is asked to stop, in place of its host's `stop_grace_s`."""

    def then(self, action: Action, *, force: bool = False, grace_s: float | None = None) -> "Order":
        number = self.number + 1
        if action == "start":
            return Order(number, action, self.force, self.last_stop, self.grace_s)
        return Order(number, action, force, last_stop=number, grace_s=grace_s)


class ClaimStatus(Struct, frozen=True, omit_defaults=True):
    """What a host last said of a claim."""

    state: Literal["pending", "running", "stopped", "failed"] = "pending"
    order: int = 0
    """The number of the last order that was carried out, or that failed."""
    slots: tuple[int, ...] = ()
    """The slots in which the domain holds a disk."""
    refusals: dict[int, str] = {}
    """By slot, why the host cannot attach or detach a disk."""
    detail: str = ""
    has_run: bool = False
    """The guest has been running, even if the ledger never heard so."""
    handover: Handover | None = None
    holdup: Holdup | None = None
    """During a holdup, the other fields only repeat what was known before it."""
    tpm_missing: bool = False
    """The guest has run, and its last start or move found its TPM state gone."""
    copy_lost: bool = False
    """A move's target cannot open a disk or the TPM state that it was sent."""
    has_empty_seed: bool = False
    """The guest's user data and keys were lost, and it was started without them."""
    paused: PauseCause | None = None
    """Its state stays `running`, since it holds all that a running guest does."""
    addresses: dict[str, tuple[str, ...]] = {}
    """By MAC, what the guest says of its NICs that were given no address."""
    media: tuple[str, ...] = ()
    """For each CD-ROM drive of the running guest, the digest of its medium, or nothing."""
    media_problem: str = ""

    @property
    def shows_a_run(self) -> bool:
        return self.has_run or self.state == "running"

    @property
    def can_run_again(self) -> bool:
        """The guest has run here, and its host is not stuck and has kept its files."""
        return self.has_run and not (self.holdup or self.tpm_missing or self.copy_lost)

    @property
    def is_waiting(self) -> bool:
        """The host cannot start the guest at present, says why, and keeps trying."""
        return self.state == "pending" and bool(self.detail)


class Failure(Struct, frozen=True):
    host: HostName
    cause: str
    card: CardId | None = None
    """An unhealthy card of the claim. It is to blame, and the host's others may be tried."""


class Claim(Struct, frozen=True, kw_only=True):
    """One incarnation of an instance, on one host. It holds its share until it is released."""

    epoch: int
    host: HostName
    shape: Shape
    gpus: tuple[Vgpu, ...]
    role: ClaimRole = ClaimRole.ACTIVE
    status: ClaimStatus = ClaimStatus()
    obstacle: Obstacle | None = None
    """Why it has not left its fenced or draining host."""
    copies: tuple[Volume, ...] = ()
    """A standby's copies of the instance's local disks. They go with it."""
    generation: int
    """The record that last changed it. Only an agent that has seen that record is believed."""
