"""Wrong clocks, for a cell in the test's own process."""

import contextlib
import contextvars
import inspect
import json
import sys
from datetime import datetime, timedelta

from msgspec.structs import replace

from moorage.ledger import clock
from moorage.messages.records import decode_record, encode_record
from tests.compatibility.formats import records_of_format_1

_machine_ahead = contextvars.ContextVar("machine_ahead", default=timedelta())
_node_ahead = contextvars.ContextVar("node_ahead", default=timedelta())


class Clocks:
    def __init__(self, monkeypatch):
        self.nats_ahead = timedelta()
        self.readings = 0
        """How often anyone has asked NATS."""
        truly = clock.nats_time

        async def nats_time(bus):
            time = await truly(bus) + self.nats_ahead + _node_ahead.get()
            self.readings += 1
            return time

        monkeypatch.setattr(clock, "READ_EVERY_S", 0.1)
        for name, module in list(sys.modules.items()):
            if name.startswith(("moorage.", "nats.js.")):
                if vars(module).get("nats_time") is truly:
                    monkeypatch.setattr(module, "nats_time", nats_time)
                if vars(module).get("datetime") is datetime and _reads_the_clock(module):
                    monkeypatch.setattr(module, "datetime", _WallClock)

    def machine(self, **ahead):
        """What is started in this block has a wall clock that is so far ahead."""
        return _setting(_machine_ahead, timedelta(**ahead))

    def node(self, **ahead):
        """What is started in this block hears the time from a NATS node that is so far ahead."""
        return _setting(_node_ahead, timedelta(**ahead))


class _WallClock(datetime):
    @staticmethod
    def now(zone):
        return datetime.now(zone) + _machine_ahead.get()


def _reads_the_clock(module):
    return "datetime.now(" in inspect.getsource(module)


@contextlib.contextmanager
def _setting(variable, value):
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def ledger_of_release_1(until, dated):
    """Release 1's stored ledger up to the first event of a kind, whose record gets that time."""
    stored = []
    for seq, data in enumerate(records_of_format_1(), 1):
        events = (each for made in json.loads(data)["decisions"] for each in made["events"])
        if any(each["event"] == until for each in events):
            return [*stored, encode_record(replace(decode_record(data, seq), id="", time=dated))]
        stored.append(data)
    raise LookupError(until)
