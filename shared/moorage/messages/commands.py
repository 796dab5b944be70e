"""Requests that change a cell. Each checks itself as it is made or decoded.

What depends on the cell's state, such as whether a profile exists, is checked by the decision.
"""

import copy
import re
from typing import Self

from msgspec import Struct, convert
from msgspec.json import encode
from msgspec.structs import force_setattr

from moorage.domain import limits
from moorage.domain.constraints import Constraint
from moorage.domain.errors import Invalid, is_text, quoted
from moorage.domain.images import DiskFormat, Firmware, GuestOs, Image
from moorage.domain.instances import GpuPolicy, GpuRequest
from moorage.domain.limits import require_at_most, require_cpus, require_positive, require_size
from moorage.domain.names import require_name, require_pairs, require_request_id, require_text
from moorage.domain.urls import masked

_SPREAD_BY = re.compile(r"host|meta\.[\w./-]{1,128}", re.ASCII)
_SHA256 = re.compile(r"[0-9a-f]{64}")
# What would be the host's port is no number, and an @ follows.
_SPLIT_LOGIN = re.compile(r"\w+://[^/?#@\[:]*:(?!\d*[/?#])[^/?#@]*[/?#].*@")
_SSH_KEY = re.compile(r"(?:.+ )?(?:ssh|ecdsa|sk)-\S+ AAAA[A-Za-z0-9+/=]+(?: .*)?")


class Request(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    request_id: str | None = None
    """Marks the log lines that it causes. A command with an id is safe to repeat."""

    def __post_init__(self) -> None:
        if self.request_id is not None:
            require_request_id(self.request_id)
        if (project := getattr(self, "project", None)) is not None:
            require_name(project, "project")
        self.check()

    def check(self) -> None:
        """Raise `Invalid` if a field is wrong."""

    def with_id(self, request_id: str) -> Self:
        require_request_id(request_id)
        return self._unchecked_copy(request_id=request_id)

    def in_project(self, project: str | None) -> Self:
        """The request for that project, unless it names its own, or is about none."""
        if project is None or getattr(self, "project", project) is not None:
            return self
        require_name(project, "project")
        return self._unchecked_copy(project=project)

    def _unchecked_copy(self, **changes: object) -> Self:
        """For changes that cannot make it wrong. `replace` would check every field again."""
        changed = copy.copy(self)
        for field, value in changes.items():
            force_setattr(changed, field, value)
        return changed


class Command(Request, frozen=True, kw_only=True):
    @property
    def is_dry_run(self) -> bool:
        return False

    def as_recorded(self) -> Self:
        """The command as the ledger holds it: without its id, and without secrets."""
        return self._unchecked_copy(request_id=None)


class CommandInProject(Command, frozen=True, kw_only=True):
    project: str | None = None
    """By default a member's only project, and otherwise `default`."""


class CreateInstances(CommandInProject, frozen=True, kw_only=True):
    name: str
    vcpus: int
    memory_mib: int
    count: int | None = None
    min_count: int | None = None
    first: int | None = None
    gpus: tuple[GpuRequest, ...] = ()
    gpu_policy: GpuPolicy = "any"
    image: str | None = None
    boot_size_mib: int | None = None
    disks_mib: tuple[int, ...] = ()
    volumes: tuple[str, ...] = ()
    storage: str | None = None
    networks: tuple[str, ...] = ()
    user_data: str | None = None
    ssh_keys: tuple[str, ...] = ()
    node_pool: str | None = None
    host: str | None = None
    constraints: tuple[Constraint, ...] = ()
    anti_affinity: str | None = None
    spread_by: str = "host"
    labels: dict[str, str] = {}
    os: GuestOs | None = None
    firmware: Firmware | None = None
    secure_boot: bool | None = None
    tpm: bool | None = None
    owner: str | None = None
    dry_run: bool = False

    @property
    def is_dry_run(self) -> bool:
        return self.dry_run

    @property
    def names(self) -> list[str]:
        if self.count is None:
            return [self.name]
        first = 1 if self.first is None else self.first
        return [f"{self.name}-{number}" for number in range(first, first + self.count)]

    def as_recorded(self) -> Self:
        return self._unchecked_copy(request_id=None, user_data=None, ssh_keys=())

    def check(self) -> None:
        self._check_batch()
        self._check_shape()
        self._check_devices()
        self._check_cloud_init()
        _check_placement(self.storage, self.node_pool, self.host, self.constraints)
        require_pairs(self.labels, "labels")
        size = (self.count or 1) * len(encode((self.labels, self.constraints)))
        what = "bytes of labels and constraints, counted for each member of the batch,"
        require_at_most(size, limits.MAX_BATCH_TEXT_BYTES, what)
        if self.owner is not None:
            require_name(self.owner, "owner")
        if self.anti_affinity is not None:
            require_name(self.anti_affinity, "anti_affinity")
        if not _SPREAD_BY.fullmatch(self.spread_by):
            raise Invalid(f"spread_by must be host or meta.KEY, not {quoted(self.spread_by)}")
        if self.spread_by != "host" and self.anti_affinity is None:
            raise Invalid("spread_by says how to spread a group: name one with anti_affinity")

    def _check_batch(self) -> None:
        require_name(self.name, "name")
        count = 1 if self.count is None else self.count
        require_positive(count, "count")
        require_at_most(count, limits.MAX_INSTANCES, "instances in a request")
        if self.min_count is not None and not 1 <= self.min_count <= count:
            raise Invalid(f"min_count must be from 1 to the count of {count}, not {self.min_count}")
        if self.first is not None and self.count is None:
            raise Invalid("first numbers the members of a batch: give a count too")
        if self.first is not None and not 0 <= self.first < 10**18:
            raise Invalid(f"first must be 0 or more, and at most 18 digits long, not {self.first}")
        require_name(self.names[-1], "with its number, the name")

    def _check_shape(self) -> None:
        require_cpus(self.vcpus, "vcpus")
        require_size(self.memory_mib, "memory_mib")
        _check_gpus(self.gpus)

    def _check_devices(self) -> None:
        disks = (self.image is not None) + len(self.disks_mib) + len(self.volumes)
        require_at_most(disks, limits.MAX_DISKS, "disks an instance")
        require_at_most(len(self.networks), limits.MAX_NICS, "NICs an instance")
        if self.image is not None:
            require_name(self.image, "image")
        if self.boot_size_mib is not None:
            require_size(self.boot_size_mib, "boot_size_mib")
            if self.image is None:
                raise Invalid("an instance with no image has no boot disk to size: name an image")
        for size_mib in self.disks_mib:
            require_size(size_mib, "a size in disks_mib")
        for volume in self.volumes:
            require_text(volume, "volume")
        for network in self.networks:
            require_name(network, "network")

    def _check_cloud_init(self) -> None:
        size = len((self.user_data or "").encode(errors="replace"))
        require_at_most(size, limits.MAX_USER_DATA_BYTES, "bytes of user data")
        require_at_most(len(self.ssh_keys), limits.MAX_SSH_KEYS, "SSH keys")
        for number, key in enumerate(self.ssh_keys, 1):
            size = len(key.encode(errors="replace"))
            require_at_most(size, limits.MAX_SSH_KEY_BYTES, f"bytes in SSH key {number}")
            # The text is not quoted back: it may be a private key, given by mistake.
            if not is_text(key) or not _SSH_KEY.fullmatch(key):
                raise Invalid(
                    f"SSH key {number} is not an OpenSSH public key; use the .pub file's one line, "
                    "without its line break"
                )


class InstanceCommand(CommandInProject, frozen=True, kw_only=True):
    """Acts on the named instances, or on all that carry the labels; on all of them or on none."""

    names: tuple[str, ...] = ()
    labels: dict[str, str] = {}

    def check(self) -> None:
        if bool(self.names) == bool(self.labels):
            raise Invalid("choose the instances either by name or by label")
        require_at_most(len(self.names), limits.MAX_INSTANCES, "instances in a request")
        for name in self.names:
            require_name(name, "name")
        require_pairs(self.labels, "labels")


class StartInstances(InstanceCommand, frozen=True, kw_only=True):
    pass


class ShutdownCommand(InstanceCommand, frozen=True, kw_only=True):
    force: bool = False
    grace_s: float | None = None
    """How long a guest is asked to stop before its power is cut. By default its host says."""

    def check(self) -> None:
        super().check()
        limits.require_grace(self.grace_s)
        if self.force and self.grace_s is not None:
            raise Invalid("force cuts the power at once, with no grace period; keep one of them")


class StopInstances(ShutdownCommand, frozen=True, kw_only=True):
    release: bool = False


class RebootInstances(ShutdownCommand, frozen=True, kw_only=True):
    pass


class DeleteInstances(InstanceCommand, frozen=True, kw_only=True):
    pass


class NamedCommand(Command, frozen=True, kw_only=True):
    name: str

    def check(self) -> None:
        require_name(self.name, "name")


class NamedInProject(CommandInProject, frozen=True, kw_only=True):
    name: str

    def check(self) -> None:
        require_name(self.name, "name")


class CreateProject(NamedCommand, frozen=True, kw_only=True):
    pass


class DeleteProject(NamedCommand, frozen=True, kw_only=True):
    pass


class ChangeMember(NamedCommand, frozen=True, kw_only=True):
    user: str

    def check(self) -> None:
        super().check()
        require_name(self.user, "user")


class CordonHost(NamedCommand, frozen=True, kw_only=True):
    pass


class UncordonHost(NamedCommand, frozen=True, kw_only=True):
    pass


class FenceHost(NamedCommand, frozen=True, kw_only=True):
    already_off: bool = False


class RebindHost(NamedCommand, frozen=True, kw_only=True):
    pass


class RemoveHost(NamedCommand, frozen=True, kw_only=True):
    pass


class DrainHost(NamedCommand, frozen=True, kw_only=True):
    parallel: int = 2
    grace_s: float | None = None

    def check(self) -> None:
        super().check()
        require_positive(self.parallel, "parallel")
        require_at_most(self.parallel, limits.MAX_PARALLEL_MOVES, "moves at once")
        limits.require_grace(self.grace_s)


class MoveInstance(NamedInProject, frozen=True, kw_only=True):
    to: str | None = None
    live: bool = False
    grace_s: float | None = None

    def check(self) -> None:
        super().check()
        if self.to is not None:
            require_name(self.to, "to")
        limits.require_grace(self.grace_s)
        if self.live and self.grace_s is not None:
            raise Invalid("a live move stops no guest, so it has no grace period; keep one of them")


class CancelMove(NamedInProject, frozen=True, kw_only=True):
    pass


class ResizeInstance(NamedInProject, frozen=True, kw_only=True):
    """What is left out stays as it is. An empty list of GPUs takes them all away."""

    vcpus: int | None = None
    memory_mib: int | None = None
    gpus: tuple[GpuRequest, ...] | None = None
    gpu_policy: GpuPolicy | None = None
    add_vcpus: int | None = None
    add_memory_mib: int | None = None
    """These are added to what it has when the command is decided. Below zero, they take away."""
    grace_s: float | None = None

    def check(self) -> None:
        super().check()
        amounts = (self.vcpus, self.add_vcpus, self.memory_mib, self.add_memory_mib)
        if all(each is None for each in (*amounts, self.gpus, self.gpu_policy)):
            raise Invalid("say what is to change: the vCPUs, the memory or the GPUs")
        for field, whole, added, require in (
            ("vcpus", self.vcpus, self.add_vcpus, require_cpus),
            ("memory_mib", self.memory_mib, self.add_memory_mib, require_size),
        ):
            if whole is not None and added is not None:
                raise Invalid(f"{field} and add_{field} contradict each other; keep one")
            if whole is not None:
                require(whole, field)
            if added is not None:
                require(abs(added), f"add_{field}", or_zero=True)
        _check_gpus(self.gpus or ())
        limits.require_grace(self.grace_s)


class EvacuateInstance(NamedInProject, frozen=True, kw_only=True):
    accept_data_loss: bool = False

    def check(self) -> None:
        super().check()
        if not self.accept_data_loss:
            raise Invalid(
                "instances leave a fenced host by themselves, unless they have disks on it; "
                "to give those up, add --accept-data-loss"
            )


class AddImage(NamedCommand, frozen=True, kw_only=True):
    source: str
    sha256: str
    format: DiskFormat
    size_mib: int
    os: GuestOs = "linux"
    firmware: Firmware = "uefi"
    secure_boot: bool = False
    tpm: bool = False
    unpacked_sha256: str | None = None
    """For a compressed file: the digest of what it unpacks to."""

    @property
    def image(self) -> Image:
        return convert(self.as_recorded(), Image, from_attributes=True)

    def as_recorded(self) -> Self:
        return self._unchecked_copy(request_id=None, source=masked(self.source))

    def check(self) -> None:
        super().check()
        require_image_source(self.source)
        require_size(self.size_mib, "size_mib")
        for field, digest in (("sha256", self.sha256), ("unpacked_sha256", self.unpacked_sha256)):
            if digest is not None and not _SHA256.fullmatch(digest):
                raise Invalid(f"{field} must be 64 lower-case hex digits, not {quoted(digest)}")
        require_bootable(self.firmware, secure_boot=self.secure_boot)


class DeleteImage(NamedCommand, frozen=True, kw_only=True):
    pass


class CreateVolume(NamedInProject, frozen=True, kw_only=True):
    size_mib: int
    storage: str | None = None
    node_pool: str | None = None
    host: str | None = None
    constraints: tuple[Constraint, ...] = ()
    parameters: dict[str, str] = {}

    def check(self) -> None:
        super().check()
        require_size(self.size_mib, "size_mib")
        _check_placement(self.storage, self.node_pool, self.host, self.constraints)
        require_pairs(self.parameters, "parameters")


class VolumeCommand(CommandInProject, frozen=True, kw_only=True):
    volume: str
    """An id, an unambiguous name, or NAME@HOST."""

    def check(self) -> None:
        require_text(self.volume, "volume")


class ResizeVolume(VolumeCommand, frozen=True, kw_only=True):
    size_mib: int
    add: bool = False
    """`size_mib` is added to what it has when the command is decided."""

    def check(self) -> None:
        super().check()
        require_size(self.size_mib, "size_mib")


class DeleteVolume(VolumeCommand, frozen=True, kw_only=True):
    pass


class AttachVolume(VolumeCommand, frozen=True, kw_only=True):
    instance: str
    boot: bool = False

    def check(self) -> None:
        super().check()
        require_name(self.instance, "instance")


class DetachVolume(VolumeCommand, frozen=True, kw_only=True):
    pass


def require_bootable(firmware: Firmware, *, secure_boot: bool) -> None:
    if secure_boot and firmware == "bios":
        raise Invalid("Secure Boot needs UEFI firmware, not BIOS")


def require_image_source(source: str) -> None:
    """No refusal quotes the secret parts of a URL."""
    shown = masked(source)
    if _SPLIT_LOGIN.match(source):
        raise Invalid("the URL's password has a /, ? or #; write them as %2F, %3F and %23")
    require_text(shown, "source")
    if not is_text(source):
        raise Invalid(f"source {quoted(shown)} has a character that cannot be printed; remove it")
    require_at_most(len(source), limits.MAX_URL_CHARS, "characters in source")
    if not source.startswith(("/", "http://", "https://")):
        raise Invalid(f"source must be an absolute path or an http(s) URL, not {quoted(shown)}")


def _check_gpus(gpus: tuple[GpuRequest, ...]) -> None:
    for gpu in gpus:
        require_text(gpu.profile, "a GPU's profile")
        require_positive(gpu.count, f"the count of GPU {quoted(gpu.profile)}")
    require_at_most(sum(gpu.count for gpu in gpus), limits.MAX_GPUS, "GPUs an instance")


def _check_placement(
    storage: str | None,
    node_pool: str | None,
    host: str | None,
    constraints: tuple[Constraint, ...],
) -> None:
    for field, name in (("storage", storage), ("node_pool", node_pool), ("host", host)):
        if name is not None:
            require_name(name, field)
    require_at_most(len(constraints), limits.MAX_CONSTRAINTS, "constraints")
    for constraint in constraints:
        require_at_most(len(str(constraint)), limits.MAX_TEXT_CHARS, "characters in a constraint")
        for part in (constraint.attribute, constraint.operator, constraint.value):
            require_text(part, "a constraint")
