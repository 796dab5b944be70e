"""What nobody could know. This is all that a seed is excused."""

import asyncio

import msgspec
import structlog

from tests.simulator import machines
from tests.simulator.checks.violations import Violation, require
from tests.simulator.world import HEARTBEAT_S

# A supervisor waits for two beats at the least. This looks a little sooner.
_SILENT_AFTER_S = 2 * HEARTBEAT_S - 0.5

log = structlog.get_logger()


class Witnesses:
    """A witness is a host that has acted on a record that the store has lost."""

    def __init__(self, world):
        self._world = world
        self._history = world.history
        self._silent_after = None
        """How many records had been lost when every witness was last silent."""
        self._strangers = set()
        """The witnesses of which the ledger had never heard when it was last resumed."""
        self._history.listeners.append(self._notice)
        for replica in world.replicas:
            replica.on_starting_again = self._require_reported

    async def watch(self):
        """If a supervisor hears no witness, it goes on from the older state."""
        history = self._history
        while True:
            await asyncio.sleep(0.25 if history.is_loss_unnoticed else 2)
            if history.is_loss_unnoticed and (witnesses := self._unheard_of()):
                supervisors = (r for r in self._world.replicas if r.is_up and r.is_supervisor)
                if any(all(self._is_silent(h, to) for h in witnesses) for to in supervisors):
                    self._silent_after = len(history.lost)
                    for host in witnesses:
                        self._excuse(host, history.unguarded, "every witness was silent")

    def overhear(self, subject, reply):
        """No host may get an order of the new records while a witness can be heard."""
        history = self._history
        if self._strangers and subject.endswith(".report"):
            name, desired = subject.split(".")[-2], msgspec.json.decode(reply)
            is_ordered = "point" in desired and not desired.get("paused")
            require(not (is_ordered and name in self._strangers), "pause missed", f"{name} is back")
        is_due = history.is_loss_unnoticed and self._silent_after != len(history.lost)
        if is_due and subject.endswith(".report"):
            desired = msgspec.json.decode(reply)
            new = [record["id"] for record in history.records[history.went_back_to :]]
            if not desired.get("paused") and desired.get("point", {}).get("id") in new:
                for host in self._unheard_of():
                    raise Violation("pause missed", f"{host.name} knows of lost records")

    def _require_reported(self, cell):
        """A service that has read a lost record is a witness too."""
        history = self._history
        self._world.counts["services that started again from the store"] += 1
        if history.is_loss_unnoticed and not history.is_paused and cell.seq > history.last_archived:
            is_lost = cell.head_id in history.lost and cell.ledger == history.ledger
            require(not is_lost, "pause missed", f"a service has read the lost record {cell.seq}")

    def witnesses(self):
        hosts = self._world.hosts.values()
        return [h for h in hosts if machines.last_record_acted_on(h) in self._history.lost]

    def _unheard_of(self):
        """The witnesses that no resume has dealt with."""
        settled = self._history.settled
        return [h for h in self.witnesses() if machines.last_record_acted_on(h) not in settled]

    def _notice(self, event):
        match event["event"]:
            case "cell.resumed":
                self._excuse_what_no_host_has_noted()
                names = (host.name for host in self.witnesses())
                self._strangers = {each for each in names if not self._history.claimant_of(each)}
                for host in self.witnesses():
                    if host.name not in self._history.accounted:
                        self._excuse(host, self._history.in_doubt, "a witness was fenced")
            case "cell.went-back" | "cell.restored":
                self._strangers.clear()
            case "host.bound":
                for clone in self._world.clones:
                    if clone.is_on and clone.boot == event["claimant"].get("boot"):
                        self._stop_if_nobody_could_know(clone)

    def _excuse_what_no_host_has_noted(self):
        """A shared volume had left one host's care, and the next had not heard of it."""
        history, world = self._history, self._world
        ids = {volume.id for volume in machines.shared_files(world).volumes.values()}
        ids = ids.difference(*map(machines.volumes_known_to, world.hosts.values()))
        ids = ids.difference(*map(machines.standby_disks, world.hosts.values()))
        lost = (e for r in history.lost.values() for d in r["decisions"] for e in d["events"])
        grown = {event["volume"] for event in lost if event["event"] == "volume.resized"}
        history.grown_unseen |= ids & grown
        kept = [data for data in history.stored if b'"host.accounted"' not in data]
        for id in (ids & history.in_lost_records) - history.in_doubt:
            if not any(id.encode() in data for data in kept):
                world.counts["excused, since no host had noted a shared volume"] += 1
                history.in_doubt.add(id)

    def _excuse(self, host, excused, why):
        """Only what the lost records speak of, and this host has had."""
        history, ids = self._history, machines.volumes_known_to(host)
        ids &= history.in_lost_records
        for id, wish in history.wishes.items():
            if host.name in wish.hosts and id in history.in_lost_records:
                ids |= {id, *wish.slots}
        if ids - excused:
            self._world.counts[f"excused, since {why}"] += 1
            log.info(f"excused, since {why}", host=host.name, ids=sorted(ids))
        excused |= ids
        history.in_doubt |= ids

    def _stop_if_nobody_could_know(self, clone):
        """It has taken a silent host's place, and looks like its reboot or has nothing to take
        over. Any other clone that is let in runs on, for the checkers to see."""
        original = self._world.hosts[clone.name]
        is_harmless = clone.hardware == original.hardware or not machines.active_domains(original)
        if is_harmless and clone.name not in self._history.heard:
            self._world.counts["excused, since a clone took a silent host's place"] += 1
            clone.locks.add("noticed")
            clone.power_off()

    def _is_silent(self, host, replica):
        """One with a new mainboard is not believed until it is rebound, as a clone is not."""
        is_refused = self._history.claimant_of(host.name).get("hardware") not in (
            None,
            host.hardware,
        )
        return is_refused or replica.silence_s(host.boot) >= _SILENT_AFTER_S
