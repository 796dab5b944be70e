"""A host and its cards, as users see them."""

from collections import defaultdict

from msgspec.structs import replace

from moorage.domain.fleet.hosts import Host
from moorage.domain.gpus.card_use import all_vacancies
from moorage.domain.ids import CardId
from moorage.domain.storage.volumes import is_shared
from moorage.messages.codec import encode
from moorage.messages.paging import PAGE_BYTES
from moorage.messages.views import CardView, HeldVgpu, HostView, PoolView
from moorage.state import mismatches
from moorage.state.cell import Cell
from moorage.state.deciding.authorization import sees_instance


def host_view(cell: Cell, host: Host, member: str | None = None) -> HostView:
    """A member sees its capacity, and nothing that may name another's guests or volumes."""
    inventory, room = host.inventory, cell.unclaimed(host.name)
    view = HostView(
        name=host.name,
        state=host.state,
        problem=host.problem,
        fencing_problem=host.fencing.problem if host.fencing and host.state == "suspect" else "",
        cordoned=host.cordoned,
        draining=bool(host.draining),
        node_pool=inventory.node_pool,
        instances=len(cell.instances_on[host.name]),
        vcpus=inventory.cpus.capacity,
        free_vcpus=room.vcpus,
        memory_mib=inventory.memory_mib.capacity,
        free_memory_mib=room.free_mib(pinned=False),
        cards=_card_views(cell, host, member),
        fits=all_vacancies(cell.rooms[host.name].cards),
        storage=tuple(
            PoolView(
                name=pool.name,
                shared=is_shared(id),
                size_mib=cell.pools[id].size_mib,
                claimed_mib=cell.claimed_mib[id],
                free_mib=max(cell.free_mib(id), 0),
            )
            for id, pool in host.pools.items()
        ),
        networks=inventory.networks,
        features=inventory.features,
        meta=inventory.meta,
        attributes=inventory.attributes,
        foreign_domains=inventory.foreign_domains,
        mismatches=tuple(mismatches.of_host(cell, host)),
        hardware=host.bound_to.hardware,
        rival=show_rival(host),
        maintenance=host.maintenance is not None,
        cordon_reason=host.maintenance_reason or host.cordon_reason,
    )
    if member is None:
        return view
    return replace(
        view, foreign_domains=(), mismatches=(), fencing_problem="", hardware="", rival=""
    )


def show_rival(host: Host) -> str:
    if host.rival is None:
        return ""
    copy = "a copy of its disk" if host.rival.identity == host.bound_to.identity else "its name"
    return f"another machine ({host.rival.hardware or host.rival.identity}) has {copy}"


def _card_views(cell: Cell, host: Host, member: str | None) -> tuple[CardView, ...]:
    held: defaultdict[CardId, list[HeldVgpu]] = defaultdict(list)
    claims = (
        (instance.full_name if sees_instance(cell, member, instance) else None, claim)
        for instance, claim in cell.claims_on(host.name)
    )
    # Those with no name go by what they hold, or their order would tell of their names.
    for name, claim in sorted(claims, key=lambda p: (p[0] is None, p[0] or str(p[1].gpus))):
        for vgpu in claim.gpus:
            held[vgpu.card].append(HeldVgpu(vgpu.profile, vgpu.size, name, vgpu.start))
    for vgpu in host.inventory.foreign_vgpus:
        held[vgpu.card].append(HeldVgpu(vgpu.profile, vgpu.size, None, vgpu.start))
    size = len(encode(list(held.values())))
    shown = {card: vgpus[: len(vgpus) * PAGE_BYTES // size] for card, vgpus in held.items()}
    return tuple(
        CardView(
            id=card.id,
            model=model.name,
            healthy=not card.problem,
            cordoned=card.id in host.cordoned_cards,
            cordon_reason=host.cordoned_cards.get(card.id, ""),
            problem=card.problem,
            numa_node=card.numa_node,
            sharing=model.sharing,
            capacity=model.capacity,
            used=use.used,
            vgpus=tuple(shown.get(card.id, ())),
            more_vgpus=len(held[card.id]) - len(shown.get(card.id, ())),
            fits=all_vacancies((left,)),
        )
        for (card, model), use, left in zip(
            host.inventory.cards,
            cell.unclaimed(host.name).cards,
            cell.rooms[host.name].cards,
            strict=True,
        )
    )
