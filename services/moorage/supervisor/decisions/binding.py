"""One machine is one host. Two under one name would each run all of that host's guests."""

from collections.abc import Iterator

from msgspec.structs import replace

from moorage.domain.errors import Conflict
from moorage.domain.fleet.hosts import MISSED_BEATS, Claimant, Host
from moorage.domain.ids import HostName
from moorage.messages.commands import RebindHost
from moorage.messages.events import Event, HostBound
from moorage.messages.reports import Report
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.supervisor.decisions.liveness import heard_again


def bind_new(cell: Cell, host: Host, report: Report) -> Iterator[Event]:
    """A ledger that has lost a host's joining must not give its guests to a copy of its disk."""
    if report.former_hardware:
        yield HostBound(host.name, Claimant(report.identity, report.former_hardware))
    else:
        yield from bind(cell, host, report)


def bind(cell: Cell, host: Host, report: Report) -> Iterator[Event]:
    """Let the claimant be the host, unless another machine or boot may still be."""
    claimant = report.claimant
    if claimant.is_same_boot(host.bound_to):
        return
    if host.state == "fencing":
        # No heartbeat leads out of this state, so one boot after another would find the host free.
        raise Conflict(f"{host.name} is being fenced, and takes no new boot until that has ended")
    if claimant.is_same_machine(host.bound_to):
        is_free = not (host.bound_to.boot and host.is_heard)
        claimant = replace(claimant, hardware=claimant.hardware or host.bound_to.hardware)
    else:
        name = host.name
        is_empty = not (cell.instances_on[name] or cell.volumes_on[name] or cell.stale_on[name])
        # The ledger may have lost the records of guests that the claimant's notes list.
        is_free = is_empty and not (host.is_heard or report.former_hardware)
    if not is_free:
        raise _refusal(host, claimant)
    yield HostBound(host.name, claimant)
    # At once, or a copy that has booted at the same moment would find the host free too.
    yield from heard_again(cell, host)


def require_bound(cell: Cell, name: HostName, claimant: Claimant) -> None:
    if (host := cell.hosts.get(name)) and not claimant.is_same_boot(host.bound_to):
        raise _refusal(host, claimant)


def rebind(cell: Cell, command: RebindHost, context: Context) -> Iterator[Event]:
    host = cell.host(command.name)
    if host.rival is None:
        raise Conflict(
            f"no other machine claims to be {host.name}; start the agent on the new one, and wait "
            "until `moorage host show` has it"
        )
    if host.state not in ("suspect", "fenced"):
        raise Conflict(
            f"{host.name} is {host.state}, and its guests would run twice; power the old machine "
            "off for good, and wait until the host is suspect"
        )
    yield HostBound(host.name, host.rival)


def _refusal(host: Host, claimant: Claimant) -> Conflict:
    if claimant.is_same_machine(host.bound_to):
        return Conflict(
            f"another boot of this machine is the host {host.name}, until it has missed "
            f"{MISSED_BEATS} heartbeats. If this goes on, two machines run copies of one disk"
        )
    if claimant.identity == host.bound_to.identity:
        return Conflict(
            f"another machine is the host {host.name}, and this one has a copy of its disk. If it "
            f"replaces that one, run `moorage host rebind {host.name}`. Otherwise give it a name "
            "and credentials of its own, and remove notes.json from its state directory"
        )
    return Conflict(
        f"another machine is the host {host.name}; give this one a name of its own. If this is "
        f"that machine, and it lost its state directory, run `moorage host rebind {host.name}`"
    )
