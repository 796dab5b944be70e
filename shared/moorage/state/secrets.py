"""The names under which a cell's secrets are kept, outside its ledger.

A batch's user data is under its digest, which the ledger has. Other names derive from the state.
"""

import hashlib

import msgspec

from moorage.domain.ids import InstanceId
from moorage.domain.names import natural_order
from moorage.domain.storage.images import Image
from moorage.domain.storage.urls import is_masked, masked
from moorage.state.cell import Cell


def own_copy_name(instance: InstanceId) -> str:
    """For user data that a host handed back, and that cannot be shown to be the whole batch's."""
    return _name("instance", instance)


def url_name(image: Image) -> str:
    return _name("image", image.name, masked(image.source), image.sha256)


def url_names(cell: Cell) -> set[str]:
    return {url_name(image) for image in cell.images.values() if is_masked(image.source)}


def digests_in_use(cell: Cell) -> set[str]:
    """An instance that comes back from a snapshot has its user data again."""
    return {*cell.instances_seeded_by.terms(), *cell.snapshots_seeded_by.terms()}


def names_in_use(cell: Cell) -> set[str]:
    digests = digests_in_use(cell)
    own = {own_copy_name(id) for digest in digests for id in cell.instances_seeded_by[digest]}
    return digests | own | url_names(cell)


def instances_lacking(cell: Cell, stored: set[str]) -> tuple[str, ...]:
    lost = set(cell.instances_seeded_by.terms()) - stored
    ids = (id for digest in lost for id in cell.instances_seeded_by[digest])
    names = (cell.instances[id].name for id in ids if own_copy_name(id) not in stored)
    return tuple(sorted(names, key=natural_order))


def images_lacking(cell: Cell, stored: set[str]) -> tuple[str, ...]:
    lost = url_names(cell) - stored
    return tuple(sorted(image.name for image in cell.images.values() if url_name(image) in lost))


def _name(*parts: str) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()
