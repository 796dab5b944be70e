"""Every record that the store has held, as plain JSON: also those that it lost or compacted."""

import itertools
import re
from dataclasses import dataclass, field

_ID = re.compile(r"[0-9a-f][0-9a-f-]{30,34}[0-9a-f]")


@dataclass
class Records:
    records: list = field(default_factory=list)
    """The present history, from its first record."""
    stored: list = field(default_factory=list)
    """The same, as bytes."""
    lost: dict = field(default_factory=dict)
    """By id."""
    in_lost_records: set = field(default_factory=set)
    """The ids that they speak of."""
    went_back_to: int = 0
    archived: dict = field(default_factory=dict)
    """By its id, the number of the last record of each archive."""

    def lose_those_after(self, seq):
        for record, data in zip(self.records[seq:], self.stored[seq:], strict=True):
            self.lost[record["id"]] = record
            self.in_lost_records.update(_ID.findall(data.decode()))
        del self.records[seq:], self.stored[seq:]
        self.went_back_to = seq

    @property
    def last_archived(self):
        """Of this history. An archive that goes on into lost records has its beginning too."""
        ends = set()
        for id in self.archived:
            while id in self.lost:
                id = self.lost[id]["previous"]
            ends.add(id)
        return max((record["seq"] for record in self.records if record["id"] in ends), default=0)

    @property
    def ledger(self):
        """Its id."""
        return [event["ledger"] for event in self._events() if "ledger" in event][-1]

    def has_joined_again(self, host):
        """Since its removal, by a report that was still on its way."""
        tags = [event["event"] for event in self._events() if event.get("host") == host]
        return "host.reported" in itertools.takewhile(lambda tag: tag != "host.removed", tags[::-1])

    def claimant_of(self, host):
        """The machine and the boot that the ledger has bound the host to."""
        bound = (event for event in self._events() if event["event"] == "host.bound")
        return [{}, *(each["claimant"] for each in bound if each["host"] == host)][-1]

    def _events(self):
        return (e for record in self.records for d in record["decisions"] for e in d["events"])
