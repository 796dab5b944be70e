"""Holding a host's report to the limits, before anything of it is recorded."""

from msgspec import to_builtins
from msgspec.structs import replace

from moorage.domain import limits
from moorage.domain.fleet.hosts import Host
from moorage.domain.fleet.inventories import require_sound
from moorage.domain.fleet.trimming import trimmed_claim, trimmed_inventory, trimmed_volume
from moorage.domain.limits import require_at_most, require_short
from moorage.messages.codec import encode
from moorage.messages.reports import Report


def admitted(report: Report, host: Host | None) -> Report:
    """The report with its sentences cut to length. Anything else past a limit is `Invalid`."""
    # Every report has the inventory, and checking it takes half of the time of an exchange.
    if host and report.inventory == host.inventory:
        return replace(admitted(replace(report, inventory=None), None), inventory=host.inventory)
    report = replace(
        report,
        inventory=report.inventory and trimmed_inventory(report.inventory),
        claims=tuple(
            replace(c, status=c.status and trimmed_claim(c.status)) for c in report.claims
        ),
        volumes=tuple(
            replace(v, status=v.status and trimmed_volume(v.status)) for v in report.volumes
        ),
    )
    if report.inventory:
        size = len(encode(report.inventory))
        require_at_most(size, limits.MAX_INVENTORY_BYTES, "bytes of inventory")
        require_sound(report.inventory)
    for claim in report.claims:
        size = len(encode(claim.status))
        require_at_most(size, limits.MAX_STATUS_BYTES, "bytes of an instance's status")
    for field, value in to_builtins(report).items():
        # A host's memory repeats what a ledger told it, which may be older than the limit on text.
        is_memory = field in ("account", "account_page")
        most_chars = limits.MAX_MESSAGE_BYTES if is_memory else limits.MAX_REPORTED_CHARS
        require_short(value, f"report.{field}", most_chars)
    return report
