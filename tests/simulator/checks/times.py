"""The time in the ledger is NATS's, and never goes back."""

from datetime import datetime, timedelta

from tests.simulator.checks.violations import require
from tests.simulator.clocks import true_time


def require_true_time(records, store):
    """Of the last record. A service counts on from its last reading, and from the ledger's time,
    so it may be as far ahead as NATS has ever been."""
    record = records[-1]
    time, seq = datetime.fromisoformat(record["time"]), record["seq"]
    ahead = time - true_time()
    is_possible = ahead <= timedelta(seconds=store.most_ahead_s + 0.001)
    require(is_possible, "wrong time", f"record {seq} is {ahead} ahead, and NATS never was")
    if seq > 1 and record["decisions"][0]["decider"] != "restore":
        is_later = time >= datetime.fromisoformat(records[-2]["time"])
        require(is_later, "wrong time", f"record {seq} is dated before the one that it follows")
