"""From the flags of `instance create`, and the files that they name, to one request."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from moorage.cli.flags import (
    Duration,
    File,
    Pairs,
    Repeated,
    Size,
    Switch,
    Whole,
    parse_duration,
    parse_pairs,
    parse_whole,
)
from moorage.cli.placement import PLACEMENT, Placement
from moorage.cli.written import Fields, WrittenInstances
from moorage.client import CreateInstances, GpuRequest, Invalid, NicRequest
from moorage.config.documents import read_document
from moorage.config.rosters import read_roster
from moorage.config.ssh_keys import read_ssh_keys
from moorage.config.user_data import read_user_data
from moorage.domain.errors import quoted
from moorage.domain.guests.specs import GpuPolicy
from moorage.domain.sizes import parse_mib
from moorage.domain.storage.images import Firmware, GuestOs

_BATCH = Group("Size and number", sort_key=0.1)
_DEVICES = Group("Disks and networks", sort_key=0.2)
_GUEST = Group("Guest", sort_key=0.3)

_SHARING = Group("Waiting for room, and giving it back", sort_key=1.5)

NIC = "NAME[,address=IP][,mac=MAC]"

_REQUIRED = {"name": "a NAME", "vcpus": "--vcpus", "memory_mib": "--memory"}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class InstanceFlags:
    vcpus: Annotated[Whole | None, Parameter(group=_BATCH)] = None
    """Required, here or in the file."""
    memory: Annotated[Size | None, Parameter(group=_BATCH)] = None
    """As in 4GiB. Required, here or in the file."""
    gpu: Annotated[Repeated, Parameter(group=_BATCH, metavar="PROFILE[:N]")] = ()
    """As in T4-4Q:2. Repeatable."""
    gpu_policy: Annotated[GpuPolicy | None, Parameter(group=_BATCH, metavar="POLICY")] = None
    """Whether an instance's vGPUs share a card."""
    count: Annotated[Whole | None, Parameter(group=_BATCH)] = None
    """Create NAME-1, NAME-2 and so on: all of them or none."""
    min_count: Annotated[Whole | None, Parameter(group=_BATCH)] = None
    """Settle for as few as this."""
    first: Annotated[Whole | None, Parameter(group=_BATCH)] = None
    """The number of the first instance."""
    each: Annotated[File | None, Parameter(group=_BATCH, metavar="ROSTER.csv")] = None
    """Create one for each row, with its own name, owner, key and labels: all of them or none."""
    image: Annotated[str | None, Parameter(group=_DEVICES, metavar="NAME")] = None
    """Without one there is no boot disk."""
    boot_size: Annotated[Size | None, Parameter(group=_DEVICES)] = None
    """By default, the image's size."""
    disk: Annotated[
        Repeated, Parameter(group=_DEVICES, metavar="SIZE", allow_leading_hyphen=True)
    ] = ()
    """A new disk that goes with the instance. Repeatable."""
    volume: Annotated[Repeated, Parameter(group=_DEVICES, metavar="NAME")] = ()
    """A free volume of this name for each instance. Repeatable."""
    network: Annotated[Repeated, Parameter(group=_DEVICES, metavar=NIC)] = ()
    """A NIC on this network. Repeatable."""
    cdrom: Annotated[Repeated, Parameter(group=_DEVICES, metavar="IMAGE")] = ()
    """A drive with this ISO, to install from on the first new disk. Twice for a second drive."""
    user_data: Annotated[File | None, Parameter(group=_GUEST)] = None
    """For cloud-init or cloudbase-init."""
    ssh_key: Annotated[
        tuple[Path, ...], Parameter(group=_GUEST, metavar="FILE", show_default=False)
    ] = ()
    """Public keys, one a line. Repeatable."""
    os: Annotated[GuestOs | None, Parameter(group=_GUEST)] = None
    """By default the image's, as are the next three."""
    firmware: Annotated[Firmware | None, Parameter(group=_GUEST)] = None
    """What it boots with."""
    secure_boot: Annotated[bool | None, Parameter(group=_GUEST, negative="--no-secure-boot")] = None
    """Boot only what is signed. Needs UEFI."""
    tpm: Annotated[bool | None, Parameter(group=_GUEST, negative="--no-tpm")] = None
    """Give it a TPM."""
    anti_affinity: Annotated[str | None, Parameter(group=PLACEMENT, metavar="GROUP")] = None
    """No two instances of this group share a host."""
    spread_by: Annotated[str | None, Parameter(group=PLACEMENT, metavar="host|meta.KEY")] = None
    """What they may not share instead."""
    queue: Annotated[Switch, Parameter(group=_SHARING)] = False
    """Wait for room or for quota, instead of being refused."""
    priority: Annotated[Whole | None, Parameter(group=_SHARING, allow_leading_hyphen=True)] = None
    """Within its project, a higher one starts earlier and is evicted later. By default 0."""
    preemptible: Annotated[Switch, Parameter(group=_SHARING)] = False
    """May borrow idle cards, and is stopped and queued when they are taken back."""
    restartable: Annotated[Switch, Parameter(group=_SHARING)] = False
    """May be moved, with a restart, to make room for others. --preemptible implies it."""
    make_room: Annotated[Switch, Parameter(group=_SHARING)] = False
    """If it does not fit, move the fewest others that agreed to it."""
    lease: Annotated[Duration | None, Parameter(group=_SHARING)] = None
    """Stop and release it this long after its first start, as in 8h or 7d."""
    label: Pairs = ()
    """For choosing instances later. Repeatable."""
    owner: Annotated[str | None, Parameter(metavar="USER")] = None
    """A user who may see, start, stop and reboot it without being a member of its project."""
    protect: Switch = False
    """Refuse to delete, rebuild or restore it until that is lifted."""
    file: File | None = None
    """The request as YAML or JSON. Flags override it."""
    dry_run: Switch = False
    """Show where they would go and what they would move or evict, and create nothing."""


def build_request(name: str | None, flags: InstanceFlags, placement: Placement) -> CreateInstances:
    saved = _given(read_document(flags.file, WrittenInstances).fields()) if flags.file else {}
    labels = saved.get("labels", {}) | parse_pairs(flags.label, "--label")
    fields = saved | _given({"name": name, "labels": labels, **_flag_fields(flags, placement)})
    if flags.each:
        fields["each"] = read_roster(flags.each, fields.get("name"))
    if fields.get("each"):
        fields.setdefault("name", fields["each"][0].name)
    if missing := [flag for field, flag in _REQUIRED.items() if field not in fields]:
        nor = f", which {flags.file} does not give either" if flags.file else ""
        raise Invalid(f"instance create needs {', '.join(missing)}{nor}")
    return CreateInstances(**fields)


def _given(fields: Fields) -> Fields:
    return {field: value for field, value in fields.items() if value not in (None, ())}


def _flag_fields(flags: InstanceFlags, placement: Placement) -> Fields:
    def mib(text: str | None, flag: str) -> int | None:
        return None if text is None else parse_mib(text, flag)

    return {
        "vcpus": flags.vcpus,
        "memory_mib": mib(flags.memory, "--memory"),
        "gpus": tuple(map(parse_gpu, flags.gpu)),
        "gpu_policy": flags.gpu_policy,
        "count": flags.count,
        "min_count": flags.min_count,
        "first": flags.first,
        "image": flags.image,
        "boot_size_mib": mib(flags.boot_size, "--boot-size"),
        "disks_mib": tuple(parse_mib(size, "--disk") for size in flags.disk),
        "volumes": flags.volume,
        "networks": tuple(map(parse_nic, flags.network)),
        "cdroms": flags.cdrom,
        "protect": flags.protect or None,
        "user_data": flags.user_data and read_user_data(flags.user_data),
        "ssh_keys": tuple(key for path in flags.ssh_key for key in read_ssh_keys(path)),
        "os": flags.os,
        "firmware": flags.firmware,
        "secure_boot": flags.secure_boot,
        "tpm": flags.tpm,
        "storage": placement.storage,
        "node_pool": placement.node_pool,
        "host": placement.host,
        "constraints": placement.constraints,
        "anti_affinity": flags.anti_affinity,
        "spread_by": flags.spread_by,
        "owner": flags.owner,
        "queue": flags.queue or None,
        "priority": flags.priority,
        "preemptible": flags.preemptible or None,
        "restartable": flags.restartable or None,
        "make_room": flags.make_room or None,
        "lease_s": None if flags.lease is None else parse_duration(flags.lease, "--lease"),
        "dry_run": flags.dry_run or None,
    }


def parse_gpu(text: str, flag: str = "--gpu") -> GpuRequest:
    profile, colon, count = text.partition(":")
    if not profile.strip():
        raise Invalid(f"{flag} takes PROFILE or PROFILE:N, as in T4-4Q:2, not {quoted(text)}")
    number = parse_whole(count, f"the count in {flag} {quoted(text)}") if colon else 1
    return GpuRequest(profile.strip(), number)


def parse_nic(text: str) -> str | NicRequest:
    network, *rest = (part.strip() for part in text.split(","))
    asked = parse_pairs(rest, f"--network {network}, after each comma,")
    if unknown := asked.keys() - {"address", "mac"}:
        raise Invalid(f"--network takes {NIC}, and no {quoted(min(unknown))}")
    return NicRequest(network, **asked) if asked else network
