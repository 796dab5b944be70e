"""Moving an instance between two live hosts.

    preparing   the target checks that it can take the guest; the source is not told yet
    sending     the source migrates the guest, or stops it and describes its files
    receiving   (cold only) the target fetches the files, and verifies them
    starting    the instance is the target's; the source keeps its own copy until it runs there

One host acts in each phase. Until the last, giving up costs nothing but a restart.
"""

from typing import Literal

from msgspec import Struct

from moorage.domain.guests.transfers import TargetPaths, TransferManifest
from moorage.domain.ids import VolumeId
from moorage.domain.storage.volumes import Stored

MovePhase = Literal["preparing", "sending", "receiving", "starting"]

MAX_MOVE_ATTEMPTS = 3
"""To how many hosts a drain tries to move one instance."""


class Move(Struct, frozen=True, kw_only=True):
    source: int
    target: int
    """The epochs of its two claims."""
    live: bool
    phase: MovePhase = "preparing"
    cancelled: bool = False
    grace_s: float | None = None
    given_up: int | None = None
    """After the switch, the epoch of the claim whose files an operator has agreed to lose."""

    @property
    def is_switched(self) -> bool:
        return self.phase == "starting"

    @property
    def is_in_flight(self) -> bool:
        """The guest may be running on either host, and only the source can say which."""
        return self.live and self.phase == "sending"


class Handover(Struct, frozen=True, omit_defaults=True):
    """How a host's part in a phase has ended."""

    phase: MovePhase
    problem: str = ""
    """Of a live sending, this also says that the guest has not left."""
    berth: TargetPaths | None = None
    cargo: TransferManifest | None = None
    stored: dict[VolumeId, Stored] = {}
