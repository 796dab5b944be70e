"""The command that changes instances where they are."""

from typing import Self

from moorage.domain import limits
from moorage.domain.constraints import Constraint
from moorage.domain.errors import Invalid, quoted
from moorage.domain.names import require_name, require_pairs
from moorage.domain.networks import NicRequest
from moorage.messages.commands import guests
from moorage.messages.commands.base import check_placement
from moorage.messages.commands.instances import InstanceCommand


class UpdateInstances(InstanceCommand, frozen=True, kw_only=True):
    """What is left out stays as it is. A list takes the place of the present one."""

    set_labels: dict[str, str] = {}
    unset_labels: tuple[str, ...] = ()
    constraints: tuple[Constraint, ...] | None = None
    networks: tuple[str | NicRequest, ...] | None = None
    """A NIC that stays on its network keeps its MAC and its address."""
    cdroms: tuple[str, ...] | None = None
    """The media, from the first drive on. Any further drive is emptied."""
    user_data: str | None = None
    ssh_keys: tuple[str, ...] = ()
    """Either this or `user_data` takes the place of both."""
    new_cloud_init: bool = False
    """Set it alone to take user data and keys away."""
    owner: str | None = None
    no_owner: bool = False
    lease_s: float | None = None
    """From now, or for an instance that has never run, from its first start."""
    add_lease_s: float | None = None
    """Added to the lease that it has, or to now if that is over."""
    no_lease: bool = False
    queue: bool | None = None
    priority: int | None = None
    preemptible: bool | None = None
    restartable: bool | None = None
    make_room: bool | None = None
    protect: bool | None = None

    @property
    def changes_cloud_init(self) -> bool:
        return self.new_cloud_init or self.user_data is not None or bool(self.ssh_keys)

    @property
    def changes(self) -> tuple[str, ...]:
        """In words, all but the owner and the lease."""
        is_changed = {
            "labels": bool(self.set_labels or self.unset_labels),
            "constraints": self.constraints is not None,
            "networks": self.networks is not None,
            "CD-ROMs": self.cdroms is not None,
            "user data and keys": self.changes_cloud_init,
            "queue": self.queue is not None,
            "priority": self.priority is not None,
            "preemptible": self.preemptible is not None,
            "restartable": self.restartable is not None,
            "making room": self.make_room is not None,
            "protection": self.protect is not None,
        }
        return tuple(filter(is_changed.get, is_changed))

    def as_recorded(self) -> Self:
        return self._unchecked_copy(
            request_id=None, user_data=None, ssh_keys=(), new_cloud_init=self.changes_cloud_init
        )

    def check(self) -> None:
        super().check()
        self._check_tenancy()
        require_pairs(self.set_labels, "set_labels")
        require_pairs(dict.fromkeys(self.unset_labels, ""), "unset_labels")
        if both := self.set_labels.keys() & self.unset_labels:
            raise Invalid(f"the label {quoted(min(both))} is both set and unset; keep one")
        check_placement(None, None, None, self.constraints or ())
        guests.check_networks(self.networks or (), is_for_one=len(self.names) == 1)
        guests.check_cdroms(self.cdroms or ())
        guests.check_cloud_init(self.user_data, self.ssh_keys)
        guests.check_priority(self.priority or 0)

    def _check_tenancy(self) -> None:
        owners = (self.owner is not None) + self.no_owner
        leases = (self.lease_s is not None) + (self.add_lease_s is not None) + self.no_lease
        if not (owners or leases or self.changes):
            raise Invalid("say what is to change, such as a label, the lease or the owner")
        if owners > 1:
            raise Invalid("owner and no_owner contradict each other; keep one")
        if leases > 1:
            raise Invalid("lease_s, add_lease_s and no_lease contradict each other; keep one")
        if self.owner is not None:
            require_name(self.owner, "owner")
        limits.require_duration(self.lease_s, "lease_s")
        limits.require_duration(self.add_lease_s, "add_lease_s")
