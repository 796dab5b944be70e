"""Who holds what, and what each project may hold, added up from the records' plain JSON.

What an instance has agreed to is taken from the request that made it, and not from an event.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from fractions import Fraction

from tests.simulator.world import CARD_SIZE, PROFILE_SIZES

DEFAULT_MIN_RUN_S = 600


@dataclass
class Place:
    """A claim, or a reservation."""

    host: str
    vcpus: int
    memory_mib: int
    gpus: list
    """The card, the profile and the start of each."""
    role: str = "active"
    """active, standby, ended or discarded; or the ground of a reservation."""

    @property
    def cards(self):
        return cards_in(profile for _, profile, _ in self.gpus)


@dataclass
class Tenant:
    name: str
    project: str
    shape: dict
    is_preemptible: bool
    lease_s: float | None
    is_restartable: bool
    asked_to_queue: bool
    may_wait: bool = False
    had_a_plan: bool = False
    """Those two are of its present wait."""
    claims: dict = field(default_factory=dict)
    """By epoch."""
    move: tuple | None = None
    """The epochs of its source and its target."""
    shapes: tuple = ()
    """Before and after that move."""
    gang: str | None = None
    """While it waits."""
    reservation: Place | None = None
    is_to_run: bool = False
    is_retrying: bool = False
    """It keeps its part of a quota between two tries of a start."""
    unmade_mib: int = 0
    storage: str | None = None
    named_host: str | None = None
    since: datetime | None = None
    has_run: bool = False
    """Since it last had no claim."""
    lease_ends: datetime | None = None
    is_lease_over: bool = False

    @property
    def profiles(self):
        gpus = self.shape.get("gpus", ())
        return [gpu["profile"] for gpu in gpus for _ in range(gpu.get("count", 1))]

    @property
    def active(self):
        return next((each for each in self.claims.values() if each.role == "active"), None)

    @property
    def held(self):
        """With two claims, the larger of each amount."""
        shapes = [
            Counter(each.cards, vcpus=each.vcpus, memory_mib=each.memory_mib)
            for each in self.claims.values()
            if each.role != "discarded"
        ]
        held = self.asks if self.is_retrying and not shapes else Counter()
        for each in shapes:
            held |= each
        return held

    @property
    def asks(self):
        vcpus, memory_mib = self.shape["vcpus"], self.shape["memory_mib"]
        return Counter(cards_in(self.profiles), vcpus=vcpus, memory_mib=memory_mib)

    def place(self, at, role="active", shape=None):
        shape = shape or self.shape
        return Place(
            at["host"], shape["vcpus"], shape["memory_mib"], vgpus_in(at.get("gpus")), role
        )

    def stop(self):
        self.gang, self.reservation, self.is_to_run, self.is_retrying = None, None, False, False
        self.may_wait, self.had_a_plan = self.asked_to_queue, False

    def end(self, *epochs):
        for claim in map(self.claims.get, epochs):
            claim.role = {"active": "ended", "standby": "discarded"}.get(claim.role, claim.role)

    def set_back(self, now):
        self.since = self.since and min(self.since, now)
        if self.lease_ends and self.lease_s:
            self.lease_ends = min(self.lease_ends, now + timedelta(seconds=self.lease_s))

    def comes_up(self, now):
        if not self.has_run:
            self.since, self.has_run = now, True
        if self.lease_s and not self.lease_ends:
            self.lease_ends = now + timedelta(seconds=self.lease_s)


def vgpus_in(gpus):
    return [(each["card"], each["profile"], each.get("start")) for each in gpus or ()]


def cards_in(profiles):
    cards = Counter()
    for profile in profiles:
        cards[profile[0]] += Fraction(PROFILE_SIZES[profile], CARD_SIZE)
    return cards


class Books:
    def __init__(self):
        self.tenants = {}
        self.quotas = {}
        self.inventories = {}
        self.fenced = set()
        self.maintained = set()
        self.cordoned = set()
        """The host and the id of each such card."""
        self._volumes = {}
        """The project and the size of each."""
        self._deleted_volumes = set()
        self._stored_mib = {}
        self._new_disks = {}

    def account(self, project, model):
        """The projects with no share of a model have one account, None."""
        return model, project if model in self.quotas.get(project, {}).get("share", ()) else None

    def share(self, account):
        """None if nobody has a share of the model."""
        model, project = account
        shares = {name: quota.get("share", {}).get(model) for name, quota in self.quotas.items()}
        given = {name: Fraction(cards) for name, cards in shares.items() if cards is not None}
        if project or not given:
            return given.get(project)
        hosts = self.inventories.keys() - self.fenced
        working = sum(each == model for host in hosts for each in self.cards_of(host).values())
        return max(working - sum(given.values()), 0)

    def bound(self, key):
        """Of a key of `holdings`."""
        what, project = key
        is_model = any(what == profile[0] for profile in PROFILE_SIZES)
        return (
            self.share(key)
            if is_model
            else self.quotas.get(project, {}).get("limits", {}).get(what)
        )

    def min_run(self, project):
        given = (self.quotas.get(name, {}).get("min_run_s") for name in (project, "default"))
        return timedelta(seconds=next((s for s in given if s is not None), DEFAULT_MIN_RUN_S))

    def cards_of(self, host):
        """The model of each healthy card."""
        return {
            card["id"]: each["model"]["name"]
            for each in self.inventories[host].get("card_sets", ())
            for card in each["cards"]
            if not card.get("problem")
        }

    def holdings(self):
        """What counts against a quota: by limit and project, and by account."""
        sums = Counter()
        for tenant in self.tenants.values():
            sums.update(self.charge(tenant, tenant.held))
            sums["instances", tenant.project] += 1
            sums["storage_mib", tenant.project] += tenant.unmade_mib
        for id, (project, size_mib) in self._volumes.items():
            sums["storage_mib", project] += size_mib * (id not in self._deleted_volumes)
        return sums

    def charge(self, tenant, amounts):
        limits = {(what, tenant.project): amounts[what] for what in ("vcpus", "memory_mib")}
        models = () if tenant.is_preemptible else amounts.keys() - {"vcpus", "memory_mib"}
        return limits | {self.account(tenant.project, each): amounts[each] for each in models}

    def in_use(self, *, with_reservations=False):
        """The cards of each account, in claims that may run."""
        sums = Counter()
        for tenant in self.tenants.values():
            cards = tenant.active.cards if tenant.active else {}
            if with_reservations and tenant.reservation and tenant.reservation.role != "age":
                cards = tenant.reservation.cards
            sums.update({self.account(tenant.project, model): n for model, n in cards.items()})
        return sums

    def places_on(self, host):
        for tenant in self.tenants.values():
            for place in (*tenant.claims.values(), tenant.reservation):
                if place and place.host == host:
                    yield tenant, place

    def enter(self, decision, now):
        command = decision.get("asked", {}).get("command", {})
        for event in decision["events"]:
            if tenant := self.tenants.get(event.get("instance")):
                self._follow_claims(tenant, event, now)
                self._follow_orders(tenant, event, command, now)
            self._follow_the_rest(event, command, now)

    def _follow_claims(self, tenant, event, now):
        claims, epoch = tenant.claims, event.get("epoch")
        match event["event"]:
            case "claim.placed":
                if not claims:
                    tenant.since, tenant.has_run = now, False
                claims[epoch], tenant.is_retrying = tenant.place(event), False
            case "claim.observed" if _shows_a_run(event["status"]):
                tenant.comes_up(now)
            case "claim.shifted":
                claims[epoch].gpus = vgpus_in(event["gpus"])
            case "claim.ended":
                tenant.end(epoch)
            case "instance.start-failed":
                tenant.end(epoch)
                tenant.is_retrying = True
            case "instance.evicted":
                tenant.end(*claims)
            case "instance.deletion-ordered":
                tenant.end(*(each for each in claims if claims[each] is tenant.active))
            case "claim.released" | "claim.left-behind":
                del claims[epoch]
            case "move.begun":
                tenant.move = next(each for each in claims if claims[each] is tenant.active), epoch
                claims[epoch] = tenant.place(event, "standby", event["shape"])
                tenant.shapes = tenant.shape, event["shape"]
            case "move.switched":
                source, target = map(claims.get, tenant.move)
                source.role, target.role, tenant.shape = "standby", "active", tenant.shapes[1]
            case "move.finished":
                tenant.end(tenant.move[0])
            case "move.abandoned":
                source, target = map(claims.get, tenant.move)
                if source and source.role == "standby":
                    source.role, target.role, tenant.shape = "active", "standby", tenant.shapes[0]
                tenant.end(tenant.move[1])
            case "instance.found":
                self._find(tenant, event, now)

    def _follow_orders(self, tenant, event, command, now):
        match event["event"]:
            case "instance.power-ordered":
                is_retrying = tenant.is_retrying
                tenant.stop()
                tenant.is_to_run = event["action"] != "stop"
                tenant.is_retrying = is_retrying and tenant.is_to_run
            case "instance.deletion-ordered":
                tenant.stop()
                tenant.unmade_mib, tenant.lease_ends = 0, None
            case "instance.powered-itself-off":
                tenant.is_to_run = False
            case "instance.wait-abandoned":
                tenant.stop()
            case "instance.start-abandoned":
                tenant.is_retrying = False
            case "instance.queued" if not tenant.gang:
                tenant.stop()
                tenant.gang = event["gang"]
            case "instance.evicted":
                was_to_run = tenant.is_to_run
                tenant.stop()
                tenant.gang = f"{tenant.name} alone" if was_to_run else None
                tenant.may_wait = True
            case "reservation.made":
                tenant.reservation = tenant.place(event, event["ground"])
                tenant.had_a_plan |= event["ground"] == "moves"
            case "reservation.ended":
                tenant.reservation = None
            case "instance.resized":
                tenant.shape, tenant.reservation = event["shape"], None
            case "instance.provisioned":
                self._make_disks(event["instance"], event)
            case "instance.lease-changed":
                _change_lease(tenant, command, "ends" in event and event["ends"], now)
            case "instance.lease-ended":
                tenant.is_lease_over = True
            case "instance.removed":
                del self.tenants[event["instance"]]

    def _follow_the_rest(self, event, command, now):
        match event["event"]:
            case "cell.restored":
                for tenant in self.tenants.values():
                    tenant.set_back(now)
            case "instances.created" | "instances.queued":
                for member in event["members"]:
                    self._create(member, event, command, now)
            case "instance.adopted":
                name, spec = event["description"]["name"], event["description"]["spec"]
                self.tenants[event["instance"]] = _tenant(name, spec["shape"], spec)
            case "project.quota-set":
                self.quotas[event["project"]] = event
            case "project.deleted":
                self.quotas.pop(event["project"], None)
            case "host.reported":
                self.inventories[event["host"]] = event["inventory"]
            case "host.maintenance-begun":
                self.maintained.add(event["host"])
            case "host.maintenance-ended" | "host.uncordoned":
                self.maintained.discard(event["host"])
            case "host.card-cordoned":
                self.cordoned.add((event["host"], event["card"]))
            case "host.card-uncordoned":
                self.cordoned.discard((event["host"], event["card"]))
            case "host.fenced":
                self.fenced.add(event["host"])
            case "host.recovered" | "host.quarantined" | "host.suspected" | "host.fencing-begun":
                self.fenced.discard(event["host"])
            case "host.removed":
                self.fenced.discard(event["host"])
                self.maintained.discard(event["host"])
                self.cordoned = {each for each in self.cordoned if each[0] != event["host"]}
                del self.inventories[event["host"]]
            case "volume.placed":
                self._volumes[event["volume"]] = (
                    command.get("project") or "default",
                    event["size_mib"],
                )
            case "snapshot.begun":
                size_mib = sum(disk["size_mib"] for disk in event["snapshot"]["disks"])
                self._volumes[event["volume"]] = self.tenants[event["instance"]].project, size_mib
            case "replacement.begun":
                project = self.tenants[event["instance"]].project
                for new in event["replacement"]["volumes"]:
                    self._volumes[new["disk"]["volume"]] = project, new["size_mib"]
            case "volume.resized" if known := self._volumes.get(event["volume"]):
                self._volumes[event["volume"]] = known[0], event["size_mib"]
            case "volume.observed" if stored := event["status"].get("stored"):
                self._stored_mib[event["volume"]] = stored["size_mib"]
            case "volume.resize-failed" if known := self._volumes.get(id := event["volume"]):
                self._volumes[id] = known[0], self._stored_mib.get(id, known[1])
            case "disk.replaced" if known := self._volumes.get(event["old_volume"]):
                self._volumes[event["volume"]] = known
            case "volume.found":
                held = event["held"]
                project = held["name"].rpartition(".")[0] or "default"
                self._volumes[event["volume"]] = (
                    project,
                    held["size_mib"] * (not held.get("deleting")),
                )
                self._deleted_volumes.discard(event["volume"])
            case "volume.deletion-ordered" | "volume.removed":
                self._deleted_volumes.add(event["volume"])

    def _create(self, member, batch, command, now):
        self.tenants[member["id"]] = tenant = _tenant(
            member["name"], batch["spec"]["shape"], command
        )
        self._new_disks[member["id"]] = [disk["size_mib"] for disk in batch.get("new_disks", ())]
        if member["host"]:
            tenant.claims[1], tenant.since, tenant.is_to_run = tenant.place(member), now, True
            self._make_disks(member["id"], member)
        else:
            tenant.gang = batch["members"][0]["id"]
            tenant.unmade_mib = sum(self._new_disks[member["id"]])
            tenant.storage, tenant.named_host = command.get("storage"), command.get("host")

    def _make_disks(self, id, made):
        tenant = self.tenants[id]
        for volume, size_mib in zip(made.get("new_volumes", ()), self._new_disks[id], strict=False):
            self._volumes[volume] = tenant.project, size_mib
        tenant.unmade_mib = 0

    def _find(self, tenant, event, now):
        kept, held = event.get("kept"), event.get("held")
        ending = (each.host for each in tenant.claims.values() if each.role == "ended")
        home = tenant.claims[kept].host if kept else event.get("host") or next(ending, None)
        claims = {epoch: tenant.claims[epoch] for epoch in event.get("ended", ())}
        for host, each in event.get("leftovers", ()):
            claims[each["epoch"]] = tenant.place(each | {"host": host}, shape=each)
        for claim in claims.values():
            claim.role = "ended" if claim.host == home else "discarded"
        if kept:
            claims[kept] = tenant.claims[kept]
        elif held:
            role, is_to_run = (
                "ended" if held.get("ended") else "active",
                held["order"]["action"] != "stop",
            )
            claims[held["epoch"]] = tenant.place(held | {"host": home}, role, held)
            gpus = [{"profile": gpu["profile"]} for gpu in held.get("gpus", ())]
            tenant.shape = {"vcpus": held["vcpus"], "memory_mib": held["memory_mib"], "gpus": gpus}
            if is_to_run or role == "active" or held.get("deleting"):
                tenant.stop()
            tenant.is_to_run, tenant.unmade_mib = is_to_run, 0
            tenant.is_retrying = is_to_run and role == "ended"
            if tenant.is_lease_over and role == "active":
                tenant.lease_ends, tenant.is_lease_over = None, False
            if _shows_a_run(held["status"]):
                tenant.comes_up(now)
        else:
            tenant.is_to_run = tenant.is_retrying = False
        tenant.claims = claims


def _tenant(name, shape, asked):
    project = asked.get("project") or "default"
    preemptible, restartable, queue = map(asked.get, ("preemptible", "restartable", "queue"))
    return Tenant(
        name, project, shape, preemptible, asked.get("lease_s"), restartable, queue, queue
    )


def _shows_a_run(status):
    return status.get("has_run") or status.get("state") == "running"


def _change_lease(tenant, command, has_begun, now):
    lease_s = command.get("lease_s")
    if more_s := command.get("add_lease_s"):
        ends = tenant.lease_ends
        lease_s = more_s + (max((ends - now).total_seconds(), 0) if ends else tenant.lease_s)
    tenant.lease_s, tenant.is_lease_over = lease_s, False
    tenant.lease_ends = now + timedelta(seconds=lease_s) if lease_s and has_begun else None
