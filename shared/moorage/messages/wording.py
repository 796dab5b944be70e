"""Reasons and causes, in words for people. No decision reads these."""

from typing import assert_never

from moorage.domain import reasons as r
from moorage.domain.projects import as_arguments
from moorage.domain.sizes import show_mib

_EXCLUSIONS: dict[r.Rule, str] = {
    "unreachable-disks": "cannot reach its disks",
    "failed-to-start": "have failed to start it",
    "not-named": "are not {}",
    "node-pool": "are not in node pool {}",
    "constraint": "do not meet {}",
    "not-ready": "are not ready",
    "problem": "have a problem (see `host show`)",
    "cordoned": "are cordoned",
    "failed-to-create": "have failed to create it",
    "source": "are where it is now",
    "room-for-copies": "have no room for its disks in a local pool {}",
    "name-of-copy": "have a volume named like one of its disks",
    "no-q35": "have no q35 machine type",
    "machine": "have no machine type {}",
    "gpus-an-instance": "do not allow {} GPUs in one instance",
    "feature": "do not support {}",
    "old-agent": "have an agent that must be upgraded for {}",
    "network": "have no network {}",
    "no-place": "have no {}",
    "no-card": "have no card that offers {}",
    "no-healthy-card": "have no healthy card that offers {}",
    "group-on-host": "have a member of group {}",
    "group-in-place": "have a member of group {} in the same {}",
    "cards": "have no room left on their cards",
    "cpus": "have too few free CPUs",
    "memory": "have too little free memory",
    "no-pool": "have no storage pool",
    "no-named-pool": "have no storage pool {}",
    "no-plugin": "have no plugin to take its parameters",
    "name-of-volume": "have a volume named {} already",
    "storage": "have too little free storage",
    "no-free-volume": "cannot reach a free volume {}",
}
_SINGULAR = {"are": "is", "have": "has", "do": "does"}
_CAUSES = {
    "drain": "the drain of {}",
    "fencing": "the fencing of {}",
    "move": "the move to {}",
    "failed-start": "a failed start on {}",
    "failed-volume": "a failure of the volume on {}",
}


def show_exclusion(why: r.Exclusion) -> str:
    """The words follow a number of hosts, as in "3 are cordoned"."""
    return _EXCLUSIONS[why.rule].format(*why.subjects)


def hosts_by_words(no_room: r.NoRoom) -> dict[str, int]:
    """The commonest comes first."""
    counts = ((show_exclusion(each.why), each.hosts) for each in no_room.excluded)
    return dict(sorted(counts, key=lambda pair: (-pair[1], pair[0])))


def show_tally(no_room: r.NoRoom) -> str:
    counts = hosts_by_words(no_room)
    if not (hosts := sum(counts.values())):
        return "the cell has no hosts yet"
    tally = ", ".join(_counted(count, words) for words, count in counts.items())
    return f"{hosts} host{'s' * (hosts > 1)}: {tally}"


def _counted(count: int, words: str) -> str:
    if count > 1:
        return f"{count} {words}"
    verb, rest = words.split(" ", 1)
    return f"1 {_SINGULAR.get(verb, verb)} {rest.replace('their cards', 'its cards')}"


def show_reason(reason: r.Reason | None) -> str:
    match reason:
        case None | str():
            return reason or ""
        case r.NoRoom():
            return f"it fits nowhere ({show_tally(reason)})"
        case r.SearchBound():
            return "the planner gave up its search for a place"
        case r.LocalDisk(volume, instance):
            return _left_on_the_host(f"disk {volume}", instance)
        case r.LocalTpm(instance):
            return _left_on_the_host("TPM state", instance)
        case r.MissingDisk(volume, instance):
            return (
                f"its disk {volume} is missing (see `volume show`); bring that back, detach it, or "
                f"stop {instance} and run "
                f"`moorage instance evacuate {as_arguments(instance)} --accept-data-loss`"
            )
        case r.FailedDisk(volume, instance):
            return (
                f"its disk {volume} could not be created (see `volume show`); "
                f"start {instance} to try again, or delete it"
            )
        case r.TiedDisk(volume, host):
            return f"its disk {volume} cannot leave {host}"
        case r.NamedHost(host):
            return (
                f"it was created for {host}; start it to try there again, or stop it first to let "
                "it start elsewhere"
            )
        case r.TooManyAttempts(attempts):
            return f"{attempts} places were tried"
        case r.NoOtherHost():
            return "no other host can take it"
        case r.NoRoomMade():
            return "the moves that were to make room for it did not come off; start it to try again"
        case r.Cancelled():
            return "it was cancelled"
        case r.Deleted():
            return "it was deleted"
        case r.GuestDown():
            return "the guest is stopped"
        case r.HostSilent(host):
            return f"{host} fell silent"
        case r.HostOff(host):
            return f"{host} was fenced"
        case r.HostFailed(host, detail):
            return f"{host}: {detail}"
        case r.InstanceChanged():
            return "it was placed anew, or its disks changed, meanwhile"
        case r.CellPaused():
            return "the cell's ledger was restored meanwhile"
        case r.FailedCopy(what, because):
            return f"its {what} was given up: {show_reason(because)}"
        case r.FailedMove(target, because):
            return f"its move to {target} was given up: {show_reason(because)}"
        case _:
            assert_never(reason)


def _left_on_the_host(what: str, instance: str) -> str:
    return (
        f"its {what} is on that host; wait for the host, or run "
        f"`moorage instance evacuate {as_arguments(instance)} --accept-data-loss`"
    )


def show_cordon(reason: str, *, is_maintenance: bool = False) -> str:
    return ("under maintenance" if is_maintenance else "cordoned") + (reason and f": {reason}")


def show_older_driver(branch: int | None) -> str:
    if branch is None:
        return ""
    return f"its driver there is of the older branch {branch}, which the guest's may not work with"


def show_cause(cause: r.Cause) -> str:
    ordered = f"ordered by {cause.actor} in" if cause.actor else "after"
    what = _CAUSES[cause.kind].format(cause.host or "its host")
    return f"{what}, {ordered} request {cause.request_id}"


def show_amount(resource: str, amount: float) -> str:
    """`resource` is a limit, or the name of a model of card."""
    match resource:
        case "memory_mib" | "storage_mib":
            return f"{show_mib(int(amount))} of {resource.removesuffix('_mib')}"
        case "vcpus" | "instances":
            noun = "vCPU" if resource == "vcpus" else "instance"
            return f"{int(amount):,} {noun}{'s' * (amount != 1)}"
    return f"{amount:g} x {resource}"
