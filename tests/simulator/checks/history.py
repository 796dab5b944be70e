"""What users asked for, in the order that the ledger took it.

It reads records as plain JSON. From their events it takes ids, places and what was reported done,
and no judgement: what a request allows is worked out here, from the request.
"""

from collections import Counter
from dataclasses import dataclass, field

import msgspec
import structlog

from tests.simulator.checks.violations import require

log = structlog.get_logger()


@dataclass
class Wish:
    """What an instance's owner wants of it."""

    name: str
    labels: dict
    host: str
    vcpus: int
    own_volumes: set
    slots: dict
    """By volume, the slots that it was given: one, unless it was detached and attached again."""
    power: str = "on"
    """on, off or deleted."""
    disturbances: int = 0
    """How many requests have let its guest go down, if only for a restart."""
    settled: int = 0
    """How many of those are known to be over."""
    moving: tuple | None = None
    """The host and the vCPUs that it will have if its move is finished."""
    own_power_offs: int = 0
    """How often the ledger says that the guest powered itself off."""


@dataclass
class History:
    requests: dict = field(default_factory=dict)
    """The number of the record that holds each request."""
    wishes: dict = field(default_factory=dict)
    """By the instance's id."""
    volumes: set = field(default_factory=set)
    """Those made by `volume create`."""
    given_up: set = field(default_factory=set)
    """The volumes whose loss somebody has asked for or accepted."""
    set_back: set = field(default_factory=set)
    """The volumes whose owner has accepted that they go back to what they held before a move."""
    detached: set = field(default_factory=set)
    """The volumes that were ever asked to leave an instance."""
    removed_hosts: set = field(default_factory=set)
    events: Counter = field(default_factory=Counter)
    records: list = field(default_factory=list)

    def read(self, data):
        self.records.append(record := msgspec.json.decode(data))
        for decision in record["decisions"]:
            self.events.update(event["event"] for event in decision["events"])
            if asked := decision.get("asked"):
                first = self.requests.setdefault(id := decision["request_id"], record["seq"])
                require(first == record["seq"], "request done twice", id)
                self._take(asked["verb"], asked["command"], decision["events"])
            for event in decision["events"]:
                log.info(f"record {record['seq']}: {event['event']}", **_facts(event))
                self._follow(event, asked and asked["command"].get("vcpus"))

    def _follow(self, event, resized_to):
        wish = self.wishes.get(event.get("instance"))
        match event["event"]:
            case "disk.replaced":
                wish.own_volumes.add(event["volume"])
                wish.slots[event["volume"]] = wish.slots[event["old_volume"]]
            case "instance.powered-itself-off":
                wish.power = "off"
                wish.own_power_offs += 1
            case "move.begun":  # By itself, or in a drain.
                wish.disturbances += not event.get("live")
                wish.moving = event["host"], resized_to or wish.vcpus
            case "move.finished":
                wish.host, wish.vcpus = wish.moving
            case "instance.resized":
                wish.vcpus = resized_to
            case "claim.placed":
                wish.host = event["host"]

    def _take(self, verb, command, events):
        if verb in ("instance.stop", "instance.reboot", "instance.delete", "instance.resize"):
            for wish in self._chosen(command):
                wish.disturbances += 1
        match verb:
            case "instance.create":
                for created in _tagged("instances.created", events):
                    self._create(created, command)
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
            case "host.remove":
                self.removed_hosts.add(command["name"])

    def _create(self, created, command):
        slots = [disk["slot"] for disk in created.get("new_disks", ())]
        for member in created["members"]:
            own = member.get("new_volumes", ())
            given = {volume: {slot} for volume, slot in zip(own, slots, strict=True)}
            self.wishes[member["id"]] = Wish(
                member["name"], command["labels"], member["host"], command["vcpus"], set(own), given
            )

    def _accept_loss(self, events):
        """Only the disks that were made with the instance are lost. Others are detached."""
        for replaced in _tagged("disk.replaced", events):
            own = self.wishes[replaced["instance"]].own_volumes
            self.given_up |= own & {replaced["old_volume"]}
        for abandoned in _tagged("move.abandoned", events):
            self.set_back.update(self.wishes[abandoned["instance"]].slots)
        self.detached.update(each["volume"] for each in _tagged("disk.detached", events))

    def _chosen(self, command):
        names, labels = command.get("names", [command.get("name")]), command.get("labels")
        return [
            wish
            for wish in self.wishes.values()
            if wish.power != "deleted"
            and (wish.name in names or (labels and labels.items() <= wish.labels.items()))
        ]


def _facts(event):
    return {key: value for key, value in event.items() if key not in ("event", "inventory", "spec")}


def _tagged(tag, events):
    return [event for event in events if event["event"] == tag]
