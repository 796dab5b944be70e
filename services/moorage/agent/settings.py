"""What an operator tells an agent about its host, whether the hardware is real or simulated."""

from decimal import Decimal

from msgspec import Struct

from moorage.domain.errors import Invalid
from moorage.domain.limits import require_cpus, require_size
from moorage.domain.names import require_name, require_pairs, require_text


class HostSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: str
    node_pool: str = "default"
    """The group of hosts that `--node-pool` chooses."""
    meta: dict[str, str] = {}
    """What constraints see as `meta.KEY`."""
    reserved_cpus: int = 0
    """CPUs that are kept for the host itself."""
    reserved_memory_mib: int = 2048
    """Memory that is kept for the host itself."""
    guest_overhead_mib: int = 256
    """Memory that is charged for each guest beside its own."""
    cpu_ratio: Decimal = Decimal(1)
    """How far CPUs are overcommitted."""
    memory_ratio: Decimal = Decimal(1)
    """How far memory is overcommitted, for guests without a GPU."""
    heartbeat_s: float = 5.0
    """The host is suspect after six missed beats. The agent surveys it every six beats."""
    stop_grace_s: float = 300.0
    """How long a guest is asked to stop before its power is cut, unless the command says."""
    turns: int = 8
    """How many operations are under way at once. An operation that takes longer than 10 s goes on,
    but gives its turn to the next, so stuck calls starve nothing."""
    busy_timeout_s: float = 300.0
    """How long a call that is not accepted is resubmitted before its instance is marked busy."""
    result_timeout_s: float = 120.0
    """How long an accepted call may show no progress before its instance is marked stuck."""
    identity: str | None = None
    """In place of the random one in the notes, for a host that cannot keep its state directory."""

    def __post_init__(self) -> None:
        require_name(self.name, "name")
        require_name(self.node_pool, "node_pool")
        require_pairs(self.meta, "meta")
        require_text(self.identity or "", "identity")
        require_cpus(self.reserved_cpus, "reserved_cpus", or_zero=True)
        require_size(self.reserved_memory_mib, "reserved_memory_mib", or_zero=True)
        require_size(self.guest_overhead_mib, "guest_overhead_mib", or_zero=True)
        if not self.stop_grace_s >= 0:
            raise Invalid(f"stop_grace_s must be 0 or more, not {self.stop_grace_s}")
        for field in ("turns", "busy_timeout_s", "result_timeout_s"):
            if not 0 < getattr(self, field) <= 86400:
                raise Invalid(
                    f"{field} must be more than 0 and at most 86400, not {getattr(self, field)}"
                )
        for field in ("cpu_ratio", "memory_ratio", "heartbeat_s"):
            if not 0.01 <= float(getattr(self, field)) <= 1000:
                raise Invalid(f"{field} must be from 0.01 to 1000, not {getattr(self, field)}")
