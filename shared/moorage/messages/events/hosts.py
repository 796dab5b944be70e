"""Events of hosts."""

from moorage.domain.fleet.hosts import Claimant, Inventory
from moorage.domain.ids import CardId, HostName, RequestId
from moorage.messages.events.base import BaseEvent


class HostReported(BaseEvent, frozen=True, tag="host.reported"):
    """A host joined, or its inventory changed."""

    host: HostName
    identity: str
    inventory: Inventory


class HostBound(BaseEvent, frozen=True, tag="host.bound"):
    """From here on, this machine and this boot of it is the host."""

    host: HostName
    claimant: Claimant


class HostDisputed(BaseEvent, frozen=True, tag="host.disputed"):
    host: HostName
    rival: Claimant


class HostDisputeEnded(BaseEvent, frozen=True, tag="host.dispute-ended"):
    host: HostName


class HostFellBehind(BaseEvent, frozen=True, tag="host.fell-behind"):
    """Its agent beats, but has long failed to fetch a newer desired state than this one."""

    host: HostName
    generation: int


class HostCaughtUp(BaseEvent, frozen=True, tag="host.caught-up"):
    host: HostName


class HostSuspected(BaseEvent, frozen=True, tag="host.suspected"):
    host: HostName


class HostRecovered(BaseEvent, frozen=True, tag="host.recovered"):
    host: HostName


class FencingBegun(BaseEvent, frozen=True, tag="host.fencing-begun"):
    """Recorded before the fence agent is called. From here on, the host may start nothing."""

    host: HostName
    attempt: RequestId
    timeout_s: float = 120
    """How long the fence agent may take."""


class FencingFailed(BaseEvent, frozen=True, tag="host.fencing-failed"):
    host: HostName
    cause: str


class HostFenced(BaseEvent, frozen=True, tag="host.fenced"):
    """It is off: a fence agent confirmed that, or an operator attested it."""

    host: HostName
    attested: bool = False


class HostQuarantined(BaseEvent, frozen=True, tag="host.quarantined"):
    """It is back, and has yet to remove what moved away."""

    host: HostName


class HostRemoved(BaseEvent, frozen=True, tag="host.removed"):
    """Its stale claims go with it."""

    host: HostName


class HostCordoned(BaseEvent, frozen=True, tag="host.cordoned"):
    host: HostName
    reason: str = ""
    """If it is empty, an earlier one stands."""


class HostUncordoned(BaseEvent, frozen=True, tag="host.uncordoned"):
    """This ends a drain too."""

    host: HostName


class CardCordoned(BaseEvent, frozen=True, tag="host.card-cordoned"):
    host: HostName
    card: CardId
    reason: str = ""


class CardUncordoned(BaseEvent, frozen=True, tag="host.card-uncordoned"):
    host: HostName
    card: CardId


class MaintenanceBegun(BaseEvent, frozen=True, tag="host.maintenance-begun"):
    """Cordons the host, and ends its drain."""

    host: HostName
    reason: str = ""
    grace_s: float | None = None


class MaintenanceEnded(BaseEvent, frozen=True, tag="host.maintenance-ended"):
    """The host stays cordoned only if it was that for another reason."""

    host: HostName


class DrainOrdered(BaseEvent, frozen=True, tag="host.drain-ordered"):
    """Cordons the host, and forgets why its instances could not leave before."""

    host: HostName
    parallel: int
    grace_s: float | None = None


class HostDrained(BaseEvent, frozen=True, tag="host.drained"):
    host: HostName


HostEvent = (
    HostReported
    | HostBound
    | HostDisputed
    | HostDisputeEnded
    | HostFellBehind
    | HostCaughtUp
    | HostSuspected
    | HostRecovered
    | FencingBegun
    | FencingFailed
    | HostFenced
    | HostQuarantined
    | HostRemoved
    | HostCordoned
    | HostUncordoned
    | CardCordoned
    | CardUncordoned
    | MaintenanceBegun
    | MaintenanceEnded
    | DrainOrdered
    | HostDrained
)
