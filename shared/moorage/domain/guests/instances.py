"""An instance, as the cell holds it."""

from datetime import datetime
from itertools import starmap, zip_longest
from typing import NamedTuple

from msgspec import Struct

from moorage.domain.errors import Busy, Conflict
from moorage.domain.guests.claims import Claim, Failure, Order
from moorage.domain.guests.lifecycle import ClaimRole, Phase, Trigger, allows
from moorage.domain.guests.moves import Move
from moorage.domain.guests.queueing import Reservation, Tenure, Unmade, Waiting
from moorage.domain.guests.slots import Disk
from moorage.domain.guests.specs import Spec
from moorage.domain.ids import HostName, InstanceId, RequestId, VolumeId
from moorage.domain.projects import full_name
from moorage.domain.reasons import FailedCopy, FailedMove, WhyNotStarted
from moorage.domain.storage.replacements import Replacement

MAX_START_ATTEMPTS = 3
"""In how many places one order to start is tried."""


class Nic(NamedTuple):
    network: str
    mac: str
    address: str


class Instance(Struct, frozen=True, kw_only=True):
    id: InstanceId
    name: str
    phase: Phase
    spec: Spec
    machine: str
    """Empty until it has had a host."""
    macs: tuple[str, ...]
    addresses: tuple[str, ...] = ()
    """That of each NIC, or nothing for a network with no subnet. Empty if no NIC has one."""
    seed_id: str = ""
    """What cloud-init knows it by, in place of its id. A new one has the guest set up anew."""
    disks: tuple[Disk, ...]
    order: Order
    claims: tuple[Claim, ...]
    last_epoch: int
    failures: tuple[Failure, ...] = ()
    """The starts that failed since the instance's last order."""
    gave_up_because: WhyNotStarted | None = None
    """Why no further host is tried for the present order."""
    move: Move | None = None
    failed_moves: tuple[FailedMove, ...] = ()
    """Moves that failed since the instance's last order."""
    pristine: bool = True
    """The guest is known never to have run, so its own disks hold nothing."""
    named_host: HostName | None = None
    """The host that it was created for, unless it has been moved since."""
    ran_in_epoch: int = 0
    """The last claim under which the guest has run, or may have with no host left to tell."""
    tpm_lost_in_epoch: int = 0
    """The last claim whose TPM state an operator has given up."""
    has_tpm_state_to_move: bool = False
    """It was given a boot disk after having none, and the state may still be on its host."""
    power_cut_after_s: float | None = None
    """The grace period in which the guest did not shut down for its last order or move."""
    unmade: Unmade | None = None
    """Set until it has had a host."""
    waiting: Waiting | None = None
    reservation: Reservation | None = None
    tenure: Tenure | None = None
    started_at: datetime | None = None
    """When its host last answered a new claim, first ran the guest in it, or brought that back."""
    made_way_in: int = 0
    """The last record that moved it to make room."""
    is_suspended: bool = False
    """It was stopped for its host's maintenance, and starts again after that."""
    lease_ends: datetime | None = None
    """Known once the guest has run."""
    lease_is_over: bool = False
    snapshot: VolumeId | None = None
    """The one that is being taken."""
    replacement: Replacement | None = None
    failed_copy: FailedCopy | None = None
    """Of the last of those two, since the instance's last order."""
    request_id: RequestId
    """The last request that changed the instance. Reconcilers and agents log it."""
    created_at: datetime

    @property
    def full_name(self) -> str:
        return full_name(self.spec.project, self.name)

    @property
    def claim(self) -> Claim | None:
        """The one claim that may run, if there is one."""
        for claim in self.claims:
            if claim.role is ClaimRole.ACTIVE:
                return claim
        return None

    @property
    def reserved_claim(self) -> Claim | None:
        """The claim that its reservation stands for."""
        if (place := self.reservation) is None:
            return None
        shape, epoch = self.spec.shape, self.last_epoch + 1
        return Claim(epoch=epoch, host=place.host, shape=shape, gpus=place.gpus, generation=0)

    @property
    def nics(self) -> list[Nic]:
        nics = zip_longest(self.spec.networks, self.macs, self.addresses, fillvalue="")
        return list(starmap(Nic, nics))

    def claim_at(self, epoch: int) -> Claim | None:
        return next((claim for claim in self.claims if claim.epoch == epoch), None)

    def disk(self, volume: VolumeId) -> Disk | None:
        return next((disk for disk in self.disks if disk.volume == volume), None)

    def require_unmoving(self) -> None:
        if self.move:
            raise Busy(f"{self.name} is moving")

    def require_uncopied(self) -> None:
        if self.replacement:
            raise Busy(f"the {self.replacement.label} is still under way for {self.name}")
        if self.snapshot:
            raise Busy(f"the disks of {self.name} are being copied")

    def require_disks_at_rest(self) -> None:
        self.require_unmoving()
        self.require_uncopied()

    def require_allowed(self, order: Trigger) -> None:
        """Refuse an order that the lifecycle does not take in the instance's phase."""
        if allows(self.phase, order):
            return
        if self.deleting:
            raise Conflict(f"{self.name} is being deleted")
        if self.phase is Phase.QUEUED:
            raise Conflict(f"{self.name} is queued, and starts by itself")
        if self.phase in (Phase.STOPPING, Phase.STOPPED, Phase.FAILED) and order is Trigger.REBOOT:
            raise Conflict(f"{self.name} is {self.phase}; start it instead")
        raise Busy(f"{self.name} is {self.phase}")

    @property
    def deleting(self) -> bool:
        return self.phase is Phase.DELETING

    @property
    def is_changing_cards(self) -> bool:
        """It is moving within its host, so its two claims share their CPUs and memory."""
        claim = self.claim
        return claim is not None and any(
            (each.role, each.host, each.shape) == (ClaimRole.ENDED, claim.host, claim.shape)
            and each.gpus != claim.gpus
            for each in self.claims
        )

    @property
    def slots_taken(self) -> set[int]:
        unmade = self.unmade.disks if self.unmade else ()
        return {disk.slot for disk in self.disks} | {disk.slot for disk in unmade}

    @property
    def has_boot_disk(self) -> bool:
        return any(disk.boot for disk in self.disks)

    @property
    def has_tpm_state(self) -> bool:
        """Then no host may give the guest a blank TPM."""
        return self.spec.platform.tpm and self.ran_in_epoch > self.tpm_lost_in_epoch

    @property
    def has_tpm_state_on_its_host(self) -> bool:
        """With no boot disk to lie beside, the state is on the host, and goes with the claim."""
        return self.spec.platform.tpm and not self.has_boot_disk

    @property
    def is_evictable(self) -> bool:
        """One that has lost its boot disk would lose its TPM's keys with its claim."""
        will_boot = self.unmade and any(disk.boots for disk in self.unmade.disks)
        return self.spec.preemptible and (bool(will_boot) or not self.has_tpm_state_on_its_host)

    @property
    def has_lease(self) -> bool:
        return self.lease_ends is not None and not self.lease_is_over

    @property
    def keeps_its_claim_on_failure(self) -> bool:
        """The only copy of its TPM's keys would go with the claim."""
        return self.has_tpm_state_on_its_host and not self.pristine

    @property
    def disks_holding_boot_files(self) -> list[Disk]:
        """Former boot disks, beside which the present one's UEFI variables or TPM state may lie."""
        platform = self.spec.platform
        has_files = platform.tpm or platform.firmware == "uefi"
        if not (has_files and self.has_boot_disk):
            return []
        return [disk for disk in self.disks if disk.former_boot and not disk.boot]

    @property
    def awaits_a_host(self) -> bool:
        """The instance should run, and the host that failed to start it has let go of it."""
        return not self.claims and self.phase in (Phase.PENDING, Phase.REBOOTING)
