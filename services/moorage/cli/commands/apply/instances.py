"""The steps that create an entry's instances, or bring those that exist to what it says."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from moorage.cli.commands.apply.disks import disk_steps
from moorage.cli.commands.apply.file import Entry
from moorage.cli.commands.apply.resources import require_same
from moorage.cli.commands.apply.steps import Change, Present, Step, show_change
from moorage.cli.render.output import counted
from moorage.client import (
    CompareInstances,
    Conflict,
    CreateInstances,
    Differing,
    GpuRequest,
    InstanceView,
    ResizeInstance,
    UpdateInstances,
)
from moorage.domain.networks import as_requests
from moorage.domain.sizes import show_mib
from moorage.messages.commands import RosterRow

_OFF = ("stopped", "failed", "queued")
_PLATFORM = ("os", "firmware", "secure_boot", "tpm")
_RULES = ("node_pool", "anti_affinity", "spread_by")
_SETTINGS = ("constraints", "queue", "priority", "preemptible", "restartable", "make_room")

_Update = tuple[str, dict[str, Any]]
"""A difference in words, and the fields of the command that removes it."""


async def instance_steps(entry: Entry[CreateInstances], present: Present) -> list[Step]:
    wanted = entry.wanted
    rows = wanted.each or tuple(RosterRow(name=name) for name in wanted.names)
    views = {
        row.name: view for row in rows if (view := present.instances.get((entry.project, row.name)))
    }
    present.awaited.extend(view.id for view in views.values() if _is_unfinished(view))
    existing = tuple(
        row for row in rows if row.name in views and views[row.name].state != "deleting"
    )
    steps: list[Step] = []
    if existing:
        with entry.place.blamed():
            differing = await present.client.compare_instances(
                CompareInstances(
                    project=wanted.project,
                    each=existing,
                    gpus=wanted.gpus,
                    user_data=wanted.user_data,
                    ssh_keys=wanted.ssh_keys,
                )
            )
        for row in existing:
            steps += _Member(entry, row, views[row.name], differing, present).steps()
    if len(existing) < (wanted.min_count or wanted.members):
        if going := [view.id for view in views.values() if view.state == "deleting"]:
            steps.append(Step([], partial(present.client.wait_for_instances, going), entry.place))
        steps.append(_create(entry, _the_rest(wanted, rows, existing), present))
    return steps


def _is_unfinished(view: InstanceView) -> bool:
    """As a run that was interrupted leaves it."""
    return view.state in ("pending", "queued") or view.changing_media


def _the_rest(
    wanted: CreateInstances, rows: Sequence[RosterRow], existing: Sequence[RosterRow]
) -> CreateInstances:
    if not existing:
        return wanted
    names = {row.name for row in existing}
    missing = [row for row in rows if row.name not in names]
    needed = (wanted.min_count or wanted.members) - len(existing)
    return replace(wanted, each=tuple(missing[:needed]), count=None, min_count=None, first=None)


def _create(entry: Entry[CreateInstances], request: CreateInstances, present: Present) -> Step:
    shape = ", ".join(
        [
            counted(request.vcpus, "vCPU"),
            show_mib(request.memory_mib),
            *_show_gpus(request.gpus),
        ]
    )
    changes = [Change("create", "instance", name, request.project, shape) for name in request.names]

    async def create() -> None:
        """It does not wait, so that the hosts work on all of the file's instances at once."""
        marked = replace(request, file_id=present.file_id)
        batch = await present.client.create_instances(marked, wait=False)
        present.awaited.extend(each.id for each in batch.instances)

    return Step(changes, create, entry.place)


class _Member:
    """An instance that exists, beside the entry that describes it."""

    def __init__(
        self,
        entry: Entry[CreateInstances],
        row: RosterRow,
        view: InstanceView,
        differing: Differing,
        present: Present,
    ) -> None:
        self._entry, self._wanted, self._row = entry, entry.wanted, row
        self._view, self._differing, self._present = view, differing, present
        self._governs = partial(present.governs, entry, view)
        self._client = present.client.in_project(view.project)

    def steps(self) -> Iterator[Step]:
        self._require_same_machine()
        if self._view.state in ("resizing", "moving"):  # Or the next would be down with it.
            wait = partial(self._client.wait_for_instances, [self._view.id])
            yield Step([], wait, self._entry.place)
        yield from disk_steps(self._entry, self._view, self._present)
        changes = [*self._settings(), *self._labels(), *self._devices(), *self._cloud_init()]
        if changes:
            update = UpdateInstances(names=(self._view.name,), **_fields(changes))
            yield self._step(changes, partial(self._client.update_instances, update))
        if changes := list(self._shape()):
            is_off = self._view.state in _OFF  # It may be started before its step comes.
            resize = ResizeInstance(name=self._view.name, unless_running=is_off, **_fields(changes))
            take = partial(self._client.resize_instance, resize)
            yield self._step(changes, take, restarts=not is_off)

    def _step(
        self,
        changes: Sequence[_Update],
        take: Callable[[], Awaitable[object]],
        *,
        restarts: bool = False,
    ) -> Step:
        view, detail = self._view, "; ".join(words for words, _ in changes)
        change = Change("update", "instance", view.name, view.project, detail, restarts)
        return Step([change], take, self._entry.place)

    def _require_same_machine(self) -> None:
        """The platform's defaults are the image's, so only what is stated counts."""
        cure = "only a new instance can have that, and deleting this one erases its disks"
        for field in (*_PLATFORM, *_RULES):
            if field in self._entry.stated or (field in _RULES and self._governs(field)):
                old, new = getattr(self._view, field), getattr(self._wanted, field)
                require_same(self._entry, self._view.name, field, old, new, cure)

    def _settings(self) -> Iterator[_Update]:
        view = self._view
        new = {
            each: getattr(self._wanted if self._governs(each) else view, each) for each in _SETTINGS
        }
        new["restartable"] |= new["preemptible"]
        if "protect" in self._entry.stated:  # Leaving it out must not lift someone's protection.
            new["protect"] = self._wanted.protect
        for field, value in new.items():
            if value != getattr(view, field):
                # An instance is shown as restartable for as long as it is preemptible.
                is_hidden = field == "preemptible" and self._governs("restartable")
                also = {"restartable": new["restartable"]} if is_hidden else {}
                yield show_change(field, getattr(view, field), value), {field: value} | also
        owner = self._row.owner or self._wanted.owner
        if (owner or self._governs("owner")) and owner != view.owner:
            yield show_change("owner", view.owner, owner), {"owner": owner, "no_owner": not owner}

    def _labels(self) -> Iterator[_Update]:
        old, new = self._view.labels, self._wanted.labels | self._row.labels
        if not self._governs("labels"):
            new = old | new
        if new != old:
            fields = {"set_labels": new, "unset_labels": tuple(sorted(old.keys() - new))}
            yield show_change("labels", old, new), fields

    def _devices(self) -> Iterator[_Update]:
        view, wanted = self._view, self._wanted
        media = tuple(filter(None, view.cdroms))
        if self._governs("cdroms") and media != wanted.cdroms:
            yield show_change("cdroms", media, wanted.cdroms), {"cdroms": wanted.cdroms}
        nics = as_requests(wanted.networks)
        has_them = len(nics) == len(view.nics) and all(
            new.network == old.network
            and new.mac in (None, old.mac)
            and new.address in (None, *old.addresses)
            for old, new in zip(view.nics, nics, strict=True)
        )
        if self._governs("networks") and not has_them:
            if view.state not in _OFF:
                cause = f"{view.name} is {view.state}; stop it before you change its networks"
                raise self._entry.place.locate(Conflict(cause), "networks")
            old = [" ".join([nic.network, *nic.addresses]) for nic in view.nics]
            new = [" ".join(filter(None, [nic.network, nic.address, nic.mac])) for nic in nics]
            yield show_change("networks", old, new), {"networks": wanted.networks}

    def _cloud_init(self) -> Iterator[_Update]:
        governed = self._governs("user_data"), self._governs("ssh_keys") or self._row.ssh_keys
        if any(governed) and self._view.name in self._differing.cloud_init:
            if not all(governed):
                cause = (
                    f"this file did not make {self._view.name}, and its user data and keys can "
                    "only be replaced together; state both user_data and ssh_keys, or neither"
                )
                raise self._entry.place.locate(Conflict(cause))
            keys = self._wanted.ssh_keys + self._row.ssh_keys
            fields = {"user_data": self._wanted.user_data, "ssh_keys": keys, "new_cloud_init": True}
            yield "user data and keys, from its next start", fields

    def _shape(self) -> Iterator[_Update]:
        view, wanted = self._view, self._wanted
        if view.vcpus != wanted.vcpus:
            yield show_change("vcpus", view.vcpus, wanted.vcpus), {"vcpus": wanted.vcpus}
        if view.memory_mib != wanted.memory_mib:
            words = show_change("memory", show_mib(view.memory_mib), show_mib(wanted.memory_mib))
            yield words, {"memory_mib": wanted.memory_mib}
        if self._governs("gpus") and view.name in self._differing.gpus:
            words = show_change("gpus", _show_gpus(view.gpu_requests), _show_gpus(wanted.gpus))
            yield words, {"gpus": wanted.gpus}
        if self._governs("gpu_policy") and view.gpu_policy != wanted.gpu_policy:
            words = show_change("gpu_policy", view.gpu_policy, wanted.gpu_policy)
            yield words, {"gpu_policy": wanted.gpu_policy}


def _fields(changes: Sequence[_Update]) -> dict[str, Any]:
    return {field: value for _, fields in changes for field, value in fields.items()}


def _show_gpus(gpus: Sequence[GpuRequest]) -> list[str]:
    return [f"{gpu.count} x {gpu.profile}" for gpu in gpus]
