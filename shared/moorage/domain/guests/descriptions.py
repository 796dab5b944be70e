"""An instance apart from its host and its disks."""

from datetime import datetime

from msgspec import Struct

from moorage.domain.guests.specs import Spec
from moorage.domain.networks import Network


class Description(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What it takes to bring back an instance that the ledger does not have."""

    name: str
    spec: Spec
    machine: str
    macs: tuple[str, ...]
    created_at: datetime
    addresses: tuple[str, ...] = ()
    subnets: tuple[Network, ...] = ()
    """Those that the addresses are from."""
    seed_id: str = ""
