"""An event in a few words, to follow its kind."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import to_builtins
from msgspec.json import encode

from moorage.domain.fleet.hosts import Inventory
from moorage.domain.gpus.cards import Vgpu
from moorage.domain.guests.specs import Shape
from moorage.domain.sizes import show_mib
from moorage.messages import events as e
from moorage.messages.replies import PlacedGpu
from moorage.messages.wording import show_amount, show_older_driver, show_reason

_NAMED = 3
_SAID_ALREADY = {"event", "instance", "volume", "old_volume", "host", "name", "epoch"}
_GROUNDS = {
    "clearing": "which is being freed",
    "moves": "which others are moving out of",
    "share": "until borrowers have had their minimum run",
    "age": "since it has waited long",
}


def describe(
    event: e.Event, instances: Sequence[str], volumes: Sequence[str], hosts: Sequence[str]
) -> str:
    if isinstance(event, e.InstancesCreated):
        named = zip(instances, event.members, strict=True)
        places = [
            f"{name} on {show_place(m.host, m.gpus)}" if m.host else name for name, m in named
        ]
        return f"{some(places)}: {_shape(event.spec.shape)}"
    thing = " of ".join(filter(None, (some(volumes[:1]), some(instances))))
    subject = " on ".join(filter(None, (thing, getattr(event, "host", None) or some(hosts[-1:]))))
    return ": ".join(filter(None, (subject, ", ".join(filter(None, _details(event))))))


def some(names: Sequence[str]) -> str:
    more = len(names) - _NAMED
    return ", ".join(names[:_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def show_place(host: str, gpus: Iterable[Vgpu]) -> str:
    return f"{host} ({cards})" if (cards := show_gpus(gpus)) else host


def show_gpus(gpus: Iterable[Vgpu | PlacedGpu]) -> str:
    starts = defaultdict(list)
    for gpu in gpus:
        starts[gpu.profile, gpu.card].append(gpu.start)
    return ", ".join(
        f"{len(at)} x {profile} on {card}" + f" at {'+'.join(map(str, at))}" * (None not in at)
        for (profile, card), at in starts.items()
    )


def _shape(shape: Shape) -> str:
    return f"{shape.vcpus} vCPU{'s' * (shape.vcpus > 1)}, {show_mib(shape.memory_mib)}"


def _seconds(what: str, seconds: float | None) -> str:
    return "" if seconds is None else f"{what} {seconds:g} s"


def _details(event: e.Event) -> Iterable[str]:
    match event:
        case e.HostReported(inventory=inventory):
            return _inventory(inventory)
        case e.HostBound(claimant=claimant) | e.HostDisputed(rival=claimant):
            hardware, boot = claimant.hardware, claimant.boot[:8]
            return [hardware and f"machine {hardware}", boot and f"boot {boot}"]
        case e.CellWentBack(lost=lost):
            return [f"the store has lost record {lost}"]
        case e.InstanceAdopted(description=description):
            return [_shape(description.spec.shape)]
        case e.InstanceRenamed(name=name):
            return [f"now {name}"]
        case e.LedgerCompacted(first=first):
            return [f"history starts at record {first}"]
        case e.ImageAdded(image=image):
            return [f"{image.name} from {image.source}"]
        case e.HostMemoryReported(account=account):
            return [f"{len(account.domains)} domains", f"{len(account.memory.volumes)} volumes"]
        case e.InstanceFound(held=held, kept=kept):
            return [held.status.state if held else "as it was" if kept else "on no host any more"]
        case e.VolumeFound(held=held, stranger=stranger):
            return [
                f"{show_mib(held.size_mib)} in {held.pool}",
                (stranger and f"with {stranger}") or "",
            ]
        case e.SnapshotBegun(pool=pool, snapshot=snapshot):
            return [f"{show_mib(sum(disk.size_mib for disk in snapshot.disks))} in {pool}"]
        case e.ReplacementBegun(replacement=replacement):
            return [replacement.label, f"making {some([v.name for v in replacement.volumes])} anew"]
        case e.NetworkCreated(network):
            return [network.name, network.subnet]
        case e.InstanceUpdated(changes=changes):
            return changes
        case (
            e.NetworkDeleted(name)
            | e.ImageDeleted(name=name)
            | e.ProjectCreated(name)
            | e.ProjectDeleted(name)
        ):
            return [name]
        case e.QuotaSet(project, share, limits, min_run_s):
            shares = (f"a share of {cards:g} x {model}" for model, cards in share.items())
            most = (f"at most {show_amount(limit, amount)}" for limit, amount in limits.items())
            return [project, *shares, *most, _seconds("minimum run", min_run_s)]
        case e.InstanceEvicted():
            return ["its project was past its share, and another took its own share back"]
        case e.RoomReserved(ground=ground, gpus=gpus):
            return [show_gpus(gpus), _GROUNDS[ground]]
        case e.InstanceMakesWay(host=host, to=to, live=live, older_driver=branch):
            where = "to other cards or slots" if to == host else f"{'live ' * live}to {to}"
            return [f"it moves {where}, to make room", show_older_driver(branch)]
        case e.InstanceQueued(make_room=make_room):
            return ["asking for room to be made"] * make_room
        case e.ConsoleOpened(kind=kind, user=user):
            return [f"{kind}, for {user}"]
        case e.OwnerChanged(owner=owner):
            return [owner or "none"]
        case e.LeaseChanged(lease_s=lease_s, ends=ends):
            until = ends and f"until {ends.isoformat(' ', 'seconds')}"
            return [until or _seconds("from its first start,", lease_s) or "none"]
        case e.MemberAdded(project, user) | e.MemberRemoved(project, user):
            return [f"{user} of {project}"]
        case e.PowerOrdered(action=action, force=force, grace_s=grace_s):
            return [action + " by force" * force, _seconds("grace period", grace_s)]
        case e.ClaimShifted(gpus=gpus):
            return [f"the driver put {show_gpus(gpus)}"]
        case e.ClaimObserved(status=status, power_cut_after_s=cut_after_s):
            refusals = (f"slot {slot}: {cause}" for slot, cause in status.refusals.items())
            slots = " ".join(map(str, status.slots))
            done = status.handover and f"done {status.handover.phase} {status.handover.problem}"
            holdup = status.holdup and f"{status.holdup.kind}: {status.holdup.cause}"
            seed = "empty seed" * status.has_empty_seed
            addresses = (each for nic in status.addresses.values() for each in nic)
            said = (
                *addresses,
                status.media_problem,
                status.detail,
                (done or "").strip(),
                holdup or "",
                *refusals,
                seed,
            )
            state = f"paused ({status.paused})" if status.paused else status.state
            cut = _seconds("power cut after", cut_after_s)
            return [state, cut, slots and f"disks in slots {slots}", *said]
        case e.VolumeObserved(status=status):
            stored = status.stored and f"{show_mib(status.stored.size_mib)} {status.stored.format}"
            copied = f"{show_mib(status.copied_mib)} copied" * bool(status.copied_mib)
            return [stored or copied, status.problem, "missing" * status.missing]
        case e.VolumePlaced(size_mib=size_mib, pool=pool):
            return [f"{show_mib(size_mib)} in {pool}"]
    return _fields(event)


def _fields(event: e.Event) -> Iterator[str]:
    for name, value in to_builtins(event).items():
        if name in _SAID_ALREADY:
            continue
        if name == "gpus":
            yield show_gpus(getattr(event, name))
        elif name == "shape":
            yield _shape(getattr(event, name))
        elif name == "size_mib":
            yield show_mib(value)
        elif name == "grace_s":
            yield _seconds("grace period", value)
        elif name == "power_cut_after_s":
            yield _seconds("power cut after", value)
        elif name in ("cause", "reason", "obstacle"):
            yield show_reason(getattr(event, name))
        elif isinstance(value, bool):
            yield "not " * (not value) + name.replace("_", " ")
        elif name == "copies":
            yield f"copying {len(value)} of its disks"
        elif isinstance(value, tuple):
            yield f"{len(value)} {name.replace('_', ' ')}"
        else:
            text = value if isinstance(value, str) else encode(value).decode()
            yield f"{name.replace('_', ' ')} {text}"


def _inventory(inventory: Inventory) -> Iterator[str]:
    yield f"{inventory.cpus.total} CPUs, {show_mib(inventory.memory_mib.total)}"
    yield from (f"{len(each.cards)} x {each.model.name}" for each in inventory.card_sets)
    yield from (f"{card.id} is unhealthy" for card, _ in inventory.cards if card.problem)
    if strangers := [domain.name for domain in inventory.foreign_domains]:
        yield f"unknown to the ledger: {some(strangers)}"
    yield inventory.problem
