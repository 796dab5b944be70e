"""Shorter pauses for a cell in the test's own process.

These say how soon something is looked at or tried again, so a slow machine fails no test by them.
The simulator, and the real program when a test starts it, keep the product's intervals.
"""

import sys

import moorage.supervisor.service  # noqa: F401
from moorage.agent import agent, workers
from moorage.agent.guests import moves
from moorage.agent.guests import steps as guests
from moorage.agent.link import exchange as link
from moorage.agent.volumes import steps as volumes
from moorage.bus.backoff import pauses
from moorage.client import waiting
from moorage.devcell import children
from moorage.supervisor import agents, roll_call

# The supervisor counts silence in ticks, so all that sleep or count by them must agree on a length.
_TICKING = [
    module
    for name, module in list(sys.modules.items())
    if name.startswith("moorage.") and "TICK_S" in vars(module)
]


def shorten_intervals(monkeypatch):
    for module in _TICKING:
        monkeypatch.setattr(module, "TICK_S", 0.05)
    monkeypatch.setattr(agents, "_HINT_EVERY_S", 0.005)
    monkeypatch.setattr(roll_call, "_MOST_FOR_STRANGERS_S", 0.2)
    monkeypatch.setattr(agent, "_LULL_S", 0.005)
    monkeypatch.setattr(guests, "_RETRY_S", 0.25)
    monkeypatch.setattr(volumes, "_RETRY_S", 0.25)
    monkeypatch.setattr(moves, "_LOOK_EVERY_S", 0.1)
    # A report that is in flight when a test stops the supervisor is sent again after this long.
    monkeypatch.setattr(link, "_TIMEOUT_S", 2)
    monkeypatch.setattr(children, "_POLL_S", 0.003)
    monkeypatch.setattr(waiting, "pauses", _faster_pauses(4))
    monkeypatch.setattr(workers, "pauses", _faster_pauses(5))


def _faster_pauses(times):
    return lambda first_s, longest_s: pauses(first_s / times, longest_s / times)
