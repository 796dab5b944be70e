"""moorage instance update"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

from cyclopts import Parameter

from moorage.cli.commands.instance.changes import DryRun, Labels, Name, change_instances
from moorage.cli.commands.instance.request import NIC, parse_nic
from moorage.cli.flags import (
    WAIT,
    Change,
    Duration,
    File,
    Pairs,
    Repeated,
    Switch,
    Whole,
    parse_duration,
    parse_pairs,
)
from moorage.cli.invocation import Call
from moorage.cli.placement import Placement
from moorage.client import Client, InstancesChanged, Invalid, UpdateInstances
from moorage.config.ssh_keys import read_ssh_keys
from moorage.config.user_data import read_user_data

T = TypeVar("T")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Updates:
    set_label: Pairs = ()
    """Repeatable."""
    unset_label: Annotated[Repeated, Parameter(metavar="KEY")] = ()
    """Repeatable."""
    constraint: Annotated[Repeated, Parameter(metavar="RULE")] = ()
    """All that they are to have, from their next placement on. Repeatable."""
    no_constraint: Switch = False
    """Take their constraints away."""
    network: Annotated[Repeated, Parameter(metavar=NIC)] = ()
    """All the NICs that they are to have. They must be stopped. Repeatable."""
    no_network: Switch = False
    """Take their NICs away."""
    cdrom: Annotated[Repeated, Parameter(metavar="IMAGE")] = ()
    """The medium for the first drive, and if it is given twice, for the second."""
    eject: Switch = False
    """Empty their drives."""
    user_data: File | None = None
    """With --ssh-key, in place of all that they had. cloud-init runs anew at their next start."""
    ssh_key: Annotated[tuple[Path, ...], Parameter(metavar="FILE", show_default=False)] = ()
    """Public keys, one a line. Repeatable."""
    no_user_data: Switch = False
    """Take their user data and keys away."""
    lease: Duration | None = None
    """It ends this long from now, as in 8h; or with +8h, that much later than it would."""
    no_lease: Switch = False
    """Let them run for good."""
    owner: Annotated[str | None, Parameter(metavar="USER")] = None
    """A user who may see, start, stop and reboot them."""
    no_owner: Switch = False
    """Leave them to their project's members."""
    queue: Annotated[bool | None, Parameter(negative="--no-queue")] = None
    """Whether their later starts wait for room."""
    priority: Annotated[Whole | None, Parameter(allow_leading_hyphen=True)] = None
    """Within their project, a higher one starts earlier and is evicted later."""
    preemptible: Annotated[bool | None, Parameter(negative="--no-preemptible")] = None
    """Whether they may borrow, and be evicted."""
    restartable: Annotated[bool | None, Parameter(negative="--no-restartable")] = None
    """Whether they may be moved, with a restart, to make room for others."""
    make_room: Annotated[bool | None, Parameter(negative="--no-make-room")] = None
    """Whether others are moved for their later starts."""
    protect: Annotated[bool | None, Parameter(negative="--no-protect")] = None
    """Whether deleting, rebuilding and restoring them is refused."""


_NOTHING = Updates()


async def update(
    *names: Name,
    label: Labels = (),
    to: Updates = _NOTHING,
    dry_run: DryRun = False,
    change: Change = WAIT,
    call: Call,
) -> None:
    """Change instances' labels, networks, CD-ROMs, leases and more. No guest is restarted.

    Constraints count from the next placement. Networks, user data, keys and a further CD-ROM drive
    count from the next start; new networks also make cloud-init run as on a first boot, with new
    SSH host keys. All else changes at once.
    """
    if to.no_user_data and (to.user_data or to.ssh_key):
        raise Invalid("--no-user-data contradicts --user-data and --ssh-key; keep one")
    lease = (to.lease or "").strip()
    seconds = None if to.lease is None else parse_duration(lease.removeprefix("+"), "--lease")
    constraints = Placement(constraint=to.constraint).constraints
    networks = tuple(map(parse_nic, to.network))
    request = UpdateInstances(
        names=names,
        labels=parse_pairs(label, "--label"),
        set_labels=parse_pairs(to.set_label, "--set-label"),
        unset_labels=to.unset_label,
        constraints=_list(constraints, "--constraint and --no-constraint", none=to.no_constraint),
        networks=_list(networks, "--network and --no-network", none=to.no_network),
        cdroms=_list(to.cdrom, "--cdrom and --eject", none=to.eject),
        user_data=read_user_data(to.user_data) if to.user_data else None,
        ssh_keys=tuple(key for path in to.ssh_key for key in read_ssh_keys(path)),
        new_cloud_init=to.no_user_data,
        lease_s=None if lease.startswith("+") else seconds,
        add_lease_s=seconds if lease.startswith("+") else None,
        no_lease=to.no_lease,
        owner=to.owner,
        no_owner=to.no_owner,
        queue=to.queue,
        priority=to.priority,
        preemptible=to.preemptible,
        restartable=to.restartable,
        make_room=to.make_room,
        protect=to.protect,
        dry_run=dry_run,
    )

    async def action(
        client: Client, *_: str, wait: bool, request_id: str, **__: object
    ) -> InstancesChanged:
        return await client.update_instances(request.with_id(request_id), wait=wait)

    await change_instances(action, names, label, change, call, dry_run=dry_run)


def _list(given: tuple[T, ...], flags: str, *, none: bool) -> tuple[T, ...] | None:
    if given and none:
        raise Invalid(f"{flags} contradict each other; keep one")
    return given if given or none else None
