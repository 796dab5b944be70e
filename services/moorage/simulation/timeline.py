"""Who ran where and when, read from the recorded events, whichever decider they came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.ids import HostName, InstanceId
from moorage.domain.projects import DEFAULT_PROJECT
from moorage.messages import events as e
from moorage.messages.replies import PlacedGpu
from moorage.simulation.lines import Ended, Evicted, Line, Moved, Queued, Started, as_number
from moorage.simulation.offline import OfflineCell


@dataclass(slots=True)
class Run:
    """A time for which an instance ran on one claim."""

    epoch: int
    vcpus: int
    cards: float
    """A vGPU counts as the part of its card that it takes."""
    from_s: Decimal
    until_s: Decimal
    """While it lasts, the same as `from_s`."""


@dataclass(slots=True)
class Member:
    waited_s: float
    """From its request to its first start."""
    project: str = DEFAULT_PROJECT
    runs: list[Run] = field(default_factory=list)

    @property
    def ran_s(self) -> Decimal:
        return sum((run.until_s - run.from_s for run in self.runs), Decimal(0))


class Timeline:
    def __init__(self, offline: OfflineCell) -> None:
        self._offline = offline
        self.members: dict[InstanceId, Member] = {}
        """All that have ever started."""
        self.running: dict[InstanceId, Run] = {}
        self._takers: dict[InstanceId, Instance] = {}
        """For whom each instance is moving."""

    def follow(self, events: Sequence[e.Event], now_s: Decimal) -> Iterator[Line]:
        """Call this with each record, before the next one is made."""
        for event in events:
            match event:
                case e.ClaimObserved() if event.status.state == "running":
                    yield from self._runs(event.instance, event.epoch, now_s)
                case e.ClaimObserved() | e.ClaimReleased():
                    if (run := self.running.get(event.instance)) and run.epoch == event.epoch:
                        self._stops(event.instance, now_s)
                case e.InstancesQueued(spec=spec, members=members) if spec.queue:
                    yield from (Queued(as_number(now_s), m.name, spec.project) for m in members)
                case e.InstanceEvicted():
                    taker, at_s = self._taker(event.host, events), as_number(now_s)
                    yield Evicted(at_s, event.name, taker.name, event.project, taker.spec.project)
                case e.InstanceMakesWay():
                    self._takers[event.instance] = self._taker(event.host, events)
                case e.LeaseEnded(id):
                    instance = self._offline.cell.instances[id]
                    self._stops(id, now_s)
                    yield Ended(as_number(now_s), instance.name, instance.spec.project)
                case e.InstanceDeletionOrdered():
                    self._stops(event.instance, now_s)
                    yield Ended(as_number(now_s), event.name, self.members[event.instance].project)

    def _taker(self, host: HostName, events: Sequence[e.Event]) -> Instance:
        reserved = (each for each in events if isinstance(each, e.RoomReserved))
        nearest = min(reserved, key=lambda each: each.host != host)
        return self._offline.cell.instances[nearest.instance]

    def _runs(self, id: InstanceId, epoch: int, now_s: Decimal) -> Iterator[Line]:
        instance, before = self._offline.cell.instances[id], self.running.get(id)
        claim = instance.claim_at(epoch)
        if claim is None or (before and before.epoch == epoch):
            return
        self._stops(id, now_s)
        if id not in self.members:
            waited_s = (self._offline.now - instance.created_at).total_seconds()
            self.members[id] = Member(waited_s, instance.spec.project)
        self.running[id] = Run(epoch, claim.shape.vcpus, self._cards_of(claim), now_s, now_s)
        self.members[id].runs.append(self.running[id])
        gpus = tuple(PlacedGpu(gpu.card, gpu.profile, gpu.start) for gpu in claim.gpus)
        placed = as_number(now_s), instance.name, claim.host, gpus, instance.spec.project
        if taker := self._takers.pop(id, None):
            yield Moved(*placed, taker.name, taker.spec.project)
        else:
            yield (Moved if before else Started)(*placed)

    def _stops(self, id: InstanceId, now_s: Decimal) -> None:
        if run := self.running.pop(id, None):
            run.until_s = now_s

    def _cards_of(self, claim: Claim) -> float:
        cards = self._offline.cell.hosts[claim.host].inventory.cards
        capacities = {card.id: model.capacity for card, model in cards}
        return sum(gpu.size / capacities[gpu.card] for gpu in claim.gpus)
