"""What a supervisor knows beyond the ledger: the heartbeats it has heard, and when it may fence."""

from msgspec import Struct

from moorage.domain.hosts import MISSED_BEATS, Host, HostState
from moorage.domain.ids import HostName

TICK_S = 0.25


class FencingPolicy(Struct, frozen=True, kw_only=True):
    hosts: frozenset[str] = frozenset()
    """Those that have a fence agent."""
    automatic: bool = True
    after_s: float = 60
    interval_s: float = 300
    most_silent: int = 2
    timeout_s: float = 120


class Heartbeats:
    """Silence is counted in ticks during which this replica was listening. So its own start, a
    stall of its own or an outage of NATS makes no host suspect."""

    def __init__(self) -> None:
        self.tick = 0
        self.listening_since = 0
        self._heard: dict[HostName, int] = {}
        self._heard_in: dict[HostName, HostState] = {}

    def hear(self, host: Host) -> None:
        self._heard[host.name] = self.tick
        self._heard_in[host.name] = host.state

    def follow(self, name: HostName, host: Host | None) -> None:
        """Take note of a host's row. A host that joins, or joins again, starts with no silence."""
        if host is None:
            self._heard.pop(name, None)
        else:
            self._heard.setdefault(name, self.tick)
        if host is None or self._heard_in.get(name) != host.state:
            self._heard_in.pop(name, None)

    def last_tick(self, host: Host) -> int:
        return self._heard.get(host.name, self.tick)

    def silence_s(self, host: Host) -> float:
        return self._since_s(max(self.last_tick(host), self.listening_since))

    def patience_left_s(self, host: Host) -> float:
        return MISSED_BEATS * host.inventory.heartbeat_s - self.silence_s(host)

    def is_silent(self, host: Host) -> bool:
        return self.patience_left_s(host) < 0

    def has_spoken(self, host: Host) -> bool:
        """Whether the host has beaten lately, and since it came into its present state."""
        is_recent = self._since_s(self.last_tick(host)) <= MISSED_BEATS * host.inventory.heartbeat_s
        return is_recent and self._heard_in.get(host.name) == host.state

    def _since_s(self, tick: int) -> float:
        # That tick may have been nearly over when the beat came, hence the one less.
        return (self.tick - tick - 1) * TICK_S
