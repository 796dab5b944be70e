"""Updates of instances that only lost records had, and NICs that have come to share an address."""

from collections.abc import Container, Iterator

from msgspec.structs import replace

from moorage.domain.errors import NoCapacity
from moorage.domain.fleet.abilities import RENEWED_SEEDS
from moorage.domain.guests.descriptions import Description
from moorage.domain.guests.instances import Instance
from moorage.domain.ids import InstanceId, derive_uuid
from moorage.domain.networks import NicRequest
from moorage.messages import events as e
from moorage.state.cell import Cell
from moorage.state.nics import NicGiver, Nics, as_far_as_free, holders_of


def as_remembered(cell: Cell, id: InstanceId, described: Description) -> Iterator[e.Event]:
    """Its size comes with its claim, and no host knows when its lease ends."""
    if (instance := cell.instances.get(id)) is None:
        return
    for network in described.subnets:
        if network.name not in cell.networks:
            yield e.NetworkCreated(network)
    for image in described.spec.cdroms:
        if image and image.key not in cell.images:
            yield e.ImageAdded(image)
    spec = replace(described.spec, shape=instance.spec.shape, lease_s=instance.spec.lease_s)
    then = spec, described.macs, described.addresses, described.seed_id
    if then != (instance.spec, instance.macs, instance.addresses, instance.seed_id):
        yield e.InstanceUpdated(id, instance.name, ("as its host remembers it",), *then)


def untangle(cell: Cell, id: InstanceId, running: Container[str]) -> Iterator[e.Event]:
    """Of two that have one MAC or address, a running guest keeps it, and otherwise `id` does."""
    instance = cell.instances.get(id)
    held = filter(None, (*instance.macs, *instance.addresses)) if instance else ()
    for other in sorted({each for one in held for each in holders_of(cell, one)} - {id}):
        loser = id if other in running and id not in running else other
        yield from _give_way(cell, cell.instances[loser])


def _give_way(cell: Cell, instance: Instance) -> Iterator[e.Event]:
    asked, seed = as_far_as_free(cell, instance.nics, instance.id), f"{cell.ledger}/{instance.id}"
    try:
        nics = NicGiver(cell).give(asked, seed, instance.id)
    except NoCapacity:  # It can have an address again with `instance update --network`.
        macs = (
            NicGiver(cell).give([NicRequest("", nic.mac) for nic in asked], seed, instance.id).macs
        )
        nics = Nics(macs, tuple(nic.address or "" for nic in asked))
    if nics != (instance.macs, instance.addresses):
        why = ("another instance had its MAC or its address",)
        spec = instance.spec.needing(RENEWED_SEEDS)
        yield e.InstanceUpdated(
            instance.id, instance.name, why, spec, *nics, derive_uuid(seed, "seed")
        )
