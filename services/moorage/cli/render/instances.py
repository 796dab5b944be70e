"""Instances, for people."""

from collections.abc import Sequence
from datetime import timedelta

from msgspec import Struct, to_builtins

from moorage.cli.render.cards import tally
from moorage.cli.render.moves import note_moves
from moorage.cli.render.output import (
    note,
    print_by_project,
    print_fields,
    print_json,
    print_section,
    print_table,
    show_pairs,
)
from moorage.client import (
    Batch,
    CreateInstances,
    InstancesChanged,
    InstanceView,
    QueuedView,
    Replaced,
    Started,
)
from moorage.domain.projects import DEFAULT_PROJECT, full_name
from moorage.domain.sizes import show_mib
from moorage.messages.event_wording import show_gpus
from moorage.messages.replies import NicView
from moorage.messages.views import GpuLoad


class Reached(Struct, frozen=True):
    id: str
    name: str
    state: str
    host: str | None = None


def print_reached(
    changed: InstancesChanged, reached: Sequence[Reached], *, as_json: bool, dry_run: bool = False
) -> None:
    if as_json:
        more = to_builtins(changed) if isinstance(changed, Started | Replaced) else {}
        print_json(more | {"seq": changed.seq, "instances": reached})
        return
    print_table(("NAME", "STATE", "HOST"), ((each.name, each.state, each.host) for each in reached))
    if isinstance(changed, Started):
        _note_effects(changed, dry_run=dry_run)
    if isinstance(changed, Replaced) and changed.erases:
        disks = ", ".join(each.volume for each in changed.erases)
        erased = "would be erased" if dry_run else "are erased"
        note(f"the old {disks} and any UEFI variables and TPM state {erased}")
    if dry_run:
        note("a dry run: nothing was changed")


def _note_effects(answer: Batch | Started, *, dry_run: bool) -> None:
    for each in answer.evicts:
        who = each.instance or "an instance of another project"
        note(f"{'would evict' if dry_run else 'evicted'} {who} on {each.host}")
    note_moves(answer.moves, is_bounded=answer.is_bounded, dry_run=dry_run)
    if answer.waits:
        note(answer.waits)
    if answer.borrows:
        note("it would borrow cards, and could be evicted when they are taken back")


def print_batch(batch: Batch, request: CreateInstances) -> None:
    print_table(
        ("NAME", "STATE", "HOST", "ADDRESS", "GPUS"),
        (
            (
                each.name,
                None if request.dry_run and each.host else each.state,
                each.host,
                _address(each.nics),
                show_gpus(each.gpus),
            )
            for each in batch.instances
        ),
    )
    if len(batch.instances) < len(request.names):
        note(f"only {len(batch.instances)} of {len(request.names)} fit")
    _note_effects(batch, dry_run=request.dry_run)
    if not request.dry_run and any(each.state == "queued" for each in batch.instances):
        note("it starts by itself; `moorage queue` says what it waits for")
    if request.dry_run:
        note("a dry run: nothing was created")


def print_instances(instances: Sequence[InstanceView]) -> None:
    print_by_project(
        ("NAME", "STATE", "HOST", "ADDRESS", "VCPUS", "MEMORY", "GPUS", "LABELS", "DETAIL"),
        [
            (
                each.project,
                (
                    each.name,
                    each.state,
                    each.host,
                    _address(each.nics),
                    each.vcpus,
                    show_mib(each.memory_mib),
                    tally(gpu.profile for gpu in each.gpus),
                    show_pairs(each.labels),
                    each.detail,
                ),
            )
            for each in instances
        ],
        empty="no instances",
    )


def print_queue(waiting: Sequence[QueuedView]) -> None:
    print_table(
        ("TURN", "NAME", "PRIORITY", "VCPUS", "MEMORY", "GPUS", "SINCE", "WHY"),
        (
            (
                each.position,
                full_name(each.project, each.name),
                each.priority,
                each.vcpus,
                show_mib(each.memory_mib),
                tally(gpu.profile for gpu in each.gpu_requests for _ in range(gpu.count)),
                each.since.isoformat(" ", "seconds"),
                each.detail,
            )
            for each in waiting
        ),
        empty="nothing is queued",
    )


def _address(nics: Sequence[NicView]) -> str | None:
    return next((address for nic in nics for address in nic.addresses), None)


def _sharing(instance: InstanceView) -> list[str]:
    facts = {
        "waits for room": instance.queue,
        f"priority {instance.priority}": instance.priority,
        "preemptible": instance.preemptible,
        "restartable": instance.restartable and not instance.preemptible,
        "makes room": instance.make_room,
        "borrowing": instance.borrowing,
    }
    return [words for words, holds in facts.items() if holds]


def _lease(instance: InstanceView) -> str:
    if instance.lease_ends:
        return f"until {instance.lease_ends.isoformat(' ', 'seconds')}"
    lease = instance.lease_s and timedelta(seconds=instance.lease_s)
    return f"{lease} from its first start" if lease else ""


def with_loads(instance: InstanceView, loads: Sequence[GpuLoad]) -> object:
    """As JSON, with each load in its GPU's entry."""
    shown = to_builtins(instance)
    for gpu, load in zip(shown["gpus"], _by_gpu(instance, loads), strict=True):
        if load:
            gpu |= {"load_percent": load.load_percent, "memory_used_mib": load.memory_used_mib}
    return shown


def _by_gpu(instance: InstanceView, loads: Sequence[GpuLoad]) -> list[GpuLoad | None]:
    told = {each.gpu: each for each in loads}
    return [told.get(index) for index in range(len(instance.gpus))]


def _show_load(load: GpuLoad | None) -> tuple[str, str]:
    percent, mib = (load.load_percent, load.memory_used_mib) if load else (None, None)
    return "" if percent is None else f"{percent}%", "" if mib is None else show_mib(mib)


def print_instance(instance: InstanceView, loads: Sequence[GpuLoad] = ()) -> None:
    wanted = tally(gpu.profile for gpu in instance.gpu_requests for _ in range(gpu.count))
    policy = "" if instance.gpu_policy == "any" else f" ({instance.gpu_policy})"
    platform = [instance.os, instance.machine, instance.firmware]
    platform += ["Secure Boot"] * instance.secure_boot + ["TPM"] * instance.tpm
    group = instance.anti_affinity
    print_fields(
        {
            "name": instance.name,
            "project": None if instance.project == DEFAULT_PROJECT else instance.project,
            "owner": instance.owner,
            "id": instance.id,
            "state": instance.state,
            "detail": instance.detail,
            "host": instance.host,
            "vCPUs": instance.vcpus,
            "memory": show_mib(instance.memory_mib),
            "GPUs": wanted and wanted + policy,
            "image": instance.image,
            "CD-ROMs": ", ".join(image or "empty" for image in instance.cdroms),
            "protected": "yes" * instance.protect,
            "platform": ", ".join(platform),
            "node pool": instance.node_pool,
            "constraints": "; ".join(map(str, instance.constraints)),
            "anti-affinity": group and f"{group}, by {instance.spread_by}",
            "sharing": ", ".join(_sharing(instance)),
            "lease": _lease(instance),
            "labels": show_pairs(instance.labels),
            "created": instance.created_at.isoformat(" ", "seconds"),
        }
    )
    print_section(
        ("GPU", "PCI ADDRESS", "HOST'S CARD", "START", "LOAD", "MEMORY USED"),
        (
            (gpu.profile, gpu.pci, gpu.card, gpu.start, *_show_load(load))
            for gpu, load in zip(instance.gpus, _by_gpu(instance, loads), strict=True)
        ),
    )
    print_section(
        ("SLOT", "VOLUME", "STATE", "SIZE", "PCI ADDRESS", "PATH"),
        (
            (
                f"{disk.slot}{' boot' if disk.boot else ''}",
                disk.name,
                disk.state,
                show_mib(disk.size_mib),
                disk.pci,
                disk.path,
            )
            for disk in instance.disks
        ),
    )
    print_section(
        ("NETWORK", "PCI ADDRESS", "MAC", "ADDRESSES"),
        ((nic.network, nic.pci, nic.mac, ", ".join(nic.addresses)) for nic in instance.nics),
    )
