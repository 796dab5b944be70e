"""What a host has, as the ledger is told it."""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from moorage.agent.domains import Domain
from moorage.agent.gpus.discovery import Discovery
from moorage.agent.ports import Capabilities
from moorage.agent.settings import HostSettings
from moorage.domain.fleet.abilities import ABILITIES
from moorage.domain.fleet.hosts import ForeignDomain, Inventory, Resource
from moorage.domain.storage.volumes import Pool
from moorage.messages.reports import DesiredClaim


def take_inventory(
    settings: HostSettings,
    capabilities: Capabilities,
    discovery: Discovery,
    domains: Iterable[Domain],
    pools: tuple[Pool, ...],
    attributes: dict[str, str],
    claims: Collection[DesiredClaim],
) -> Inventory:
    """Whatever is there beyond `claims` is foreign."""
    own_domains = {claim.instance for claim in claims}
    own_vgpus = {vgpu.id for claim in claims for vgpu in claim.gpus}
    strangers = sorted(
        (domain for domain in domains if domain.active and domain.id not in own_domains),
        key=lambda domain: domain.name,
    )
    whole_cards = (discovery.whole.get(address) for each in strangers for address in each.pci)
    return replace(
        inventory_of(settings, capabilities),
        card_sets=discovery.card_sets,
        max_gpus_per_instance=discovery.max_gpus_per_instance,
        pools=pools,
        attributes=discovery.attributes | capabilities.attributes | attributes,
        foreign_domains=tuple(map(as_foreign, strangers)),
        foreign_vgpus=(
            *(vgpu for id, vgpu in sorted(discovery.vgpus.items()) if id not in own_vgpus),
            *dict.fromkeys(filter(None, whole_cards)),
        ),
    )


def inventory_of(settings: HostSettings, capabilities: Capabilities) -> Inventory:
    """The host without its cards, pools and domains."""
    return Inventory(
        cpus=Resource(capabilities.cpus, settings.reserved_cpus, settings.cpu_ratio),
        memory_mib=Resource(
            capabilities.memory_mib, settings.reserved_memory_mib, settings.memory_ratio
        ),
        guest_overhead_mib=settings.guest_overhead_mib,
        networks=capabilities.networks,
        machines=capabilities.machines,
        features=capabilities.features,
        node_pool=settings.node_pool,
        meta=settings.meta,
        address=capabilities.address,
        heartbeat_s=settings.heartbeat_s,
        abilities=ABILITIES,
    )


def as_foreign(domain: Domain) -> ForeignDomain:
    # VFIO pins a guest's memory for any device, GPU or not.
    is_pinned = bool(domain.vgpus or domain.pci)
    return ForeignDomain(domain.name, domain.vcpus, domain.memory_mib, is_pinned)


def coarsened(pool: Pool, before: Iterable[Pool]) -> Pool:
    """Round up what other things take to a hundredth of the pool, and lower it reluctantly, so
    that a disk in ordinary use writes nothing to the ledger."""
    step = max(pool.size_mib // 100, 1)
    said = next((each.outside_mib for each in before if each.name == pool.name), None)
    if said is not None and said - 2 * step < pool.outside_mib <= said:
        return replace(pool, outside_mib=said)
    return replace(pool, outside_mib=-(-pool.outside_mib // step) * step)
