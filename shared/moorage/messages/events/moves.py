"""Events of moves."""

from typing import Literal

from moorage.domain.gpus.cards import Vgpu
from moorage.domain.guests.specs import Shape
from moorage.domain.ids import HostName, InstanceId, PoolId, VolumeId
from moorage.domain.reasons import WhyNotMoved
from moorage.messages.events.base import BaseEvent


class MoveBegun(BaseEvent, frozen=True, tag="move.begun"):
    """Places the target's claim, as a standby."""

    instance: InstanceId
    name: str
    epoch: int
    host: HostName
    shape: Shape
    gpus: tuple[Vgpu, ...] = ()
    live: bool = False
    copies: dict[VolumeId, PoolId] = {}
    grace_s: float | None = None
    older_driver: int | None = None
    """The branch of the target's GPU driver, if it is older than the source's."""


class RebalanceOrdered(BaseEvent, frozen=True, tag="host.rebalance-ordered"):
    """Its moves follow, if there are any."""

    freed_cards: int = 0
    has_more: bool = False


class MoveAdvanced(BaseEvent, frozen=True, tag="move.advanced"):
    instance: InstanceId
    phase: Literal["sending", "receiving"]


class MoveCancelled(BaseEvent, frozen=True, tag="move.cancelled"):
    """It is abandoned as soon as that is safe."""

    instance: InstanceId
    name: str


class MoveSwitched(BaseEvent, frozen=True, tag="move.switched"):
    """The target has the instance, its disks and its order; the source becomes the standby."""

    instance: InstanceId


class MoveFinished(BaseEvent, frozen=True, tag="move.finished"):
    """Ends the source's claim."""

    instance: InstanceId


class MoveAbandoned(BaseEvent, frozen=True, tag="move.abandoned"):
    """Ends the target's claim, after switching back if need be. A guest that the move may have
    stopped is ordered to reboot."""

    instance: InstanceId
    cause: WhyNotMoved


MoveEvent = MoveBegun | MoveAdvanced | MoveCancelled | MoveSwitched | MoveFinished | MoveAbandoned
