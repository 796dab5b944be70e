"""Hosts that do at once what the cell asks of them, and report that as agents would."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from msgspec.structs import replace

from moorage.domain.guests.claims import Claim, ClaimStatus
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.lifecycle import TOMBSTONES, ClaimRole
from moorage.domain.guests.moves import Handover
from moorage.domain.ids import HostName, InstanceId, VolumeId
from moorage.domain.storage.volumes import Stored, Volume, VolumeStatus
from moorage.messages.reports import ClaimReport, Report, VolumeReport
from moorage.simulation.offline import OfflineCell
from moorage.supervisor.table import REPORTS


class ObedientHosts:
    """They look only at the rows that changed, so a step costs the same on a fleet of any size."""

    def __init__(self, offline: OfflineCell) -> None:
        self._offline = offline
        self._cell = cell = offline.cell
        # Dicts rather than sets, so that reports come in the order of the changes.
        self._instances: dict[InstanceId, None] = {}
        self._volumes: dict[VolumeId, None] = {}
        cell.instances.observe(lambda id, old, new: self._instances.setdefault(id))
        cell.volumes.observe(lambda id, old, new: self._volumes.setdefault(id))

    def catch_up(self) -> None:
        """Report until the cell believes what it asks for. Disks come before their guests."""
        while self._volumes or self._instances:
            for host, volumes in groupby(list(self._volume_reports()), itemgetter(0)):
                self._send(host, volumes=tuple(report for _, report in volumes))
            for host, claims in groupby(list(self._claim_reports()), itemgetter(0)):
                self._send(host, claims=tuple(report for _, report in claims))

    def _volume_reports(self) -> Iterator[tuple[HostName, VolumeReport]]:
        changed, self._volumes = self._volumes, {}
        for volume in filter(None, map(self._cell.volumes.get, changed)):
            status = None if volume.deleting else VolumeStatus(_stored(volume))
            if status != volume.status:
                yield volume.host, VolumeReport(volume.id, volume.generation, status)

    def _claim_reports(self) -> Iterator[tuple[HostName, ClaimReport]]:
        changed, self._instances = self._instances, {}
        for instance in filter(None, map(self._cell.instances.get, changed)):
            for claim in instance.claims:
                status = _once_obeyed(instance, claim)
                if status != claim.status:
                    yield (
                        claim.host,
                        ClaimReport(instance.id, claim.epoch, claim.generation, status),
                    )

    def _send(
        self,
        host: HostName,
        claims: tuple[ClaimReport, ...] = (),
        volumes: tuple[VolumeReport, ...] = (),
    ) -> None:
        identity, ledger = self._cell.hosts[host].bound_to.identity, self._cell.ledger
        report = Report(identity=identity, ledger=ledger, claims=claims, volumes=volumes)
        self._offline.commit(REPORTS.propose((host, report), self._offline.context()))


def _once_obeyed(instance: Instance, claim: Claim) -> ClaimStatus | None:
    """What the claim's host says when it has done its part. None means that the claim is gone."""
    if claim.role in TOMBSTONES:
        return None
    if (move := instance.move) and not move.is_switched:
        if claim.epoch != (move.source if move.phase == "sending" else move.target):
            return claim.status
        copies = claim.copies if move.phase == "receiving" else ()
        handover = Handover(move.phase, stored={copy.id: _stored(copy) for copy in copies})
        return replace(claim.status, handover=handover)
    if claim.role is ClaimRole.STANDBY:
        return claim.status
    if instance.order.action == "stop":
        return ClaimStatus("stopped", instance.order.number)
    slots = tuple(disk.slot for disk in instance.disks if not disk.detaching)
    return ClaimStatus("running", instance.order.number, slots)


def _stored(volume: Volume) -> Stored:
    return Stored("qcow2", volume.size_mib)
