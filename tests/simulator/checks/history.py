"""What users asked for, in the order that the ledger took it.

It reads records as plain JSON. From their events it takes ids, places and what was reported done,
and no judgement: what a request allows is worked out here, from the request.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import structlog

from tests.simulator.checks.records import Records
from tests.simulator.checks.violations import require

log = structlog.get_logger()


class Moving(NamedTuple):
    """What an instance will have if its move is finished."""

    epoch: int
    host: str
    vcpus: int
    is_switched: bool = False


@dataclass
class Wish:
    """What an instance's owner wants of it."""

    name: str
    labels: dict
    host: str
    vcpus: int
    own_volumes: set
    made_with_it: set
    """Its own volumes, and those of them that were detached."""
    slots: dict
    """By volume, the slots that it was given: one, unless it was detached and attached again."""
    hosts: set
    """All that it was ever given to."""
    new_slots: list
    """Of the disks that are made with it, which for a queued instance is at its first start."""
    power: str = "on"
    """on, off or deleted; abandoned, if no room could be made for it; or forgotten, if the record
    that created it is lost."""
    disturbances: int = 0
    """How many requests have let its guest go down, if only for a restart."""
    settled: int = 0
    """How many of those are known to be over."""
    has_failed: bool = False
    """A start of it has failed at some time."""
    moving: Moving | None = None
    is_live: bool = False
    """Its last move."""
    own_power_offs: int = 0
    """How often the ledger says that the guest powered itself off."""


class _Moment(NamedTuple):
    """What goes back with the store. What was allowed stays allowed."""

    wishes: dict
    own_power_offs: dict
    moving_cold: frozenset
    volumes: frozenset
    given_up: frozenset
    removed_hosts: frozenset
    heard: frozenset
    accounted: frozenset
    settled: frozenset
    is_paused: bool


@dataclass
class History(Records):
    requests: dict = field(default_factory=dict)
    """The number of the record that holds each request."""
    wishes: dict = field(default_factory=dict)
    """By the instance's id."""
    volumes: set = field(default_factory=set)
    """Those made by `volume create`."""
    given_up: set = field(default_factory=set)
    """The volumes whose loss somebody has asked for or accepted."""
    snapshots: set = field(default_factory=set)
    """Those that are finished, and captured images."""
    may_be_pruned: set = field(default_factory=set)
    """The snapshots that their series no longer keeps."""
    set_back: set = field(default_factory=set)
    """The volumes whose owner has accepted that they go back to what they held before a move."""
    detached: set = field(default_factory=set)
    """The volumes that were ever asked to leave an instance."""
    removed_hosts: set = field(default_factory=set)
    events: Counter = field(default_factory=Counter)
    heard: set = field(default_factory=set)
    """The hosts that the ledger takes for alive."""
    is_paused: bool = False
    accounted: set = field(default_factory=set)
    """The hosts that have told the paused cell what they have."""
    is_loss_unnoticed: bool = False
    settled: frozenset = frozenset()
    """The ids of the records that were lost before the last resume."""
    in_doubt: set = field(default_factory=set)
    """Instances and volumes that lost records deleted, or that only a silent host knew better."""
    unguarded: set = field(default_factory=set)
    """Those of them with which the cell went on unpaused."""
    grown_unseen: set = field(default_factory=set)
    """The shared volumes that lost records grew, and that no host had noted at the resume."""
    wiped: set = field(default_factory=set)
    """The volumes that were on a disk when it was wiped."""
    failed_volumes: set = field(default_factory=set)
    """Those that the cell has given up where they were first placed."""
    found: set = field(default_factory=set)
    """The volumes of the instances that a resume has brought up to date."""
    spared: set = field(default_factory=set)
    """Each host and volume where a move left a copy, and that host was unheard at a resume."""
    booted_no_more: set = field(default_factory=set)
    """The disks of instances that were restored from a snapshot with no boot disk."""
    kept: set = field(default_factory=set)
    """The disks that a rebuild or a restore had set aside, and a resume left to the operator."""
    listeners: list = field(default_factory=list)
    """Each is given every event, before it counts here."""
    _replacements: dict = field(default_factory=dict)
    """The last that each instance's user asked for."""
    _copies: dict = field(default_factory=dict)
    """The id of each snapshot and captured image, by its name."""
    _moved: dict = field(default_factory=dict)
    """Of each instance's last move: its epoch, its two hosts, and the disks that it copies."""
    _left_behind: dict = field(default_factory=dict)
    _found_instances: set = field(default_factory=set)
    _moments: list = field(default_factory=list)

    def read(self, data):
        record = msgspec.json.decode(data)
        if record["seq"] <= len(self.stored):  # A restore is filling the ledger.
            if data == self.stored[record["seq"] - 1]:
                return
            self.go_back(record["seq"] - 1)
        self.records.append(record)
        self.stored.append(data)
        for decision in record["decisions"]:
            self.events.update(event["event"] for event in decision["events"])
            if asked := decision.get("asked"):
                first = self.requests.setdefault(id := decision["request_id"], record["seq"])
                require(first == record["seq"], "request done twice", id)
                self._take(asked["verb"], asked["command"], decision["events"])
            is_resize = asked and asked["verb"] == "instance.resize"
            for event in decision["events"]:
                log.info(f"record {record['seq']}: {event['event']}", **_facts(event))
                for listener in self.listeners:
                    listener(event)
                self._follow_copies_of_moves(event)
                self._follow(event, is_resize and asked["command"].get("vcpus"))
                self._follow_sharing(event, decision["decider"])
                self._follow_copies(event)
        wishes = {
            id: (each.power, each.host, each.vcpus, each.moving, each.name, (*each.own_volumes,))
            for id, each in self.wishes.items()
        }
        sets = self.volumes, self.given_up, self.removed_hosts, self.heard, self.accounted
        offs = {id: each.own_power_offs for id, each in self.wishes.items()}
        cold = (id for id, each in self.wishes.items() if each.moving and not each.is_live)
        sets = map(frozenset, (cold, *sets))
        moment = _Moment(wishes, offs, *sets, self.settled, self.is_paused)
        self._moments.append(moment)

    def go_back(self, seq):
        """The store has lost every record after this one."""
        self.is_loss_unnoticed |= seq < len(self.records)
        self.lose_those_after(seq)
        del self._moments[seq:]
        then = self._moments[-1]
        self.requests = {id: at for id, at in self.requests.items() if at <= seq}
        self.in_doubt |= self.given_up - then.given_up
        for id, wish in self.wishes.items():
            if wish.power == "deleted" and then.wishes.get(id, ("",))[0] != "deleted":
                self.in_doubt.add(id)
            wish.power, wish.own_power_offs = "forgotten", then.own_power_offs.get(id, 0)
            if id in then.moving_cold:  # The move is under way again, however it had ended.
                wish.is_live, wish.disturbances = False, wish.disturbances + 1
            if id in then.wishes:
                wish.power, wish.host, wish.vcpus, wish.moving, wish.name, own = then.wishes[id]
                wish.own_volumes.update(own)
            else:
                wish.own_volumes.update(wish.made_with_it)
        self.volumes, self.removed_hosts = set(then.volumes), set(then.removed_hosts)
        self.heard, self.accounted = set(then.heard), set(then.accounted)
        self.settled, self.is_paused = then.settled, then.is_paused

    def records_of(self, request_id):
        """The numbers of those that hold it, or held it until they were lost."""
        return {self.requests.get(request_id)} - {None} | {
            record["seq"]
            for record in self.lost.values()
            if any(decision["request_id"] == request_id for decision in record["decisions"])
        }

    def _follow(self, event, resized_to):
        wish = self.wishes.get(event.get("instance"))
        match event["event"]:
            case "disk.replaced":
                self.failed_volumes.add(event["old_volume"])
                wish.own_volumes.add(event["volume"])
                wish.made_with_it.add(event["volume"])
                wish.slots[event["volume"]] = wish.slots[event["old_volume"]]
            case "disk.attached" if self.is_paused and event["volume"] in wish.slots:
                wish.slots[event["volume"]].add(event["slot"])  # Its first slot is lost.
            case "instance.start-failed":
                wish.has_failed = True
            case "instance.powered-itself-off":
                wish.power = "off"
                wish.own_power_offs += 1
            case "move.begun":  # By itself, or in a drain.
                wish.is_live = event.get("live", False)
                wish.disturbances += not wish.is_live
                wish.moving = Moving(event["epoch"], event["host"], resized_to or wish.vcpus)
                wish.hosts.add(event["host"])
            case "move.switched":
                wish.moving = wish.moving._replace(is_switched=True)
            case "move.abandoned":
                wish.moving = wish.moving._replace(is_switched=False)
            case "move.finished":
                wish.host, wish.vcpus = wish.moving.host, wish.moving.vcpus
                wish.moving = None
            case "instance.resized":
                wish.vcpus = resized_to
            case "claim.placed":
                wish.host = event["host"]
                wish.hosts.add(wish.host)
            case "host.bound" | "host.recovered" | "host.quarantined":
                self.heard.add(event["host"])
            case "host.suspected" | "host.fencing-begun" | "host.fencing-failed" | "host.fenced":
                self.heard.discard(event["host"])
            case "host.removed":
                self.heard.discard(event["host"])
                self.accounted.discard(event["host"])
            case "cell.went-back" | "cell.restored":
                lost = [None, *(record["seq"] for record in self.lost.values())]
                require(event.get("lost") in lost, "paused for nothing", event)
                self.is_paused, self.is_loss_unnoticed, self.accounted = True, False, set()
            case "host.accounted":
                self.accounted.add(event["host"])
            case "cell.resumed":
                self.is_paused = self.is_loss_unnoticed = False
                self.settled = frozenset(self.lost)
            case "volume.retried" | "volume.abandoned":
                self.failed_volumes.add(event["volume"])
            case "instance.adopted":
                wish.name, wish.power = event["description"]["name"], "off"
            case "instance.renamed":
                wish.name = event["name"]
            case "instance.found":
                self._find(wish, event)

    def _follow_copies_of_moves(self, event):
        id, epoch = event.get("instance"), event.get("epoch")
        match event["event"]:
            case "move.begun":
                hosts = self.wishes[id].host, event["host"]
                self._moved[id] = epoch, hosts, event.get("copies", ())
            case "claim.left-behind" if id in self._moved and epoch <= self._moved[id][0]:
                target_epoch, (source, target), copies = self._moved[id]
                self._left_behind[id, epoch] = target if epoch == target_epoch else source, copies
            case "claim.stale-removed":
                self._left_behind.pop((id, epoch), None)
            case "cell.resumed":
                for host, copies in self._left_behind.values():
                    if host not in self.accounted:
                        self.spared.update((host, volume) for volume in copies)

    def _follow_sharing(self, event, decider):
        """`Sharing` judges whether an eviction, a move for room or the end of a lease was right."""
        wish = self.wishes.get(event.get("instance"))
        match event["event"]:
            case "instance.provisioned":
                made = event.get("new_volumes", ())
                slots = [
                    s
                    for s in wish.new_slots
                    if len(made) == len(wish.new_slots) or {s} not in wish.slots.values()
                ]
                wish.own_volumes.update(made)
                wish.made_with_it.update(made)
                wish.slots |= {volume: {slot} for volume, slot in zip(made, slots, strict=False)}
            case "instance.evicted":
                wish.disturbances += 1
            case "instance.stopped-for-maintenance":
                wish.disturbances += 1
            case "claim.ended" if decider in (
                "queue",
                "instance.create",
                "instance.start",
                "host.rebalance",
            ):
                wish.disturbances += 1
            case "instance.wait-abandoned":
                wish.power = "abandoned"
            case "instance.power-ordered" if decider == "maintenance":
                # After a resume, only the ledger knows that its host's stop was for this.
                is_due = wish.power == "on" or event["instance"] in self._found_instances
                require(is_due, "started unasked", f"{wish.name} was not running before")
                wish.power = "on"
            case "disk.detached" if decider == "replacements":  # It stays on a dead host.
                self.detached.add(event["volume"])
                wish.own_volumes.discard(event["volume"])
            case "instance.power-ordered" if decider == "leases":
                wish.power, wish.disturbances = "off", wish.disturbances + 1

    def _follow_copies(self, event):
        match event["event"]:
            case "snapshot.begun":
                self._copies[event["snapshot"]["name"]] = event["volume"]
            case "snapshot.finished":
                self.snapshots.add(event["volume"])
            case "volume.deletion-ordered" if event["volume"] in self.may_be_pruned:
                self.given_up.add(event["volume"])
            case "volume.kept":
                self.kept.add(event["volume"])
            case "replacement.swapped":
                self._swap(self.wishes[event["instance"]], self._replacements[event["instance"]])

    def _swap(self, wish, replacement):
        wish.disturbances += 1
        if not any(new["disk"].get("boot") for new in replacement["volumes"]):
            self.booted_no_more.update(wish.slots)
        if replacement.get("starts"):
            wish.power = "on"
        for new in replacement["volumes"]:
            disk, old = new["disk"], new.get("replaces")
            wish.slots[disk["volume"]] = wish.slots[old] if old else {disk["slot"]}
            self.given_up |= {old} - {None}
            if old in wish.own_volumes or (old is None and disk.get("owned")):
                wish.own_volumes.add(disk["volume"])
                wish.made_with_it.add(disk["volume"])
            else:
                self.volumes.add(disk["volume"])

    def _replace(self, events):
        for adopted in _tagged("instance.adopted", events):
            name, spec = (adopted["description"][key] for key in ("name", "spec"))
            labels, vcpus = spec.get("labels", {}), spec["shape"]["vcpus"]
            wish = Wish(name, labels, None, vcpus, set(), set(), {}, set(), [])
            self.wishes[adopted["instance"]] = wish
        for begun in _tagged("replacement.begun", events):
            self._replacements[begun["instance"]] = begun["replacement"]
            self.wishes[begun["instance"]].hosts.add(begun["replacement"]["host"])

    def _find(self, wish, event):
        """Its host may or may not have heard of a lost request, so either outcome is right."""
        self.found.update(wish.slots)
        self._found_instances.add(event["instance"])
        if held := event.get("held"):
            wish.host, wish.vcpus = event["host"], held["vcpus"]
            wish.own_volumes &= {d["volume"] for d in held.get("disks", ()) if d.get("owned")}
        elif wish.moving and wish.moving.epoch == event.get("kept"):
            wish.host, wish.vcpus = wish.moving.host, wish.moving.vcpus
        elif wish.moving and wish.moving.is_switched and not event.get("kept"):
            wish.vcpus = wish.moving.vcpus
        wish.moving = None
        if wish.power == "deleted" or event.get("kept"):
            return
        if held and held.get("deleting"):
            require(event["instance"] in self.in_doubt, "data lost", f"{wish.name} is deleted")
            wish.power = "deleted"
            self.given_up |= wish.own_volumes
        else:
            wish.power = "on" if held and held["order"]["action"] != "stop" else "off"

    def _take(self, verb, command, events):
        if verb in ("instance.stop", "instance.reboot", "instance.delete", "instance.resize"):
            for wish in self._chosen(command):
                wish.disturbances += 1
        match verb:
            case "instance.create":
                self._create(events[0], command)
            case "instance.start" | "instance.reboot":
                for wish in self._chosen(command):
                    wish.power = "on"
            case "instance.stop":
                for wish in self._chosen(command):
                    wish.power = "off"
            case "instance.delete":
                for wish in self._chosen(command):
                    wish.power = "deleted"
                    self.given_up |= wish.own_volumes
            case "instance.evacuate":
                self._accept_loss(events)
            case "volume.create":
                self.volumes.update(event["volume"] for event in events)
            case "volume.attach":
                for attached in _tagged("disk.attached", events):
                    slots = self.wishes[attached["instance"]].slots
                    slots.setdefault(command["volume"], set()).add(attached["slot"])
            case "volume.detach":
                self.detached.add(command["volume"])
                for wish in self.wishes.values():
                    wish.own_volumes.discard(command["volume"])
            case "volume.delete":
                self.given_up.add(command["volume"])
            case "instance.rebuild" | "snapshot.restore":
                self._replace(events)
            case "snapshot.delete" | "image.delete" if command["name"] in self._copies:
                self.given_up.add(self._copies[command["name"]])
            case "host.remove":
                self.removed_hosts.add(command["name"])

    def _create(self, created, command):
        slots = [disk["slot"] for disk in created.get("new_disks", ())]
        for member in created["members"]:
            own = member.get("new_volumes", ())
            made = zip(own, slots if member["host"] else (), strict=True)
            given = {volume: {slot} for volume, slot in made}
            self.wishes[member["id"]] = Wish(
                member["name"],
                command["labels"],
                member["host"],
                command["vcpus"],
                set(own),
                set(own),
                given,
                {member["host"]},
                slots,
            )

    def _accept_loss(self, events):
        """Only the disks that were made with the instance are lost. Others are detached."""
        for replaced in _tagged("disk.replaced", events):
            own = self.wishes[replaced["instance"]].own_volumes
            self.given_up |= own & {replaced["old_volume"]}
        for abandoned in _tagged("move.abandoned", events):
            self.set_back.update(self.wishes[abandoned["instance"]].slots)
        self.detached.update(each["volume"] for each in _tagged("disk.detached", events))
        for ordered in _tagged("instance.power-ordered", events):
            if (
                ordered["action"] == "stop"
                and (wish := self.wishes[ordered["instance"]]).has_failed
            ):
                wish.power = "off"  # See docs/failures.md.

    def _chosen(self, command):
        names, labels = command.get("names", [command.get("name")]), command.get("labels")
        return [
            wish
            for wish in self.wishes.values()
            if wish.power not in ("deleted", "forgotten")
            and (wish.name in names or (labels and labels.items() <= wish.labels.items()))
        ]


def _facts(event):
    return {key: value for key, value in event.items() if key not in ("event", "inventory", "spec")}


def _tagged(tag, events):
    return [event for event in events if event["event"] == tag]
