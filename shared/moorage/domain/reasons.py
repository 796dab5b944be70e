"""Why something was decided, or could not be done. `moorage.messages.wording` has the words.

Format 1 stored reasons as sentences. Those are kept as `str`, and are only ever shown.
"""

import operator
from typing import Literal, get_args

from msgspec import Struct

from moorage.domain.ids import HostName, RequestId

Rule = Literal[
    "unreachable-disks",
    "failed-to-start",
    "not-named",
    "node-pool",
    "constraint",
    "not-ready",
    "problem",
    "cordoned",
    "failed-to-create",
    "source",
    "no-q35",
    "machine",
    "gpus-an-instance",
    "feature",
    "old-agent",
    "network",
    "no-place",
    "no-pool",
    "no-named-pool",
    "no-card",
    "no-healthy-card",
    "group-on-host",
    "group-in-place",
    "cards",
    "cpus",
    "memory",
    "room-for-copies",
    "name-of-copy",
    "no-plugin",
    "name-of-volume",
    "storage",
    "no-free-volume",
]
"""What can rule a host out, in the order in which the planner checks."""

_STAGES = {rule: stage for stage, rule in enumerate(get_args(Rule))}
_FIRST_OF_ROOM = _STAGES["no-card"]
"""The rules before this one read only a host's own row, and not what the host holds."""


class Exclusion(Struct, frozen=True, order=True, cache_hash=True, omit_defaults=True):
    """Why the planner rules a host out."""

    rule: Rule
    subjects: tuple[str, ...] = ()
    """What the rule was applied to, such as a profile or a constraint."""

    @property
    def stage(self) -> int:
        """How many rules are checked before this one."""
        return _STAGES[self.rule]


class Excluded(Struct, frozen=True):
    why: Exclusion
    hosts: int


class _Reason(Struct, frozen=True, tag_field="reason"):
    pass


class NoRoom(_Reason, frozen=True, tag="no-room"):
    excluded: tuple[Excluded, ...]
    """Every host of the cell, under the first rule that it fails."""

    def is_outdated_by(self, later: "NoRoom") -> bool:
        """A host that only fills up further comes to fail an earlier rule of room, but still
        fails the rule under which it is counted. Any other difference makes this untrue."""
        (filtered, before), (filtered_later, after) = self._split(), later._split()
        is_alike = filtered == filtered_later and len(before) == len(after)
        return not is_alike or any(map(operator.lt, before, after))

    def _split(self) -> tuple[list[Excluded], list[int]]:
        """The hosts that their own rows rule out, and the stage at which each other host fails."""
        filtered, stages = [], []
        for each in self.excluded:
            if (stage := each.why.stage) < _FIRST_OF_ROOM:
                filtered.append(each)
            else:
                stages += [stage] * each.hosts
        return filtered, sorted(stages)


class SearchBound(_Reason, frozen=True, tag="search-bound"):
    """The planner gave up before it knew whether the instance fits."""


class LocalDisk(_Reason, frozen=True, tag="local-disk"):
    """The instance has a disk on a fenced host."""

    volume: str
    instance: str


class LocalTpm(_Reason, frozen=True, tag="local-tpm"):
    """The instance has no boot disk, so its TPM state is on a fenced host."""

    instance: str


class MissingDisk(_Reason, frozen=True, tag="missing-disk"):
    """No host can get at a disk of the instance: its pool is absent, or no longer holds it."""

    volume: str
    instance: str


class FailedDisk(_Reason, frozen=True, tag="failed-disk"):
    """The instance's host could not create one of its disks."""

    volume: str
    instance: str


class TiedDisk(_Reason, frozen=True, tag="tied-disk"):
    """The instance has a disk with data on the host that failed to start it."""

    volume: str
    host: HostName


class NamedHost(_Reason, frozen=True, tag="named-host"):
    """The instance was created for the host that failed to start it."""

    host: HostName


class TooManyAttempts(_Reason, frozen=True, tag="too-many-attempts"):
    attempts: int


class NoOtherHost(_Reason, frozen=True, tag="no-other-host"):
    pass


class NoRoomMade(_Reason, frozen=True, tag="no-room-made"):
    """The moves for it did not come off, and there are no others."""


class Cancelled(_Reason, frozen=True, tag="cancelled"):
    pass


class Deleted(_Reason, frozen=True, tag="deleted"):
    pass


class GuestDown(_Reason, frozen=True, tag="guest-down"):
    pass


class HostSilent(_Reason, frozen=True, tag="host-silent"):
    host: HostName


class HostOff(_Reason, frozen=True, tag="host-off"):
    """The host was fenced."""

    host: HostName


class HostFailed(_Reason, frozen=True, tag="host-failed"):
    host: HostName
    detail: str
    """In the host's own words."""


class InstanceChanged(_Reason, frozen=True, tag="instance-changed"):
    """The instance got another claim, or other disks."""


class CellPaused(_Reason, frozen=True, tag="cell-paused"):
    pass


WhyNotCopied = Cancelled | Deleted | HostOff | HostFailed | InstanceChanged | CellPaused


class FailedCopy(_Reason, frozen=True, tag="failed-copy"):
    """A snapshot, a capture, a rebuild or a restore."""

    what: str
    because: WhyNotCopied


WhyNotStarted = TooManyAttempts | NamedHost | TiedDisk | NoOtherHost | NoRoomMade | str
WhyNotMoved = Cancelled | Deleted | GuestDown | HostSilent | HostOff | HostFailed | str


class FailedMove(_Reason, frozen=True, tag="failed-move"):
    target: HostName
    because: WhyNotMoved


Obstacle = NoRoom | SearchBound | LocalDisk | LocalTpm | MissingDisk | FailedDisk | FailedMove | str
"""Why an instance has not left its fenced or draining host."""

Reason = WhyNotStarted | WhyNotMoved | Obstacle | WhyNotCopied | FailedCopy


class Cause(Struct, frozen=True, omit_defaults=True):
    """What set a reconciler to work."""

    kind: Literal["drain", "fencing", "move", "failed-start", "failed-volume"]
    host: HostName | None
    """The host that is drained, is fenced, is moved to, or has failed."""
    request_id: RequestId
    """Of the decision that began the work."""
    actor: str | None = None
    """Who ordered the drain or the fencing."""
