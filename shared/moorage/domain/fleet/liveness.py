"""What a supervisor knows beyond the ledger: the heartbeats it has heard, and when it may fence."""

from msgspec import Struct

from moorage.domain.fleet.hosts import MISSED_BEATS, Claimant, Host, HostState
from moorage.domain.ids import HostName

TICK_S = 0.25
BEHIND_S = 60
"""How long a host that beats may go without fetching a newer desired state."""

_MOST_RIVALS = 4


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
        self._boots: dict[HostName, str] = {}
        self._rivals: dict[HostName, dict[Claimant, tuple[int, int]]] = {}
        """The first and the last tick of each other claimant, the last heard last."""
        self._generations: dict[HostName, tuple[int, int | None]] = {}
        """The generation in each host's last beat, and the tick since which that is too old."""

    def hear_generation(self, host: Host, generation: int, *, is_behind: bool) -> None:
        """Before `hear`, so that the time for which a host was off does not count."""
        before, since = self._generations.get(host.name, (None, None))
        if since is None or before != generation or not self._is_recent(host, self.last_tick(host)):
            since = self.tick
        self._generations[host.name] = generation, since if is_behind else None

    def stuck_at(self, host: Host) -> int | None:
        """What `host.stuck_at` should be. A replica that has just started keeps what it finds."""
        if host.name not in self._generations:
            return host.stuck_at
        generation, since = self._generations[host.name]
        if since is None:
            return None
        behind_s = (self.last_tick(host) - max(since, self.listening_since)) * TICK_S
        return generation if behind_s >= BEHIND_S or generation == host.stuck_at else None

    def hear(self, host: Host) -> None:
        self._heard[host.name] = self.tick
        self._heard_in[host.name] = host.state

    def hear_rival(self, host: Host, claimant: Claimant) -> None:
        rivals = self._rivals.setdefault(host.name, {})
        first, last = rivals.pop(claimant, (self.tick, self.tick))
        rivals[claimant] = first if self._is_recent(host, last) else self.tick, self.tick
        if len(rivals) > _MOST_RIVALS:
            del rivals[next(iter(rivals))]

    def rival_of(self, host: Host) -> Claimant | None:
        """Another machine that beats. A new boot is one only once it has outlasted the wait for
        the old boot to fall silent, since each reboot looks like that at first."""
        for claimant, (first, last) in self._rivals.get(host.name, {}).items():
            if self._is_recent(host, last) and not claimant.is_same_boot(host.bound_to):
                is_beside_it = self._is_recent(host, self.last_tick(host))
                has_outlasted = is_beside_it and not self._is_recent(host, first)
                if has_outlasted or not claimant.is_same_machine(host.bound_to):
                    return claimant
        return None

    def has_left(self, host: Host, rival: Claimant) -> bool:
        _, last = self._rivals.get(host.name, {}).get(rival, (0, 0))
        return not self._is_recent(host, max(last, self.listening_since))

    def follow(self, name: HostName, host: Host | None) -> None:
        """Take note of a host's row. A host that joins, or boots, starts with no silence."""
        if host is None:
            for each in (self._heard, self._boots, self._rivals, self._generations):
                each.pop(name, None)
        elif self._boots.get(name) != host.bound_to.boot:
            self._heard[name], self._boots[name] = self.tick, host.bound_to.boot
        if host is None or self._heard_in.get(name) != host.state:
            self._heard_in.pop(name, None)

    def last_tick(self, host: Host) -> int:
        return self._heard.get(host.name, self.tick)

    @property
    def listened_s(self) -> float:
        return self._since_s(self.listening_since)

    def silence_s(self, host: Host) -> float:
        return self._since_s(max(self.last_tick(host), self.listening_since))

    def patience_left_s(self, host: Host) -> float:
        return MISSED_BEATS * host.inventory.heartbeat_s - self.silence_s(host)

    def is_silent(self, host: Host) -> bool:
        return self.patience_left_s(host) < 0

    def has_spoken(self, host: Host) -> bool:
        """Whether the host has beaten lately, and since it came into its present state."""
        is_recent = self._is_recent(host, self.last_tick(host))
        return is_recent and self._heard_in.get(host.name) == host.state

    def _is_recent(self, host: Host, tick: int) -> bool:
        return self._since_s(tick) <= MISSED_BEATS * host.inventory.heartbeat_s

    def _since_s(self, tick: int) -> float:
        # That tick may have been nearly over when the beat came, hence the one less.
        return (self.tick - tick - 1) * TICK_S
