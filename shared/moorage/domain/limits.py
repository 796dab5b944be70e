"""The stated limits. Past one, the answer is a quick `invalid` that names it."""

from moorage.domain.errors import Invalid

MAX_INSTANCES = 1000
"""Instances in a request, and so rows in a roster."""
MAX_DISKS = 16
"""Disks of an instance."""
MAX_NICS = 4
"""NICs of an instance."""
MAX_ADDRESSES_A_NIC = 4
"""Addresses that a guest reports for one NIC."""
MAX_DNS_SERVERS = 8
"""DNS servers of a network."""
MAX_CDROMS = 2
"""CD-ROM drives of an instance."""
MAX_KEPT_SNAPSHOTS = 1000
"""A snapshot's `keep`."""
MAX_GPUS = 16
"""GPUs of an instance."""
MAX_CARDS = 256
"""Cards of a host."""
MAX_CONSTRAINTS = 64
"""Constraints of an instance or a volume."""
MAX_MEMBERS = 5000
"""Members of a project."""
MAX_LABELS = 64
"""Labels, a volume's parameters, or a host's `meta`. A key may have 128 characters."""
MAX_PARALLEL_MOVES = 64
"""Moves that a drain makes at once."""
MAX_GRACE_S = 24 * 3600
"""A grace period: 24 hours."""
MAX_DURATION_S = 3650 * 24 * 3600
"""A lease or a minimum run: ten years."""
MAX_PRIORITY = 1_000_000
"""A priority, above or below zero."""
MAX_SHARES = 64
"""Shares of a project."""
MAX_SHARE = 1_000_000
"""Cards in one share."""
MAX_SSH_KEYS = 32
"""SSH keys of an instance."""
MAX_SSH_KEY_BYTES = 4096
"""One SSH key."""
MAX_TEXT_CHARS = 1024
"""A label's value, a constraint, an image's path, or any text with no limit of its own."""
MAX_REASON_CHARS = 200
"""The reason for a cordon or a maintenance."""
MAX_DETAIL_CHARS = 4096
"""A `detail` or an `obstacle`. A longer one is not refused, but loses its middle."""
MAX_URL_CHARS = 8192
"""An image's URL with its query and login. A signature with a session token is long."""
MAX_USER_DATA_BYTES = 64 * 1024
"""User data."""
MAX_BATCH_TEXT_BYTES = 8 * 1024 * 1024
"""Labels and constraints, counted for each instance of a batch, since checkpoints and desired
states hold them for each."""
MAX_MESSAGE_BYTES = 768 * 1024
"""A request, its record, or its reply. So 1,000 instances can have four disks each, but not
sixteen. The start of a queued batch is one record too."""
MAX_CPUS = 1_000_000
"""vCPUs of an instance, or CPUs of a host."""
MAX_SIZE_MIB = 2**50
"""Any size. It is 1 ZiB, since elastic file systems report sizes of 8 or 16 EiB."""
MIN_BOOT_MEMORY_MIB = 64
"""Memory of an instance that has a boot disk."""
MAX_REPORTED_DIGITS = 18
"""Any whole number in a host's report. So many digits fit in 64 bits."""
MAX_REPORTED_CHARS = 4096
"""A name or a path in a host's report. No path on Linux is longer."""
MAX_INVENTORY_BYTES = 256 * 1024
"""The inventory in a host's report."""
MAX_STATUS_BYTES = 128 * 1024
"""What a host reports of one instance."""
MAX_CARD_TEXT_BYTES = 192 * 1024
"""The names of the models and profiles of a host's cards, counted for each card."""

_MOST_DIGITS = 40


def require_at_most(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise Invalid(f"{amount:,} {what} is past the limit of {limit:,}")


def require_positive(amount: int, field: str) -> None:
    if amount < 1:
        raise Invalid(f"{field} must be 1 or more, not {amount}")
    if amount >= 10**_MOST_DIGITS:
        raise Invalid(f"{field} is past the limit of {_MOST_DIGITS} digits a number")


def require_cpus(amount: int, field: str, *, or_zero: bool = False) -> None:
    _require_within(amount, MAX_CPUS, "CPUs", field, or_zero=or_zero)


def require_size(mib: int, field: str, *, or_zero: bool = False) -> None:
    _require_within(mib, MAX_SIZE_MIB, "MiB (1 ZiB)", field, or_zero=or_zero)


def require_offset(offset: int) -> None:
    if not 0 <= offset < 2**63:
        raise Invalid(f"offset must be 0, or that of an earlier reply, not {offset}")


def require_grace(grace_s: float | None) -> None:
    if grace_s is not None and not 0 <= grace_s <= MAX_GRACE_S:
        raise Invalid(f"the grace period must be from 0 to {MAX_GRACE_S:,} s (24 hours)")


def require_duration(seconds: float | None, field: str, *, or_zero: bool = False) -> None:
    if seconds is not None and not (0 <= seconds <= MAX_DURATION_S and (seconds or or_zero)):
        least = "0 or more" if or_zero else "more than 0"
        raise Invalid(f"{field} must be {least}, and at most {MAX_DURATION_S:,} s (ten years)")


def require_memory_to_boot(mib: int, instance: str) -> None:
    if mib < MIN_BOOT_MEMORY_MIB:
        raise Invalid(
            f"{instance} cannot boot from a disk with {mib} MiB of memory; give it at least "
            f"{MIN_BOOT_MEMORY_MIB}MiB, or did you mean {mib}GiB?"
        )


def _require_within(amount: int, limit: int, unit: str, field: str, *, or_zero: bool) -> None:
    if or_zero and amount < 0:
        raise Invalid(f"{field} must be 0 or more, not {amount}")
    if amount or not or_zero:
        require_positive(amount, field)
    if amount > limit:
        raise Invalid(f"{field} is past the limit of {limit:,} {unit}")


def require_short(value: object, path: str, most_chars: int) -> None:
    """Check every whole number and text in a report's builtins, so a new field is bounded too."""
    match value:
        case int() if abs(value) >= 10**MAX_REPORTED_DIGITS:
            raise Invalid(f"{path} is past the limit of {MAX_REPORTED_DIGITS} digits a number")
        case str() if len(value) > most_chars:
            require_at_most(len(value), most_chars, f"characters in {path}")
        case dict():
            for key, each in value.items():
                require_short(key, f"a key of {path}", most_chars)
                require_short(each, f"{path}.{key}", most_chars)
        case list() | tuple():
            for index, each in enumerate(value):
                require_short(each, f"{path}[{index}]", most_chars)
