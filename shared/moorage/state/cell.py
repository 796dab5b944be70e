"""A cell's state. Anyone reads it; only `moorage.state.fold` changes it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, TypeVar

from moorage.domain.errors import Conflict, NotFound, quoted, suggestion
from moorage.domain.fleet.hosts import Host, HostState
from moorage.domain.fleet.room import Room, room_left
from moorage.domain.guests.claims import Claim
from moorage.domain.guests.instances import Instance
from moorage.domain.guests.slots import Disk
from moorage.domain.ids import HostName, InstanceId, PoolId, VolumeId
from moorage.domain.networks import Network
from moorage.domain.projects import DEFAULT_PROJECT, Project, full_name
from moorage.domain.restores import HostMemory, Restore
from moorage.domain.storage.images import Image, image_key
from moorage.domain.storage.snapshots import Snapshot, subject_of
from moorage.domain.storage.volumes import Pool, Volume, is_shared
from moorage.domain.times import TimeSetting
from moorage.state.mix import Demand
from moorage.state.requests import Requests
from moorage.state.rooms import Rooms
from moorage.state.table import Index, Journal, Table

Derived = TypeVar("Derived")

_MOST_NAMES_TO_SEARCH = 2000
_HOST = attrgetter("host")
_HOLDING = attrgetter("host", "shape", "gpus", "copies")
"""Where a claim is, and what it takes there."""
_FOOTPRINT = attrgetter("name", "host", "pool", "size_mib", "abandoned")
"""The same of a volume."""
_NAMING = attrgetter("name", "project", "set_aside_by")
_STANDING = attrgetter(
    *("phase", "waiting", "reservation", "spec", "disks", "order", "move", "failed_moves"),
    *("snapshot", "replacement", "started_at"),
)
"""What the queue's decisions read of an instance, beside what it holds."""
_READINESS = attrgetter(
    "role",
    "status.holdup",
    "status.tpm_missing",
    "status.is_waiting",
    "status.has_run",
    "status.paused",
    "status.slots",
)
"""The same of a claim: whether it can be moved or evicted, or is on its way out."""


class Cell:
    def __init__(self) -> None:
        self.ledger = ""
        self.seq = 0
        self.head_id = ""
        self.format = 0
        self.restore: Restore | None = None
        """The last one, if there has been any."""
        self.is_paused = False
        """It is restored, or its store went back, and no operator has resumed it yet."""
        self.former_ledgers: dict[str, int] = {}
        """For each, the resume that accounted for its lost records; 0 until there is one."""
        self.last_cut = 0
        """The last record with which a compaction began to drop records."""
        self.requests = Requests()
        self.demand = Demand()
        self.last_fencing: datetime | None = None
        self.time_settings: tuple[TimeSetting, ...] = ()
        self.generations: dict[HostName, int] = {}
        """The last record that concerned each host."""
        self.quotable: dict[HostName, list[tuple[int, str]]] = {}
        """The number and id of that record, after those of a few earlier generations. What a host
        quotes can then be checked with no read, also when the record has been compacted."""
        self.last_opening = 0
        """The last record after which something might fit that did not before: it changed a host,
        freed some of what an instance or a volume held, or may let the queue go on."""
        self.last_lease_change = 0

        self.journal = Journal()
        self.hosts: Table[HostName, Host] = Table(self.journal)
        self.pools: Table[PoolId, Pool] = Table(self.journal)
        self.projects: Table[str, Project] = Table(self.journal)
        self.images: Table[str, Image] = Table(self.journal)
        self.networks: Table[str, Network] = Table(self.journal)
        self.instances: Table[InstanceId, Instance] = Table(self.journal)
        self.volumes: Table[VolumeId, Volume] = Table(self.journal)
        self.snapshots: Table[VolumeId, Snapshot] = Table(self.journal)
        """Each under the id of its volume."""
        self.stale: Table[tuple[InstanceId, int], Instance] = Table(self.journal)
        """By epoch, instances as they were left on fenced hosts, each with that one claim."""
        self.host_memories: Table[HostName, HostMemory] = Table(self.journal)
        """While it is paused, those of the hosts that have reported or been fenced since."""

        self.hosts_in_state: Index[HostState, HostName] = self.hosts.index("state")
        self.hosts_draining = self.hosts.where("draining")
        self.hosts_maintained = self.hosts.where("maintenance")
        self.hosts_cordoned = self.hosts.where("cordoned")
        self.hosts_with_cordoned_cards = self.hosts.where("cordoned_cards")
        self.hosts_with = self.hosts.index(
            "inventory.card_sets", lambda card_sets: [each.model for each in card_sets]
        )
        self.projects_of: Index[str, str] = self.projects.index("members", list)
        self.projects_with_shares = self.projects.where("share")
        self.projects.put(DEFAULT_PROJECT, Project(name=DEFAULT_PROJECT))
        instances, volumes = self.instances, self.volumes
        self.instances_named: Index[str, InstanceId] = Index()
        """By full name, like `volumes_named` and `instances_in_group`."""
        self.instances_in: Index[str, InstanceId] = Index()
        self.instances_owned_by: Index[str, InstanceId] = Index()
        self.instances_on: Index[HostName, InstanceId] = Index()
        self.instances_in_group: Index[str, InstanceId] = Index()
        self.instances_seeded_by: Index[str, InstanceId] = instances.index("spec.cloud_init")
        self.instances_holding = instances.index("disks", _volumes_of)
        self.instances_moving = instances.where("move")
        self.instances_suspended = instances.where("is_suspended")
        self.instances_replacing = instances.where("replacement")
        self.instances_awaiting_a_host = instances.where("awaits_a_host")
        self.instances_waiting: set[InstanceId] = set()
        self.instances_leased: set[InstanceId] = set()
        self.reservations_on: Index[HostName, InstanceId] = Index()
        self.stale_on = self.stale.index("claims", lambda claims: [claims[0].host])
        self.volumes_named: Index[str, VolumeId] = Index()
        self.volumes_in: Index[str, VolumeId] = Index()
        self.volumes_on: Index[HostName, VolumeId] = volumes.index("host")
        self.volumes_based_on = volumes.index("image", lambda image: [image.key])
        self.volumes_set_aside_by: Index[InstanceId, VolumeId] = volumes.index("set_aside_by")
        self.snapshots_of: Index[str, VolumeId] = self.snapshots.index("subject")
        self.snapshots_unfinished = self.snapshots.where("is_unfinished")
        self.snapshots_seeded_by: Index[str, VolumeId] = self.snapshots.index(
            "description.spec.cloud_init"
        )
        self.volumes_troubled = volumes.where("is_troubled")

        self.rooms = Rooms(self.hosts, self._taking_room_on)
        self.claimed_mib: Counter[PoolId] = Counter()
        self._copies: dict[InstanceId, list[Volume]] = {}
        self.touched: set[HostName] = set()
        """The hosts that the changes since the start of this record concern."""
        self.has_opened = False
        """Whether those changes are an opening."""
        self.has_changed_a_lease = False
        self._derived: dict[object, Any] = {}
        self.hosts.observe(self._host_changed)
        self.projects.observe(self._project_changed)
        self.instances.observe(self._instance_changed)
        self.volumes.observe(self._volume_changed)
        self.stale.observe(self._stale_changed)

    @property
    def origin(self) -> str:
        """The id of the cell's first ledger."""
        return self.restore.origin if self.restore else self.ledger

    def derived(self, make: Callable[["Cell"], Derived]) -> Derived:
        """An index that follows the tables from its first use, so that other cells never pay."""
        if make not in self._derived:
            self._derived[make] = make(self)
        index: Derived = self._derived[make]
        return index

    def has_accounted_for(self, ledger: str, name: HostName | None) -> bool:
        """Whether a resume has settled what a host, or else a service, knew of a former ledger.
        Each host that the cell had by then had to report, or else be fenced."""
        resumed = self.former_ledgers.get(ledger, 0)
        if name is None:
            return resumed > 0
        return name in self.hosts and self.hosts[name].joined < resumed

    def is_unheard(self, name: HostName) -> bool:
        """In a pause, whether a host cannot say what it has seen, as when it was fenced instead."""
        reported = self.host_memories.get(name)
        return reported is not None and not reported.memory.ledger

    def host(self, name: str) -> Host:
        if (host := self.hosts.get(HostName(name))) is None:
            raise _not_found("host", name, [each.name for each in self.hosts.values()])
        return host

    def image(self, name: str, project: str | None = None) -> Image:
        """The project's own comes before the cell's."""
        project = project or DEFAULT_PROJECT
        if image := self.images.get(image_key(project, name)) or self.images.get(name):
            return image
        known = [each.name for each in self.images.values() if each.project in (None, project)]
        raise _not_found("image", name, known)

    def snapshot(self, instance: str, name: str, project: str | None) -> VolumeId:
        """One that is not being deleted comes first."""
        own = self.snapshots_of[subject_of(self.project(project).name, instance)]
        if named := [id for id in own if self.snapshots[id].name == name]:
            return min(named, key=lambda id: (self.volumes[id].deleting, id))
        known = [self.snapshots[id].name for id in own]
        raise _not_found(f"snapshot of {instance} called", name, known, project)

    def network(self, name: str) -> Network:
        if (network := self.networks.get(name)) is None:
            raise _not_found("network", name, [each.name for each in self.networks.values()])
        return network

    def project(self, name: str | None) -> Project:
        name = name or DEFAULT_PROJECT
        if (project := self.projects.get(name)) is None:
            raise _not_found("project", name, [each.name for each in self.projects.values()])
        return project

    def instance(self, name: str, project: str | None = None) -> Instance:
        for id in self.instances_named[full_name(project, name)]:
            return self.instances[id]
        known = [self.instances[id].name for id in self.instances_in[self.project(project).name]]
        raise _not_found("instance", name, known, project)

    def volume(self, reference: str, project: str | None = None) -> Volume:
        first, *others = volumes = self.volumes_called(reference, project)
        if others:
            examples = ", ".join(f"{each.id} on {each.host}" for each in volumes[:3])
            raise Conflict(
                f"{len(volumes)} volumes are named {first.name}; give NAME@HOST or an id "
                f"({examples})"
            )
        return first

    def volumes_called(self, reference: str, project: str | None = None) -> list[Volume]:
        """The project's volumes that an id, a name or NAME@HOST means: at least one."""
        own = self.volumes_in[self.project(project).name]
        if VolumeId(reference) in own and self.volumes[VolumeId(reference)].is_listed:
            return [self.volumes[VolumeId(reference)]]
        name, at, host = reference.partition("@")
        named = self.volumes_named[full_name(project, name)]
        volumes = [self.volumes[id] for id in sorted(named) if id in own]
        # One whose deletion waits for a dead host is not meant if it has a namesake.
        volumes = [volume for volume in volumes if at or not volume.deleting] or volumes
        if at:
            pools = self.host(host).pools
            local = [each for each in volumes if each.scope == host]
            volumes = local or [v for v in volumes if is_shared(v.pool) and v.pool in pools]
        if not volumes:
            listed = (self.volumes[id] for id in own if self.volumes[id].is_listed)
            known = [] if at else list({each.name for each in listed})
            raise _not_found("volume", reference, known, project)
        return volumes

    def scopes_of(self, name: str) -> list[str]:
        """The hosts and shared pools in which a volume's full name is taken."""
        copies = (copy for each in self._copies.values() for copy in each if copy.full_name == name)
        return [
            each.scope for each in (*(self.volumes[id] for id in self.volumes_named[name]), *copies)
        ]

    def holder(self, volume: VolumeId) -> Instance | None:
        return next((self.instances[id] for id in self.instances_holding[volume]), None)

    def claims_on(self, host: HostName) -> Iterator[tuple[Instance, Claim]]:
        for id in self.instances_on[host]:
            instance = self.instances[id]
            yield from ((instance, claim) for claim in instance.claims if claim.host == host)

    def is_prompt(self, claim: Claim) -> bool:
        """Whether the claim's host is likely to act on it soon."""
        return self.hosts[claim.host].state == "ready" and not claim.status.holdup

    def reserved_on(self, host: HostName) -> list[Claim]:
        claims = (self.instances[id].reserved_claim for id in self.reservations_on[host])
        return [claim for claim in claims if claim]

    def unclaimed(self, host: HostName) -> Room:
        """For figures of use: `rooms` counts both a reservation and what that waits for."""
        if not self.reservations_on[host]:
            return self.rooms[host]
        return room_left(self.hosts[host].offered, (claim for _, claim in self.claims_on(host)))

    def version_for(self, hosts: Iterable[HostName]) -> int:
        """The last record that concerned any of the hosts, or that was an opening."""
        return max([self.last_opening, *(self.generations.get(host, 0) for host in hosts)])

    def free_mib(self, pool: PoolId) -> int:
        """What new volumes may take of a pool; negative once other things have filled it."""
        return self.pools[pool].usable_mib - self.claimed_mib[pool]

    def _taking_room_on(self, name: HostName) -> list[Claim]:
        return [claim for _, claim in self.claims_on(name)] + self.reserved_on(name)

    def _project_changed(self, name: str, old: Project | None, new: Project | None) -> None:
        self.has_opened |= bool(self.instances_waiting)

    def _host_changed(self, name: HostName, old: Host | None, new: Host | None) -> None:
        self.touched.add(name)
        self.has_opened = True
        self.rooms.invalidate(name)

    def _instance_changed(self, id: InstanceId, old: Instance | None, new: Instance | None) -> None:
        if not (old and new and old.spec is new.spec and old.name == new.name):
            for index, term in self._names_of(old) if old else ():
                index.remove(id, term)
            for index, term in self._names_of(new) if new else ():
                index.add(id, term)
        if self.instances_waiting or (new and new.waiting):
            self._follow_queue(id, old, new)
        if (new and new.lease_ends) or id in self.instances_leased:
            self._follow_lease(id, old, new)
        if old and not new and old.spec.rules.anti_affinity:  # Its group may spread less widely.
            self.has_opened = True
        before, after = old.claims if old else (), new.claims if new else ()
        for claim in after:
            self.touched.add(claim.host)
        if len(before) != len(after) or [*map(_HOLDING, before)] != [*map(_HOLDING, after)]:
            self._follow_claims(id, before, after)

    def _follow_claims(
        self, id: InstanceId, before: Sequence[Claim], after: Sequence[Claim]
    ) -> None:
        if before:
            held, holds = [*map(_HOLDING, before)], [*map(_HOLDING, after)]
            self.has_opened |= not holds or any(holds.count(h) < held.count(h) for h in held)
            for host in set(map(_HOST, before)):
                self.instances_on.remove(id, host)
                self.touched.add(host)
            for claim in before:
                self.rooms.count(claim, -1)
            for copy in self._copies.pop(id, ()):
                self.claimed_mib[copy.pool] -= copy.size_mib
        for claim in after:
            self.instances_on.add(id, claim.host)
            self.rooms.count(claim, 1)
            for copy in claim.copies:
                self._copies.setdefault(id, []).append(copy)
                self.claimed_mib[copy.pool] += copy.size_mib

    def _follow_queue(self, id: InstanceId, old: Instance | None, new: Instance | None) -> None:
        if not (old and new) or _standing(old) != _standing(new):
            self.has_opened = True
        if new and new.waiting:
            self.instances_waiting.add(id)
        else:
            self.instances_waiting.discard(id)
        before = [old.reservation.host] if old and old.reservation else []
        after = [new.reservation.host] if new and new.reservation else []
        self.reservations_on.move(id, before, after)
        for host in before + after:
            self.rooms.invalidate(host)

    def _follow_lease(self, id: InstanceId, old: Instance | None, new: Instance | None) -> None:
        if new and new.has_lease:
            self.instances_leased.add(id)
        else:
            self.instances_leased.discard(id)
        if new and (not old or old.lease_ends != new.lease_ends or old.move or new.move):
            self.has_changed_a_lease = True

    def _names_of(self, instance: Instance) -> list[tuple[Index[str, InstanceId], str]]:
        """A table's own index would work out full names at every change of a row."""
        spec = instance.spec
        names = [(self.instances_named, instance.full_name), (self.instances_in, spec.project)]
        if spec.owner:
            names.append((self.instances_owned_by, spec.owner))
        if spec.rules.anti_affinity and spec.group:
            names.append((self.instances_in_group, spec.group))
        return names

    def _stale_changed(self, key: object, old: Instance | None, new: Instance | None) -> None:
        self.touched.update(each.claims[0].host for each in (old, new) if each)

    def _volume_changed(self, id: VolumeId, old: Volume | None, new: Volume | None) -> None:
        if not (old and new and _NAMING(old) == _NAMING(new)):
            before, after = (
                [each.full_name] if each and each.is_listed else [] for each in (old, new)
            )
            self.volumes_named.move(id, before, after)
            self.volumes_in.move(id, [old.project] if old else [], [new.project] if new else [])
        if old and (new is None or _FOOTPRINT(new) != _FOOTPRINT(old)):
            self.has_opened = True
        elif self.instances_waiting and old and new and old.status != new.status:
            self.has_opened = True  # A queued instance may have been waiting for this disk.
        elif not old and self.reservations_on.terms():
            self.has_opened = True  # A reservation's pool may have no room for its disks now.
        for volume, sign in ((old, -1), (new, 1)):
            if volume:
                self.touched.add(volume.host)
                self.claimed_mib[volume.pool] += sign * volume.claimed_mib


def _standing(instance: Instance) -> object:
    return _STANDING(instance), list(map(_READINESS, instance.claims))


def _volumes_of(disks: tuple[Disk, ...]) -> list[VolumeId]:
    return [disk.volume for disk in disks]


def _not_found(kind: str, name: str, known: list[str], project: str | None = None) -> NotFound:
    nearest = suggestion(name, known) if len(known) <= _MOST_NAMES_TO_SEARCH else ""
    where = "" if project in (None, DEFAULT_PROJECT) else f" in project {project}"
    return NotFound(f"there is no {kind} {quoted(name)}{where}{nearest}")
